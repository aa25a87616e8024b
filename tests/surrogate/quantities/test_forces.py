"""The sign of a wall's normals, and the face values of patches."""

import os
import shutil
import subprocess
from dataclasses import replace

import meshio
import numpy as np
import pytest
import pyvista

from gnocli.data.dataset import CaseRecord
from gnocli.data.encoding import fit_encoding
from gnocli.data.graph_file import StoredGraph, load_graph_file, save_graph_file
from gnocli.data.loading import ReadOptions, build_loaded_case, load_case
from gnocli.data.variables import Variable
from gnocli.errors import InputError
from gnocli.meshes.io.read import convert_to_mesh, read_mesh
from gnocli.recipe.quantities import Quantity
from gnocli.surrogate.prediction import Prediction
from gnocli.surrogate.quantities.evaluator import Quantities
from gnocli.surrogate.serialization.quantities_schema import deserialize_quantities, serialize_quantities
from tests.surrogate.quantities.test_evaluator import (
    VOLUME,
    build_exact_prediction,
    build_mesh,
    build_sphere,
    evaluate_quantity,
)

FIELDS = {
    "p": lambda points, time: 3 + 0 * points[:, 0],
    "u": lambda points, time: [1.0, 2, 0] + 0 * points,
}


def build_duct(layer_count=2, bulge=0.0, row_count=3):
    """Return [0, 4] x [0, 1] x [0, 1] with its patches as blocks, whose faces are wound at random."""
    x, y, z = np.meshgrid(*(np.linspace(0, 1, n + 1) for n in (8, row_count, layer_count)), indexing="ij")
    volume = pyvista.StructuredGrid(4 * x, y * (1 + bulge * np.sin(np.pi * x)), z).cast_to_unstructured_grid()
    volume["logical"] = np.stack([axis.ravel(order="F") for axis in (x, y, z)], axis=1)
    surface = volume.extract_surface(algorithm="dataset_surface")
    faces = surface.regular_faces.copy()
    is_flipped = np.random.default_rng(0).random(len(faces)) < 0.5
    faces[is_flipped] = faces[is_flipped, ::-1]
    x, y, _ = surface["logical"][faces].mean(axis=1).T
    masks = {"inlet": x == 0, "top": y == 1, "bottom": y == 0, "walls": y % 1 == 0, "all": x >= 0}
    patches = {
        name: pyvista.PolyData.from_regular_faces(surface.points, faces[m]) for name, m in masks.items()
    }
    volume.clear_data()
    return pyvista.MultiBlock({"fluid": volume, **patches})


@pytest.mark.parametrize("on", ["points", "cells"])
@pytest.mark.parametrize(("layer_count", "bulge"), [(1, 0), (1, 0.1), (2, 0), (2, -0.1)])
@pytest.mark.parametrize(("patch", "sign"), [("top", 1), ("bottom", -1)])
def test_wall_load_is_the_same_from_the_volume_and_the_block(patch, sign, layer_count, bulge, on):
    duct = build_duct(layer_count, bulge)
    for block in (None, patch):
        prediction = build_exact_prediction(convert_to_mesh(duct, block), FIELDS, on, block=block)
        assert evaluate_quantity(prediction, force="y", pressure="p", over=patch) == pytest.approx(12 * sign)
        assert evaluate_quantity(prediction, integral="u", component="normal", over=patch) == pytest.approx(
            8 * sign
        )
        assert evaluate_quantity(
            prediction, moment="x", about=[0, 0, 0], pressure="p", over=patch
        ) == pytest.approx(-6 * sign)


def test_closed_cavity_has_its_fluid_inside():
    cavity = convert_to_mesh(build_duct(), "all")
    pressure = {"p": lambda points, time: points[:, 0]}
    assert evaluate_quantity(
        build_exact_prediction(cavity, pressure), force="x", pressure="p"
    ) == pytest.approx(4)
    standalone = build_exact_prediction(replace(cavity, volume_directions=None), pressure)
    assert evaluate_quantity(standalone, force="x", pressure="p") == pytest.approx(-4)
    assert evaluate_quantity(standalone, force="x", pressure="p", fluid_side="inside") == pytest.approx(4)


