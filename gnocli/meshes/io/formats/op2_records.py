"""The records of a Nastran OUTPUT2 file, through pyyeti, and an index of its results."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gnocli.errors import InputError, UnsolvedCaseError, prefix_errors, require_extra
from gnocli.meshes.io.truncation import read_head

_RESULT_TABLE = re.compile(
    r"[BT]?OUG(V?[12]|V1PAT)?|B?OPHIG|O[VA]G[12]|O(ES|STR)[12](X1?|C)?|OESNL(XR|XD|1X)"
)
_HEADER_WORDS = 146


@dataclass(frozen=True)
class ResultRecord:
    """The values of one quantity and element type in one step, as its header record describes them."""

    table: str
    position: int  # of the data record
    analysis_code: int
    sort_code: int  # 0 for real results in SORT1 order
    table_code: int
    element_type: int
    subcase: int
    mode_number: int
    time: float  # or load factor
    eigenvalue: float
    row_width: int
    stress_code: int
    is_thermal: bool


class Op2File:
    def __init__(self, path: Path) -> None:
        with prefix_errors(path), require_extra("nastran"):
            from pyyeti.nastran.op2 import OP2
        byte_order = "<" if read_head(path, 1) != b"\0" else ">"
        word_size = int(np.frombuffer(read_head(path, 4).ljust(4), f"{byte_order}i4")[0])
        if word_size not in (4, 8):
            raise InputError(
                f"{path}: is not a binary OUTPUT2 file; write it with PARAM,POST,-1 and FORM=UNFORMATTED"
            )
        self.integer_type = np.dtype(f"{byte_order}i{word_size}")
        self.real_type = np.dtype(f"{byte_order}f{word_size}")
        try:
            self._file = OP2(str(path))
            is_complete = self._has_last_marker()
        except struct.error:
            is_complete = False
        if not is_complete:
            raise UnsolvedCaseError(
                f"{path}: the file ends early; if Nastran was killed, run it again, and otherwise copy the "
                "file again"
            )

    def read_words(self, position: int) -> np.ndarray:
        """Return the record at `position` as integers. `view(real_type)` gives its real values."""
        self._file.set_position(position)
        return np.frombuffer(self._file.rdop2record("bytes") or b"", self.integer_type)

    def list_tables(self, name_pattern: str | re.Pattern[str]) -> Iterator[tuple[str, list[int]]]:
        """Yield the name of each matching table, with the positions of its records."""
        for table in self._file.dblist:
            if table.dbtype == 0 and re.fullmatch(name_pattern, table.name):
                yield table.name, self._list_positions(table)

    def list_results(self) -> list[ResultRecord]:
        records = []
        for name, positions in self.list_tables(_RESULT_TABLE):
            for header_position, position in zip(positions[::2], positions[1::2], strict=False):
                header = self.read_words(header_position)
                if len(header) != _HEADER_WORDS:
                    break  # an external superelement's TOUGV1 describes a matrix, and holds no results
                words = header.tolist()
                time, eigenvalue = (float(str(value)) for value in header.view(self.real_type)[4:6])
                record = ResultRecord(
                    table=name,
                    position=position,
                    analysis_code=words[0] // 10,
                    sort_code=words[1] // 1000,
                    table_code=words[1] % 1000,
                    element_type=words[2],
                    subcase=words[3],
                    mode_number=words[4],
                    time=time,
                    eigenvalue=eigenvalue,
                    row_width=words[9],
                    stress_code=words[10],
                    is_thermal=words[22] == 1,
                )
                records.append(record)
        return records

    def _list_positions(self, table: Any) -> list[int]:
        self._file.set_position(table.start)
        self._file.rdop2nt()
        positions = []
        while (position := self._file.file_handle().tell()) < table.stop - self._get_marker_size():
            positions.append(position)
            self._file.skipop2record()
        return positions

    def _get_marker_size(self) -> int:
        return self.integer_type.itemsize + 8

    def _has_last_marker(self) -> bool:
        """pyyeti takes the end of the file for that of a table, which really ends with two zero markers."""
        if not self._file.dblist:
            return False
        size = self._get_marker_size()
        self._file.set_position(self._file.dblist[-1].stop - 2 * size)
        ending = self._file.file_handle().read(2 * size)
        return ending[:size] == ending[size:] and not any(ending[4 : size - 4])
