"""OpenFOAM's syntax, boundary conditions and solver status. Some tests run the solver itself."""

import gzip
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from gnocli.errors import InputError, UnsolvedCaseError
from gnocli.meshes.io.read import open_file, read_contents, read_mesh, read_series
from tests.meshes.io.builders import write_foam

requires_openfoam = pytest.mark.skipif(not shutil.which("laplacianFoam"), reason="OpenFOAM is not installed")
ZERO_GRADIENT = 'boundaryField { ".*" { type zeroGradient; } }'
CONTROLS = "startTime 0; endTime 100; deltaT 1; writeControl timeStep; writeInterval 20;"
SOLVER_STEP = "\nTime = {}\n\nGAMG:  Solving for p, Initial residual = 1\nExecutionTime = 1 s\n\n"


def write_file(path, body, class_name="dictionary"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f"FoamFile {{ version 2.0; format ascii; class {class_name}; object {path.name}; }}\n{body}\n"
    )


def write_field(path, body, element_type="Scalar"):
    write_file(path, f"dimensions [0 0 0 0 0 0 0];\n{body}", f"vol{element_type}Field")


def run_openfoam(case_directory, *command):
    environment = {"WM_PROJECT_DIR": "/usr/share/openfoam", **os.environ, "PWD": str(case_directory)}
    result = subprocess.run(command, cwd=case_directory, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr
    return result.stdout


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ('#include "include/values"\ninternalField uniform $level;', 7),
        ('#include "$FOAM_CASE/0/include/values"\ninternalField uniform -$level;', -7),
        ('#includeIfPresent "absent"\na { b 2; } internalField uniform $a.b;', 2),
        ("a { b 2; } c { $a; d ${../a/b}; } internalField uniform $:c.d;", 2),
        ("a 1; #default a 2; /* a 3; */ internalField uniform $a; // ;", 1),
        ('a #calc "1 + 1"; b #eval{ sqrt(2) }; c ${{ 1 }}; internalField uniform 3;', 3),
        ("internalField nonuniform List<scalar> 2{4};", 4),
        ('internalField uniform #calc "1 + 1";', None),
        ('internalField #codeStream { code #{ os << "uniform 1;"; #}; };', None),
        ('#include "absent"\ninternalField uniform $level;', None),
        ('#include "p"\ninternalField uniform 1;', None),
        ("a 1;\n#if $b\na 2;\n#endif\ninternalField uniform $a;", None),
        ("internalField nonuniform List<scalar> 3(1 2 3);", None),
        ("internalField uniform {{ PRESSURE", None),
    ],
)
def test_an_initial_field_is_evaluated_or_absent(tmp_path, entries, expected):
    write_foam(tmp_path, 2, {})
    write_file(tmp_path / "0/include/values", "level 7;")
    conditions = '#includeEtc "caseDicts/setConstraintTypes"\n".*" { type fixedValue; value $internalField; }'
    write_field(tmp_path / "0/p", f"{entries}\nboundaryField {{ {conditions} }}")
    write_field(tmp_path / "0/T", f"internalField uniform 300; {ZERO_GRADIENT}")
    mesh = read_mesh(tmp_path)
    fields = {name: values.tolist() for name, values in mesh.cell_fields.items()}
    assert fields == {"T": [300, 300]} | ({} if expected is None else {"p": [expected] * 2})
    assert mesh.solver_status == "unsolved"
    write_foam(tmp_path, 2, {5: 10})
    assert [list(step.cell_fields) for step in read_series(tmp_path)] == [list(fields), ["p"]]


def test_a_case_without_fields_is_unsolved(tmp_path):
    write_foam(tmp_path, 2, {"0.orig": 1})
    write_field(tmp_path / "1/cellLevel", f"internalField uniform 0; {ZERO_GRADIENT}")
    mesh = read_mesh(tmp_path, time=5)
    assert (len(mesh.cells), mesh.cell_fields, mesh.solver_status) == (2, {}, "unsolved")


