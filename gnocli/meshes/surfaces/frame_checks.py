"""How a CAD surface must agree with the training surfaces: in its units, its closure and its domain."""

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes.surfaces.profiles import FLATNESS_TOLERANCE, get_plane
from gnocli.meshes.surfaces.simplices import clip_surface, select_simplices
from gnocli.meshes.surfaces.surface import Surface, SurfaceFrame

_MAX_SIZE_RATIO = 3
_UNIT_FACTORS = {
    1000: ("millimetres", "metres"),
    100: ("centimetres", "metres"),
    10: ("millimetres", "centimetres"),
    25.4: ("millimetres", "inches"),
    39.37: ("inches", "metres"),
    304.8: ("millimetres", "feet"),
    3.281: ("feet", "metres"),
}
_MAX_LEAK_FRACTION = 0.02  # of the lines through the surface; about twice the holes' share of the area
_MAX_NET_AREA = 0.005  # relative to the area


def check_size(surface: Surface, frame: SurfaceFrame) -> None:
    """Raise an InputError if the surface has another dimension, or probably other units."""
    sizes = np.ptp(surface.bounds, axis=0)
    training_sizes = np.ptp(frame.bounds, axis=0)
    is_flat = sizes.min() <= FLATNESS_TOLERANCE * sizes.max()
    if frame.dim == 2 and (surface.dim == 1 or (is_flat and np.linalg.norm(frame.mean_normal) < 0.9)):
        raise InputError(
            f"{surface.source}: is a curve or a flat region, but the model is 3D; give the body's surface"
        )
    total = surface.measures.sum()
    ratio = (np.sqrt(total) if surface.dim == 2 else total / 2) / frame.length
    # The bounds hold all training surfaces, so they exceed each one's size where its position varies.
    ratios = ratio, sizes.max() / training_sizes.max()
    if ratios[1] <= _MAX_SIZE_RATIO and max(ratios) >= 1 / _MAX_SIZE_RATIO:
        return
    advice = "check its units, and that it holds only the geometry"
    errors = {factor: abs(abs(np.log(ratio)) - np.log(factor)) for factor in _UNIT_FACTORS}
    if errors[factor := min(errors, key=errors.__getitem__)] < np.log(1.5):
        unit, training_unit = _UNIT_FACTORS[factor][:: 1 if ratio > 1 else -1]
        advice = (
            f"if it is in {unit} and they were in {training_unit}, "
            f"{'divide' if ratio > 1 else 'multiply'} its coordinates by {factor:g}"
        )
    if ratio < 1 and frame.side == "inside" and not frame.geometry_groups:
        advice += ". If it is a body in a flow, name its groups in data.geometry and train again"
    raise InputError(
        f"{surface.source}: measures {sizes.max():.4g}, but the training surfaces "
        f"{training_sizes.max():.4g}; {advice}"
    )


def check_closure(surface: Surface, frame: SurfaceFrame, leak_fraction: float, may_be_open: bool) -> None:
    """Raise an InputError if the surface has large holes, and the training surfaces had none."""
    if may_be_open or np.linalg.norm(frame.mean_normal) > 1e-3:
        return
    net_area = np.linalg.norm(np.ones(len(surface.areas)) @ surface.areas) / surface.measures.sum()
    # A tube has no net area either. It ends on the domain's boundary, whose other groups close it.
    is_tube = bool(frame.geometry_groups) and (frame.side == "inside" or _find_contact_planes(frame).any())
    if net_area > _MAX_NET_AREA or (leak_fraction > _MAX_LEAK_FRACTION and not is_tube):
        raise InputError(
            f"{surface.source}: has holes of about {max(net_area, leak_fraction / 2):.1%} of its area, but "
            f"the training surfaces were closed; export all faces of the body, as one closed solid"
        )


def clip_to_domain(surface: Surface, frame: SurfaceFrame, axis: str | None) -> Surface:
    """Cut a body at the ground or symmetry planes on which the training bodies end, and at `axis`."""
    tolerance = FLATNESS_TOLERANCE * np.ptp(surface.bounds, axis=0).max()
    if frame.side == "outside":
        for index, plane_axis in np.argwhere(_find_contact_planes(frame)):
            surface = clip_surface(
                surface, plane_axis, frame.domain_bounds[index][plane_axis], 1 - 2 * index, tolerance
            )
    if axis is not None:
        plane = get_plane(frame, axis)
        surface = clip_surface(surface, plane.radial_axis, 0.0, plane.radial_sign, tolerance)
        surface = select_simplices(surface, np.abs(surface.centres[:, plane.radial_axis]) > tolerance)
    lower, upper = np.array(frame.domain_bounds)[:, frame.axes]
    if not len(surface.areas) or (
        frame.side == "outside"
        and ((surface.bounds[1, frame.axes] < lower) | (surface.bounds[0, frame.axes] > upper)).any()
    ):
        raise InputError(
            f"{surface.source}: lies outside the training domain, which extends from "
            f"{np.round(lower, 6).tolist()} to {np.round(upper, 6).tolist()}; move it to the position of the "
            f"training surfaces"
        )
    return surface


def _find_contact_planes(frame: SurfaceFrame) -> np.ndarray:
    """Return [2, 3]: the sides of the domain's bounding box that the training surfaces reach."""
    gaps = np.abs(np.subtract(frame.bounds, frame.domain_bounds))
    return (gaps <= FLATNESS_TOLERANCE * np.ptp(frame.bounds, axis=0).max()) & np.isin(range(3), frame.axes)
