"""The ranges and nearest neighbours of the training cases' descriptors."""

# n cases, S values in a descriptor vector

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gnocli.surrogate.uncertainty.descriptors import (
    Descriptors,
    ScalarDescriptor,
    VectorDescriptor,
    estimate_neighbour_radius,
)

_MAX_STORED_CASES = 512


@dataclass(frozen=True, eq=False)
class Assessment:
    """Scores and distances are above 1 where a case is unfamiliar."""

    scores: list[float]  # of the scalars
    distances: list[float]  # of the vectors
    reasons: dict[str, str]  # by subject
    embeddings: list[np.ndarray]  # the vectors, in the units of `distances`


@dataclass(frozen=True, eq=False)
class DescriptorReference:
    lower_bounds: tuple[float, ...]
    upper_bounds: tuple[float, ...]
    margin: float  # the fraction of a range by which a familiar case may exceed it
    reference_vectors: tuple[np.ndarray, ...]  # each [n, S]
    neighbour_radii: tuple[float, ...]  # for each vector, the maximum distance to the nearest reference

    def has_sizes(self, scalar_count: int, vector_lengths: Sequence[int]) -> bool:
        """Whether the attributes, as read from a model file, are valid for descriptors of these sizes."""
        return (
            len(self.lower_bounds) == len(self.upper_bounds) == scalar_count
            and [(references.shape[1:], len(references) > 0) for references in self.reference_vectors]
            == [((n,), True) for n in vector_lengths]
            and len(self.neighbour_radii) == len(vector_lengths)
            and all(0 < size < math.inf for size in (self.margin, *self.neighbour_radii))
            and all(map(math.isfinite, self.lower_bounds + self.upper_bounds))
        )

    def assess_descriptors(self, descriptors: Descriptors, shape_margin_factor: float = 1) -> Assessment:
        scalars, vectors = descriptors
        scores = []
        distances = []
        embeddings = []
        # Report only the first reason of a subject: other units change every descriptor after the size.
        reasons: dict[str, str] = {}
        for scalar, low, high in zip(scalars, self.lower_bounds, self.upper_bounds, strict=True):
            margin = self.margin * (shape_margin_factor if scalar.subject == "shape" else 1)
            scores.append(_score_scalar(scalar, low, high, margin))
            if scores[-1] > 1:
                reasons.setdefault(scalar.subject, scalar.describe(low, high))
        for vector, references, radius in zip(
            vectors, self.reference_vectors, self.neighbour_radii, strict=True
        ):
            distances.append(_compute_nearest_distance(vector, references) / radius)
            embeddings.append(vector.values / radius)
            if distances[-1] > 1 and not any(subject.startswith(vector.subject) for subject in reasons):
                reasons[vector.subject] = vector.reason
        return Assessment(scores, distances, reasons, embeddings)

    def assess_first_reference(self) -> Assessment:
        """Stand in for descriptors that are unknown, so that all embeddings have one length."""
        pairs = zip(self.reference_vectors, self.neighbour_radii, strict=True)
        return Assessment([], [], {}, [references[0] / radius for references, radius in pairs])


def fit_descriptor_reference(cases: Sequence[Descriptors]) -> DescriptorReference:
    scalars, vectors = zip(*cases, strict=True)
    values = np.array([[scalar.value for scalar in case_scalars] for case_scalars in scalars])
    subset = np.random.default_rng(0).permutation(len(cases))[:_MAX_STORED_CASES]
    reference_vectors = []
    radii = []
    for descriptors in zip(*(vectors[index] for index in subset), strict=True):
        reference_vectors.append(
            np.unique(np.array([vector.values for vector in descriptors], np.float32), axis=0)
        )
        radius_factor = 1 + 6 / len(cases) if descriptors[0].subject == "shape" else 1
        radii.append(
            max(radius_factor * estimate_neighbour_radius(reference_vectors[-1]), descriptors[0].tolerance)
        )
    lows = tuple(values.min(0).tolist())
    highs = tuple(values.max(0).tolist())
    return DescriptorReference(lows, highs, 0.05 + 3 / len(cases), tuple(reference_vectors), tuple(radii))


def _score_scalar(scalar: ScalarDescriptor, low: float, high: float, margin: float) -> float:
    value = scalar.value
    if scalar.is_logarithmic:
        value, low, high = np.log(np.maximum([value, low, high], 1e-300)).tolist()
    allowance = margin * (high - low) + scalar.tolerance
    return max(low - value, value - high, 0) / max(allowance, 1e-300)


def _compute_nearest_distance(vector: VectorDescriptor, references: np.ndarray) -> float:
    offsets = references - vector.values
    return float(np.sqrt(np.einsum("ij,ij->i", offsets, offsets).min()))