def test_a_time_without_fields_is_no_step_and_gzip_is_read(tmp_path):
    write_foam(tmp_path, 2, {0: 0, 5: 10})
    write_file(tmp_path / "9/uniform/time", "value 9;")
    for path in [*tmp_path.glob("5/p"), *tmp_path.glob("constant/polyMesh/*")]:
        path.with_suffix(".gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    assert open_file(tmp_path).times == [0, 5]
    assert read_mesh(tmp_path).cell_fields["p"].tolist() == [10, 11]
    (tmp_path / "5/p.gz").write_bytes((tmp_path / "5/p.gz").read_bytes()[:-20])
    with pytest.raises(UnsolvedCaseError, match="5/p.gz"):
        read_mesh(tmp_path)


def test_a_diverged_run_is_read(tmp_path):
    write_foam(tmp_path, 4, {0: 0})
    write_field(
        tmp_path / "5/p", f"internalField nonuniform List<scalar> 4(nan -nan -inf 1e+300); {ZERO_GRADIENT}"
    )
    np.testing.assert_array_equal(read_mesh(tmp_path).cell_fields["p"], [np.nan, np.nan, -np.inf, np.inf])


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ("walls { type noSlip; }", [0, 0, 0]),
        ("walls { type slip; }", [1, 0, 3]),
        ('wall { type slip; } ".*" { type noSlip; }', [1, 0, 3]),
        ('".*" { type noSlip; } "wal+s" { type zeroGradient; }', [1, 2, 3]),
        ("walls { type partialSlip; valueFraction uniform 0.5; }", [0.5, 0, 1.5]),
        ("walls { type fixedGradient; gradient uniform (2 0 -2); }", [2, 2, 2]),
        ("walls { type uniformFixedValue; uniformValue constant (4 5 6); }", [4, 5, 6]),
        ("walls { type codedFixedValue; code #{ operator==(Zero); #}; }", [np.nan] * 3),
        ('walls { type fixedValue; value uniform (#calc "1" 0 0); }', [np.nan] * 3),
        ("", [np.nan] * 3),
    ],
)
def test_patch_values_follow_the_boundary_condition(tmp_path, conditions, expected):
    write_foam(tmp_path, 2, {})
    write_field(
        tmp_path / "5/U", f"internalField uniform (1 2 3); boundaryField {{ {conditions} }}", "Vector"
    )
    np.testing.assert_array_equal(read_mesh(tmp_path, block="walls").cell_fields["U"], [expected] * 4)


def test_tensor_components_are_named(tmp_path):
    write_foam(tmp_path, 1, {})
    write_field(tmp_path / "5/R", f"internalField uniform (11 12 13 22 23 33); {ZERO_GRADIENT}", "SymmTensor")
    write_field(
        tmp_path / "5/G", f"internalField uniform (11 12 13 21 22 23 31 32 33); {ZERO_GRADIENT}", "Tensor"
    )
    mesh = read_mesh(tmp_path)
    for name in "RG":
        indices = [int(label.translate(str.maketrans("XYZ", "123"))) for label in mesh.component_names[name]]
        assert mesh.cell_fields[name].tolist() == [indices]


@pytest.mark.parametrize(
    ("last_time", "solution_controls", "log", "expected"),
    [
        (0, "", "FOAM FATAL ERROR", "unsolved"),
        (100, "", None, "finished"),
        (37, "residualControl { p 1e-5; }", None, "finished"),
        (40, "residualControl { p 1e-5; }", None, "unknown"),
        (40, None, None, "unknown"),
        (40, "", None, "stopped"),
        (
            40,
            None,
            SOLVER_STEP.format(40) + "SIMPLE solution converged in 40 iterations\n\nEnd\n",
            "finished",
        ),
        (40, None, SOLVER_STEP.format(45), "stopped"),
        (40, None, SOLVER_STEP.format(40) + "Time = 41\n#1  Foam::sigFpe::sigHandler(int)", "stopped"),
        (40, None, SOLVER_STEP.format(3) + "FOAM FATAL ERROR", "unknown"),  # an earlier attempt
    ],
)
def test_solver_status(tmp_path, last_time, solution_controls, log, expected):
    write_foam(tmp_path, 1, {0: 0, last_time: 1})
    write_file(tmp_path / "system/controlDict", CONTROLS)
    (tmp_path / "log.reconstructPar").write_text(f"\nTime = {last_time}\n\nEnd\n")
    if solution_controls is not None:
        write_file(tmp_path / "system/fvSolution", f"SIMPLE {{ {solution_controls} }}")
    if log is not None:
        (tmp_path / "log.simpleFoam").write_text(log)
    assert read_mesh(tmp_path).solver_status == expected


