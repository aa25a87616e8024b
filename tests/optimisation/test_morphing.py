"""--morph on the stored models: an ellipse whose drag is π height / 2, and a bar whose stress is 2 load
length.
"""

import csv
from pathlib import Path

import numpy as np
import pytest
import pyvista as pv

from gnocli import GnoWarning, InputError, Surrogate, optimize
from gnocli.meshes.io.read import convert_to_mesh
from gnocli.optimisation.measures import compute_volume
from gnocli.optimisation.morph_mesh import MorphMesh
from gnocli.optimisation.morphing import MorphSpace
from tests.shape_studies import build_box_surface, build_cylinder_surface, build_ellipse, build_flow_case

STORED = Path(__file__).parents[1] / "formats/model3-graph2-checkpoint1"


@pytest.fixture(scope="module")
def flow():
    return Surrogate.load(STORED / "flow.gno", "cpu")


def test_command_writes_a_closed_stl_within_the_training_range(gno, flow):
    build_cylinder_surface(0.45, has_caps=True).save("body.stl")
    gno(
        "optimize",
        STORED / "flow.gno",
        "body.stl",
        "--morph",
        "--minimize",
        "Cd",
        "--set",
        "speed=1.5",
        "--evaluations",
        12,
    )
    best = next(csv.DictReader(Path("optimisation/summary.csv").read_text().splitlines()))
    path = Path(f"optimisation/{best['case']}.stl")
    surface = pv.read(path)
    assert surface.is_manifold
    x, y, _ = surface.points.T
    assert 0.3 <= y.max() < 0.33
    np.testing.assert_allclose(np.hypot(x, y / y.max()), 1, atol=0.02)
    assert flow.predict_quantities(path, speed=1.5)["Cd"] == pytest.approx(float(best["Cd"]), rel=1e-5)


def test_volume_ratio_is_exact(flow):
    source = flow.load_source(build_cylinder_surface(0.45))
    space = MorphSpace(flow, source, (), (0.8, 0.9))
    assert (space.variables[-1].low, space.variables[-1].high) == (0.8, 0.9)
    [inside] = space.build_geometries([{"volume_ratio": 0.85}])
    assert compute_volume(inside.source, flow.encoding) == pytest.approx(
        0.85 * compute_volume(source, flow.encoding)
    )
    assert max(inside.constraints.values()) < 0


def test_fixed_group_keeps_its_points_and_its_name(flow, tmp_path):
    surface = build_cylinder_surface(0.45)
    is_nose = surface.cell_centers().points[:, 0] < -0.98
    blocks = pv.MultiBlock({"nose": surface.extract_cells(is_nose), "rest": surface.extract_cells(~is_nose)})
    source = flow.load_source(blocks)
    with pytest.warns(GnoWarning, match="may move with the surface.*--fix nose"):
        MorphSpace(flow, source, (), None)
    space = MorphSpace(flow, source, ["no*"], None)
    [geometry] = space.build_geometries([{"mode_1": space.variables[0].high}])
    geometry.write_stl(tmp_path / "morphed.stl")
    morphed = flow.load_source(tmp_path / "morphed.stl")
    before, after = (
        np.unique(each.corners[each.groups["nose"]].reshape(-1, 3), axis=0) for each in (source, morphed)
    )
    np.testing.assert_allclose(after, before, atol=1e-7)
    assert abs(morphed.bounds[1, 1] - 0.45) > 0.01


def test_faces_of_a_solid_stay_flat():
    model = Surrogate.load(STORED / "solid.gno", "cpu")
    space = MorphSpace(model, model.load_source(build_box_surface(2.5).subdivide(1)), (), None)
    [variable] = space.variables
    surfaces = [
        each.source for each in space.build_geometries([{"mode_1": variable.low}, {"mode_1": variable.high}])
    ]
    np.testing.assert_allclose(sorted(surface.bounds[1, 0] for surface in surfaces), (2, 3), atol=0.08)
    for surface in surfaces:
        assert surface.compute_enclosed_measure() == pytest.approx(
            np.ptp(surface.bounds, axis=0).prod(), rel=0.01
        )


def test_folded_caps_are_triangulated_again():
    fan = [(0, index, index + 1) for index in range(1, 31)]
    surface = pv.PolyData.from_regular_faces(build_ellipse(0.1, 32), fan).extrude((0, 0, 0.5), capping=True)
    mesh = MorphMesh.from_mesh(convert_to_mesh(surface))
    displacements = np.outer(mesh.vertices[:, 0] ** 2, (0, 0.5, 0))
    with pytest.raises(InputError, match="folds triangles"):
        mesh.move_vertices(displacements, None)
    moved = mesh.move_vertices(displacements, 2)
    assert pv.PolyData.from_regular_faces(moved.vertices, moved.triangles).is_manifold
    # A shear keeps the area, and an overlap would add to it.
    assert np.abs(moved.surface.areas[:, 2]).sum() == pytest.approx(
        np.abs(mesh.surface.areas[:, 2]).sum(), rel=1e-4
    )


@pytest.mark.parametrize(
    "geometry, options, message",
    [
        (build_flow_case(0.45), {}, "give a CAD surface"),
        (build_box_surface(2), {}, "is unfamiliar"),
        (build_cylinder_surface(0.45), {"fix": "nose"}, 'no group of faces "nose"'),
        (build_cylinder_surface(0.45), {"volume": 1}, "none of the model's 1 shape modes"),
        (build_cylinder_surface(0.45), {"volume": "0.9"}, "give 1 to keep the volume"),
        (build_cylinder_surface(0.45), {"volume": 1, "morph": False}, "need --morph"),
    ],
)
def test_invalid_request_is_refused(flow, geometry, options, message):
    with pytest.raises(InputError, match=message):
        optimize(flow, geometry, minimize="Cd", values={"speed": 1.5}, **{"morph": True, **options})
