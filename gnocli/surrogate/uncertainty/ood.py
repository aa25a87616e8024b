"""Out-of-distribution (OOD) detection: how far a case is from the training cases, and why."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gnocli.data.encoding import Encoding
from gnocli.data.loading import LoadedCase
from gnocli.data.variables import Parameters
from gnocli.surrogate.uncertainty.descriptor_reference import (
    Assessment,
    DescriptorReference,
    fit_descriptor_reference,
)
from gnocli.surrogate.uncertainty.descriptors import count_descriptors, describe_case
from gnocli.surrogate.uncertainty.mesh_reference import MeshComparison, MeshReference, fit_mesh_reference

_MAX_GREEDY_SELECTIONS = 100
_CONTRADICTION_SCORE = 2.0
_MAX_SCORE = 1e6  # a value outside a range of zero width would have an infinite score


@dataclass(frozen=True, eq=False)
class OodResult:
    """The result of `Surrogate.familiarity`.

    Attributes:
        score: The normalised distance from the training cases. A case above 1 is unfamiliar.
        reasons: Why the case is unfamiliar; empty if it is familiar.
        embedding: The concatenated descriptor vectors, scaled to the units of `distance`.
        distance: The distance to the nearest training case.
    """

    score: float
    reasons: tuple[str, ...]
    embedding: np.ndarray
    distance: float

    @property
    def familiar(self) -> bool:
        return not self.reasons


@dataclass(frozen=True, eq=False)
class OodDetector(DescriptorReference):
    """The training cases' descriptors, in the order of `describe_case`, for a model of the mesh."""

    mesh_reference: MeshReference | None = None  # older model files have none

    @classmethod
    def from_cases(cls, cases: Sequence[tuple[LoadedCase, Parameters]], encoding: Encoding) -> "OodDetector":
        reference = fit_descriptor_reference([describe_case(case, encoding, row) for case, row in cases])
        return cls(**vars(reference), mesh_reference=fit_mesh_reference(cases, encoding))

    def is_consistent(self, encoding: Encoding) -> bool:
        return self.has_sizes(*count_descriptors(encoding)) and (
            self.mesh_reference is None or self.mesh_reference.is_consistent(encoding)
        )

    def assess_case(self, case: LoadedCase, encoding: Encoding, parameters: Parameters) -> OodResult:
        descriptors = describe_case(case, encoding, parameters)
        if self.mesh_reference is None:
            return combine_assessments(
                [self.assess_descriptors(descriptors)], MeshComparison(0, {}, {}), parameters
            )
        # Sizes are products of design variables, with longer tails; the mesh reference guards the shape too.
        assessment = self.assess_descriptors(descriptors, shape_margin_factor=2)
        comparison = self.mesh_reference.compare_mesh(case, encoding)
        if "shape" in assessment.reasons:  # another size or shape changes most local descriptors too
            comparison = replace(comparison, reasons={})
        return combine_assessments([assessment], comparison, parameters)


def combine_assessments(
    assessments: Sequence[Assessment], comparison: MeshComparison, parameters: Parameters
) -> OodResult:
    scores = [comparison.score, *(score for each in assessments for score in each.scores)]
    distances = [distance for each in assessments for distance in each.distances]
    reasons = {subject: reason for each in assessments for subject, reason in each.reasons.items()}
    for subject, reason in comparison.reasons.items():
        reasons.setdefault(subject, reason)
    if contradiction := comparison.find_contradiction(parameters):
        reasons["contradiction"] = contradiction
        scores.append(_CONTRADICTION_SCORE)
    embedding = np.concatenate([embedding for each in assessments for embedding in each.embeddings])
    score = min(max(scores + distances), _MAX_SCORE)
    distance = min(math.hypot(*distances, max(scores)), _MAX_SCORE)
    return OodResult(score, tuple(reasons.values()), embedding, distance)


def rank_by_novelty(designs: Sequence[OodResult]) -> list[int]:
    """Return each design's rank, from 1, in greedy farthest-point order from the training cases.

    A ranked design counts as a training case, so near duplicates do not both rank high. Only the first
    _MAX_GREEDY_SELECTIONS designs are selected greedily, which keeps the time linear.
    """
    embeddings = np.array([design.embedding for design in designs])
    distances = np.array([design.distance for design in designs])
    embeddings = embeddings[:, np.ptp(embeddings, axis=0) > 0]
    ranks = np.zeros(len(designs), int)
    for rank in range(1, min(len(designs), _MAX_GREEDY_SELECTIONS) + 1):
        index = distances.argmax()
        distances = np.minimum(distances, np.linalg.norm(embeddings - embeddings[index], axis=1))
        ranks[index] = rank
        distances[index] = -1
    remaining = np.argsort(-distances, kind="stable")[: np.count_nonzero(ranks == 0)]
    ranks[remaining] = _MAX_GREEDY_SELECTIONS + 1 + np.arange(len(remaining))
    return ranks.tolist()