def test_patch_excludes_a_face_that_only_shares_its_corners():
    duct = build_duct(1, row_count=1)
    prediction = build_exact_prediction(convert_to_mesh(duct), FIELDS, "cells")
    assert evaluate_quantity(prediction, integral="p", over="walls") == pytest.approx(24)
    surface = convert_to_mesh(pyvista.MultiBlock({name: duct[name] for name in ("walls", "inlet")}))
    assert evaluate_quantity(
        build_exact_prediction(surface, FIELDS, "cells"), integral="p", over="walls"
    ) == pytest.approx(24)


def test_edges_in_a_cell_set_follow_the_plane_mesh():
    points = [[0.0, 0], [2, 0], [2, 1], [0, 1], [1, 1], [1, 0]]
    cells = [("quad", [[0, 5, 4, 3], [5, 1, 2, 4]]), ("line", [[3, 4], [2, 4], [0, 5], [1, 5]])]
    sets = {"top": [np.zeros(0, int), np.array([0, 1])], "bottom": [np.zeros(0, int), np.array([2, 3])]}
    for name, expected in (("top", 6), ("bottom", -6)):
        prediction = build_exact_prediction(
            convert_to_mesh(meshio.Mesh(points, cells, cell_sets=sets), name), FIELDS
        )
        assert evaluate_quantity(prediction, force="y", pressure="p") == pytest.approx(expected)


@pytest.mark.parametrize("bulge", [0, 0.1])
def test_open_surface_needs_its_fluid_side(bulge):
    prediction = build_exact_prediction(
        replace(convert_to_mesh(build_duct(bulge=bulge), "top"), volume_directions=None), FIELDS
    )
    with pytest.raises(InputError, match="add `fluid_side`"):
        evaluate_quantity(prediction, force="y", pressure="p")
    with pytest.raises(InputError, match="does not face"):
        evaluate_quantity(prediction, force="y", pressure="p", fluid_side="z")
    assert evaluate_quantity(prediction, force="y", pressure="p", fluid_side="-y") == pytest.approx(12)
    assert evaluate_quantity(prediction, force="y", pressure="p", fluid_side=[0, 2]) == pytest.approx(-12)


def test_half_body_keeps_its_force_in_a_stored_model():
    faces = build_sphere().cells.connectivity.reshape(-1, 3)
    half = build_mesh(build_sphere().points, 5, faces[build_sphere().points[faces, 2].mean(axis=1) > 0])
    prediction = build_exact_prediction(half, {"p": lambda points, time: -points[:, 0]})
    definition = {"force": [1, 0, 0], "pressure": "p"}
    expected = evaluate_quantity(prediction, **definition, fluid_side="outside")
    assert expected == pytest.approx(VOLUME / 2, rel=0.02)
    stored = {
        "definitions": {"q": definition},
        "factors": {},
        "patch_maps": {},
        "revision": 1,
        "regressions": {},
        "biases": [],
    }
    stored = serialize_quantities(deserialize_quantities(stored, prediction.encoding))
    restored = deserialize_quantities(stored, prediction.encoding)
    assert restored.compute_estimates(prediction)["q"].value == pytest.approx(expected)


def build_solved_duct(speed):
    """The top is a no-slip wall, the bottom a slip wall, and the inlet has a fixed value."""
    duct = build_duct(1)
    generator = np.random.default_rng(int(speed))
    duct["fluid"].cell_data["U"] = speed * generator.uniform(0.5, 1, (24, 3)) * [1, 1, 0]
    adjacent = duct["fluid"].find_closest_cell(duct["bottom"].cell_centers().points)
    duct["bottom"].cell_data["U"] = duct["fluid"]["U"][adjacent] * [1, 0, 0]
    duct["top"].cell_data["U"] = np.zeros((8, 3))
    duct["inlet"].cell_data["U"] = np.tile([speed, 0, 0], (3, 1))
    duct["walls"].cell_data["U"] = generator.uniform(0, speed**2, (16, 3))
    return build_loaded_case([convert_to_mesh(duct)], ReadOptions(node_location="cells"))


def fit_quantities(cases, parameters, read_options, outputs, **definitions):
    encoding = fit_encoding(
        cases, parameters, read_options, "auto", [Variable(n, "table") for n in parameters[0]], outputs, []
    )
    quantities = Quantities(encoding, {name: Quantity(**keys) for name, keys in definitions.items()})
    fitted = quantities.fit_patch_maps(
        [CaseRecord("", lambda case=case: case, row) for case, row in zip(cases, parameters, strict=True)]
    )
    assert not quantities.patch_maps
    return deserialize_quantities(serialize_quantities(fitted), encoding)


