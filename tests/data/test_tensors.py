"""Components follow their names: under symmetries, in quantities, and between cases."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from gnocli.data.field_transforms import Isometry
from gnocli.data.tensors import get_component_axes, reorder_components
from gnocli.data.transform_rules import infer_field_transforms
from gnocli.data.variables import Variable
from gnocli.errors import InputError
from gnocli.meshes.io.read import convert_to_mesh
from tests.studies import build_square
from tests.surrogate.quantities.test_evaluator import build_box, build_exact_prediction, evaluate_quantity

STRESS = np.array([[9.0, 2, -3], [2, -4, 5], [-3, 5, 1]])
LAYOUTS = {
    "SXX SYY SZZ SXY SYZ SZX": "xx yy zz xy yz zx",
    "SIXX SIYY SIZZ SIXY SIXZ SIYZ": "xx yy zz xy xz yz",
    "S11 S22 S33 S12 S13 S23": "xx yy zz xy xz yz",
    "XX XY XZ YY YZ ZZ": "xx xy xz yy yz zz",
    "stress_xx stress_yy stress_zz stress_yz stress_xz stress_xy": "xx yy zz yz xz xy",
    "S11 S21 S31 S12 S22 S32 S13 S23 S33": "xx yx zx xy yy zy xz yz zz",
}
MIRROR_X = Isometry(np.diag([-1.0, 1, 1]), np.zeros(3))
ROTATION = Isometry(Rotation.from_rotvec([0.3, -0.5, 0.8]).as_matrix(), np.zeros(3))


def pack_tensor(tensor, axes):
    return np.array([tensor["xyz".index(a), "xyz".index(b)] for a, b in axes.split()])


def predict_constant(names, row, stem="S", is_separate=False, mesh=None):
    def repeat_row(values):
        return lambda points, time: np.tile(values, (len(points), 1))

    fields = dict(zip(names.split(), row, strict=True)) if is_separate else {stem: row}
    prediction = build_exact_prediction(
        mesh or build_box((2, 2, 2)), {name: repeat_row(v) for name, v in fields.items()}
    )
    if is_separate:
        return prediction
    ((variable, scaler),) = prediction.encoding.outputs
    outputs = ((replace(variable, component_names=tuple(names.split())), scaler),)
    return replace(prediction, encoding=replace(prediction.encoding, outputs=outputs))


def infer_transforms(variables, isometry, rules=None):
    return infer_field_transforms(rules or {}, variables, [], [0, 1, 2], [isometry])


@pytest.mark.parametrize("names", LAYOUTS)
@pytest.mark.parametrize("is_separate", [False, True])
def test_tensor_rotates_by_its_names(names, is_separate):
    members = names.split()
    variables = [Variable("S", "points", len(members), tuple(members))]
    (transform,) = infer_transforms(
        [Variable(n, "points") for n in members] if is_separate else variables, ROTATION
    )
    expected = pack_tensor(ROTATION.matrix @ STRESS @ ROTATION.matrix.T, LAYOUTS[names])
    np.testing.assert_allclose(
        transform.compute_matrix(ROTATION) @ pack_tensor(STRESS, LAYOUTS[names]), expected
    )


@pytest.mark.parametrize(
    ("names", "source", "signs"),
    [
        ("Uy,Ux", "cells", [1, -1]),
        ("SV_U,SV_V,SV_P", "cells", [-1, 1, 1]),
        ("u,v,p", "points", [-1, 1, 1]),
        ("U:0,U:1,U:2", "points", [-1, 1, 1]),
        ("x-velocity,y-velocity", "cells", [-1, 1]),
        ("Velocity u [m/s],Velocity v [m/s]", "points", [-1, 1]),
        ("fluxx,fluxy", "points", [-1, 1]),
        ("vorticity_z", "points", [-1]),
        ("S12", "points", [-1]),
        ("force_x,force_y", "table", [-1, 1]),
        ("PS1,PS2,PS3", "points", [1, 1, 1]),
        ("flux,density,stress_max,Umax,CO2,nu,U", "points", [1] * 7),
        ("t1,t2,d1,d2,Ly", "table", [1] * 5),
    ],
)
def test_separate_components_are_mirrored_together(names, source, signs):
    actual = {}
    for transform in infer_transforms([Variable(name, source) for name in names.split(",")], MIRROR_X):
        actual |= zip(
            (v.name for v in transform.variables), transform.compute_matrix(MIRROR_X).diagonal(), strict=True
        )
    assert [actual[name] for name in names.split(",")] == signs


@pytest.mark.parametrize(
    ("field", "names", "signs"),
    [
        ("PSTRESS", "PS1 PS2 PS3", [1, 1, 1]),
        ("SIGM", "SIXX SIYY SIZZ SIXY", [1, 1, 1, -1]),
        ("DEPL", "DX DY DZ DRX DRY DRZ", [-1, 1, 1, 1, -1, -1]),
        ("vorticity", "", [1, -1, -1]),
        ("S", "0 1 2 3 4 5", [1, 1, 1, -1, 1, -1]),
    ],
)
def test_field_is_mirrored_by_its_component_names(field, names, signs):
    transforms = infer_transforms([Variable(field, "points", len(signs), tuple(names.split()))], MIRROR_X)
    assert (
        np.prod([transform.compute_matrix(MIRROR_X).diagonal() for transform in transforms], axis=0).tolist()
        == signs
    )


@pytest.mark.parametrize(
    "variables",
    [
        [Variable("hole_x", "table"), Variable("hole_y", "table")],
        [Variable("kx", "cells"), Variable("ky", "cells")],
        [Variable("x", "points"), Variable("y", "points")],
        [Variable("Y", "points", 3, ("O2", "N2", "H2O"))],
        [Variable("Ux", "points")],
        [Variable("LE", "points", 6)],
    ],
)
def test_ambiguous_components_need_a_rule(variables):
    with pytest.raises(InputError, match="data.turns"):
        [transform.compute_matrix(ROTATION) for transform in infer_transforms(variables, ROTATION)]


def test_engineering_shear_rotates_as_twice_the_tensor_component():
    axes = "xx yy zz xy yz xz"
    factors = np.array([1, 1, 1, 2, 2, 2])
    (transform,) = infer_transforms([Variable("LE", "points", 6)], ROTATION, {"LE": "engineering-tensor"})
    expected = factors * pack_tensor(ROTATION.matrix @ STRESS @ ROTATION.matrix.T, axes)
    np.testing.assert_allclose(
        transform.compute_matrix(ROTATION) @ (factors * pack_tensor(STRESS, axes)), expected
    )


@given(st.sampled_from(list(LAYOUTS)), st.sampled_from(list(LAYOUTS)))
def test_components_are_reordered_by_their_axes(names, expected_names):
    if len(names.split()) != len(expected_names.split()):
        expected_names = names
    actual = reorder_components(
        pack_tensor(STRESS, LAYOUTS[names])[None], names.split(), expected_names.split()
    )
    np.testing.assert_array_equal(actual[0], pack_tensor(STRESS, LAYOUTS[expected_names]))


def test_other_components_are_not_reordered():
    assert reorder_components(np.array([[1, 2]]), ["O2", "N2"], ["N2", "O2"]).tolist() == [[2, 1]]
    assert get_component_axes(["PS1", "PS2", "PS3"], 3) is None
    with pytest.raises(InputError, match="has the components SXX SYY SXY"):
        reorder_components(np.ones((1, 3)), ["SXX", "SYY", "SXY"], ["X", "Y", "Z"])


@pytest.mark.parametrize(
    ("names", "stem", "is_separate"),
    [
        *((names, "S", False) for names in LAYOUTS),
        (list(LAYOUTS)[2], "S", True),
        (list(LAYOUTS)[4], "stress", True),
    ],
)
def test_stress_invariants_match_the_eigenvalues(names, stem, is_separate):
    prediction = predict_constant(names, pack_tensor(STRESS, LAYOUTS[names]), stem, is_separate)
    low, middle, high = np.linalg.eigvalsh(STRESS)
    expected = {
        "von_mises": np.sqrt(((high - middle) ** 2 + (middle - low) ** 2 + (high - low) ** 2) / 2),
        "max_principal": high,
        "mid_principal": middle,
        "min_principal": low,
        "magnitude": np.linalg.norm(STRESS),
        "xz": -3,
        "S13": -3,
        "SYZ": 5,
    }
    assert {
        name: evaluate_quantity(prediction, max=stem, component=name) for name in expected
    } == pytest.approx(expected)


def test_plane_tensor_invariants_need_named_components():
    plane = convert_to_mesh(build_square())
    assert evaluate_quantity(
        predict_constant("SXX SYY SXY", [0, 0, 2.0], mesh=plane), max="S", component="mises"
    ) == pytest.approx(12**0.5)
    unnamed = predict_constant("", [1, 1, 1, 2.0], mesh=plane)
    with pytest.raises(InputError, match="component_order"):
        evaluate_quantity(unnamed, max="S", component="mises")
    assert evaluate_quantity(
        unnamed, max="S", component="mises", component_order="xx yy zz xy"
    ) == pytest.approx(12**0.5)
    with pytest.raises(InputError, match="lacks the components xz yz zz"):
        evaluate_quantity(predict_constant("SXX SYY SXY", [0, 0, 2.0]), max="S", component="mises")


def test_error_names_a_component_that_is_not_an_output():
    prediction = predict_constant(
        "S11 S22 S12 S33", [1.0, 2, 3, 4], is_separate=True, mesh=convert_to_mesh(build_square())
    )
    encoding = replace(prediction.encoding, outputs=prediction.encoding.outputs[:3])
    with pytest.raises(InputError, match='also has the component "S33"'):
        evaluate_quantity(replace(prediction, encoding=encoding), max="S", component="von_mises")


def test_strain_needs_its_shear_convention():
    row = [0, 0, 0, 0.2, 0, 0]
    abaqus = predict_constant("LE11 LE22 LE33 LE12 LE13 LE23", row, "LE")
    with pytest.raises(InputError, match="shear_strain"):
        evaluate_quantity(abaqus, max="LE", component="max_principal")
    assert evaluate_quantity(
        abaqus, max="LE", component="max_principal", shear_strain="engineering"
    ) == pytest.approx(0.1)
    assert evaluate_quantity(
        abaqus, max="LE", component="mises", shear_strain="engineering"
    ) == pytest.approx(0.2 / 3**0.5)
    calculix = predict_constant("EXX EYY EZZ EXY EYZ EZX", row, "TOSTRAIN")
    assert evaluate_quantity(calculix, max="TOSTRAIN", component="max_principal") == pytest.approx(0.2)
