"""A trust-region search on response surfaces, in the unit cube.

A Latin hypercube starts it. Each later proposal is the minimum, by SciPy's differential evolution, of
interpolants of all that was evaluated, in a box around the best sample and at a distance from every sample.
The boxes cycle from the whole cube to a small one (Regis and Shoemaker's CORS).
"""

# n samples, m points, D variables, K objectives, C constraints

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, product

import numpy as np
from scipy.optimize import differential_evolution
from scipy.spatial.distance import cdist
from scipy.stats.qmc import LatinHypercube

from gnocli.optimisation.pareto import find_front
from gnocli.optimisation.response_surface import fit_response_surface

_RADII = (1.0, 0.3, 0.1, 0.03)  # the half-widths of successive boxes
_CATEGORY_RADIUS = 0.3  # its box is around the best sample of each category in turn
_SEPARATION = 0.15  # of a radius: the first proposals' distance from every sample
_MIN_SEPARATION = 1e-4
_BACK_OFF = 0.02  # of a radius, so that a proposal on an interpolated constraint is on its feasible side
_OVERHANG = 0.1  # of a radius
_END_PROBABILITY = 0.1  # that a small box refines an end of a Pareto front
_POPULATION = 48
_SCALE_SAMPLES = 64
_MAX_NOVELTY = 2.0  # also that of a failed design, so that the search avoids its neighbourhood
_INFEASIBLE_MERIT = 1e3  # above every scaled objective, which asinh bounds


@dataclass(frozen=True, eq=False)
class Sample:
    point: np.ndarray  # [D]
    novelty: float  # above 1 is unfamiliar; infinite for a failed design
    responses: Sequence[float]  # [K + C] lower is better, and C are feasible up to 0; empty if unfamiliar


@dataclass(frozen=True, eq=False)
class Proposal:
    point: np.ndarray  # [D]
    radius: float
    reference: np.ndarray  # [K] of the Chebyshev scalarisation; infinite for an objective that it ignores