def test_a_moving_mesh_has_the_points_of_each_time(tmp_path):
    write_foam(tmp_path, 1, {0: 0, 1: 0, 2: 0, 3: 0})
    points = (tmp_path / "constant/polyMesh/points").read_text()
    (tmp_path / "2/polyMesh").mkdir()
    (tmp_path / "2/polyMesh/points").write_text(points.replace("(1 ", "(4 "))
    for time in range(4):
        conditions = '".*" { type fixedGradient; gradient uniform 1; }'
        write_field(tmp_path / f"{time}/p", f"internalField uniform 0; boundaryField {{ {conditions} }}")
    steps = read_series(tmp_path, "outlet")
    assert [(step.points[0, 0], step.cell_fields["p"][0]) for step in steps] == [(1, 0.5)] * 2 + [(4, 2)] * 2


def write_solver_case(case_directory, vertices, patches, write_format="ascii"):
    """Write the dictionaries and run blockMesh, for one graded block of 4 x 3 x 1 cells."""
    controls = f"{CONTROLS} startFrom startTime; endTime 1; writeInterval 1; writeFormat {write_format};"
    write_file(case_directory / "system/controlDict", controls + "writePrecision 12;")
    write_file(case_directory / "constant/transportProperties", "DT 1;")
    write_file(case_directory / "system/fvSolution", "solvers { T { solver PCG; preconditioner DIC; } }")
    write_file(
        case_directory / "system/fvSchemes",
        "ddtSchemes { default Euler; } gradSchemes { default Gauss linear; } divSchemes {}"
        "laplacianSchemes { default Gauss linear corrected; } interpolationSchemes { default linear; }",
    )
    faces = ["0 4 7 3", "1 2 6 5", "0 1 5 4", "3 7 6 2", "0 3 2 1", "4 5 6 7"]
    boundary = " ".join(
        f"patch{index} {{ type {patch}; faces (({face})); }}"
        for index, (patch, face) in enumerate(zip(patches, faces, strict=True))
    )
    write_file(
        case_directory / "system/blockMeshDict",
        f"vertices ({vertices}); blocks (hex (0 1 2 3 4 5 6 7) (4 3 1) simpleGrading (3 2 1));"
        f"boundary ({boundary});",
    )
    run_openfoam(case_directory, "blockMesh")


