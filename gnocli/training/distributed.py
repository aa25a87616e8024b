"""The processes that train one network together. Each takes a shard of every batch."""

import logging
import os
import socket
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed

from gnocli.data.batch import EncodedCase
from gnocli.errors import GnoWarning, InputError
from gnocli.runtime.devices import choose_device
from gnocli.runtime.threads import use_thread_count

MAX_PROCESSES = 64  # on one machine
_STEP_TIMEOUT = timedelta(minutes=5)  # for a process that is alive but silent; a dead one is noticed at once
_SETUP_TIMEOUT = timedelta(hours=12)
_RENDEZVOUS_VARIABLE = "GNO_RENDEZVOUS"  # names the file through which the processes of `--devices` connect


@dataclass(frozen=True)
class DistributedContext:
    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    setup_group: Any = None  # the process group for messages that may wait for the cases to be read

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def select_device(self, name: str | torch.device) -> torch.device:
        device = choose_device(name)
        if self.world_size > 1 and device.type == "mps":
            raise InputError("--device mps is one GPU; train without --devices and without torchrun")
        if self.world_size > 1 and device.type == "cuda":
            return choose_device(f"cuda:{self.local_rank}")
        return device

    def select_shard(self, batch: Sequence[EncodedCase]) -> Sequence[EncodedCase]:
        """From the largest case down, each goes to the process that has the fewest nodes so far."""
        if self.world_size == 1:
            return batch
        node_counts = [0] * self.world_size
        shard = []
        for case in sorted(batch, key=lambda case: -len(case.inputs)):
            rank = node_counts.index(min(node_counts))
            node_counts[rank] += len(case.inputs)
            if rank == self.rank:
                shard.append(case)
        return shard

    def all_reduce_sum(self, tensor: Tensor) -> Tensor:
        """Add up the processes' tensors, in place."""
        if self.world_size > 1:
            with _translate_connection_errors():
                distributed.all_reduce(tensor)
        return tensor

    def all_reduce_max(self, number: float) -> float:
        if self.world_size == 1:
            return number
        tensor = torch.tensor(number, dtype=torch.float64)
        with _translate_connection_errors():
            distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return tensor.item()

    def broadcast_tensors(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite the tensors with those of rank zero."""
        for tensor in tensors if self.world_size > 1 else ():
            with _translate_connection_errors():
                distributed.broadcast(tensor, 0)

    def broadcast_object(self, value: Any) -> Any:
        """Wait for every process, and return the value of rank zero."""
        values = [value]
        if self.world_size > 1:
            with _translate_connection_errors():
                distributed.barrier(self.setup_group)
                distributed.broadcast_object_list(values, 0, self.setup_group)
        return values[0]


SINGLE_PROCESS = DistributedContext()


@contextmanager
def join_process_group(
    device_count: int, device: str, arguments: Sequence[str]
) -> Iterator[DistributedContext]:
    """Join the group that torchrun started or, for several devices, start one that runs `gno arguments`."""
    with ExitStack() as stack:
        environment = dict(os.environ)
        if "RANK" not in environment or int(environment.get("WORLD_SIZE", 1)) == 1:
            if device_count == 1:
                yield SINGLE_PROCESS
                return
            environment = stack.enter_context(_spawn_processes(device_count, device, arguments))
        elif device_count > 1:
            raise InputError("--devices starts processes, and torchrun has done that already; leave it out")
        rank, world_size, local_rank = (
            int(environment.get(key, 0)) for key in ("RANK", "WORLD_SIZE", "LOCAL_RANK")
        )
        local_device = DistributedContext(rank, world_size, local_rank).select_device(device)
        if local_device.type == "cuda":
            torch.cuda.set_device(local_device)
        rendezvous = environment.get(_RENDEZVOUS_VARIABLE)
        with _translate_connection_errors():
            # A store, since torch does not unquote a file:// URL. Without one it reads torchrun's variables.
            distributed.init_process_group(
                "cpu:gloo,cuda:nccl" if local_device.type == "cuda" else "gloo",
                timeout=_STEP_TIMEOUT,
                world_size=world_size,
                rank=rank,
                store=distributed.FileStore(rendezvous, world_size) if rendezvous else None,
            )
            stack.callback(distributed.destroy_process_group)
            setup_group = distributed.new_group(backend="gloo", timeout=_SETUP_TIMEOUT)
        if rank:  # rank zero reports the same messages
            logger = logging.getLogger("gnocli")
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
            stack.enter_context(warnings.catch_warnings(action="ignore", category=GnoWarning))
        yield DistributedContext(rank, world_size, local_rank, setup_group)


@contextmanager
def _spawn_processes(world_size: int, device: str, arguments: Sequence[str]) -> Iterator[dict[str, str]]:
    """Start the other ranks, and yield the variables of rank zero. They connect over loopback only."""
    if not 1 <= world_size <= MAX_PROCESSES:
        raise InputError(f"--devices {world_size}: give 1 to {MAX_PROCESSES}")
    is_cuda = DistributedContext(world_size=world_size).select_device(device).type == "cuda"
    if is_cuda and world_size > torch.cuda.device_count():
        raise InputError(
            f"--devices {world_size}: torch sees {torch.cuda.device_count()} GPUs; give at most that"
        )
    threads_per_process = max(torch.get_num_threads() // world_size, 1)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        error_log = stack.enter_context((directory / "errors").open("w+", errors="replace"))
        stack.enter_context(_restrict_to_loopback())
        common_variables = {
            "WORLD_SIZE": str(world_size),
            _RENDEZVOUS_VARIABLE: str(directory / "rendezvous"),
            "OMP_NUM_THREADS": str(threads_per_process),
        }
        for rank in map(str, range(1, world_size)):
            environment = os.environ | common_variables | {"RANK": rank, "LOCAL_RANK": rank}
            command = [sys.executable, "-m", "gnocli", *arguments]
            stack.callback(
                stack.enter_context(subprocess.Popen(command, env=environment, stderr=error_log)).kill
            )
        stack.enter_context(use_thread_count(threads_per_process))
        try:
            yield common_variables
        except ConnectionError as error:
            error_log.seek(0)
            raise ConnectionError("\n".join([str(error), *error_log.read().splitlines()[-1:]])) from None


@contextmanager
def _restrict_to_loopback() -> Iterator[None]:
    """Override a cluster's network settings. GPUs still use NVLink, PCIe and shared memory."""
    interface = socket.if_indextoname(1)
    variables = {
        "GLOO_SOCKET_IFNAME": interface,
        "NCCL_SOCKET_IFNAME": f"={interface}",  # without "=", it would be a prefix
        "NCCL_COMM_ID": None,  # an address for NCCL's bootstrap to listen on
        "NCCL_NET": "Socket",  # neither InfiniBand nor a plugin, which ignore the interface
        "NCCL_IB_DISABLE": "1",
        "NCCL_RAS_ENABLE": "0",  # its status server listens on NCCL_RAS_ADDR
    }
    previous_variables = {name: os.environ.get(name) for name in variables}
    _update_environment(variables)
    try:
        yield
    finally:
        _update_environment(previous_variables)


def _update_environment(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def _translate_connection_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError:
        raise ConnectionError(
            "another process of this run has ended or does not answer; see its own message, "
            "then continue with --resume"
        ) from None
