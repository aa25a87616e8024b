"""`gno predict --initialize`. Some tests run OpenFOAM on the copy."""

import gzip
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from foamlib import FoamFieldFile

from gnocli import GnoWarning, InputError, Surrogate, initialize_case, train
from gnocli.meshes.io.read import read_mesh
from tests.loads import read_summary
from tests.meshes.io.builders import write_foam
from tests.meshes.io.formats.test_openfoam import (
    ZERO_GRADIENT,
    requires_openfoam,
    run_openfoam,
    write_field,
    write_file,
)
from tests.shape_studies import FAR_RADIUS, build_ellipse
from tests.solvers import make_airfoils

pytestmark = pytest.mark.filterwarnings("ignore::gnocli.errors.GnoWarning")
STORED_MODELS = Path(__file__).parents[1] / "formats/model3-graph2-checkpoint1"
CELL_COUNT = 6  # also the component count of a symmetric tensor
ELEMENT_TYPES = {"p": "Scalar", "k": "Scalar", "U": "Vector", "R": "SymmTensor", "G": "Tensor"}


def compute_fields(gain):
    """Return the fields in OpenFOAM's component order. k is negative in two cells."""
    rows = gain * np.arange(1.0, CELL_COUNT + 1)
    fields = {name: rows[:, None] + np.arange(count) for name, count in (("U", 3), ("R", 6), ("G", 9))}
    return fields | {"p": -rows, "k": rows - 2.5 * gain}


def write_case(directory, time_name="0", controls="startFrom startTime; startTime 0;"):
    write_foam(directory, CELL_COUNT, {})
    write_file(directory / "system/controlDict", controls)
    for name, values in compute_fields(1).items():
        value = "7" if values.ndim == 1 else f"({'7 ' * values.shape[1]})"
        body = f"internalField uniform {value};\n{ZERO_GRADIENT}"
        write_field(directory / time_name / name, body, ELEMENT_TYPES[name])
    return directory


def write_solution(time_directory, gain):
    for name, values in compute_fields(gain).items():
        rows = (f"({' '.join(map(str, row))})" if values.ndim > 1 else str(row) for row in values)
        body = f"internalField nonuniform ({' '.join(rows)});\n{ZERO_GRADIENT}"
        write_field(time_directory / name, body, ELEMENT_TYPES[name])


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in Path(directory).rglob("*")
        if path.is_file()
    }


