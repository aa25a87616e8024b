"""The volume and the area of a design, which come from its surface and need no training."""

from collections.abc import Callable

import numpy as np

from gnocli.data.encoding import Encoding
from gnocli.errors import InputError
from gnocli.meshes.surfaces.profiles import FLATNESS_TOLERANCE, get_plane
from gnocli.meshes.surfaces.surface import Surface
from gnocli.surrogate.quantities.sampled import compute_depths

_MAX_DISAGREEMENT = 0.03  # between the volumes that the axes give; small gaps in a CAD file stay below it


def compute_area(surface: Surface, encoding: Encoding) -> float:
    assert encoding.shape
    depths = compute_depths(surface.centres, encoding.shape.frame, encoding.read_options)
    return float(np.sum(surface.measures * depths))


def compute_volume(surface: Surface, encoding: Encoding) -> float:
    """Sum the cones from an origin to each simplex. Raise an InputError if the surface encloses nothing.

    The origin lies on the axis of revolution and on each ground or symmetry plane, where a body may be open.
    """
    assert encoding.shape
    frame = encoding.shape.frame
    origin = surface.measures @ surface.centres / surface.measures.sum()
    tolerance = FLATNESS_TOLERANCE * np.ptp(surface.bounds, axis=0).max()
    for bound, domain_bound in zip(surface.bounds, frame.domain_bounds, strict=True):
        origin = np.where(np.abs(bound - domain_bound) <= tolerance, bound, origin)
    if encoding.read_options.axis:
        origin[get_plane(frame, encoding.read_options.axis).radial_axis] = 0
    offsets = surface.centres - origin
    fluxes = (offsets * surface.areas)[:, frame.axes]
    by_axis = fluxes.sum(0)  # by the divergence theorem, each is the enclosed measure
    if not np.ptp(by_axis) < _MAX_DISAGREEMENT * abs(by_axis.mean()):
        raise InputError("its surface is open, so it has no volume; use area, or a quantity of the model")
    depths = compute_depths(origin + 2 / 3 * offsets, frame, encoding.read_options)  # at triangles' centroids
    return abs(float(np.sum(fluxes.mean(1) * depths)))


MEASURES: dict[str, Callable[[Surface, Encoding], float]] = {"volume": compute_volume, "area": compute_area}
