"""Bad cases are named and left out, and good ones stay."""

import json
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import pyvista
from hypothesis import given
from hypothesis import strategies as st

from gnocli import GnoWarning, InputError, Surrogate
from gnocli.data.dataset import load_dataset
from gnocli.data.outliers import encode_covariates, find_outliers
from gnocli.data.screening import compute_case_statistics, screen_cases
from gnocli.data.splits import split_cases
from gnocli.meshes.io.read import convert_to_mesh
from gnocli.meshes.mesh import Mesh, create_empty_cells
from gnocli.recipe.load import load_recipe
from tests.loads import build_grid, compute_solution, write_load_study, write_mesh, write_series

SOLUTION = compute_solution(2.0)
BAD_FIELDS = {
    "scaled": ({"T": 1e6 * SOLUTION}, "has diverged"),
    "kilo": ({"T": 1e3 * SOLUTION}, "has diverged"),
    "micro": ({"T": 1e-6 * SOLUTION}, "may be in other units"),
    "offset": ({"T": SOLUTION + 101_325}, "has diverged"),
    "one cell": ({"T": np.r_[1e200, SOLUTION[1:]]}, "has diverged"),
    "nan": ({"T": np.r_[np.nan, SOLUTION[1:]]}, '"T" has 1 NaN'),
    "constant": ({"T": 300.0}, "is constant"),
    "no field": ({}, 'has no field "T"'),
}


def load_names(*overrides):
    dataset = load_dataset(load_recipe("recipe.yaml", overrides).data)
    return [record.name for record in (*dataset.cases, *dataset.test)]


@pytest.mark.parametrize("index", [0, 3])
@pytest.mark.parametrize("fault", BAD_FIELDS)
def test_bad_case_is_named_everywhere_and_costs_no_accuracy(gno, fault, index):
    write_load_study()
    fields, reason = BAD_FIELDS[fault]
    write_mesh(f"train/train_{index}.vtu", **fields)
    flagged = [e["file"] for e in json.loads(gno("inspect", "train", "--json").out) if e["screening"]]
    assert flagged == [f"train/train_{index}.vtu"]
    outcome = gno("train", "recipe.yaml", "--out", "run")
    assert f"train_{index}.vtu" in outcome.err and reason in outcome.err
    assert json.loads(Path("run/metrics.json").read_text())["test"]["T"]["relative_l2"] < 1e-4


def test_exclude_and_keep_overrule_screening(gno):
    names = list(write_load_study())
    write_mesh("train/train_3.vtu", T=1e6 * SOLUTION)
    Path("train/train_5.vtu").write_text("damaged")
    excluded = "data.exclude=[train/train_5.vtu, 'TRAIN_1?']"
    assert load_names(excluded, "data.keep=train_3") == names[:5] + names[6:10] + names[14:]
    with pytest.raises(InputError, match='data.keep: no case is called "trian_3"; did you mean "train_3"'):
        load_names("data.keep=trian_3")


def test_bad_test_case_is_left_out_and_a_bad_majority_is_refused(gno):
    names = list(write_load_study(case_count=6))
    write_mesh("test/test_0.vtu", T=1e6 * SOLUTION)
    with pytest.warns(GnoWarning, match="test_0.vtu has diverged"):
        assert load_names() == [name for name in names if name != "test_0"]
    for index in range(4):
        write_mesh(f"train/train_{index}.vtu")
    with pytest.raises(InputError, match="4 of 6 cases cannot be used"):
        load_names()


