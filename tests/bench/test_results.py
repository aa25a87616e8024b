import json

from gnocli.bench.results import Plot, SuiteResult, Table

TABLE = Table(
    "speed", [{"model": "a", "ms": 1234.56, "measured": True}, {"model": "b", "error": float("nan")}]
)


def test_rows_may_omit_columns():
    assert TABLE.columns == ["model", "ms", "measured", "error"]
    assert TABLE.format_rows() == [["a", "1,235", "yes", "-"], ["b", "-", "-", "nan"]]


def test_writing_does_not_overwrite_an_earlier_result(tmp_path):
    result = SuiteResult(
        "s", "a machine", [TABLE], [Plot("t", "x", "y", {"a": [(1, 2), (2, 3)], "absent": []})]
    )
    result.write_files(tmp_path)
    json_path, plot_path = result.write_files(tmp_path)
    assert (json_path.name, plot_path.name) == ("s-2.json", "s-2.png")
    assert json.loads(json_path.read_text())["tables"][0]["rows"][1] == {"model": "b", "error": None}
    assert plot_path.read_bytes().startswith(b"\x89PNG")
