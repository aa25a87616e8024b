"""POD fitted to a recipe's cases, with its leave-one-out predictions."""

# n cases, P parameters, R modes, S shape modes

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import psutil

from gnocli.data.dataset import CaseRecord
from gnocli.data.encoding import Encoding
from gnocli.data.loading import LoadedCase
from gnocli.data.variables import Variable
from gnocli.errors import InputError
from gnocli.surrogate.prediction import Prediction
from gnocli.surrogate.rom.expansion_fitting import MIN_REGRESSION_CASES, Decomposition, select_expansion
from gnocli.surrogate.rom.mesh_matching import Correspondence, match_mesh
from gnocli.surrogate.rom.pod import (
    ROUNDING_TOLERANCE,
    Pod,
    SharedMesh,
    build_parameter_vector,
    decompose_snapshots,
    extract_shared_mesh,
    hash_layout,
    transfer_fields,
)
from gnocli.surrogate.rom.rbf import select_interpolants

MIN_CASES = 3
MAX_CASES = 4000  # the fit is cubic in the cases
_SNAPSHOT_COPIES = 7  # during the decomposition
_MAX_SHAPE_MODES = 24
_CASES_PER_SHAPE_MODE = 3
_SHAPE_FOLD_COUNT = 10

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class PodFit:
    pod: Pod
    held_out_coefficients: dict[str, dict[CaseRecord, np.ndarray]]  # [R], by output and by the case left out
    encoding: Encoding
    correspondences: dict[CaseRecord, Correspondence]  # of the cases that are numbered unlike the first

    def predict_held_out(self, record: CaseRecord) -> dict[str, np.ndarray]:
        fields = {
            name: field.combine_modes(self.held_out_coefficients[name][record])
            for name, field in self.pod.fields.items()
        }
        return transfer_fields(fields, self.correspondences.get(record), record.case, self.encoding)

    def select_outputs(self, outputs: Collection[str]) -> "PodFit":
        fields = {name: field for name, field in self.pod.fields.items() if name in outputs}
        return replace(self, pod=replace(self.pod, fields=fields))


def fit_pod(cases: Sequence[CaseRecord], encoding: Encoding, logs_outliers: bool = True) -> PodFit:
    """Fit POD to `cases`, or raise an InputError with the reason why it does not apply."""
    if not encoding.parameter_names:
        raise InputError("data.inputs names no column of a table")
    if not MIN_CASES <= len(cases) <= MAX_CASES:
        raise InputError(f"it takes {MIN_CASES} to {MAX_CASES:,} cases, and there are {len(cases):,}")
    reference = cases[0].case
    layout = hash_layout(cases[0].case, encoding, cases[0].parameters)
    shared_mesh = extract_shared_mesh(reference, encoding, cases[0].parameters)
    correspondences = _match_cases(cases, encoding, layout, shared_mesh)
    parameter_vectors = np.array([build_parameter_vector(encoding, record.parameters) for record in cases])
    if not np.ptp(parameter_vectors, axis=0).any():
        raise InputError("all the cases have the same parameters")

    byte_count = (
        _SNAPSHOT_COPIES
        * 8
        * len(cases)
        * len(reference.geometry.weights)
        * (3 + max(encoding.output_widths))
    )
    if byte_count > psutil.virtual_memory().available:
        raise InputError(
            f"the cases' fields would take {byte_count / 1e9:,.0f} GB of memory, more than is free"
        )

    points = np.array(
        [_gather_points(record.case, correspondences.get(record), reference) for record in cases]
    )
    decompositions = [Decomposition.from_snapshots(points)]
    for variable, _ in encoding.outputs:
        snapshots = [
            _gather_truth(record.case, correspondences.get(record), reference, variable, encoding)
            for record in cases
        ]
        decompositions.append(Decomposition.from_snapshots(np.array(snapshots)))
        del snapshots
    fits = select_interpolants(
        parameter_vectors,
        _list_column_masks(encoding),
        [(decomposition.coefficients, decomposition.error_scales) for decomposition in decompositions],
    )
    point_fit, *rbf_fits = (each.build_fit(*fit) for each, fit in zip(decompositions, fits, strict=True))
    deviations = [
        np.abs(point_fit.expansion.combine_modes(coefficients) - actual).max()
        for coefficients, actual in zip(point_fit.held_out_coefficients, points, strict=True)
    ]
    interpolation_error = 2 * float(np.quantile(deviations, 0.9))
    is_parametric = interpolation_error <= _compute_deviation_limit(points)
    pod = Pod(
        layout, point_fit.expansion, _estimate_rounding(points[0]) + interpolation_error, {}, shared_mesh
    )
    inputs = parameter_vectors
    if not is_parametric:
        pod, shape_coefficients = _fit_shape_modes(pod, points, shared_mesh.topology.point_rows)
        inputs = np.hstack([parameter_vectors, shape_coefficients])

    fields = {}
    held_out_coefficients = {}
    for (variable, _), decomposition, rbf_fit in zip(
        encoding.outputs, decompositions[1:], rbf_fits, strict=True
    ):
        fit = select_expansion(decomposition, inputs, rbf_fit if is_parametric else None)
        fields[variable.name] = fit.expansion
        held_out_coefficients[variable.name] = dict(zip(cases, fit.held_out_coefficients, strict=True))
        if fit.outliers and logs_outliers:
            names = ", ".join(cases[index].name for index in fit.outliers)
            logger.info("POD of %s omits outliers that the other cases contradict: %s", variable.name, names)
    return PodFit(replace(pod, fields=fields), held_out_coefficients, encoding, correspondences)


