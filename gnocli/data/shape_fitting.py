"""Fitting a `ShapeEncoding` to the training cases."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gnocli.data.dataset import CaseRecord
from gnocli.data.encoding import Encoding
from gnocli.data.scaling import StandardScaler, fit_sinh_transforms, sample_quantiles
from gnocli.data.scaling_laws import fit_scaling_law
from gnocli.data.shape_encoding import ShapeEncoding, collect_factors, extract_case_surface, locate_nodes
from gnocli.data.shape_features import WINDOW_RADII, Resolution, ShapeFeatures, measure_extents
from gnocli.data.variables import map_output_to_nodes
from gnocli.meshes.surfaces.surface import SurfaceFrame

_FEATURE_CASES = 16  # to which the features' statistics are fitted
_FEATURE_NODES = 2048  # of each part of those
_FEATURE_GAIN = 3.0  # their standard deviation, so that they outweigh the parameters at first
_FACETS_PER_WINDOW = 4
_MAX_WINDOW_RADIUS = 0.08  # of the smallest window
_RESOLVED_QUANTILE = 0.02  # of the nodes' distances from the surface
_SURFACE_TOLERANCE = 2e-3  # of `frame.length`: the distance of a part that lies on the surface


def fit_shape_encoding(encoding: Encoding, frame: SurfaceFrame, records: Sequence[CaseRecord]) -> Encoding:
    """Return `encoding` with its `shape`, and with the sinh transforms of the outputs over their laws."""
    factors = []
    extents = []
    patch_names: set[str] = set()
    statistics: list[list[tuple[np.ndarray, np.ndarray, np.ndarray]]] = [[] for _ in encoding.outputs]
    for record in records:
        case = record.case
        patch_names.update(case.mesh.patches)
        surface = extract_case_surface(case, frame)
        numbers = {
            name: record.parameters[name]
            for name in encoding.parameter_names
            if name not in encoding.category_names
        }
        factors.append(collect_factors(surface, frame, numbers))
        extents.append(np.log(measure_extents(surface, frame))[None])
        for rows, (variable, _) in zip(statistics, encoding.outputs, strict=True):
            values = map_output_to_nodes(case, variable, encoding.times)
            rows.append((values.mean(0), values.std(0), sample_quantiles(values)))

    outputs = []
    quantile_blocks = []
    sign_masks = []
    for rows in statistics:
        means, stds, quantiles = map(np.array, zip(*rows, strict=True))
        law = fit_scaling_law(factors, means, np.linalg.norm(stds, axis=1))
        # Two rows, one standard deviation either side of the mean, have a case's mean and variance.
        extremes = np.stack([means - stds, means + stds], 1)
        scaler = StandardScaler.from_blocks(map(law.divide_values, extremes, factors))
        outputs.append((law, scaler))
        sign_masks.append(quantiles.min((0, 1)) * quantiles.max((0, 1)) >= 0)
        quantile_blocks.append(
            scaler.scale_values(np.vstack(list(map(law.divide_values, quantiles, factors))))
        )
    resolution, surface_parts, feature_scaler = _fit_features(
        encoding.part_names, frame, records[:: -(-len(records) // _FEATURE_CASES)]
    )
    extent_scaler = StandardScaler.from_blocks(extents, noise=1e-3)
    shape = ShapeEncoding(
        frame,
        resolution,
        surface_parts,
        feature_scaler,
        extent_scaler,
        tuple(outputs),
        tuple(sorted(patch_names)),
    )
    # A field that changes sign, such as a minor stress component, is learned better without the transform.
    has_one_sign = np.concatenate(sign_masks)
    transforms = tuple(
        each for each in fit_sinh_transforms(np.hstack(quantile_blocks)) if has_one_sign[each[0]]
    )
    return replace(encoding, shape=shape, sinh_transforms=transforms)


def _fit_features(
    part_names: Sequence[str], frame: SurfaceFrame, records: Sequence[CaseRecord]
) -> tuple[Resolution, tuple[str, ...], StandardScaler]:
    """Return the `resolution`, `surface_parts` and `feature_scaler` of a `ShapeEncoding`."""
    generator = np.random.default_rng(0)
    samples = []
    distances: dict[str, list[np.ndarray]] = {part: [] for part in part_names}
    for record in records:
        case = record.case
        features = ShapeFeatures(extract_case_surface(case, frame), frame, Resolution(1, 0, 0))
        nodes = {}
        for part in part_names:
            positions = case.select_part(part).geometry.positions
            nodes[part] = positions[
                generator.choice(len(positions), min(len(positions), _FEATURE_NODES), replace=False)
            ]
            distances[part].append(
                features.find_nearest(locate_nodes(features, nodes[part], False)[0]).distance
            )
        samples.append((features.surface, nodes))
    is_volume = {
        part: records[0].case.select_part(part).geometry.dim == len(frame.axes) for part in part_names
    }
    surface_parts = tuple(
        part
        for part in part_names
        if (frame.side == "shell" or part or not is_volume[part])
        and np.quantile(np.concatenate(distances[part]), 0.9) < _SURFACE_TOLERANCE * frame.length
    )
    off_surface = np.concatenate(
        [[], *(d for part in part_names if part not in surface_parts for d in distances[part])]
    )
    distance_floor = float(off_surface.min()) / 2 if len(off_surface) else 0.0
    off_surface = off_surface[off_surface > 1e-5 * frame.length]
    min_distance = (
        float(np.quantile(off_surface, _RESOLVED_QUANTILE)) if len(off_surface) else 0.01 * frame.length
    )
    window_radius = WINDOW_RADII[0]
    if frame.side == "outside" and frame.dim == 2:
        # Under a smaller window, the network would learn the solver's noise from the facets of a snapped
        # mesh.
        facet_size = (
            np.sqrt(2 * np.median([np.median(surface.measures) for surface, _ in samples])) / frame.length
        )
        window_radius = float(np.clip(_FACETS_PER_WINDOW * facet_size, window_radius, _MAX_WINDOW_RADIUS))
    resolution = Resolution(
        min_distance, distance_floor * (distance_floor > 1e-6 * frame.length), window_radius
    )

    blocks = []
    for surface, nodes in samples:
        features = ShapeFeatures(surface, frame, resolution)
        blocks.append(features.compute_features(*features.sample_senders(_FEATURE_NODES)[:2]))
        blocks += [
            features.compute_features(*locate_nodes(features, nodes[part], part in surface_parts))
            for part in nodes
        ]
    scaler = StandardScaler.from_blocks(
        (block[:, len(frame.axes) :].astype(np.float64) for block in blocks), noise=1e-3
    )
    return (
        resolution,
        surface_parts,
        replace(scaler, std=tuple(std / _FEATURE_GAIN for std in scaler.std)),
    )
