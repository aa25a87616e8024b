from types import SimpleNamespace

import numpy as np
import pytest
import torch

from gnocli.data.scaling import InputScaling
from gnocli.data.table import read_table
from gnocli.data.variables import Variable
from gnocli.errors import InputError
from gnocli.surrogate.parameters import parse_parameters


def parse_value(value, categories=()):
    encoding = SimpleNamespace(inputs=[(Variable("u", "table"), InputScaling(categories))])
    return parse_parameters(encoding, {"u": value})["u"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [("2,5", 2.5), ("1_000", 1000), ("1.5D2", 150), (True, 1), (np.float32(0.5), 0.5), (torch.tensor(3), 3)],
)
def test_amounts(value, expected):
    assert parse_value(value) == expected


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("300K", "without units"),
        ("1,500", "may mean"),
        ("nan", "finite"),
        (float("inf"), "finite"),
        (np.complex128(1 + 2j), "complex"),
        (None, "not a number"),
        ([1, 2], "not a number"),
    ],
)
def test_invalid_amounts_are_refused(value, message):
    with pytest.raises(InputError, match=f'"u".*{message}'):
        parse_value(value)


def test_booleans_name_categories():
    assert parse_value(True, ("FALSE", "TRUE")) == "TRUE"
    assert parse_value(False, ("0", "1")) == "0"
    with pytest.raises(InputError, match="no training case had"):
        parse_value("2", ("0", "1"))


@pytest.mark.parametrize("others", [["1.4301"], ["S355", "steel", "iron"]])
@pytest.mark.parametrize(("label", "number"), [("1.4460", 1.446), ("007", 7)])
def test_a_numeric_label_is_one_category_everywhere(tmp_path, others, label, number):
    def read_column(labels, categories):
        (tmp_path / "table.csv").write_text("\n".join(["u", *labels]))
        return [cells["u"] for _, cells in read_table(tmp_path / "table.csv").parse_rows(["u"], categories)]

    blocks = [np.array([[value]]) for value in read_column([label, *others], ["u"])]
    scaling = InputScaling.from_blocks("u", blocks, categorical=True)
    values = [parse_value(value, scaling.categories) for value in (label, number, np.float32(number))]
    values += [read_column([label], [])[0], read_column([label, "x", "y"], [])[0]]
    assert [scaling.encode_values(np.array([[value]])).tolist() for value in values] == [
        scaling.encode_values(blocks[0]).tolist()
    ] * len(values)