@requires_openfoam
@pytest.mark.parametrize(
    ("vertices", "patches"),
    [
        (
            "(0 0 0) (2 .3 0) (2.6 1.5 0) (.2 1 0) (0 0 1) (2 .3 1) (2.6 1.5 1.4) (.2 1 1)",
            ["patch", "patch", "symmetryPlane", "wall", "wall", "symmetry"],
        ),
        (
            "(0 1 -.04) (2 1 -.04) (2 2 -.08) (0 2 -.08) (0 1 .04) (2 1 .04) (2 2 .08) (0 2 .08)",
            [
                "cyclic; neighbourPatch patch1",
                "cyclic; neighbourPatch patch0",
                "wall",
                "wall",
                "wedge",
                "wedge",
            ],
        ),
    ],
)
def test_patch_values_equal_those_of_openfoam(tmp_path, vertices, patches):
    write_solver_case(tmp_path, vertices, patches)
    generator = np.random.default_rng(0)
    widths = {"Scalar": 1, "Vector": 3, "SymmTensor": 6, "Tensor": 9}
    for name, width in widths.items():
        rows = [" ".join(map(str, row)) for row in generator.normal(size=(15, width))]
        first, second, third, *rows = [f"({row})" if width > 1 else row for row in rows]
        conditions = (
            '#includeEtc "caseDicts/setConstraintTypes"\n'
            f'"patch[03]" {{ type fixedGradient; gradient uniform {first}; }}'
            f'"patch[12]" {{ type mixed; refValue uniform {second}; refGradient uniform {third};'
            "valueFraction uniform 0.3; }"
            '"patch4" { type slip; }'
        )
        values = f"nonuniform List<{name[0].lower()}{name[1:]}> 12({' '.join(rows)})"
        write_field(tmp_path / "1" / name, f"internalField {values}; boundaryField {{ {conditions} }}", name)
    blocks = read_contents(tmp_path)[1][1:]
    run_openfoam(tmp_path, "foamToVTK")
    [exported] = tmp_path.glob("VTK/*.vtm")
    assert len(blocks) == 6
    for block in blocks:
        expected = read_mesh(exported, block=block.label).cell_fields
        for name in widths:
            np.testing.assert_allclose(
                block.mesh.cell_fields[name], expected[name], atol=2e-5, err_msg=block.label
            )


@requires_openfoam
def test_binary_zoned_split_and_decomposed_cases_from_openfoam(tmp_path):
    vertices = "(0 0 0) (2 0 0) (2 1 0) (0 1 0) (0 0 1) (2 0 1) (2 1 1) (0 1 1)"
    write_solver_case(tmp_path, vertices, ["wall"] * 4 + ["empty"] * 2, "binary")
    conditions = (
        '"patch.*" { type fixedGradient; gradient uniform 2; } patch0 { type fixedValue; value uniform 1; }'
    )
    write_field(tmp_path / "0/T", f"internalField uniform 0; boundaryField {{ {conditions} }}")
    (tmp_path / "log.laplacianFoam").write_text(run_openfoam(tmp_path, "laplacianFoam"))
    actions = " ".join(
        f"{{ name {name}; type cellZoneSet; action new;"
        f"source boxToCell; box ({start} 0 0) ({start + 1} 1 1); }}"
        for start, name in enumerate(["air", "steel"])
    )
    write_file(tmp_path / "system/topoSetDict", f"actions ({actions});")
    run_openfoam(tmp_path, "topoSet", "-constant")
    mesh = read_mesh(tmp_path)
    expected = sorted(mesh.cell_fields["T"])
    assert mesh.solver_status == "finished" and expected[0] > 0
    zones = [read_mesh(tmp_path, block=name).cell_fields["T"] for name in ("air", "steel")]
    assert sorted(np.concatenate(zones)) == expected
    wall_values = read_mesh(tmp_path, block="patch3").cell_fields["T"]
    assert (
        np.ptp(wall_values - mesh.cell_fields["T"][-4:]) < 1e-6 < wall_values[0] - mesh.cell_fields["T"][-4]
    )

    controls = tmp_path / "system/controlDict"
    controls.write_text(re.sub("startFrom startTime", "startFrom latestTime", controls.read_text()))
    run_openfoam(tmp_path, "splitMeshRegions", "-cellZones", "-overwrite")
    write_file(tmp_path / "constant/regionProperties", "regions (fluid (air) solid (steel));")
    for path in tmp_path.glob("1/*/polyMesh"):
        shutil.move(path, tmp_path / "constant" / path.parent.name / "polyMesh")
    (tmp_path / "1/air/gradTx").unlink()
    mesh = read_mesh(tmp_path)
    assert sorted(mesh.cell_fields["T"]) == expected
    assert np.isnan(mesh.cell_fields["gradTx"]).sum() == len(zones[0])

    for region in ("", "air", "steel"):
        write_file(
            tmp_path / "system" / region / "decomposeParDict",
            "numberOfSubdomains 2; method simple; coeffs { n (1 2 1); }",
        )
    run_openfoam(tmp_path, "decomposePar", "-allRegions", "-latestTime")
    shutil.rmtree(tmp_path / "1")
    assert sorted(read_mesh(tmp_path).cell_fields["T"]) == expected
    shutil.rmtree(tmp_path / "processor1")
    with pytest.raises(InputError, match="processor directory is missing"):
        read_mesh(tmp_path)


