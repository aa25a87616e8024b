"""How many Fourier modes the meshes resolve, and how many the input fields need."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from gnocli.data.dataset import CaseRecord
from gnocli.data.encoding import Encoding
from gnocli.ops.fourier_basis import compute_lowest_wavevectors, evaluate_fourier_modes
from gnocli.recipe.kinds import MAX_MODES

_MODE_COUNTS = 32, 64
_MAX_RESIDUAL_FRACTION = 0.03  # of a smooth field's variance that the modes may leave unexplained
_MAX_CASES = 8
_MAX_NODES = 2048


@dataclass(frozen=True)
class SpectralProfile:
    resolved_mode_count: int  # the number of Fourier modes that the coarsest sampled mesh resolves
    required_mode_count: int = 0  # the number that the smooth fields need; 0 if there is no such field
    has_rough_field: bool = False  # some field needs more modes than any of `_MODE_COUNTS`


def compute_spectral_profile(encoding: Encoding, records: Sequence[CaseRecord]) -> SpectralProfile:
    """Fit Fourier modes to the input fields of a sample of `records`, by least squares."""
    frame = encoding.frame
    rng = np.random.default_rng(0)
    sampled_records = records[:: -(-len(records) // _MAX_CASES)]
    min_node_count = min(len(record.case.geometry.weights) for record in sampled_records)
    wave_vectors = compute_lowest_wavevectors(frame.lattice, MAX_MODES)
    # A mode above the mesh's Nyquist limit aliases, so it would change on a finer mesh.
    spacing = (frame.measure / min_node_count) ** (1 / frame.dim) / frame.half_size
    resolved_count = int((wave_vectors.norm(dim=0) * spacing < np.pi).sum())
    if all(variable.source == "table" for variable, _ in encoding.inputs):
        return SpectralProfile(resolved_count)
    mode_counts = [0, *(min(count, resolved_count) for count in _MODE_COUNTS)]
    residuals = []
    for record in sampled_records:
        case = record.case
        geometry = case.geometry
        rows = rng.permutation(len(geometry.weights))[:_MAX_NODES]
        mesh_tensors = encoding.encode_nodes(geometry, rows, None, torch.device("cpu"))
        fields = encoding.encode_case(case, mesh_tensors, record.parameters).inputs[
            :, len(encoding.read_options.groups) :
        ]
        residuals.append(
            [
                _compute_residual_variance(
                    evaluate_fourier_modes(mesh_tensors.points, wave_vectors[:, :k]), fields
                )
                for k in mode_counts
            ]
        )
    variance, *residual_variances = np.mean(residuals, axis=0)
    is_varying = variance > 1e-6
    is_sufficient = (
        np.array(residual_variances)[:, is_varying] <= _MAX_RESIDUAL_FRACTION * variance[is_varying]
    )  # [counts, columns]
    required_counts = [mode_counts[1 + column.argmax()] for column in is_sufficient.T if column.any()]
    return SpectralProfile(
        resolved_count, max(required_counts, default=0), len(required_counts) < int(is_varying.sum())
    )


def _compute_residual_variance(mode_values: torch.Tensor, fields: torch.Tensor) -> np.ndarray:
    """Return the mean squared residual of each column of `fields` after regression on `mode_values`."""
    basis = np.c_[np.ones(len(mode_values)), mode_values.numpy()]
    values = fields.double().numpy()
    return np.square(values - basis @ np.linalg.lstsq(basis, values, rcond=1e-2)[0]).mean(0)
