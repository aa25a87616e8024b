import pytest

from gnocli.data.loading import ReadOptions
from gnocli.data.variable_resolution import resolve_variables, store_cases
from gnocli.errors import InputError
from gnocli.recipe.schema import DataSettings


def test_error_for_a_damaged_case_names_data_exclude(tmp_path):
    path = tmp_path / "a.vtu"
    path.write_text("damaged")
    with pytest.raises(InputError, match=r"(?s)a\.vtu: cannot be read.*data\.exclude"):
        resolve_variables(DataSettings(cases=[str(path)], outputs=["p"]), [path], None)
    with pytest.raises(InputError, match=r"(?s)a\.vtu: cannot be read.*data\.exclude"):
        store_cases([path], 1, ReadOptions(), [], tmp_path)
