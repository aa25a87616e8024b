import numpy as np
import pytest

from gnocli.data.table import read_table
from gnocli.scaffold.geometry_selection import propose_geometry
from gnocli.scaffold.input_selection import propose_recipe
from gnocli.scaffold.scan import DirectoryScan, FieldSummary, SampledCase


def propose_columns(directory, columns, field_names=("pressure",)):
    """Return the proposal for a table of `columns`. Only its first three rows have cases, on one mesh."""
    rows = [[f"r{index}", *row] for index, row in enumerate(zip(*columns.values(), strict=True))]
    table_path = directory / "cases.csv"
    table_path.write_text("\n".join(",".join(map(str, row)) for row in [["case", *columns], *rows]))
    paths = [directory / f"r{index}.vtu" for index in range(3)]
    samples = [
        SampledCase(dict.fromkeys(field_names, FieldSummary("", None, False, checksum)), [], 0, True)
        for checksum in range(3)
    ]
    scan = DirectoryScan(directory, paths, None, [], read_table(table_path), [], samples)
    return propose_recipe(scan, ["pressure"], propose_geometry(scan))


@pytest.mark.parametrize("plan", ["grid", "hypercube", "sweep"])
def test_columns_of_a_sampling_plan_are_inputs(tmp_path, plan):
    rng = np.random.default_rng(1)
    order = rng.permutation(20)
    settings = {
        "grid": {"foo": np.repeat([1, 2, 5, 10], 5)[order], "bar": np.tile([0, 0.1, 0.3, 1, 3], 4)[order]},
        "hypercube": {name: (rng.permutation(20) + rng.random(20)) / 4 for name in ("foo", "bar")},
        "sweep": {"foo": np.geomspace(1, 100, 20)},
    }[plan]
    results = {"baz": np.sin(settings["foo"]) + 2, "qux": np.sqrt(sum(settings.values()))}
    assert propose_columns(tmp_path, settings | results).inputs == list(settings)


def test_positions_proportional_to_a_length_are_inputs(tmp_path):
    length = np.random.default_rng(3).uniform(100, 150, 20)
    proposal = propose_columns(tmp_path, {"length": length, "hole_x": length / 3, "load_x": length / 2})
    assert proposal.inputs == ["length", "hole_x", "load_x"]


def test_evenly_spaced_results_are_not_inputs(tmp_path):
    steps = np.arange(20)
    assert propose_columns(tmp_path, {"cs": 0.1 + steps / 100, "clf": 0.4 - steps / 50}).inputs == []


def test_structural_load_is_an_input_unless_it_depends_on_a_displacement(tmp_path):
    moment, displacement = np.random.default_rng(2).uniform(1, 2, (2, 12))
    columns = {"moment": moment, "applied_displacement": displacement, "force": 7 * displacement}
    proposal = propose_columns(tmp_path, columns, field_names=["pressure", "STRESS"])
    assert proposal.inputs == ["moment", "applied_displacement"]


def test_wall_shear_stress_does_not_make_a_force_an_input(tmp_path):
    columns = {"force": np.random.default_rng(4).uniform(1, 2, 12)}
    assert propose_columns(tmp_path, columns, field_names=["pressure", "wallShearStress"]).inputs == []


def test_material_codes_are_categories(tmp_path):
    columns = {"alloy": ["316L", "304L", "316L"], "grade": [1.446, 1.4301, 1.446]}
    proposal = propose_columns(tmp_path, columns)
    assert proposal.inputs == proposal.categories == ["alloy", "grade"]
