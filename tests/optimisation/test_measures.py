from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import pyvista

from gnocli import InputError, Surrogate
from gnocli.meshes.surfaces.simplices import select_simplices
from gnocli.optimisation.measures import compute_area, compute_volume
from tests.shape_studies import build_box_surface, build_cylinder_surface

MODELS = Path(__file__).parents[1] / "formats/model3-graph2-checkpoint1"


def replace_frame(encoding, **changes):
    return replace(encoding, shape=replace(encoding.shape, frame=replace(encoding.shape.frame, **changes)))


def test_solid_has_its_volume_and_area_unless_it_is_open():
    model = Surrogate.load(MODELS / "solid.gno")
    surface = model.load_source(build_box_surface(2.5))
    assert compute_volume(surface, model.encoding) == pytest.approx(2.5)
    assert compute_area(surface, model.encoding) == pytest.approx(12)
    with pytest.raises(InputError, match="is open"):
        compute_volume(select_simplices(surface, surface.normals[:, 0] == 0), model.encoding)


def test_body_may_be_open_on_the_ground():
    model = Surrogate.load(MODELS / "solid.gno")
    surface = model.load_source(pyvista.Box((0, 2, 0, 1, 0, 0.8)))
    encoding = replace_frame(model.encoding, side="outside", domain_bounds=((-9, -9, 0), (9, 9, 9)))
    assert compute_volume(select_simplices(surface, surface.normals[:, 2] >= 0), encoding) == pytest.approx(
        1.6
    )


def test_plane_shape_has_the_depth_of_the_model():
    model = Surrogate.load(MODELS / "flow.gno")
    surface = model.load_source(build_cylinder_surface(0.5, 256))
    assert compute_volume(surface, model.encoding) == pytest.approx(np.pi / 2, rel=1e-3)
    assert compute_volume(surface, replace_frame(model.encoding, thickness=0.1)) == pytest.approx(
        np.pi / 20, rel=1e-3
    )
    revolved = replace(model.encoding, read_options=replace(model.encoding.read_options, axis="x"))
    upper_half = select_simplices(surface, surface.centres[:, 1] > 0)
    assert compute_volume(upper_half, revolved) == pytest.approx(np.pi / 3, rel=1e-3)