def _fit_shape_modes(pod: Pod, points: np.ndarray, used_rows: np.ndarray) -> tuple[Pod, np.ndarray]:
    """Return `pod` with the principal modes of `points` [n, points, 3], and their coefficients [n, S].

    Raises an InputError if the modes of the other cases do not reproduce a held-out case.
    """
    flat = points[:, used_rows].reshape(len(points), -1)
    mean, modes, coefficients = decompose_snapshots(flat, 1e-13)
    rounding = _estimate_rounding(points[0])
    amplitudes = np.abs(coefficients).max(0) * np.abs(modes).max(1)
    mode_count = min(
        int((amplitudes > rounding).sum()), _MAX_SHAPE_MODES, len(points) // _CASES_PER_SHAPE_MODE
    )
    deviations = np.empty(len(points))
    for fold in np.array_split(np.random.default_rng(0).permutation(len(points)), _SHAPE_FOLD_COUNT):
        # The held-out modes are combinations of the leading modes of all cases.
        leading = coefficients[:, : 4 * _MAX_SHAPE_MODES]
        centre, directions, _ = decompose_snapshots(np.delete(leading, fold, axis=0), 1e-13)
        projected = centre + (leading[fold] - centre) @ directions[:mode_count].T @ directions[:mode_count]
        deviations[fold] = np.abs(mean + projected @ modes[: len(centre)] - flat[fold]).max(1)
    limit = _compute_deviation_limit(points)
    if len(points) < MIN_REGRESSION_CASES or 2 * np.quantile(deviations, 0.9) > limit:
        raise InputError(
            "the cases' shapes differ in ways that the table's parameters do not give, nor a few shape modes"
        )
    shape_modes = np.zeros((mode_count, *points.shape[1:]))
    shape_modes[:, used_rows] = modes[:mode_count].reshape(mode_count, len(used_rows), 3)
    mean_shape = replace(
        pod.points, modes=pod.points.modes[:0], coefficients=pod.points.coefficients.truncate_modes(0)
    )
    tolerance = rounding + min(2 * float(deviations.max()), limit)
    return replace(pod, points=mean_shape, tolerance=tolerance, shape_modes=shape_modes), coefficients[
        :, :mode_count
    ]


def _match_cases(
    cases: Sequence[CaseRecord], encoding: Encoding, layout: str, shared_mesh: SharedMesh
) -> dict[CaseRecord, Correspondence]:
    """Return the correspondence from the first case to each that is numbered differently."""
    reference = cases[0].case
    correspondences = {}
    for record in cases:
        case = record.case
        has_layout = hash_layout(case, encoding, record.parameters) == layout
        if has_layout and not _is_permutation(case.mesh.points, reference.mesh.points):
            continue
        correspondence = match_mesh(shared_mesh.topology, reference.mesh.points, case)
        if correspondence and shared_mesh.has_fixed_fields(case, encoding, record.parameters, correspondence):
            correspondences[record] = correspondence
        elif not has_layout:
            raise InputError(
                f"{case.mesh.source} and {reference.mesh.source} differ in cells, groups or input fields"
            )
    return correspondences


def _is_permutation(points: np.ndarray, reference: np.ndarray) -> bool:
    """A point cloud or a structured grid can be renumbered without any change to its connectivity."""
    rounding = _estimate_rounding(reference)
    return bool(
        np.abs(points - reference).max() > rounding
        and np.abs(np.sort(points, axis=0) - np.sort(reference, axis=0)).max() <= rounding
    )


def _gather_points(
    case: LoadedCase, correspondence: Correspondence | None, reference: LoadedCase
) -> np.ndarray:
    """Return a case's points in the first case's numbering."""
    if correspondence is None:
        return case.mesh.points.astype(np.float64)
    points = reference.mesh.points.astype(np.float64)
    points[correspondence.source["points"]] = case.mesh.points[correspondence.target["points"]]
    return points


def _gather_truth(
    case: LoadedCase,
    correspondence: Correspondence | None,
    reference: LoadedCase,
    variable: Variable,
    encoding: Encoding,
) -> np.ndarray:
    """Return a case's solution in the first case's numbering."""
    fields = {variable.name: Prediction(case, encoding, {}).read_truth(variable)}
    inverse = correspondence and correspondence.invert_mapping()
    return transfer_fields(fields, inverse, reference, encoding)[variable.name]


def _list_column_masks(encoding: Encoding) -> list[np.ndarray]:
    """A parameter that spans decades has two columns. Try all as they are, and all as logarithms."""
    plain = []
    logarithmic = []
    for variable, scaling in encoding.inputs:
        if variable.source == "table":
            has_one_column = scaling.log_floor is None
            plain += [True] * scaling.width if has_one_column else [True, False]
            logarithmic += [True] * scaling.width if has_one_column else [False, True]
    return [np.array(plain)] + ([np.array(logarithmic)] if logarithmic != plain else [])


def _estimate_rounding(points: np.ndarray) -> float:
    """Rounding grows with the distance from the origin, but a thousandth of the size is another shape."""
    size = float(np.ptp(points, axis=0).max())
    return ROUNDING_TOLERANCE * min(max(float(np.abs(points).max()), size), 100 * size)


def _compute_deviation_limit(points: np.ndarray) -> float:
    """Return the error of a point above which a model of `points` [n, points, 3] gives another shape."""
    size = np.ptp(points[0], axis=0).max()
    movement = np.ptp(points, axis=0).max()
    return float(_estimate_rounding(points[0]) + min(size / 200, movement / 20))