class Search:
    """`category_counts` has 0 for each continuous variable."""

    def __init__(self, category_counts: Sequence[int], objective_count: int, seed: int) -> None:
        self._counts = np.array(category_counts)
        self._objective_count = objective_count
        self._generator = np.random.default_rng(seed)
        self._proposal_indices = count()
        self._samples: list[Sample] = []
        self._predicted: list[Sample] = []
        self._centres = np.zeros(0)
        self._scales = np.ones(0)

    @property
    def combination_count(self) -> float:
        return math.prod(self._counts.tolist()) or math.inf

    def propose_start(self, initial_point: np.ndarray, sample_count: int) -> list[Proposal]:
        """Return `initial_point` and space-filling points, or every combination if there are no more."""
        if self.combination_count <= sample_count:
            points = (np.array(list(product(*map(range, self._counts)))) + 0.5) / self._counts
        else:
            points = LatinHypercube(len(self._counts), rng=self._generator).random(sample_count - 1)
        reference = np.zeros(self._objective_count)
        return [
            Proposal(point, 1.0, reference)
            for point in self._snap_categories(np.vstack([initial_point, points]))
        ]

    def propose_point(self, pending: Sequence[Proposal], progress: float) -> Proposal:
        """Return a point apart from the samples and `pending`. `progress` is the used share of the budget."""
        cycle_index, step_index = divmod(next(self._proposal_indices), len(_RADII))
        radius = _RADII[step_index]
        reference = self._choose_reference(cycle_index % 2 if radius == 1 else None)
        points = np.array([sample.point for sample in self._samples])
        ranked_points = points[self.compute_merits(self._samples, reference).argsort(kind="stable")]
        centre = ranked_points[0]
        if radius == _CATEGORY_RADIUS and self._counts.any():
            indices = np.sort(np.unique(ranked_points[:, self._counts > 0], axis=0, return_index=True)[1])
            centre = ranked_points[indices[(1 + cycle_index) % len(indices)]]
        # With only categories, a step must change one.
        is_fixed = (self._counts > 0) & (radius < 1) & (self._counts == 0).any()
        half_widths = np.where(self._counts > 0, ~is_fixed, radius)
        features = self._encode_points(points)
        occupied = np.vstack([features, *(self._encode_points(each.point[None]) for each in pending)])
        separation = max(_SEPARATION * radius * (1 - progress) ** 2, _MIN_SEPARATION)
        centre_features = self._encode_points(centre[None])
        max_samples = (10 + 6 * features.shape[1]) * (3 if radius == 1 else 1)
        novelties = np.minimum([[sample.novelty] for sample in self._samples], _MAX_NOVELTY)
        predict_novelties = fit_response_surface(features, novelties, centre_features, max_samples)
        predict_responses = self._predicted and fit_response_surface(
            self._encode_points(np.array([sample.point for sample in self._predicted])),
            self._scale_responses(self._predicted),
            centre_features,
            max_samples,
        )
        back_off = _BACK_OFF * min(radius, _CATEGORY_RADIUS) * (1 - progress)

        def predict_merits(columns: np.ndarray) -> np.ndarray:
            queries = self._encode_points(columns.T.clip(0, 1))
            violations = np.maximum(predict_novelties(queries)[:, 0] - 1, 0)
            violations += 10 * np.maximum(1 - cdist(queries, occupied).min(1) / separation, 0)
            responses = (
                predict_responses(queries) if predict_responses else np.zeros((len(queries), len(reference)))
            )
            responses[:, len(reference) :] += back_off
            return _scalarise_responses(responses, violations, reference)

        # Differential evolution redraws a coordinate beyond its bounds, so it would never reach the cube's
        # faces.
        overhangs = np.where(self._counts > 0, 0, _OVERHANG * radius)
        lower = np.maximum(centre - half_widths, -overhangs)
        upper = np.minimum(centre + half_widths, 1 + overhangs)
        point = differential_evolution(
            predict_merits,
            np.c_[lower, upper],
            init=self._generator.uniform(lower, upper, (_POPULATION, len(centre))),
            maxiter=10 + 5 * len(centre),
            tol=0,
            recombination=0.9,
            x0=centre,
            polish=False,
            updating="deferred",
            vectorized=True,
            rng=self._generator,
        ).x
        return Proposal(self._snap_categories(point.clip(0, 1)), radius, reference)

    def perturb_point(self, proposal: Proposal, mask: np.ndarray, point_count: int) -> np.ndarray:
        """Return [point_count, D]: the proposal's point, then points near it that differ only in `mask`."""
        widths = np.where(self._counts > 0, 1, proposal.radius)
        lower = np.maximum(proposal.point - widths, 0)
        upper = np.minimum(proposal.point + widths, 1)
        points = self._generator.uniform(lower, upper, (point_count - 1, len(mask)))
        return np.vstack([proposal.point, np.where(mask, self._snap_categories(points), proposal.point)])

    def add_sample(self, sample: Sample) -> None:
        self._samples.append(sample)
        if sample.responses:
            self._predicted.append(sample)
            if len(self._predicted) <= _SCALE_SAMPLES:  # later samples cluster
                responses = np.array([each.responses for each in self._predicted])
                self._scales = compute_scales(responses)
                self._centres = np.median(responses, axis=0)
                self._centres[self._objective_count :] = 0

    def compute_merits(self, samples: Sequence[Sample], reference: np.ndarray) -> np.ndarray:
        """Lower is better: feasible samples by their objectives, then infeasible ones, then unfamiliar
        ones.
        """
        merits = np.array(
            [2 * _INFEASIBLE_MERIT + min(sample.novelty, _INFEASIBLE_MERIT) for sample in samples]
        )
        if predicted := [sample for sample in samples if sample.responses]:
            merits[[bool(sample.responses) for sample in samples]] = _scalarise_responses(
                self._scale_responses(predicted), np.zeros(len(predicted)), reference
            )
        return merits

    def _scale_responses(self, samples: Sequence[Sample]) -> np.ndarray:
        """asinh keeps the order and the sign, and stops an outlier from dominating an interpolant."""
        return np.arcsinh((np.array([sample.responses for sample in samples]) - self._centres) / self._scales)

    def _choose_reference(self, end_index: int | None) -> np.ndarray:
        """With two objectives, aim at that end of the front, or else usually at a wide gap in it."""
        if self._objective_count == 1 or not self._predicted:
            return np.zeros(self._objective_count)
        responses = self._scale_responses(self._predicted)
        objectives = responses[(responses[:, 2:] <= 0).all(1), :2]
        front = objectives[find_front(objectives)]
        if end_index is not None or len(front) < 2 or self._generator.random() < _END_PROBABILITY:
            return np.roll([0, np.inf], self._generator.integers(2) if end_index is None else end_index)
        weights = np.square(np.diff(front, axis=0) / np.ptp(front, axis=0)).sum(1)
        index = self._generator.choice(len(weights), p=weights / weights.sum())
        return front[index : index + 2].mean(0)

    def _get_category_indices(self, points: np.ndarray) -> np.ndarray:
        return np.minimum((points * self._counts).astype(int), self._counts - 1)

    def _snap_categories(self, points: np.ndarray) -> np.ndarray:
        centres = (self._get_category_indices(points) + 0.5) / np.maximum(self._counts, 1)
        return np.where(self._counts > 0, centres, points)

    def _encode_points(self, points: np.ndarray) -> np.ndarray:
        """Categories have no order, so they are one-hot."""
        indices = self._get_category_indices(points)
        one_hots = [
            0.5 * np.eye(size)[indices[:, column]] for column, size in enumerate(self._counts) if size
        ]
        return np.hstack([points[:, self._counts == 0], *one_hots])


def compute_scales(responses: np.ndarray) -> np.ndarray:
    """Return a positive, robust measure of each column's variation."""
    low, high = np.quantile(responses, [0.1, 0.9], axis=0)
    magnitudes = np.abs(responses).max(0)
    return np.where(high > low, high - low, np.where(magnitudes > 0, magnitudes, 1))


def _scalarise_responses(responses: np.ndarray, violations: np.ndarray, reference: np.ndarray) -> np.ndarray:
    objectives, constraints = np.hsplit(responses, [len(reference)])
    violations = violations + np.maximum(constraints, 0).sum(1)
    distances = (objectives - reference).max(1) + 1e-3 * objectives.sum(1)  # the sum breaks ties
    return np.where(violations > 0, _INFEASIBLE_MERIT + violations, distances)
