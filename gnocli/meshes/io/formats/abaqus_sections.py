"""The keyword sections of an Abaqus or CalculiX deck, and the numbers in their data lines."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes.io.includes import read_deck_text, read_with_includes

_INCLUDE = re.compile(r'\n[ \t]*\*INCLUDE[ \t]*,\s*INPUT[ \t]*=[ \t]*("[^"\n]+"|[^,\n]+).*', re.I)
_COMMENT = re.compile(r"\n[ \t]*\*\*.*")
_KEYWORD_LINES = re.compile(r"(?:.*,[ \t]*\n(?=.*=|[ \t]*(?:GENERATE|INTERNAL|UNSORTED)\b))*.*", re.I)
_OPTION = re.compile(r',([^,=]*)(?:=\s*("[^"]*"|[^,]*))?')


@dataclass(frozen=True)
class Section:
    keyword: str  # in upper case and without blanks, like the keys of `options`
    options: dict[str, str]
    lines: str

    def get_option(self, key: str, default: str = "") -> str:
        return self.options.get(key, default).upper()

    def split_rows(self) -> list[list[str]]:
        """Return the entries of each data line that has any, without blanks and quotation marks."""
        rows = (line.replace('"', "").split(",") for line in self.lines.splitlines())
        return [entries for row in rows if (entries := [entry.strip() for entry in row if entry.strip()])]

    def parse_numbers(self, dtype: type[np.generic]) -> tuple[np.ndarray, np.ndarray]:
        """Return all numbers, and the index of each data line's first. A blank real number is 0."""
        if "<" in self.lines:
            raise InputError(f"gno has no reader for *PARAMETER values in *{self.keyword}; write the numbers")
        text = self.lines
        if dtype is np.float64:
            text = re.sub(r",[ \t]*(?=,)", ",0", text.upper().replace("D", "E"))
        data = f"\n{text}\n".replace(",", " ").encode()
        characters = np.frombuffer(data, np.uint8)
        is_blank = characters <= ord(" ")
        starts = np.flatnonzero(is_blank[:-1] & ~is_blank[1:])
        line_starts = np.searchsorted(starts, np.flatnonzero(characters == ord("\n")))
        try:
            values = np.fromstring(data, dtype, sep=" ") if len(starts) else np.zeros(0, dtype)
        except ValueError:
            values = np.zeros(0, dtype)
        if len(values) != len(starts):
            raise ValueError(f"a data line of *{self.keyword} has an entry that is not a number")
        return values, line_starts[:-1][np.diff(line_starts) > 0]

    def parse_table(self, column_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the first `column_count` reals of each data line, padded with 0, and each line's count."""
        values, starts = self.parse_numbers(np.float64)
        counts = np.diff(starts, append=len(values))
        columns = np.arange(column_count)
        table = values.take(starts[:, None] + columns, mode="clip")
        return np.where(columns < counts[:, None], table, 0.0), counts


def read_sections(path: Path) -> list[Section]:
    sections = []
    for chunk in re.split(r"\n[ \t]*\*", _COMMENT.sub("", read_with_includes(path, _INCLUDE)))[1:]:
        match = _KEYWORD_LINES.match(chunk)
        assert match
        keyword = _normalise_word(match[0].partition(",")[0])
        options = {_normalise_word(key): value.strip(' \t\n"') for key, value in _OPTION.findall(match[0])}
        lines = chunk[match.end() :]
        if keyword in ("NODE", "ELEMENT") and "INPUT" in options:
            lines += _COMMENT.sub(
                "", "\n" + read_deck_text(path.parent / options["INPUT"].replace("\\", "/"))
            )
        sections.append(Section(keyword, options, lines))
    return sections


def _normalise_word(word: str) -> str:
    return "".join(word.upper().split())
