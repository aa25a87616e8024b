import csv

import meshio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnocli import Surrogate, train
from gnocli.surrogate.uncertainty.ood import OodResult, rank_by_novelty
from tests.studies import QUICK, build_square, write_study


def compute_speed(seed):
    return 1 + 79 * (seed % 40) / 39


def make_plate(seed=0, n=8, **changes):
    return build_square(n, seed, gain=1 + np.random.default_rng([seed, 1]).random(), **changes)


def make_modified_plate(points=lambda x: x, cells=lambda c: c, a=lambda a: a):
    mesh = make_plate()
    return meshio.Mesh(
        points(mesh.points), [("triangle", cells(mesh.cells[0].data))], {"a": a(mesh.point_data["a"])}
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plates")
    recipe = write_study(directory, make_plate, 40, 0, table="cases.csv", inputs=["a", "speed"])
    (directory / "cases.csv").write_text(
        "case,speed\n" + "".join(f"case_{i},{compute_speed(i)}\n" for i in range(40))
    )
    train(recipe, QUICK, out=directory / "run")
    return directory / "run"


def test_in_distribution_cases_are_familiar(run):
    model = Surrogate.load(run)
    actual = [
        model.familiarity(make_plate(seed), speed=compute_speed(seed) * 0.99 + 0.1)
        for seed in range(200, 230)
    ]
    assert sum(not result.familiar for result in actual) <= 3
    assert all(result.familiar == (result.score <= 1) for result in actual)


@pytest.mark.parametrize(
    "mesh, speed, reason",
    [
        (make_plate(), 120, "speed 120 is outside 1 to 80"),
        (make_plate(), 0.1, "speed 0.1 is outside 1 to 80"),
        (make_plate(), -2, "speed -2 is outside 1 to 80"),
        (make_plate(scale=1000), 9, "times larger than any training mesh: other units?"),
        (make_plate(scale=0.0254), 9, "times smaller than any training mesh: other units?"),
        (make_plate(shift=[0, 0.5, 0]), 9, "its middle in y is 1, where every training case has 0.5"),
        (make_plate(n=20), 9, "times finer than any training mesh"),
        (make_plate(n=4), 9, "times coarser than any training mesh"),
        (make_modified_plate(points=lambda x: x * [1, 0.7, 1]), 9, "its extent along y is 0.7"),
        (make_modified_plate(cells=lambda c: np.delete(c, 24, 0)), 9, "number of separate boundaries is 2"),
        (
            make_modified_plate(cells=lambda c: c[(np.arange(98) % 49 // 7 != 3) | (np.arange(98) % 7 > 3)]),
            9,
            "its shape is",
        ),
        (make_modified_plate(a=lambda a: a * 50), 9, "the largest a"),
        (make_modified_plate(a=lambda a: a[::-1]), 9, "the field a is unlike"),
    ],
)
def test_out_of_distribution_case_is_flagged_with_its_reason(run, mesh, speed, reason):
    actual = Surrogate.load(run).familiarity(mesh, speed=speed)
    assert not actual.familiar and actual.score > 1 and reason in actual.reasons[0]


def test_predict_and_evaluate_name_the_case_and_the_summary_ranks_it_first(run, gno, tmp_path):
    for name in ("usual", "[red]fast"):
        make_plate(200).write(f"{name}.vtu")
    (tmp_path / "new.csv").write_text("case,speed\nusual,9\n[red]fast,120\n")
    for command in ("predict", "evaluate"):
        stderr = gno(command, run, "usual.vtu", "[red]fast.vtu", "--table", "new.csv").err
        assert "[red]fast is unfamiliar: speed 120 is outside 1 to 80" in stderr and "usual is" not in stderr
    rows = csv.DictReader((tmp_path / "predictions/summary.csv").read_text().splitlines())
    actual = {row["case"]: (row["familiar"], row["simulate_next"]) for row in rows}
    assert actual == {"usual": ("true", "2"), "[red]fast": ("false", "1")}


def test_predicted_mesh_stores_familiar_flag(run):
    meshes = (Surrogate.load(run).predict(make_plate(), speed=speed) for speed in (9, 120))
    assert [mesh.field_data["gno_familiar"].item() for mesh in meshes] == [1, 0]


def make_designs(positions):
    """Return designs on a line, with one training case at 0."""
    return [OodResult(0, (), np.array([position], float), abs(position)) for position in positions]


def test_near_duplicates_do_not_both_rank_first():
    assert rank_by_novelty(make_designs([10, 10.1, -6, 1])) == [4, 1, 2, 3]


@given(st.integers(1, 250), st.integers(1, 50))
def test_simulation_order_is_a_permutation(count, distinct):
    ranks = rank_by_novelty(make_designs(np.arange(count) % distinct))
    assert sorted(ranks) == list(range(1, count + 1))
