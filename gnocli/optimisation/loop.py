"""The loop of a search: propose designs, evaluate them, and record the results."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import batched

import numpy as np

from gnocli.errors import InputError, join_names, warn_user
from gnocli.optimisation.design_space import DesignVariable
from gnocli.optimisation.evaluation import Design, Evaluator
from gnocli.optimisation.search import Proposal, Sample, Search
from gnocli.optimisation.selection import describe_objectives, describe_values, rank_designs
from gnocli.optimisation.variables import decode_coordinate, encode_initial_value

logger = logging.getLogger(__name__)

MIN_BATCH_SIZE = 4
_ROWS_PER_PROPOSAL = 4  # where some variables need no new geometry
_START_FRACTION = 0.25  # of the evaluations, which fill the space
_MAX_INITIAL_FAILURES = 12
_MAX_IDLE_BATCHES = 3  # without a new design, after which a space of categories counts as exhausted
_PROGRESS_SECONDS = 2.0


def choose_evaluation_count(variable_count: int, objective_count: int, has_geometry_variables: bool) -> int:
    return (1 + variable_count) * objective_count * (16 if has_geometry_variables else 80)


class SearchLoop:
    """`designs` has an entry for each evaluation, and is valid whenever `run_search` is interrupted.

    With variables of the geometry, an evaluation is one geometry under the best of several values of the
    other variables. Without, it is one prediction.
    """

    def __init__(
        self, evaluator: Evaluator, variables: Sequence[DesignVariable], evaluation_count: int, seed: int
    ) -> None:
        self.designs: list[Design] = []
        self._evaluator = evaluator
        self._variables = variables
        self._evaluation_count = evaluation_count
        self._search = Search(
            [len(each.categories) for each in variables], len(evaluator.problem.objectives), seed
        )
        self._is_operating = np.array([each not in evaluator.space.variables for each in variables])
        self._seen_values: set[tuple[float | str, ...]] = set()
        self._progress_time = time.monotonic()
        self._has_prediction = False

    def run_search(self, batch_size: int) -> None:
        """Raise an InputError if the first designs all fail, as for a wrong command."""
        search = self._search
        start_count = max(int(_START_FRACTION * self._evaluation_count), len(self._variables) + 2)
        if search.combination_count <= self._evaluation_count:
            start_count = self._evaluation_count
        start = search.propose_start(np.array(list(map(encode_initial_value, self._variables))), start_count)
        for proposals in batched(start, len(start) if self._is_operating.all() else batch_size):
            self._evaluate_proposals(proposals, is_start=True)
        idle_count = 0
        while len(self.designs) < self._evaluation_count and idle_count < _MAX_IDLE_BATCHES:
            design_count = len(self.designs)
            pending: list[Proposal] = []
            for _ in range(batch_size):
                pending.append(search.propose_point(pending, design_count / self._evaluation_count))
            self._evaluate_proposals(pending, is_start=False)
            idle_count = idle_count + 1 if len(self.designs) == design_count else 0
        self._check_failures(0)

    def _evaluate_proposals(self, proposals: Sequence[Proposal], is_start: bool) -> None:
        evaluations = list(self._plan_evaluations(proposals, is_start))
        owners = [index for index, (_, points) in enumerate(evaluations) for _ in points]
        points = [point for _, group in evaluations for point in group]
        results: list[list[tuple[Sample, Design]]] = [[] for _ in evaluations]
        with closing(self._evaluator.evaluate_rows(list(map(self._decode_point, points)))) as designs:
            for index, design in designs:
                sample = _build_sample(points[index], design)
                self._search.add_sample(sample)
                proposal, group = evaluations[owners[index]]
                candidates = results[owners[index]]
                candidates.append((sample, design))
                if len(candidates) == len(group):
                    merits = self._search.compute_merits([each for each, _ in candidates], proposal.reference)
                    self._record_design(candidates[merits.argmin()][1])

    def _plan_evaluations(
        self, proposals: Sequence[Proposal], is_start: bool
    ) -> Iterator[tuple[Proposal, list[np.ndarray]]]:
        """Yield the new points of each evaluation, as far as the budget goes."""
        remaining_count = self._evaluation_count - len(self.designs)
        is_fixed_geometry = self._is_operating.all()
        # A complete enumeration records every combination.
        is_single = self._search.combination_count <= self._evaluation_count or (
            is_start and is_fixed_geometry
        )
        for proposal in proposals:
            points = self._search.perturb_point(
                proposal, self._is_operating, 1 if is_single else _ROWS_PER_PROPOSAL
            )
            for group in points[:, None] if is_fixed_geometry else [points]:
                if remaining_count and (new_points := list(filter(self._register_point, group))):
                    remaining_count -= 1
                    yield proposal, new_points

    def _register_point(self, point: np.ndarray) -> bool:
        """Return whether the point's values are new."""
        seen_count = len(self._seen_values)
        self._seen_values.add(tuple(self._decode_point(point).values()))
        return len(self._seen_values) > seen_count

    def _decode_point(self, point: np.ndarray) -> dict[str, float | str]:
        pairs = zip(self._variables, point.tolist(), strict=True)
        return {variable.name: decode_coordinate(variable, coordinate) for variable, coordinate in pairs}

    def _record_design(self, design: Design) -> None:
        design = replace(design, name=f"design_{len(self.designs) + 1:04d}")
        self.designs.append(design)
        if design.failure:
            logger.info("skipped %s (%s): %s", design.name, describe_values(design.values), design.failure)
            self._check_failures(_MAX_INITIAL_FAILURES)
        if design.is_predicted and not self._has_prediction:
            self._has_prediction = True
            if message := describe_default_margin(self._evaluator, design):
                warn_user(message)
        if time.monotonic() > self._progress_time + _PROGRESS_SECONDS:
            self._progress_time = time.monotonic()
            logger.info(
                "%d of %d evaluations: %s", len(self.designs), self._evaluation_count, self._describe_best()
            )

    def _check_failures(self, min_count: int) -> None:
        if len(self.designs) >= min_count and all(design.failure for design in self.designs):
            raise InputError(
                f"all {len(self.designs)} designs failed; the first because {self.designs[0].failure}"
            )

    def _describe_best(self) -> str:
        problem = self._evaluator.problem
        if not (ranked := rank_designs(self.designs)):
            return "none is feasible yet"
        if len(problem.objectives) > 1:
            return f"{len(ranked)} designs on the front"
        return f"the best has {describe_objectives(problem, ranked[0])}"


def describe_default_margin(evaluator: Evaluator, design: Design) -> str:
    """Return an empty text if every constrained quantity of the predicted `design` has an interval."""
    if not (names := evaluator.list_uncalibrated_names(design)):
        return ""
    return (
        f"the model has no interval for {join_names(names)}, so constraints keep a --margin of "
        f"{100 * evaluator.default_margin:g}% of the predicted value, which is not calibrated; an interval "
        "needs the quantity in the recipe and 20 training cases, or 5 validation cases"
    )


def _build_sample(point: np.ndarray, design: Design) -> Sample:
    novelty = math.inf if design.failure else design.familiarity.score if design.familiarity else 0
    return Sample(point, novelty, [*design.objectives, *design.constraints.values()])