def read_pressure(case_directory):
    return read_mesh(case_directory).cell_fields["p"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A POD model, which reproduces `compute_fields`."""
    directory = tmp_path_factory.mktemp("initialization")
    gains = np.linspace(1, 2, 8)
    for index, gain in enumerate(gains):
        write_solution(write_case(directory / f"cases/case_{index}") / "10", gain)
    (directory / "cases.csv").write_text(
        "case,gain\n" + "".join(f"case_{i},{g}\n" for i, g in enumerate(gains))
    )
    (directory / "recipe.yaml").write_text(
        "data: {cases: cases/*, table: cases.csv, inputs: [gain], outputs: [p, k, U, R, G]}\n"
        "model: {kind: pod}\ntraining: {report: false}"
    )
    train(directory / "recipe.yaml", out=directory / "run")
    return directory / "run"


@pytest.fixture(scope="module")
def model(run):
    return Surrogate.load(run)


@pytest.fixture
def case(tmp_path):
    return write_case(tmp_path / "case")


@pytest.fixture
def initialize(model, tmp_path):
    def write_copy(case_directory, output_directory=tmp_path / "out", gain=1.5):
        return initialize_case(model, case_directory, output_directory, gain=gain)

    return write_copy


@pytest.mark.filterwarnings("ignore:Duplicate")
def test_fields_have_the_layout_and_limits_of_openfoam(case, initialize):
    expected = compute_fields(1.5)
    expected["k"][:2] = 7  # the case's own value replaces the negative ones
    expected["U"][:, 2] = 0  # the empty direction
    copy = initialize(case)
    for name in ("U", "R", "G"):
        np.testing.assert_allclose(FoamFieldFile(copy / "0" / name).internal_field, expected[name], 1e-3)
    for name in ("p", "k"):
        np.testing.assert_allclose(read_mesh(copy).cell_fields[name], expected[name], 1e-3)


def test_a_mesh_model_of_point_fields_gives_cell_values(case, tmp_path):
    model = Surrogate.load(STORED_MODELS / "model.gno")
    expected = model.predict(case, gain=1.25).point_data_to_cell_data()["p"]
    np.testing.assert_allclose(
        read_pressure(initialize_case(model, case, tmp_path / "out", gain=1.25)), expected, 1e-5
    )


def test_differences_between_fields_and_outputs_are_reported(case, initialize):
    (case / "0/G").rename(case / "0/gradient")
    with pytest.warns(GnoWarning) as warnings:
        copy = initialize(case)
    messages = "\n".join(str(warning.message) for warning in warnings)
    assert f"{case}: has no initial field for the outputs G," in messages
    assert "does not predict gradient," in messages
    assert (copy / "0/gradient").read_bytes() == (case / "0/gradient").read_bytes()
    assert not (copy / "0/G").exists()


@pytest.mark.parametrize(
    ("time_name", "expected_name"), [("0", "0"), ("0.orig", "0"), ("5", "5"), ("20", "0")]
)
def test_the_copy_starts_from_its_only_time(tmp_path, initialize, time_name, expected_name):
    case = write_case(tmp_path / "case", time_name, "startFrom startTime; startTime 5;")
    write_field(case / "30/p", "internalField nonuniform List<scalar> 6(1 2")  # a killed run
    for name in ("phi", "p_0", "uniform/time" if time_name == "20" else "uniform/other"):
        write_file(case / time_name / name, "", "surfaceScalarField" if name == "phi" else "volScalarField")
    for name in ("log.simpleFoam", "postProcessing/forces.dat", "Allrun"):
        write_file(case / name, "")
    copy = initialize(case)
    assert {path.name for path in copy.iterdir()} == {expected_name, "constant", "system", "Allrun"}
    assert {path.name for path in (copy / expected_name).iterdir()} == set(ELEMENT_TYPES)
    assert (copy / "system/controlDict").read_text().rstrip().endswith(f"startTime {expected_name};")
    np.testing.assert_allclose(read_pressure(copy), compute_fields(1.5)["p"], 1e-3)


def test_links_and_outside_includes_are_resolved_and_the_input_is_unchanged(tmp_path, initialize):
    study = tmp_path / "study"
    case = write_case(study / "case")
    write_file(study / "common/values", "level 4;")
    body = '#include "../../common/values"\ninternalField uniform $level;\n'
    write_field(case / "0/p", body + 'boundaryField { ".*" { type fixedValue; value $internalField; } }')
    write_field(case / "0/T", '#include "p"')
    (case / "0/k").rename(case / "0/k.orig")
    for name in ("constant", "0/U"):
        (case / name).rename(study / Path(name).name)
        (case / name).symlink_to(study / Path(name).name)
    os.link(case / "0/R", study / "R")
    (case / "0/R").chmod(0o444)
    (case / "parent").symlink_to("..")
    (case / "dangling").symlink_to("absent")
    expected = read_files(study)
    copy = initialize(case)
    assert read_files(study) == expected
    assert not any(
        path.is_symlink() or (path.is_file() and path.stat().st_nlink > 1) for path in copy.rglob("*")
    )
    mesh = read_mesh(copy)
    assert set(mesh.cell_fields) == {*ELEMENT_TYPES, "T"}
    assert set(mesh.patches["inlet"].fields["p"]) == set(mesh.cell_fields["T"]) == {4}
    for output_directory in (case, case / "predictions", study / "constant/predictions"):
        with pytest.raises(InputError, match="is inside the case"):
            initialize(case, output_directory)
    with pytest.raises(InputError, match="would be the case itself"):
        initialize(case, study)
    assert read_files(study) == expected


def test_a_copy_replaces_only_unchanged_files_of_gno(gno, run, case):
    arguments = "predict", run, case, "--set"
    assert gno(*arguments, "gain=1").status == 0
    for gain in (1.2, 1.8):
        assert gno(*arguments, f"gain={gain}", "--initialize").status == 0
        np.testing.assert_allclose(read_pressure("predictions/case"), compute_fields(gain)["p"], 1e-3)
        assert [float(row["gain"]) for row in read_summary()] == [gain]
    assert not Path("predictions/case.vtu").exists()
    write_solution(Path("predictions/case/10"), 1.8)
    expected = read_files("predictions")
    outcome = gno(*arguments, "gain=1", "--initialize")
    assert outcome.status == 2 and "was not written by gno" in outcome.err
    assert read_files("predictions") == expected
    assert "omit --at" in gno(*arguments, "gain=1", "--initialize", "--summary-only").err


def test_a_design_study_gives_a_case_for_each_row(gno, run, case):
    Path("designs.csv").write_text("case,gain\nlow,1.1\nhigh,1.9\n")
    (case / "case.foam").touch()
    assert gno("predict", run, case / "case.foam", "--table", "designs.csv", "--initialize").status == 0
    for name, gain in (("low", 1.1), ("high", 1.9)):
        np.testing.assert_allclose(read_pressure(f"predictions/{name}"), compute_fields(gain)["p"], 1e-3)


def test_a_decomposed_case_is_copied_from_its_reconstructed_mesh(case, initialize):
    write_foam(case / "processor0", 2, {10: 0}, first=4)
    write_foam(case / "processor1", 4, {10: 0})
    with pytest.warns(GnoWarning, match="run decomposePar"):
        copy = initialize(case)
    assert not list(copy.glob("processor*"))
    np.testing.assert_allclose(read_pressure(copy), compute_fields(1.5)["p"], 1e-3)


@pytest.mark.parametrize(
    ("change_case", "message"),
    [
        (lambda case: shutil.rmtree(case / "constant"), "not a meshed OpenFOAM case"),
        (lambda case: shutil.rmtree(case / "system"), "has no system/controlDict"),
        (lambda case: shutil.rmtree(case / "0"), "has no fields in 0/"),
        (lambda case: write_foam(case / "processor0", 9, {}), "run reconstructParMesh"),
        (lambda case: write_foam(case / "processors2", 6, {}), "is collated"),
        (lambda case: (case / "constant/solid/polyMesh").mkdir(parents=True), "has mesh regions"),
        (lambda case: write_file(case / "2/polyMesh/points", ""), "holds another mesh"),
        (lambda case: write_file(case / "constant/polyMesh/faces", "3("), "case: cannot be read"),
        (lambda case: shutil.copy(case / "0/p", case / "0/U"), '"U" has 1 components'),
        (lambda case: [path.rename(f"{path}x") for path in case.glob("0/?")], "has none of the model's"),
    ],
)
def test_a_refusal_names_the_case_and_writes_nothing(case, initialize, tmp_path, change_case, message):
    change_case(case)
    with pytest.raises(InputError, match=message) as error:
        initialize(case)
    assert str(error.value).startswith(str(case))
    assert not list(tmp_path.glob("out/*"))


def test_a_model_of_a_series_is_refused(case, tmp_path):
    model = Surrogate.load(STORED_MODELS.with_name("variants-format1") / "series.gno")
    parameters = dict.fromkeys(model.encoding.parameter_names, 1) | {"alloy": "steel"}
    with pytest.raises(InputError, match="predicts a time series"):
        initialize_case(model, case, tmp_path / "out", **parameters)


@requires_openfoam
def test_simplefoam_starts_from_the_prediction_of_a_surface_model(tmp_path):
    case = tmp_path / "case"
    make_airfoils.write_case(case, 0.08, 0.04, 0, 1.5)
    wall = build_ellipse(0.45, 24)
    rings = wall + np.linspace(0, 1, 7)[:, None, None] ** 2 * (FAR_RADIUS * build_ellipse(1, 24) - wall)
    make_airfoils.write_mesh(case, rings[..., 0] + 1j * rings[..., 1])
    for path in (case / "constant/polyMesh/boundary", case / "system/controlDict", *case.glob("0/*")):
        text = (
            path.read_text()
            .replace("airfoil", "wall")
            .replace("300", "1")
            .replace("ascii; writeP", "binary; writeP")
        )
        path.write_text(text.replace("startFrom startTime", "startFrom latestTime"))
    (case / "0/include").mkdir()
    (case / "0/include/far").write_text('"far.*" { type fixedValue; value $internalField; }')
    (case / "0/U").write_text(
        """FoamFile { version 2.0; format binary; class volVectorField; object U; }
        #inputMode protect
        dimensions [0 1 -1 0 0 0 0]; speed 1.5; internalField uniform ($speed 0 0);
        boundaryField { #includeEtc "caseDicts/setConstraintTypes"
            #include "include/far"
            wall { type noSlip; } }"""
    )
    (case / "0/p.gz").write_bytes(gzip.compress((case / "0/p").read_bytes()))
    (case / "0/p").unlink()
    run_openfoam(case, "simpleFoam")
    model = Surrogate.load(STORED_MODELS / "flow.gno")
    expected = model.predict(case, speed=1.5)["volume"]

    copy = initialize_case(model, case, tmp_path / "out", speed=1.5)
    run_openfoam(copy, "postProcess", "-funcs", "(mag(U) mag(p))", "-time", "0")
    fields = read_mesh(copy).cell_fields
    np.testing.assert_allclose(fields["mag(U)"], np.linalg.norm(expected["U"], axis=1), 1e-5)
    np.testing.assert_allclose(fields["mag(p)"], np.abs(expected["p"]), 1e-5)
    assert "\nTime = 1\n" in run_openfoam(copy, "simpleFoam")
    assert (read_mesh(copy).patches["farfield"].fields["U"] == [1.5, 0, 0]).all()
