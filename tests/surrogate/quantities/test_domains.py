"""Lists of groups, weighted means, parts and linear weights on a solver's mesh."""

from dataclasses import replace
from functools import cache
from pkgutil import resolve_name

import numpy as np
import pytest
from pydantic import ValidationError

from gnocli.data.loading import ReadOptions, build_loaded_case
from gnocli.data.variables import Variable
from gnocli.errors import InputError
from gnocli.meshes.io.read import convert_to_mesh
from gnocli.recipe.quantities import Quantity
from gnocli.surrogate.prediction import Prediction
from gnocli.surrogate.quantities.components import find_quantity_part
from tests.surrogate.quantities.test_evaluator import build_box, build_exact_prediction, evaluate_quantity
from tests.surrogate.quantities.test_forces import FIELDS, build_duct

BOX_FIELDS = {
    "f": lambda points, _: points[:, 1],
    "w": lambda points, _: 3.0 * (points[:, 1] > 0.5) + 1,
    "u": lambda points, _: np.outer(3.0 * (points[:, 1] > 0.5) + 1, [1, 7, 0]),
    "Vx": lambda points, _: points[:, 0],
    "Vy": lambda points, _: points[:, 2],
}


@cache
def build_box_prediction(on):
    mesh = build_box(
        near=lambda x, y, z: x <= 0.5,
        low=lambda x, y, z: y <= 0.5,
        end_in=lambda x, y, z: x == 0,
        end_out=lambda x, y, z: x == 2,
        corner_a=lambda x, y, z: x + y + z == 0,
        corner_b=lambda x, y, z: x + y + z == 4,
        **{"end*": lambda x, y, z: y == 1},
    )
    return build_exact_prediction(mesh, BOX_FIELDS, on)


def build_part_functional(prediction, quantity):
    part = find_quantity_part(quantity, prediction.encoding)
    build = resolve_name(quantity.kind_spec.builder)
    return build(quantity, prediction.case.select_part(part), prediction.encoding.select_part(part), 2)


@pytest.mark.parametrize(
    ("over", "expected"),
    [
        (["end_in", "END_OUT"], 1),
        ("end_*", 1),
        (["end_*", "end_in"], 1),
        ("end*", 2),
        (["near", "low"], 0.25 + 0.5 * 0.5 * 0.75),
    ],
)
def test_groups_are_matched_and_count_once(over, expected):
    assert evaluate_quantity(build_box_prediction("points"), integral="f", over=over) == pytest.approx(
        expected
    )


def test_groups_of_isolated_points_are_joined():
    assert evaluate_quantity(build_box_prediction("points"), mean="f", over="corner*") == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"over": ["end_in", "wall*"]}, 'no group "wall\\*"'),
        ({"over": ["end_in", "near"]}, "groups of one kind"),
        ({"over": "near", "weighted_by": "u"}, "needs a vector, and a surface"),
        ({"over": "end_*", "weighted_by": "u"}, "sum to zero"),
    ],
)
def test_undefined_mean_is_rejected(keys, message):
    with pytest.raises(InputError, match=message):
        evaluate_quantity(build_box_prediction("points"), mean="f", **keys)


@pytest.mark.parametrize("keys", [{"mean": "f", "over": []}, {"max": "f", "weighted_by": "u"}])
def test_invalid_keys_are_rejected(keys):
    with pytest.raises(ValidationError, match="list of groups|has no meaning"):
        Quantity(**keys)


def test_overlapping_patches_count_once_and_keep_their_rows():
    prediction = build_exact_prediction(convert_to_mesh(build_duct(1)), FIELDS, "cells")
    quantity = Quantity(force=[-3, 4], pressure="p", over=["top", "walls", "inlet"])
    functional = build_part_functional(prediction, quantity)
    assert functional.evaluate(functional.select_rows(prediction.fields)) == pytest.approx([3 * 0.6])
    assert functional.patches == {"top": slice(0, 8), "walls": slice(8, 24), "inlet": slice(24, 27)}


