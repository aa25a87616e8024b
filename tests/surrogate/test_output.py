from dataclasses import replace

import numpy as np
import pytest
import pyvista

from gnocli.data.loading import load_case
from gnocli.errors import InputError
from gnocli.evaluation.metrics import average_errors, compute_case_errors
from gnocli.meshes.io.read import read_series
from gnocli.runtime.ledger import OutputDirectory
from gnocli.surrogate.case_files import CaseFiles
from gnocli.surrogate.output import CaseOutput, build_output, convert_output
from gnocli.surrogate.provenance import Provenance
from gnocli.surrogate.quantities.evaluator import Estimate
from tests.surrogate.walls import OUTPUTS, READ_OPTIONS, build_prediction, load_wall_case

ESTIMATES = {"Cd": Estimate(1 / 3, 0.25), "shear": Estimate(2.0, None)}


@pytest.fixture(scope="module")
def prediction():
    return build_prediction(load_wall_case())


@pytest.fixture(scope="module")
def output(prediction):
    return build_output(prediction, ESTIMATES, Provenance(), has_overrides=False)


def write_output(directory, output, source="a"):
    return CaseFiles(OutputDirectory(directory)).write_output("case", source, output)


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("[!.]*"))


def test_parts_are_named_blocks_with_unprefixed_fields(tmp_path, output):
    path = write_output(tmp_path, output)
    assert list_files(tmp_path) == ["case", "case.vtm", "case/0_volume.vtu", "case/1_wall.vtu"]
    for blocks in (pyvista.read(path), convert_output(output)):
        assert blocks.keys() == ["volume", "wall"]
        assert list(blocks["volume"].point_data) == ["p", "p_uncertainty", "p_true", "p_error", "k"]
        wall = blocks["wall"]
        assert set(wall.point_data) == {"yPlus", "k"} | {
            name + suffix for name in ("p", "shear") for suffix in ("", "_uncertainty", "_true", "_error")
        }
        np.testing.assert_allclose(wall["p_true"], wall.points[:, 0] + 5 * wall.points[:, 1])
        np.testing.assert_allclose(wall["p_error"], 0.5)
        assert wall.GetPointData().GetArray("shear_error").GetComponentName(1) == "b"
        for dataset in (blocks, *blocks):
            assert {name: values[0] for name, values in dataset.field_data.items()} == {
                "gno_prediction": 1,
                "Cd": 1 / 3,
                "Cd_low": 1 / 3 - 0.25,
                "Cd_high": 1 / 3 + 0.25,
                "quantity_shear": 2,
            }


def test_overrides_make_the_solution_of_each_part_stale(prediction):
    blocks = convert_output(build_output(prediction, {}, Provenance(), has_overrides=True))
    assert set(blocks["volume"].point_data) == {"p", "p_uncertainty", "k_original"}
    assert set(blocks["wall"].point_data) == {
        "p",
        "p_uncertainty",
        "shear",
        "shear_uncertainty",
        "yPlus_original",
        "k_original",
    }


def test_a_written_prediction_provides_the_truth_of_each_part(tmp_path, prediction, output):
    restored = replace(prediction, case=load_case(write_output(tmp_path, output), READ_OPTIONS))
    assert compute_case_errors(restored) == compute_case_errors(prediction)


@pytest.mark.parametrize(
    ("has_wall", "outputs", "point_count"), [(True, OUTPUTS[:1], 40), (False, OUTPUTS, 840)]
)
def test_one_predicted_mesh_is_a_vtu_file(tmp_path, has_wall, outputs, point_count):
    output = build_output(build_prediction(load_wall_case(has_wall), outputs), {}, Provenance(), False)
    assert write_output(tmp_path, output) == tmp_path / "case.vtu"
    for mesh in (pyvista.read(tmp_path / "case.vtu"), convert_output(output)):
        assert mesh["p_error"].shape == (point_count,)


def test_errors_are_averaged_over_the_cases_that_have_the_part(prediction):
    without_wall = compute_case_errors(build_prediction(load_wall_case(has_wall=False)))
    with_wall = compute_case_errors(prediction)
    assert list(without_wall) == ["p"]
    assert average_errors([without_wall, with_wall]) == with_wall


def test_any_block_name_has_a_file_of_its_own(tmp_path, output):
    names = ["../up", "CON", "con", "a/b", "a_b", '<&">', "压力", "x" * 300]
    path = write_output(tmp_path / "out", CaseOutput(dict.fromkeys(names, output.blocks["wall"]), {}))
    assert pyvista.read(path).keys() == names
    assert len({name.casefold() for name in list_files(tmp_path / "out/case")}) == len(names)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_series_has_named_parts(tmp_path, output):
    blocks = {name: [replace(mesh, time=t) for t in (0.5, 2.0)] for name, [mesh] in output.blocks.items()}
    series = CaseOutput(blocks, output.field_data, is_series=True)
    steps = read_series(write_output(tmp_path, series), parts=["wall"])
    assert [(step.time, len(step.parts["wall"].point_fields["wall/p"])) for step in steps] == [
        (0.5, 40),
        (2, 40),
    ]
    assert [step.keys() for step in convert_output(series)] == [["volume", "wall"]] * 2


def test_a_prediction_replaces_every_file_of_an_earlier_one(tmp_path, output):
    single = replace(output, blocks={"wall": output.blocks["wall"]})
    write_output(tmp_path, replace(output, is_series=True))
    write_output(tmp_path, output)
    assert list_files(tmp_path) == ["case", "case.vtm", "case/0_volume.vtu", "case/1_wall.vtu"]
    write_output(tmp_path, single)
    assert list_files(tmp_path) == ["case.vtu"]
    with pytest.raises(InputError, match=r"case\.vtu: was made from a"):
        CaseFiles(OutputDirectory(tmp_path)).check_writable("case", "b", ".vtm")
    write_output(tmp_path, output)
    (tmp_path / "case/1_wall.vtu").write_text("edited")
    with pytest.raises(InputError, match=r"1_wall\.vtu: has changed"):
        CaseFiles(OutputDirectory(tmp_path)).check_writable("case", "a", ".vtu")


def test_no_collection_is_written_if_a_member_is_refused(tmp_path, output):
    (tmp_path / "case").mkdir()
    (tmp_path / "case/1_wall.vtu").write_text("foreign")
    with pytest.raises(InputError, match="was not written by gno"):
        write_output(tmp_path, output)
    assert not (tmp_path / "case.vtm").exists()
