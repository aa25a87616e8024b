"""One training step: the loss, its gradients and the update."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from gnocli.data.batch import EncodedCase
from gnocli.models import Network
from gnocli.runtime.threads import run_worker_jobs
from gnocli.runtime.torch_internals import flatten_tensors
from gnocli.training.batches import SampledBatch
from gnocli.training.distributed import SINGLE_PROCESS, DistributedContext
from gnocli.training.fused_gradients import FusedGradients
from gnocli.training.loss import compute_relative_errors
from gnocli.training.optimiser import Soap

_MAX_WORKER_NODES = 50_000  # a larger case keeps every thread busy by itself
_VALIDATION_BATCH_NODES = 4096


class TrainingStep:
    """On the CPU, the threads divide the default network's rows evenly, and any other network's cases.

    Torch's operations on a few thousand nodes are too short to divide among threads; whole cases divide well.
    """

    def __init__(
        self, network: Network, optimiser: Soap, context: DistributedContext = SINGLE_PROCESS
    ) -> None:
        self.network = network
        self.optimiser = optimiser
        self.context = context
        self._fused = FusedGradients.from_network(network, optimiser.parameters)

    def train_batch(self, batch: Sequence[EncodedCase], learning_rate: float) -> Tensor:
        """Update the network, and return the cases' summed loss without waiting for the device."""
        partial_sums = self._compute_partial_sums(self.context.select_shard(batch))
        if self.context.world_size > 1:
            partial_sums = self.context.all_reduce_sum(partial_sums.sum(0))[None]
        self.optimiser.param_groups[0]["lr"] = learning_rate
        self.optimiser.apply_gradients(partial_sums)
        return partial_sums.select(1, -1).sum()

    def validate_weights(self, cases: Sequence[EncodedCase]) -> tuple[float, Tensor]:
        """Return the error and the flat weights of a run that ends at this step.

        The running average sheds the noise of a high rate, so a run that overfits later loses little by it.
        """
        self.context.broadcast_tensors(self.optimiser.get_state().values())  # processors round differently
        with self.optimiser.use_average() as weights:
            return self.compute_mean_error(cases), weights.clone()

    def compute_mean_error(self, cases: Sequence[EncodedCase]) -> float:
        """Return the mean relative error over the cases and the outputs."""
        local_cases = cases[self.context.rank :: self.context.world_size]
        batch_size = max(1, _VALIDATION_BATCH_NODES // _count_max_nodes(local_cases))

        @torch.no_grad()
        def sum_errors(shard: Sequence[EncodedCase]) -> float:
            batches = (list(shard[start : start + batch_size]) for start in range(0, len(shard), batch_size))
            return sum(compute_relative_errors(self.network, batch).mean(1).sum().item() for batch in batches)

        jobs = [partial(sum_errors, shard) for shard in self._split_shards(local_cases)]
        total = torch.tensor(sum(run_worker_jobs(jobs) if local_cases else []), dtype=torch.float64)
        return self.context.all_reduce_sum(total).item() / len(cases)

    def _compute_partial_sums(self, cases: Sequence[EncodedCase]) -> Tensor:
        """Return rows whose sum is the flat gradient followed by the loss."""
        weights = self.optimiser.weights
        if not cases:
            return weights.new_zeros(1, len(weights) + 1)
        if self._fused and isinstance(cases, SampledBatch):
            pooled = cases.sampler.pooled_cases
            if pooled and not pooled.with_graph and pooled.sample_size <= _MAX_WORKER_NODES:
                return self._fused.compute_sampled_sums(cases, pooled)
        if _count_max_nodes(cases) > _MAX_WORKER_NODES:  # one case is in memory at a time
            results = [run_worker_jobs([partial(self._compute_gradients, [case])])[0] for case in cases]
        elif self._fused:
            return self._fused.compute_partial_sums(cases)
        else:
            shards = self._split_shards(cases)
            results = run_worker_jobs([partial(self._compute_gradients, shard) for shard in shards])
        return torch.stack([flat for flat, _ in results])

    def _compute_gradients(self, batch: Sequence[EncodedCase]) -> tuple[Tensor, object]:
        """Freeing a tensor releases the GIL, so the separate gradients are kept until the workers end."""
        errors = compute_relative_errors(self.network, batch)
        loss = errors.sum() / errors.shape[1]
        gradients = torch.autograd.grad(loss, self.optimiser.parameters, materialize_grads=True)
        return flatten_tensors([*gradients, loss.detach()]), gradients

    def _split_shards(self, cases: Sequence[EncodedCase]) -> list[Sequence[EncodedCase]]:
        is_small = self.optimiser.weights.is_cpu and _count_max_nodes(cases) <= _MAX_WORKER_NODES
        worker_count = min(torch.get_num_threads(), len(cases)) if is_small else 1
        return [cases[worker::worker_count] for worker in range(worker_count)]


def _count_max_nodes(cases: Sequence[EncodedCase]) -> int:
    return max((len(case.mesh_tensors.order) for case in cases), default=1)