def test_a_case_is_read_whatever_entries_its_initial_files_hold(tmp_path):
    write_foam(tmp_path, 2, {0: 1, 5: 10})
    write_file(tmp_path / "system/controlDict", CONTROLS)
    originals = {
        path: path.read_text().split() for path in (tmp_path / "0/p", tmp_path / "system/controlDict")
    }
    (tmp_path / "0/initialConditions").write_text('#include "absent"\nspeed #calc "2 * $a";')
    words = '{ } ( ) ; " $ $a ${ #{ #include #remove #if /* 0 2{ 2{} List<vector> uniform FoamFile'
    generator = np.random.default_rng(0)
    for _ in range(150):
        for path, original in originals.items():
            edited = list(original)
            for index in generator.integers(edited.index("}") + 1, len(edited), size=2):  # after the header
                edited[index] = generator.choice(words.split())
            path.write_text(" ".join(edited))
        assert read_series(tmp_path)[-1].cell_fields["p"].tolist() == [10, 11]


def test_point_fields_reach_the_patches(tmp_path):
    write_foam(tmp_path, 2, {5: 0})
    positions = (tmp_path / "constant/polyMesh/points").read_text().partition("\n")[2]
    body = f"internalField nonuniform List<vector> {positions}; boundaryField {{}}"
    write_file(tmp_path / "5/position", body, "pointVectorField")
    for block in (None, "walls", "outlet"):
        mesh = read_mesh(tmp_path, block=block)
        np.testing.assert_array_equal(mesh.point_fields["position"], mesh.points)


@pytest.mark.parametrize(("default_times", "expected"), [({0: 0}, [25, 26]), ({5: 1}, [1, 25, 26])])
def test_the_default_region_is_read_only_if_it_has_results(tmp_path, default_times, expected):
    write_foam(tmp_path / "case", 1, default_times)
    write_foam(tmp_path / "film", 2, {5: 20}, 5)
    for part in ("constant", "5"):
        shutil.copytree(tmp_path / "film" / part, tmp_path / "case" / part / "film")
    assert read_mesh(tmp_path / "case").cell_fields["p"].tolist() == expected
    shutil.rmtree(tmp_path / "case/constant/polyMesh")
    (tmp_path / "case/constant/regionProperties").touch()
    assert read_mesh(tmp_path / "case", block="film").cell_fields["p"].tolist() == [25, 26]


def test_a_parallel_run_killed_while_writing_is_stopped(tmp_path):
    write_foam(tmp_path / "processor0", 2, {0: 0, 5: 10, 9: 20}, 0, ("inlet", "procBoundary0to1"))
    write_foam(tmp_path / "processor1", 2, {0: 0, 5: 10}, 2, ("procBoundary1to0", "outlet"))
    mesh = read_mesh(tmp_path)
    assert (mesh.time, mesh.solver_status) == (5, "stopped")


@requires_openfoam
@pytest.mark.parametrize(("options", "pattern"), [((), "*.vtm"), ((), "*.series"), (("-legacy",), "*.vtk")])
def test_an_export_of_the_initial_state_is_unsolved(tmp_path, options, pattern):
    write_solver_case(
        tmp_path, "(0 0 0) (2 0 0) (2 1 0) (0 1 0) (0 0 1) (2 0 1) (2 1 1) (0 1 1)", ["wall"] * 6
    )
    write_field(tmp_path / "0/T", f"internalField uniform 1; {ZERO_GRADIENT}")
    for expected in ("unsolved", "unknown"):
        run_openfoam(tmp_path, "foamToVTK", *options)
        assert read_mesh(max(tmp_path.glob(f"VTK/{pattern}"))).solver_status == expected
        run_openfoam(tmp_path, "laplacianFoam")


