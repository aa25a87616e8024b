"""The file names of a design study."""

import pytest

from gnocli.data.table import read_table
from gnocli.surrogate.designs import make_file_stems


@pytest.mark.parametrize(("encoding", "expected"), [("utf-8", "Béton"), ("ascii", "B_ton")])
def test_file_stems_fit_the_file_system_encoding(tmp_path, monkeypatch, encoding, expected):
    (tmp_path / "designs.csv").write_text("case,u\nBéton,1\n", "utf-8")
    table = read_table(tmp_path / "designs.csv")
    monkeypatch.setattr("sys.getfilesystemencoding", lambda: encoding)
    assert make_file_stems(table.row_names, table) == [expected]
