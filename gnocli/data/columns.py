"""Parsing of a table's column as numbers or categories, with a value or an error for each cell."""

import re
import unicodedata
from collections.abc import Sequence

from gnocli.errors import InputError
from gnocli.meshes.io.spreadsheet import Sheet, format_cell
from gnocli.values import describe_non_number, fold_text, has_unit, parse_complex

_MAX_NUMERIC_LABELS = 8  # distinct numbers that may be categories among fewer distinct words
_FORMULA_ERROR = re.compile(r"#[^\W\d][\w/]*[!?]|#N/?[AV]|#{2,}")
_PLACEHOLDER = re.compile(rf"{_FORMULA_ERROR.pattern}|[-–—?]+|n/?a|null|tbd|todo", re.IGNORECASE)


def parse_column(sheet: Sheet, column_index: int, categorical: bool) -> list[float | str | InputError]:
    """Return each row's number or category; "" for an empty cell, and an error for an invalid one.

    A `categorical` column that holds only numbers stays numeric, since stored checkpoints hash its values.
    """
    texts = [format_cell(row[column_index]) for row in sheet.rows]
    numbers = sheet.parse_numbers(column_index)
    words = [text for text, number in zip(texts, numbers, strict=True) if text and number is None]
    if categorical:
        is_text = bool(words) or any(isinstance(number, InputError) for number in numbers)
    else:
        is_text = _holds_categories(words, [number for number in numbers if number is not None])
    if is_text:
        return _parse_labels(sheet, column_index, texts, numbers)
    cells: list[float | str | InputError] = []
    for line, text, number in zip(sheet.line_numbers, texts, numbers, strict=True):
        if number is None and text:
            cause = f"{describe_non_number(text)}. If the column holds labels, list it in data.categories"
            number = sheet.build_cell_error(line, column_index, text, cause)
        cells.append("" if number is None else number)
    return cells


def _holds_categories(words: Sequence[str], numbers: Sequence[object]) -> bool:
    """Whether most cells are words, and not numbers with units, complex numbers or placeholders."""
    words = [word for word in words if not _PLACEHOLDER.fullmatch(word)]
    quantities = {word for word in set(words) if has_unit(word) or parse_complex(word) is not None}
    label_count = len(set(words) - quantities)
    return (
        label_count > 0
        and len(words) > len(numbers)
        and len(quantities) <= max(label_count, 2)  # 316L and 304L beside S355
        and len(set(numbers)) <= max(label_count, _MAX_NUMERIC_LABELS)  # not "failed" in most rows
    )


def _parse_labels(
    sheet: Sheet, column_index: int, texts: Sequence[str], numbers: Sequence[float | InputError | None]
) -> list[float | str | InputError]:
    first_spellings: dict[float | str, str] = {}
    labels: list[float | str | InputError] = []
    for line, text, number in zip(sheet.line_numbers, texts, numbers, strict=True):
        first_spelling = first_spellings.setdefault(
            number if isinstance(number, float) else fold_text(text), text
        )
        if _FORMULA_ERROR.fullmatch(text):
            labels.append(
                sheet.build_cell_error(line, column_index, text, "is a formula's error; give a value")
            )
        elif unicodedata.normalize("NFC", first_spelling) != unicodedata.normalize("NFC", text):
            cause = f'and "{first_spelling}" would be two categories; use one spelling or distinct names'
            labels.append(sheet.build_cell_error(line, column_index, text, cause))
        else:
            labels.append(first_spelling)
    return labels