def test_the_last_iteration_is_read_as_cell_fields(tmp_path, capfd):
    write_foam(tmp_path, 3, {0: 0, 50: 10, 100: 20})
    before = sorted(tmp_path.rglob("*"))
    mesh = read_mesh(tmp_path)
    assert (mesh.time, mesh.cell_fields["p"].tolist(), mesh.point_fields) == (100, [20, 21, 22], {})
    assert set(mesh.groups) == {"inlet", "outlet", "walls", "frontAndBack"}
    assert mesh.points[mesh.groups["outlet"], 0].tolist() == [3] * 4
    assert [step.cell_fields["p"][0] for step in read_series(tmp_path)] == [0, 10, 20]
    assert read_mesh(tmp_path, 50, "walls").cell_fields["p"].tolist() == [-1] * 6
    assert sorted(tmp_path.rglob("*")) == before
    (tmp_path / "case.foam").touch()
    assert open_file(tmp_path / "case.foam").times == [0, 50, 100]
    (tmp_path / "100/p").write_text((tmp_path / "100/p").read_text().partition("21")[0])
    with pytest.raises(UnsolvedCaseError, match="100/p"):
        read_mesh(tmp_path)
    assert capfd.readouterr() == ("", "")


def test_subdomains_are_read_if_they_hold_a_later_time(tmp_path):
    write_foam(tmp_path, 4, {0: 0})
    write_foam(tmp_path / "processor0", 2, {0: 0, 5: 10}, 0, ("inlet", "procBoundary0to1"))
    write_foam(tmp_path / "processor1", 2, {0: 0, 5: 10}, 2, ("procBoundary1to0", "outlet"))
    mesh = read_mesh(tmp_path)
    assert mesh.cell_fields["p"].tolist() == [10, 11, 12, 13]
    assert np.bincount(mesh.partitions).tolist() == [12, 12]
    assert set(mesh.groups) == {"inlet", "outlet", "walls", "frontAndBack"}
    write_foam(tmp_path, 4, {5: 10})
    assert read_mesh(tmp_path).partitions is None
    (tmp_path / "processors2/9").mkdir(parents=True)
    with pytest.raises(InputError, match="reconstructPar"):
        read_mesh(tmp_path)


def test_the_regions_of_a_case_are_groups_or_the_mesh(tmp_path):
    for region, first in (("air", 0), ("steel", 2)):
        write_foam(tmp_path / region, 2, {5: 10}, first)
        for part in ("constant", "5"):
            (tmp_path / "case" / part).mkdir(parents=True, exist_ok=True)
            (tmp_path / region / part).rename(tmp_path / "case" / part / region)
    (tmp_path / "case/constant/regionProperties").touch()
    mesh = read_mesh(tmp_path / "case")
    assert mesh.cell_fields["p"].tolist() == [10, 11, 12, 13] and mesh.groups["air"].tolist() == list(
        range(12)
    )
    assert read_mesh(tmp_path / "case", block="steel").cell_fields["p"].tolist() == [12, 13]


@pytest.mark.parametrize(("time", "ending"), [(5, ""), (10, "\n// ******** //\n")])
def test_damage_other_than_a_truncated_last_step_is_not_unsolved(tmp_path, time, ending):
    write_foam(tmp_path, 2, {0: 0, 5: 20, 10: 20})
    path = tmp_path / f"{time}/p"
    path.write_text(path.read_text().partition("21")[0] + ending)
    with pytest.raises(InputError, match=f"{time}/p") as error:
        read_mesh(tmp_path, time)
    assert error.type is InputError
