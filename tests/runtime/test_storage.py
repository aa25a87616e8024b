import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnocli.errors import InputError
from gnocli.runtime import storage

ARRAYS = {"weights": np.arange(6.0).reshape(2, 3), "count": np.array(3), "none": np.empty((0, 2), np.int32)}


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "model.gno"
    storage.save_arrays(path, "model", ARRAYS, {"name": "Température"})
    return path


def test_arrays_and_description_round_trip(model_path):
    arrays, description = storage.load_arrays(model_path, "model")
    np.testing.assert_equal(arrays, ARRAYS)
    assert description == {"name": "Température"}


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_truncated_or_altered_file_is_rejected(model_path, fraction, is_truncated):
    content = bytearray(model_path.read_bytes())
    index = int(fraction * len(content))
    content[index] ^= 4
    corrupt_path = model_path.with_name("corrupt.gno")
    corrupt_path.write_bytes(content[:index] if is_truncated else content)
    with pytest.raises(InputError, match="corrupt.gno"):
        storage.load_arrays(corrupt_path, "model")


def test_other_kind_or_newer_version_is_rejected(model_path, monkeypatch):
    with pytest.raises(InputError, match="this is a model file; give a graph file"):
        storage.load_arrays(model_path, "graph")
    monkeypatch.setitem(storage.FORMAT_VERSIONS, "model", 0)
    with pytest.raises(InputError, match="newer gno"):
        storage.load_arrays(model_path, "model")


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path):
    storage.write_text(path := tmp_path / "a.txt", "old")
    with pytest.raises(KeyboardInterrupt), storage.write_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_csv_escapes_formulas(tmp_path):
    storage.write_csv(tmp_path / "a.csv", [{"=A1": "@x", "n": -1.5}])
    assert (tmp_path / "a.csv").read_text().split() == ["'=A1,n", "'@x,-1.5"]
