"""SOAP: Adam in the eigenbases of each matrix's gradient covariances (Vyas et al., 2024).

Matrices of one shape are stacked and stepped together, and all weights are views of one flat tensor.
"""

from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from gnocli.ops.cpu import soap_update
from gnocli.ops.cpu.workspace import Workspace
from gnocli.runtime.threads import run_worker_jobs

BETA1 = 0.9
BETA2 = 0.99  # of the squared gradients and the covariances
REFRESH_INTERVAL = 40  # steps between updates of the eigenbases
SAMPLING_INTERVAL = 4  # steps between the gradients that enter the covariances
MAX_PRECONDITIONED_SIZE = 256  # a longer side keeps the standard basis: its cost grows with the cube
AVERAGING_FRACTION = 0.05  # of the steps so far, about, that the running average of the weights spans
_COVARIANCE_DECAY = BETA2**SAMPLING_INTERVAL
_MIN_JOB_COST = 4_000_000  # of a refresh, in the cubes of the bases' sizes: torch's overhead holds the GIL
_DAMPING = 1e-3  # directions with less than this fraction of the mean variance would follow rounding errors


class Soap(torch.optim.Optimizer):
    """The parameters form one group, on one device, and become views of `weights`.

    `step` reads each parameter's `grad`. `apply_gradients` takes the partial sums of a flat gradient.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], lr: float = 5e-3) -> None:
        by_shape: dict[tuple[int, int] | None, list[nn.Parameter]] = {}
        for parameter in parameters:
            by_shape.setdefault(_get_matrix_shape(parameter), []).append(parameter)
        self.parameters = [parameter for group in by_shape.values() for parameter in group]
        super().__init__(self.parameters, {"lr": lr})
        self.weights = nn.utils.parameters_to_vector(self.parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self.parameters)
        self._is_fused = self.weights.is_cpu and self.weights.dtype == torch.float32
        self._average = self.weights.clone()
        self._update_count = torch.zeros((), dtype=torch.int64, device="cpu")
        self._step_view = self._update_count[None].numpy().data  # far cheaper to access than the tensor
        self._stacks = []
        start = 0
        for shape, group in by_shape.items():
            span = slice(start, start + sum(parameter.numel() for parameter in group))
            matrices = self.weights[span].view(-1, *shape or (1, 1))
            self._stacks.append(_MatrixStack(span, matrices, shape is not None))
            start = span.stop
        self._rates = array("f", [0] * 4)
        self._cost = sum(stack.cost for stack in self._stacks)
        self.restart_from(self.weights)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """The base method would import torch's compiler, which takes seconds."""
        if self.param_groups:
            raise ValueError("Soap keeps all its parameters in one flat tensor, so it takes one group")
        self.param_groups.append(self.defaults | param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step. A parameter whose `grad` is None counts as having a zero gradient."""
        with torch.enable_grad():
            loss = closure() if closure else None
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
        self.apply_gradients(torch.cat([each.detach().flatten() for each in gradients])[None])
        return loss

    def state_dict(self) -> dict[str, Any]:
        groups = [group | {"params": list(range(len(self.parameters)))} for group in self.param_groups]
        return {"state": self.get_state(), "param_groups": groups}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name, tensor in self.get_state().items():
            tensor.copy_(state_dict["state"][name])
        self.param_groups[0].update(state_dict["param_groups"][0], params=self.parameters)

    def get_state(self) -> dict[str, Tensor]:
        """Return every tensor that the next step depends on. Checkpoints store them under these keys."""
        tensors = {"weights": self.weights, "average": self._average, "steps": self._update_count}
        for stack_index, stack in enumerate(self._stacks):
            tensors |= {f"{stack_index}.{index}": tensor for index, tensor in enumerate(stack.get_state())}
        return tensors

    def restart_from(self, weights: Tensor) -> None:
        """Set the flat weights, and forget the moments and the eigenbases."""
        self.weights.copy_(weights)
        self._average.copy_(weights)
        self._update_count.zero_()
        for stack in self._stacks:
            stack.reset_state()

    @contextmanager
    def use_average(self) -> Iterator[Tensor]:
        """Give the parameters their running average within the block, and yield the flat weights."""
        current = self.weights.clone()
        if self._update_count:
            self.weights.copy_(self._average)
        try:
            yield self.weights
        finally:
            self.weights.copy_(current)

    def begin_step(self) -> float:
        """Count a step, and return its step size: the learning rate with Adam's bias corrections."""
        self._step_view[0] += 1
        step = self._step_view[0]
        return self.param_groups[0]["lr"] * (1 - BETA2**step) ** 0.5 / (1 - BETA1**step)

    def update_weights(self, gradient: Tensor, step_size: Tensor | float) -> None:
        """Step along the flat `gradient` in plain torch, as a static program that reads no host value."""
        rates = 1 - BETA1, 1 - BETA2
        directions = [
            soap_update.compute_reference_direction(gradient[stack.span], stack.tensors, rates)
            for stack in self._stacks
        ]
        self.weights.sub_(step_size * torch.cat(directions))

    def update_preconditioner(self, gradient: Tensor) -> None:
        """End a step: update the covariances, the average and the eigenbases, where they are due."""
        step = self._step_view[0]
        if average_rate := _get_average_rate(step):
            for stack in self._stacks:
                stack.update_covariances(gradient[stack.span])
            self._average.lerp_(self.weights, average_rate)
        if _is_refresh_due(step):
            for stack in self._stacks:
                stack.refresh_bases()

    def apply_gradients(self, partial_sums: Tensor) -> None:
        """Take a whole step along the sum of the contiguous rows of `partial_sums`. Extra columns are
        ignored.
        """
        step_size = self.begin_step()
        if not self._is_fused:
            gradient = partial_sums.sum(0)[: len(self.weights)]
            self.update_weights(gradient, step_size)
            self.update_preconditioner(gradient)
            return
        step = self._step_view[0]
        average_rate = _get_average_rate(step)
        self._rates[:] = array("f", (step_size, 1 - BETA1, 1 - BETA2, average_rate))
        workspace = self._workspaces[average_rate > 0]
        workspace.divide_rows((0, 0), cost=self._cost)
        workspace.run_stages([workspace.program.bind_inputs({"gradients": partial_sums})])
        if _is_refresh_due(step):
            jobs = [job for stack in self._stacks for job in stack.split_refresh()]
            run_worker_jobs([job for _, job in sorted(jobs, key=lambda pair: -pair[0])])

    @cached_property
    def _workspaces(self) -> list[Workspace]:
        """The update without and with that of the covariances and the average."""
        tensors = [stack.get_tensors() for stack in self._stacks]
        shapes = [[tensor.shape for tensor in group] for group in tensors]
        parameters = [self._average, torch.frombuffer(self._rates, dtype=torch.float32), *chain(*tensors)]
        return [
            Workspace(soap_update.build_update_program(shapes, decay), parameters)
            for decay in (None, _COVARIANCE_DECAY)
        ]


def _get_average_rate(step: int) -> float:
    """Return the weight of this step in the running average, or 0 if it also skips the covariances."""
    is_sampled = step % SAMPLING_INTERVAL == 0 or step < REFRESH_INTERVAL
    return min(1, SAMPLING_INTERVAL / (AVERAGING_FRACTION * step)) if is_sampled else 0


def _is_refresh_due(step: int) -> bool:
    return step % REFRESH_INTERVAL == 0 or step in (2, 4, 8, 16)


def _orthonormalise_columns(matrices: Tensor) -> Tensor:
    """Return Q of the QR factorisation. A Cholesky QR is batched on CUDA, and needs no synchronisation.

    It squares the condition number, which the damping bounds, so it runs in float64. MPS has no float64.
    """
    columns = (matrices.cpu() if matrices.is_mps else matrices).double()
    factor = torch.linalg.cholesky_ex(columns.mT @ columns, upper=True).L
    basis = torch.linalg.solve_triangular(factor, columns, upper=True, left=False)
    return basis.to(matrices.dtype).to(matrices.device)


def _get_matrix_shape(parameter: Tensor) -> tuple[int, int] | None:
    """Return None for parameters that plain Adam serves."""
    if parameter.ndim < 2 or (parameter.ndim > 2 and parameter.shape[-1] < 4):
        return None
    return parameter.numel() // parameter.shape[-1], parameter.shape[-1]


class _MatrixStack:
    """Matrices of one shape, with moments in the eigenbases. Side 0 is their rows, side 1 their columns."""

    def __init__(self, span: slice, weights: Tensor, is_preconditioned: bool) -> None:
        self.span = span
        self.weights = weights
        self.first_moment = torch.zeros_like(weights)
        self.second_moment = torch.zeros_like(weights)
        sizes = [
            size * (is_preconditioned and 1 < size <= MAX_PRECONDITIONED_SIZE) for size in weights.shape[1:]
        ]
        self.sides = [side for side, size in enumerate(sizes) if size]
        self.covariances = [weights.new_zeros(len(weights), size, size) for size in sizes]
        self.bases = [torch.zeros_like(covariance) for covariance in self.covariances]
        self.inverses = [torch.zeros_like(covariance) for covariance in self.covariances]
        rotations = self.bases[0], self.inverses[0], self.bases[1], self.inverses[1]
        self.tensors = weights, self.first_moment, self.second_moment, *rotations
        self.cost = weights.numel() * (30 + 2 * sum(sizes))  # of an update, in multiply-adds

    def get_tensors(self) -> list[Tensor]:
        return [*self.tensors, *self.covariances]

    def get_state(self) -> list[Tensor]:
        return self.get_tensors()[1:]

    def reset_state(self) -> None:
        for tensor in self.get_state():
            tensor.zero_()
        for basis in (*self.bases, *self.inverses):
            basis.diagonal(dim1=1, dim2=2).fill_(1)

    def update_covariances(self, gradient: Tensor) -> None:
        gradient = gradient.view_as(self.weights)
        for side in self.sides:
            vectors = gradient.mT if side else gradient
            self.covariances[side].baddbmm_(vectors, vectors.mT, beta=_COVARIANCE_DECAY)

    def split_refresh(self) -> list[tuple[int, Callable[[], None]]]:
        """Return the cost and the function of each independent part of `refresh_bases`."""
        cost = sum(basis.shape[1] ** 3 for basis in self.bases)
        size = min(-(-_MIN_JOB_COST // max(cost, 1)), len(self.weights))
        starts = range(0, len(self.weights), size)
        return [(cost * size, partial(self.refresh_bases, slice(start, start + size))) for start in starts]

    def refresh_bases(self, matrices: slice = slice(None)) -> None:
        """Take one step of power iteration, and transform both moments to the new bases."""
        for side in self.sides:
            basis = self.bases[side][matrices]
            covariance = self.covariances[side][matrices]
            mean_variance = covariance.diagonal(dim1=1, dim2=2).mean(1)[:, None, None] + 1e-30
            iterate = torch.baddbmm(basis, covariance / mean_variance, basis, beta=_DAMPING)
            order = (iterate * basis).sum(1, keepdim=True).argsort(dim=2, descending=True, stable=True)
            new_basis = _orthonormalise_columns(iterate.take_along_dim(order, 2))
            rotation = basis.mT @ new_basis
            for moments, change in ((self.first_moment, rotation), (self.second_moment, rotation.square())):
                moment = moments[matrices]
                moment.copy_(moment @ change if side else change.mT @ moment)
            basis.copy_(new_basis)
            self.inverses[side][matrices].copy_(new_basis.mT)
