"""An LS-DYNA deck as keywords with their cards, in the standard, long, I10 and comma-separated formats."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from gnocli.errors import InputError

_WIDTHS = {"-": {}, "+": {8: 20, 10: 20, 16: 20}, "%": {8: 10}}  # by the sign that selects the format
_IMPLIED_EXPONENT = re.compile(rb"(?<=[\d.])[dD]?(?=[+-]\d)|[dD]")  # 1.5-3 and 1.5D-3 are 1.5E-3


@dataclass(frozen=True)
class Keyword:
    name: str
    path: Path
    text: bytes  # of its cards, with comments
    format_sign: str
    parameters: dict[bytes, bytes]  # the values of the deck's *PARAMETER, by lower-case name

    @cached_property
    def cards(self) -> list[bytes]:
        """A blank line is a card."""
        return re.sub(rb"\n\$.*", b"", b"\n" + self.text).splitlines()[1:]

    def split_fields(self, cards: Sequence[bytes], widths: Sequence[int]) -> np.ndarray:
        """Return [len(cards), len(widths)] bytes with their padding, given the fields' standard `widths`."""
        widths = [_WIDTHS[self.format_sign].get(width, width) for width in widths]
        row_type = np.dtype([("", f"S{width}") for width in widths])
        fields = structured_to_unstructured(np.array(cards, f"S{row_type.itemsize}").view(row_type))
        if b"," in self.text and (free_rows := [row for row, card in enumerate(cards) if b"," in card]):
            padding = [b""] * len(widths)
            fields = fields.astype("S32")
            fields[free_rows] = [(cards[row].split(b",") + padding)[: len(widths)] for row in free_rows]
        return fields

    def parse_reals(self, cards: Sequence[bytes], widths: Sequence[int]) -> np.ndarray:
        """Return the fields of `split_fields` as numbers. A blank field is 0."""
        fields = np.strings.strip(self.split_fields(cards, widths))
        fields[fields == b""] = b"0"
        try:
            return fields.astype(np.float64)
        except ValueError:
            return np.reshape(list(map(self._parse_number, fields.ravel().tolist())), fields.shape)

    def parse_integers(self, cards: Sequence[bytes], widths: Sequence[int]) -> np.ndarray:
        """Like `parse_reals`. NumPy converts text one field at a time, so plain digits are summed here."""
        fields = self.split_fields(cards, widths)
        characters = np.ascontiguousarray(fields.reshape(-1, 1).view(np.uint8).T)
        digits = characters - ord("0")
        is_digit = digits < 10
        if not (is_digit | (characters <= ord(" "))).all():
            return self.parse_reals(cards, widths).astype(np.int64)
        values = np.zeros(fields.size, np.int64)
        for factors, terms in zip(is_digit * np.uint8(9) + 1, digits * is_digit, strict=True):
            values *= factors
            values += terms
        return values.reshape(fields.shape)

    def _parse_number(self, text: bytes) -> float:
        sign, _, name = text.partition(b"&")
        try:
            if name.lower() in self.parameters:
                return float(sign + b"1") * float(_IMPLIED_EXPONENT.sub(b"E", self.parameters[name.lower()]))
            return float(_IMPLIED_EXPONENT.sub(b"E", text))
        except ValueError:
            raise InputError(
                f'{self.path}: the field "{text.decode(errors="replace")}" of *{self.name} is not a number; '
                "align the fields of its card, and give each parameter a value in *PARAMETER"
            ) from None


def read_keywords(path: Path) -> list[Keyword]:
    """Return the keywords of `path` up to *END, each *INCLUDE followed by those of its files."""
    directories = [path.parent]
    parameters: dict[bytes, bytes] = {}

    def read_file(file: Path, format_sign: str, parents: tuple[Path, ...]) -> Iterator[Keyword]:
        if file in parents:
            raise ValueError(f"{file.name} includes itself")
        for section in (b"\n" + file.read_bytes().removeprefix(b"\xef\xbb\xbf")).split(b"\n*")[1:]:
            line, _, text = section.partition(b"\n")
            header = line.decode(errors="replace").upper()
            name, sign = re.findall(r"^(\w*)\s*([-+%]?)", header)[0]
            keyword = Keyword(name, file, text, sign or format_sign, parameters)
            if name == "END":
                return
            yield keyword
            if name.startswith("KEYWORD"):
                format_sign = "+" if "LONG=Y" in header else "%" if "I10=Y" in header else format_sign
            elif name == "PARAMETER":  # a name follows the letter of its type, and its first value counts
                for label, value in keyword.split_fields(keyword.cards, (10,) * 8).reshape(-1, 2).tolist():
                    if parameter := label.strip()[1:].strip().lower():
                        parameters.setdefault(parameter, value)
            elif name.startswith("INCLUDE_PATH"):
                directories.extend(path.parent / directory for directory in _list_paths(keyword))
            elif name == "INCLUDE":
                for member in _list_paths(keyword):
                    candidates = [directory / member for directory in directories]
                    included = next(filter(Path.exists, candidates), candidates[0])
                    yield from read_file(included, keyword.format_sign, (*parents, file))

    return list(read_file(path, "-", ()))


def _list_paths(keyword: Keyword) -> list[str]:
    """A path that ends with " +" continues on the next card."""
    text = "\n".join(card.decode(errors="replace").strip() for card in keyword.cards)
    return list(filter(None, text.replace(" +\n", "").replace("\\", "/").splitlines()))
