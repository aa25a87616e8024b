"""Once the network overfits, the rest of the budget trains further members of an ensemble.

The end of each member's budget may refit it on all the cases, starting from its best validated weights.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy

from torch import Tensor

from gnocli.models import Network
from gnocli.models.ensemble import create_ensemble
from gnocli.training.loop import TrainState
from gnocli.training.optimiser import Soap

REFIT_FRACTION = 0.35  # of a member's budget
_MIN_IMPROVEMENT = 0.93  # of the error, in twice the time; averaging a few networks gains about as much
_GENERALISATION_GAP = 0.8  # the training error over the validation error, below which the network overfits
_LATEST_RESTART = 0.6  # of the budget
_LATEST_FIRST_END = 0.75  # likewise, with the refit of the first member
_MAX_ERROR_RATIO = 1.5  # of a member's validation error to the best member's

logger = logging.getLogger(__name__)


class EnsembleSchedule:
    def __init__(
        self, network: Network, optimiser: Soap, max_members: int, initialise_member: Callable[[int], Network]
    ) -> None:
        """`initialise_member` returns the untrained network of a member, given its index."""
        self._network = network
        self._optimiser = optimiser
        self._initialise_member = initialise_member
        # [members, weights] The best weights of the member in training, then those of the finished ones
        self.best_weights = optimiser.weights.repeat(max_members, 1)
        self.held_out_weights = self.best_weights.clone()  # likewise, before the refit

    def advance_phase(self, state: TrainState) -> None:
        """Start the refit or the next member, if either is due after the last step."""
        max_members = len(self.best_weights)
        may_restart = state.member_count == 1 < max_members and state.fraction <= _LATEST_RESTART
        end = state.fraction / (1 - state.refit_fraction)
        if may_restart and end <= _LATEST_FIRST_END and is_overfitting(state.history):
            state.member_end = end
            state.member_count += min(max(round(1.5 * (1 - end) / end), 1), max_members - 1)
            logger.info(
                "the network has begun to overfit, so the model will be the mean of %d", state.member_count
            )
            is_phase_finished = True  # `phase_end` may exceed `fraction` by a rounding error
        else:
            is_phase_finished = state.fraction >= state.phase_end
        if not is_phase_finished or state.fraction >= 1:
            return
        if state.fraction >= state.member_end:
            self._start_member(state)
        elif state.best_error is not None:
            self._start_refit(state)

    def build_ensembles(self, state: TrainState) -> tuple[Network, Network]:
        """Return the final network, and the same members as they were before their refits."""
        network = self._build_ensemble(state, self.best_weights)
        if not state.refit_fraction:
            return network, network
        self._store_held_out(state)
        return network, self._build_ensemble(state, self.held_out_weights)

    def _store_held_out(self, state: TrainState) -> None:
        if not state.is_refitting:
            self.held_out_weights[0] = self.best_weights[0]

    def _start_refit(self, state: TrainState) -> None:
        """The optimiser keeps its moments and the learning rate its schedule, so no warm-up is needed."""
        logger.info("refitting on all the cases, the validation cases among them")
        self._store_held_out(state)
        state.is_refitting = True
        if state.history[-1]["validation_error"] != state.best_error:
            tensors = self._optimiser.get_state()
            tensors["weights"].copy_(self.best_weights[0])
            tensors["average"].copy_(self.best_weights[0])

    def _start_member(self, state: TrainState) -> None:
        self._store_held_out(state)
        state.is_refitting = False
        state.finished_errors.append(state.best_error)
        index = len(state.finished_errors)
        self.best_weights[index] = self.best_weights[0]
        self.held_out_weights[index] = self.held_out_weights[0]
        initial_parameters = self._initialise_member(index).parameters()
        for parameter, initial in zip(self._network.parameters(), initial_parameters, strict=True):
            parameter.detach().copy_(initial.detach())
        self._optimiser.restart_from(self._optimiser.weights)
        self.best_weights[0] = self._optimiser.weights
        state.member_start = state.fraction
        state.member_end = 1 - (1 - state.fraction) * (1 - 1 / (state.member_count - index))
        state.member_first_step = state.step
        state.best_error = None

    def _build_ensemble(self, state: TrainState, weights: Tensor) -> Network:
        """Return the mean of the members that validated well, each with its row of `weights`."""
        errors = dict(enumerate([state.best_error, *state.finished_errors]))
        measured = {index: error for index, error in errors.items() if error is not None}
        members = []
        for index, error in measured.items():
            if error <= _MAX_ERROR_RATIO * min(measured.values()):
                self._optimiser.weights.copy_(weights[index])
                members.append(deepcopy(self._network))
        return create_ensemble(members or [self._network]).eval()


def is_overfitting(history: Sequence[Mapping[str, float]]) -> bool:
    errors = [row["validation_error"] for row in history]
    return (
        len(errors) >= 4
        and min(errors) > _MIN_IMPROVEMENT * min(errors[: len(errors) // 2])
        and history[-1]["training_error"] < _GENERALISATION_GAP * errors[-1]
    )