def fit_duct_quantities(**definitions):
    rows = [{"speed": speed} for speed in (1.0, 2.0, 4.0)]
    cases = [build_solved_duct(row["speed"]) for row in rows]
    return fit_quantities(
        cases, rows, ReadOptions(node_location="cells"), [Variable("U", "cells", 3)], **definitions
    )


@pytest.mark.parametrize("has_patches", [True, False])
def test_patch_quantities_use_the_boundary_conditions(has_patches):
    quantities = fit_duct_quantities(
        wall={"max": "U", "component": "magnitude", "over": "top"},
        flow={"integral": "U", "component": "normal", "over": "inlet"},
        slip={"mean": "U", "component": "magnitude", "over": "bottom"},
        union={"integral": "U", "component": "x", "over": ["top", "in*", "bottom", "inlet"]},
    )
    case = build_solved_duct(3.0)
    expected = {"wall": 0, "flow": -3, "slip": case.mesh.patches["bottom"].fields["U"][:, 0].mean()}
    expected["union"] = 3 + 4 * expected["slip"]
    if not has_patches:
        case = replace(case, steps=(replace(case.mesh, patches={}),))
    fields = {"U": case.mesh.cell_fields["U"][:, None]}
    prediction = Prediction(case, quantities.encoding, fields, parameters={"speed": 3.0})
    assert quantities.compute_truths(prediction) == pytest.approx(expected, abs=1e-9)
    estimates = {name: estimate.value for name, estimate in quantities.compute_estimates(prediction).items()}
    assert estimates == pytest.approx(expected, abs=1e-9)


def test_patch_values_that_the_cells_do_not_determine_are_rejected():
    with pytest.raises(InputError, match='quantities.peak: the values on the patch "walls"'):
        fit_duct_quantities(peak={"max": "U", "component": "x", "over": "walls"})


def test_graph_file_keeps_patches_and_orientation(tmp_path):
    volume = replace(
        build_solved_duct(2.0).mesh, component_names={"U": tuple("XYZ")}, solver_status="stopped"
    )
    wall = convert_to_mesh(build_duct(), "top")
    for name, mesh in (("volume", volume), ("wall", wall)):
        save_graph_file(tmp_path / name, [mesh], StoredGraph("", 0.2, None, {}))
    (restored,), _ = load_graph_file(tmp_path / "volume")
    assert (restored.component_names, restored.solver_status) == (volume.component_names, "stopped")
    np.testing.assert_array_equal(restored.patches["inlet"].fields["U"], [[2, 0, 0]] * 3)
    np.testing.assert_array_equal(restored.patches["inlet"].centres, volume.patches["inlet"].centres)
    np.testing.assert_array_equal(
        load_graph_file(tmp_path / "wall")[0][0].volume_directions, wall.volume_directions
    )