@pytest.mark.parametrize(
    ("ends", "statuses", "expected"),
    [
        ([300] * 7 + [150], ["finished"] * 8, {}),
        ([300] * 7 + [150], ["finished"] * 7 + ["stopped"], {7: True}),
        ([300] * 7 + [150], ["unknown"] * 8, {7: False}),
        ([0.5] * 7 + [0.2], ["unknown"] * 8, {7: True}),
        ([140, 300, 210, 166, 188, 254, 300, 151], ["unknown"] * 8, {}),
        ([140, 300, 210, 166, 188, 254, 300, 151], ["stopped"] * 8, {}),
        ([140, 300, 210, 166, 188, 254, 300, 0], ["unknown"] * 8, {7: True}),
        ([None] * 8, ["unsolved"] * 8, {}),
    ],
)
def test_early_end_is_excluded_only_on_evidence(ends, statuses, expected):
    case = replace(convert_to_mesh(build_grid()), point_fields={"T": SOLUTION})
    cases = [
        replace(case, time=end, solver_status=status) for end, status in zip(ends, statuses, strict=True)
    ]
    findings = screen_cases([compute_case_statistics([each], ["T"], {}) for each in cases], ["T"])
    assert {index: finding.is_excluded for index, finding in findings.items()} == expected


@given(st.integers(0, 2**32 - 1), st.integers(5, 200), st.floats(0.1, 8), st.floats(-3, 3))
def test_power_law_has_no_outlier_until_one_is_scaled(seed, count, decades, exponent):
    generator = np.random.default_rng(seed)
    loads = 10 ** generator.uniform(0, decades, count)
    covariates = encode_covariates([{"load": load} for load in loads])
    magnitudes = loads**exponent * generator.uniform(0.7, 1.4, count)
    assert not find_outliers(magnitudes, covariates, True)
    if count >= 12:
        magnitudes[index := loads.argsort()[count // 2]] *= 1e4
        assert list(find_outliers(magnitudes, covariates, True)) == [index]


def test_rare_material_explains_its_response():
    rows = [{"material": "steel"}] * 19 + [{"material": "rubber"}]
    assert not find_outliers(np.r_[np.linspace(1, 2, 19), 1e5], encode_covariates(rows), True)


def test_no_case_of_the_public_sets_is_flagged(shared):
    for path in (shared / "data").glob("*.npz"):
        data = dict(np.load(path))
        names = data["outputs"].tolist()
        for has_parameters in (False, True):
            statistics = []
            for index in range(len(data[f"field_{names[0]}"])):
                points = data["points"][index] if data["points"].ndim == 3 else data["points"]
                fields = {name: data[f"field_{name}"][index] for name in names}
                fields = {name: values[-1] if "times" in data else values for name, values in fields.items()}
                parameters = (
                    dict(enumerate(data["params"][index])) if has_parameters and "params" in data else {}
                )
                statistics.append(
                    compute_case_statistics(
                        [Mesh("", points, create_empty_cells(), fields)], names, parameters
                    )
                )
            assert not screen_cases(statistics, names), path.name


def test_duplicate_is_found_after_rounding_and_renumbering(gno):
    loads = write_load_study()
    mesh = pyvista.read("train/train_4.vtu")
    order = np.arange(mesh.n_points)[::-1]
    copy = pyvista.UnstructuredGrid(
        {pyvista.CellType.PIXEL: order[mesh.cells_dict[pyvista.CellType.PIXEL]]}, mesh.points[order].round(6)
    )
    for name in ("T", "flux"):
        copy[name] = [float(f"{value:.5g}") for value in mesh[name][order]]
    copy.save("train/copy.vtu")
    with Path("cases.csv").open("a") as file:
        file.write(f"copy,{loads['train_4']:.6g}\n")
    assert "train_4.vtu: is a duplicate of train/copy.vtu" in gno("inspect", "train").out
    assert "train_4" not in load_names()
    Path("train/copy.vtu").rename("test/copy.vtu")
    with pytest.warns(GnoWarning, match="copy.vtu: this test case is also the training case"):
        assert "copy" not in load_names()


@pytest.mark.parametrize(
    ("template", "has_times"), [("{}/flow_{}.vtu", False), ("{}/flow_{}.vtu", True), ("{}_{}.vtu", False)]
)
def test_snapshots_of_a_run_are_one_case(gno, template, has_times):
    def write_snapshots(path, load):
        for step, scale in ((90, 0.3), (200, 0.8), (1000, 1)):
            write_mesh(
                template.format(path, step), step if has_times else None, T=scale * compute_solution(load)
            )

    write_load_study(case_count=6, write_case=write_snapshots)
    assert (
        "18 numbered files are read as the time steps of 6 runs"
        in gno("train", "recipe.yaml", "--out", "run").err
    )
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert metrics["cases"]["training"] == 6 and metrics["test"]["T"]["relative_l2"] < 1e-4
    assert gno("train", "recipe.yaml", "data.time=all", "--out", "series").status == 0
    assert Surrogate.load("series").encoding.times == (90, 200, 1000)


def test_snapshots_without_times_or_table_keep_their_last(gno):
    def write_snapshots(path, load):
        for step in (1, 2):
            write_mesh(path / f"flow_{step}.vtu", k=load, T=step * compute_solution(load))

    write_load_study(case_count=4, write_case=write_snapshots)
    with pytest.warns(GnoWarning, match="early snapshots"):
        assert load_names("data.table=", "data.test=", "data.inputs=k") == [
            f"train_{i}_flow_2" for i in range(4)
        ]


def test_numbered_cases_with_rising_times_and_own_rows_stay_cases(gno):
    names = write_load_study(
        write_case=lambda path, load: write_mesh(f"{path}.vtu", 100 * load, T=compute_solution(load))
    )
    with warnings.catch_warnings(action="error", category=GnoWarning):
        assert load_names() == list(names)


def test_row_is_never_shared_and_unused_rows_are_named(gno):
    write_load_study()
    Path("test/test_0.vtu").rename("test/train_0.vtu")
    with (
        pytest.warns(GnoWarning, match="no case was found for 1 of its rows: test_0"),
        pytest.raises(InputError, match='the row "train_0" names both'),
    ):
        load_names()


@pytest.mark.parametrize("through_graphs", [False, True])
def test_input_field_is_read_before_the_solve(gno, through_graphs):
    def write_case(path, load, start=0):
        solution = compute_solution(load)
        write_series(f"{path}.pvd", {start: {"c": load, "T": 0.0}, 1: {"c": solution / 5, "T": solution}})

    loads = write_load_study(case_count=4, write_case=write_case)
    overrides = ["data.table=", "data.test=", "data.inputs=c"]
    if through_graphs:
        assert gno("build-graph", "train").status == 0
    dataset = load_dataset(
        load_recipe("recipe.yaml", overrides + ["data.cases=graphs"] * through_graphs).data
    )
    for record in dataset.cases:
        assert record.case.mesh.point_fields["c"] == pytest.approx(loads[record.name])
        assert record.case.mesh.point_fields["T"] == pytest.approx(compute_solution(loads[record.name]))
    write_case("train/train_1", 2.0, start=0.5)
    with pytest.raises(InputError, match='"c" changes during the solve'):
        load_names(*overrides)


def test_last_case_of_a_category_is_never_held_out(gno):
    rows = [f"{name},{name if name in ('train_4', 'train_9') else 'steel'}" for name in write_load_study()]
    Path("cases.csv").write_text("\n".join(["case,material", *rows]))
    with pytest.warns(GnoWarning, match="same mesh and inputs but different results"):
        dataset = load_dataset(load_recipe("recipe.yaml", ["data.inputs=material"]).data)
    for seed in range(20):
        fitted, validation = split_cases(dataset, 0.5, seed)
        assert len(validation) == 7 and {"train_4", "train_9"} <= {record.name for record in fitted}


@pytest.mark.parametrize(
    "overrides", [[], ["model.kind=local-global", "training.steps=300", "model.width=16"]]
)
def test_misfit_is_named_after_training(gno, overrides):
    write_load_study(case_count=30)
    write_mesh("train/train_11.vtu", T=np.random.default_rng(0).permutation(compute_solution(2.5)))
    outcome = gno("train", "recipe.yaml", *overrides, "--out", "run")
    assert "fits train_11 far worse" in outcome.err
    assert json.loads(Path("run/metrics.json").read_text())["misfits"][0] == "train_11"
