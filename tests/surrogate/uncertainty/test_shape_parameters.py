import csv
import itertools
from pathlib import Path

import numpy as np
import pytest

from gnocli import Surrogate, train
from gnocli.errors import InputError
from tests.studies import QUICK, write_study
from tests.surrogate.grids import fit_ood_detector, load_mesh, make_grid, make_ring


def make_strip(length, column_count=12, height=1.0):
    mesh = make_grid((column_count, 4), lambda points: points * [length, height])
    mesh.point_data["p"] = mesh.points[:, 0] * length
    return mesh


def list_shape_parameters(meshes, rows):
    detector, _ = fit_ood_detector([load_mesh(mesh) for mesh in meshes], rows)
    return [parameter.name for parameter in detector.mesh_reference.shape_parameters]


@pytest.fixture(scope="module")
def run(tmp_path_factory, senders_override):
    """Strips of length 2 to 4. The table's row for the test case contradicts its mesh."""
    directory = tmp_path_factory.mktemp("strips")
    lengths = dict(enumerate(np.linspace(2, 4, 16))) | {100: 2.5}
    names = {"table": "cases.csv", "inputs": ["length", "load"]}
    recipe = write_study(directory, lambda seed: make_strip(lengths[seed], 12 + seed % 2), 16, 1, **names)
    rows = (f"case_{seed},{length},{1 + seed * 7 % 5}\n" for seed, length in (lengths | {100: 3.5}).items())
    (directory / "cases.csv").write_text("case,length,load\n" + "".join(rows))
    train(recipe, [*QUICK, senders_override], out=directory / "run")
    return directory / "run"


def read_summary(directory):
    return list(csv.DictReader(Path(directory, "summary.csv").read_text("utf-8-sig").splitlines()))


def test_contradictory_test_case_is_flagged_and_training_finishes(run):
    (row,) = read_summary(run / "predictions")
    assert row["unfamiliar_because"] == "length is 3.5, but the mesh implies length = 2.5"


def test_contradictory_value_is_rejected_in_api_option_and_table(run, gno):
    message = "length is 3.8, but the mesh implies length = 2.5"
    with pytest.raises(InputError, match=message):
        Surrogate.load(run).predict(make_strip(2.5), length=3.8, load=2)
    make_strip(2.5).write("part.vtu")
    Path("rows.csv").write_text("case,length,load\npart,3.8,2\n")
    for arguments in (("--set", "length=3.8", "--set", "load=2"), ("--table", "rows.csv")):
        result = gno("predict", run, "part.vtu", *arguments)
        assert result.status == 2 and message in result.err


@pytest.mark.parametrize(
    "rows, expected",
    [
        (["a,2.5,1", "b,2.5,4"], ["a", "b"]),
        (["a,3.8,1", "b,2.5,1", "c,2,1"], ["b"]),
        (["a,2.49,1", "b,2.5,1", "c,2.51,1"], []),
    ],
)
def test_study_on_one_mesh_varies_only_operating_parameters(run, gno, rows, expected):
    make_strip(2.5).write("part.vtu")
    Path("designs.csv").write_text("\n".join(["case,length,load", *rows]))
    result = gno("predict", run, "part.vtu", "--table", "designs.csv", "--summary-only", "--out", "out")
    assert result.err.count("the mesh implies length = 2.5") == len(rows) - len(expected)
    assert [row["case"] for row in (read_summary("out") if expected else [])] == expected


@pytest.mark.parametrize("length, column_count", [(9.0, 12), (0.5, 12), (3.0, 60)])
def test_correct_value_on_unfamiliar_mesh_is_accepted(run, length, column_count):
    model = Surrogate.load(run)
    mesh = model.predict(make_strip(length, column_count), length=length, load=2)
    # A finer mesh of a training shape is familiar to the network that reads only the surface.
    assert mesh.field_data["gno_familiar"].item() == (
        length == 3 and model.parts.settings.senders == "surface"
    )


def test_nonlinear_parameter_of_an_immersed_body_is_inferred_on_unseen_meshes():
    samples = np.random.default_rng(0).uniform([0.15, 0, 1], [0.25, 0.1, 2], (45, 3))
    cases = [load_mesh(make_ring(*sample[:2], 38 + index % 3 * 2)) for index, sample in enumerate(samples)]
    rows = [{"slenderness": 1 / a, "camber": b, "speed": c} for a, b, c in samples]
    detector, encoding = fit_ood_detector(cases[:30], rows[:30])
    for case, row in zip(cases[30:], rows[30:], strict=True):
        comparison = detector.mesh_reference.compare_mesh(case, encoding)
        assert comparison.find_contradiction(row | {"speed": 1.5}) is None
        for name, step in (("slenderness", 0.5), ("camber", 0.02)):
            assert comparison.find_contradiction(row | {name: row[name] + step}).startswith(name)


@pytest.mark.parametrize("case_count", [4, 6, 10, 16])
def test_correlated_operating_parameter_is_not_a_shape_parameter(case_count):
    for seed in range(5):
        generator = np.random.default_rng(seed)
        sizes = generator.uniform([2, 1], [4, 1.5], (case_count, 2))
        loads = sizes[:, 0] + generator.normal(0, 0.06, case_count)
        meshes = [make_strip(length, height=height) for length, height in sizes]
        assert list_shape_parameters(meshes, [{"load": load} for load in loads]) == []


def test_of_two_proportional_columns_only_the_dimension_is_a_shape_parameter():
    lengths = np.linspace(2, 4, 10)
    rows = [{"length": length, "load": 30 * length + 5} for length in lengths]
    assert list_shape_parameters(map(make_strip, lengths), rows) == ["length"]


@pytest.mark.parametrize("lengths", [(2, 3, 4), (2, 4)])
def test_factorial_study_has_its_shape_parameters(lengths):
    designs = list(itertools.product(lengths, np.linspace(1, 1.5, 6), (1, 2)))
    rows = [dict(zip(("length", "height", "load"), design, strict=True)) for design in designs]
    meshes = [make_strip(length, height=height) for length, height, _ in designs]
    assert list_shape_parameters(meshes, rows) == ["length", "height"]