@pytest.mark.parametrize(
    "keys",
    [{"weighted_by": "w"}, {"weighted_by": "u", "over": "end_in"}, {"weighted_by": "u", "over": "end_out"}],
)
def test_weighted_mean(keys):
    expected = (1 * 0.25 + 4 * 0.75) / 5
    assert evaluate_quantity(build_box_prediction("cells"), mean="f", **keys) == pytest.approx(expected)


def test_weighted_mean_of_a_fluid_at_rest_is_the_plain_mean():
    prediction = build_box_prediction("cells")
    prediction = replace(prediction, fields=prediction.fields | {"u": 0 * prediction.fields["u"]})
    assert evaluate_quantity(prediction, mean="f", weighted_by="u", over="end_out") == pytest.approx(0.5)


@pytest.mark.parametrize("on", ["points", "cells"])
@pytest.mark.parametrize(
    "keys",
    [
        {"force": [1, 2], "pressure": "f", "shear": "u", "over": "end_*", "reference_pressure": 3},
        {"moment": "z", "about": [1], "shear": "V", "shear_sign": -1, "over": "end_in", "density": 2},
        {"mean": "f"},
        {"integral": "V", "component": "y", "over": "near"},
        {"integral": "u", "component": "normal", "over": "end_*"},
        {"value": "u", "component": "y", "at": [1, 0.4, 0.3]},
    ],
)
def test_linear_weights_give_the_change_of_a_quantity(keys, on):
    prediction = build_box_prediction(on)
    functional = build_part_functional(prediction, Quantity(**keys))
    values = functional.select_rows(prediction.fields)
    generator = np.random.default_rng(0)
    changes = {name: generator.normal(size=array.shape) for name, array in values.items()}
    expected = functional.evaluate({name: values[name] + changes[name] for name in values})
    actual = functional.evaluate(values) + sum(
        np.einsum("rk,rtk->t", weights, changes[variable.name])
        for variable, weights in functional.linear_weights.items()
    )
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    "keys", [{"max": "f"}, {"mean": "u", "component": "magnitude"}, {"mean": "f", "weighted_by": "w"}]
)
def test_nonlinear_quantity_has_no_linear_weights(keys):
    assert build_part_functional(build_box_prediction("cells"), Quantity(**keys)).linear_weights is None


@cache
def build_part_prediction():
    """The duct has the pressure 3 on the part top, and 5 on the part bottom."""
    duct = build_duct()
    duct["top"].cell_data["p"] = np.full(16, 3.0)
    duct["bottom"].cell_data["p"] = np.full(16, 5.0)
    read_options = ReadOptions(node_location="cells", parts=(("top", "cells"), ("bottom", "cells")))
    case = build_loaded_case([convert_to_mesh(duct, parts=read_options.part_names)], read_options)
    encoding = build_box_prediction("cells").encoding
    scaler = encoding.outputs[0][1]
    variables = [Variable(f"{part}/p", "cells", part=part) for part in read_options.part_names]
    outputs = tuple((variable, scaler) for variable in [*variables, Variable("u", "cells", 3)])
    prediction = Prediction(case, replace(encoding, read_options=read_options, outputs=outputs), {})
    return replace(prediction, fields={item.name: prediction.read_truth(item) for item in variables})


@pytest.mark.parametrize(
    ("pressure", "over", "expected"),
    [("top/p", None, 12), ("TOP/p", ["t*"], 12), ("bottom/p", "bottom", -20)],
)
def test_force_on_a_part(pressure, over, expected):
    prediction = build_part_prediction()
    functional = build_part_functional(prediction, Quantity(force="y", pressure=pressure, over=over))
    assert functional.evaluate(functional.select_rows(prediction.fields)) == pytest.approx([expected])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"pressure": "p", "over": ["top", "bottom"]}, "which has top/p, bottom/p"),
        ({"pressure": "top/p", "over": "*"}, "`over` selects bottom"),
        ({"pressure": "top/p", "shear": "u"}, '"u" is on the main mesh'),
    ],
)
def test_quantity_on_several_parts_is_rejected(keys, message):
    with pytest.raises(InputError, match=f"{message}.*`expression: A \\+ B`"):
        find_quantity_part(Quantity(force="y", **keys), build_part_prediction().encoding)