DUCT_FILES = {
    "system/blockMeshDict": """
        vertices ((0 0 0) (4 0 0) (4 1 0) (0 1 0) (0 0 1) (4 0 1) (4 1 1) (0 1 1));
        blocks (hex (0 1 2 3 4 5 6 7) (12 6 3) simpleGrading (2 1 1));
        edges (arc 3 2 (2 0.8 0) arc 7 6 (2 0.8 1));
        boundary (inlet {type patch; faces ((0 4 7 3));} outlet {type patch; faces ((1 2 6 5));}
            top {type wall; faces ((3 7 6 2));} bottom {type wall; faces ((0 1 5 4));}
            sides {type wall; faces ((0 3 2 1) (4 5 6 7));});""",
    "system/controlDict": """
        startTime 0; endTime 40; deltaT 1; writeControl timeStep; writeInterval 40; writePrecision 9;
        functions {
            shear {type wallShearStress; libs ("libfieldFunctionObjects.so"); writeControl writeTime;}
            top {type forces; libs ("libforces.so"); patches (top); rho rhoInf; rhoInf 1; CofR (1 0 0);}
            bottom {$top; patches (bottom);}
            mixed {type surfaceFieldValue; libs ("libfieldFunctionObjects.so"); regionType patch; name outlet;
                operation weightedAreaAverage; weightField U; fields (U); writeFields no;}
        }""",
    "system/fvSchemes": """
        ddtSchemes {default steadyState;} gradSchemes {default Gauss linear;}
        divSchemes {default Gauss linear; div(phi,U) bounded Gauss upwind;}
        laplacianSchemes {default Gauss linear corrected;} interpolationSchemes {default linear;}
        snGradSchemes {default corrected;}""",
    "system/fvSolution": """
        solvers {"(p|U)" {solver smoothSolver; smoother symGaussSeidel; tolerance 1e-9; relTol 0.01;}}
        SIMPLE {} relaxationFactors {fields {p 0.3;} equations {U 0.7;}}""",
    "constant/transportProperties": "transportModel Newtonian; nu 0.1;",
    "constant/turbulenceProperties": "simulationType laminar;",
    "0/p": """dimensions [0 2 -2 0 0 0 0]; internalField uniform 0;
        boundaryField {".*" {type zeroGradient;} outlet {type fixedValue; value uniform 0;}}""",
    "0/U": """dimensions [0 1 -1 0 0 0 0]; internalField uniform (0 0 0);
        boundaryField {".*" {type noSlip;} outlet {type zeroGradient;}
            inlet {type fixedValue; value uniform (1 0 0);}}""",
}


def compute_truths(path, block, names, **definitions):
    read_options = ReadOptions(block=block, node_location="cells")
    case = load_case(path, read_options)
    outputs = [Variable(name, "cells", case.mesh.cell_fields[name][0].size) for name in names]
    quantities = fit_quantities([case], [{}], read_options, outputs, **definitions)
    return quantities.compute_truths(Prediction(case, quantities.encoding, {}))


@pytest.mark.skipif(not shutil.which("simpleFoam"), reason="OpenFOAM is not installed")
def test_duct_loads_agree_with_openfoam(tmp_path):
    for name, body in DUCT_FILES.items():
        kind = {"0/p": "volScalarField", "0/U": "volVectorField"}.get(name, "dictionary")
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text(
            f"FoamFile\n{{ version 2.0; format ascii; class {kind}; object {path.name}; }}\n{body}\n"
        )
    environment = {"WM_PROJECT_DIR": "/usr/share/openfoam", **os.environ}
    for command in (["blockMesh"], ["simpleFoam"], ["foamToVTK", "-latestTime"]):
        subprocess.run(command, cwd=tmp_path, env=environment, check=True, capture_output=True)
    assert read_mesh(tmp_path).patches["top"].fields["wallShearStress"].any()
    row = (tmp_path / "postProcessing/mixed/0/surfaceFieldValue.dat").read_text().splitlines()[-1]
    mixed = {"mean": "U", "component": "x", "over": "out*", "weighted_by": "U"}
    assert compute_truths(tmp_path, None, ["U"], mixed=mixed)["mixed"] == pytest.approx(
        float(row.partition("(")[2].split()[0]), rel=1e-5
    )
    loads = {
        "force": [{"force": axis} for axis in "xyz"],
        "moment": [{"moment": a, "about": [1]} for a in "xyz"],
    }
    for patch in ("top", "bottom"):
        (surface_path,) = tmp_path.glob(f"VTK/*/boundary/{patch}.vtp")
        for kind, keys in loads.items():
            row = (tmp_path / f"postProcessing/{patch}/0/{kind}.dat").read_text().splitlines()[-1]
            total, pressure, _ = np.array(row.replace("(", " ").replace(")", " ").split()[1:], float).reshape(
                3, 3
            )
            definitions = {
                str(i): {**definition, "pressure": "p", "over": patch} for i, definition in enumerate(keys)
            }
            in_volume = compute_truths(tmp_path, None, ["p"], **definitions)
            assert list(in_volume.values()) == pytest.approx(pressure, rel=1e-5, abs=1e-5)
            shear = {"shear": "wallShearStress", "shear_sign": -1, "over": None}
            definitions = {name: definition | shear for name, definition in definitions.items()}
            for path, block in ((tmp_path, patch), (surface_path, None)):
                on_wall = compute_truths(path, block, ["p", "wallShearStress"], **definitions)
                assert list(on_wall.values()) == pytest.approx(total, rel=1e-5, abs=1e-5)
