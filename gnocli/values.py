"""The parser of every number and category that a user types: in tables, options, keywords and recipes."""

import re
import unicodedata
from collections.abc import Sequence

from gnocli.errors import InputError

_EXPONENT = r"(?:[eEdD][+-]?\d+)?"
_UNSIGNED = {
    mark: rf"(?:(?:\d+|[1-9]\d{{0,2}}(?:[{separator} '’_]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}"
    for mark, separator in (".,", ",.")
}
_NUMBER = {mark: re.compile(f"[+-]?{pattern}", re.ASCII) for mark, pattern in _UNSIGNED.items()}
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE | re.ASCII)
_MAGNITUDE = rf"(?:\d+(?:[.,]\d*)?|[.,]\d+){_EXPONENT}"
_COMPLEX = re.compile(rf"\(?(?:([+-]?{_MAGNITUDE}) ?(?=[+-]))?([+-]? ?{_MAGNITUDE})\*?[ij]\)?", re.ASCII)
# A unit starts with a letter or a symbol and has no digit but a power, unlike 6061-T6 or 42CrMo4.
_UNIT = r"(?:[^\W\d_]|[%‰°℃\"'″/])(?:\D|(?<=m)[23]|(?<=s)2|(?<=[-^])\d){0,15}"
_NUMBER_WITH_UNIT = re.compile(rf"[+-]?[\d.,' ]*\d{_EXPONENT}\.?\s?(?:\[.+\]|\(.+\)|1/\S+|{_UNIT})")
_MAX_LENGTH = 400  # characters; bounds the backtracking of the patterns above
_TO_ASCII = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{NO-BREAK SPACE}": " ",
        "\N{NARROW NO-BREAK SPACE}": " ",
        "\N{THIN SPACE}": " ",
    }
    | {chr(ord(character) + 0xFEE0): character for character in "0123456789.+-"}  # their full-width forms
)


def parse_number(text: str) -> float | None:
    """Return the value of `text`, or None if it is not a number. The result may be NaN or infinite.

    Either decimal mark is read, so 2,5 is 2.5. 1.500 is 1.5; 1,500 is ambiguous and raises an InputError.
    """
    candidates = parse_by_decimal_mark(text)
    if is_ambiguous(candidates) and "," in text:
        raise InputError(f'"{text.strip()}" {describe_ambiguity(candidates)}')
    return next(iter(candidates.values()), None)


def parse_by_decimal_mark(text: str) -> dict[str, float]:
    """Return the value of `text` for each decimal mark under which it is a number, "." before ","."""
    text = text.translate(_TO_ASCII).strip()
    if _NOT_FINITE.fullmatch(text):
        return dict.fromkeys(".,", float(text))
    return {
        mark: float(re.sub(rf"[^\deEdD{mark}+-]", "", text).lower().replace(mark, ".").replace("d", "e"))
        for mark, pattern in _NUMBER.items()
        if pattern.fullmatch(text)
    }


def is_ambiguous(candidates: dict[str, float]) -> bool:
    return len(candidates) == 2 and abs(candidates["."] - candidates[","]) > 0


def describe_ambiguity(candidates: dict[str, float]) -> str:
    low, high = sorted(candidates.values())
    return f"may mean {low:g} or {high:g}; write it without a thousands separator, or with a fourth decimal"


def parse_complex(text: str) -> complex | None:
    """Return the value of a+bi or bi, as COMSOL and MATLAB write it, or of NumPy's (a+bj); else None."""
    if len(text) > _MAX_LENGTH or not (parts := _COMPLEX.fullmatch(text.translate(_TO_ASCII).strip())):
        return None
    real, imaginary = (
        float(part.lower().replace(" ", "").replace(",", ".").replace("d", "e")) for part in parts.groups("0")
    )
    return complex(real, imaginary)


def has_unit(text: str) -> bool:
    """Whether `text` is a number followed by what may be a unit: 300K, 20 °C, 5%, and also 316L."""
    text = text.translate(_TO_ASCII).strip()
    return (
        len(text) <= _MAX_LENGTH
        and not parse_by_decimal_mark(text)
        and bool(_NUMBER_WITH_UNIT.fullmatch(text))
    )


def describe_non_number(text: str) -> str:
    """Return the end of a message about `text`, where a real number is expected."""
    if parse_complex(text) is not None:
        return "is a complex number; give its real and imaginary parts as two inputs"
    if has_unit(text):
        return "is not a plain number; write numbers without units, all in the same unit"
    return "is not a number; give one, such as 1.5"


def fold_text(text: str) -> str:
    """Return the form in which two spellings of a column's name, or of a category, are equal."""
    return unicodedata.normalize("NFC", " ".join(text.split())).casefold()


def find_category(label: str, categories: Sequence[str]) -> int | None:
    """Return the index of the category spelled as `label`, or else of the only one with its numeric value.

    A spreadsheet, or Python, turns the steel grade 1.4460 into 1.446 and the code 007 into 7.
    """
    if label in categories:
        return categories.index(label)
    indices = [index for index, category in enumerate(categories) if fold_text(category) == fold_text(label)]
    for number in parse_by_decimal_mark(label).values():
        indices = indices or [
            index
            for index, category in enumerate(categories)
            if number in parse_by_decimal_mark(category).values()
        ]
    return indices[0] if len(indices) == 1 else None
