"""Small encoded cases for the accelerator's step. As a script: one of two processes, given a directory and a
rank.
"""

import os
import socket
import sys
from copy import deepcopy
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import distributed

from gnocli.data.batch import EncodedCase, MeshTensors
from gnocli.training.batches import BatchSampler
from gnocli.training.device.step import DeviceStep
from gnocli.training.distributed import SINGLE_PROCESS, DistributedContext
from gnocli.training.optimiser import Soap
from tests.models.batches import WIDTHS, BatchFactory, create_network


def create_cases(sides, cases_per_mesh=1):
    cases = []
    for side in sides:
        factory = BatchFactory((side,))
        batch = factory.build_batch(**factory.tensors)
        mesh = MeshTensors(np.arange(side**2), batch.points, batch.geometry, batch.weights, batch.graphs[0])
        for _ in range(cases_per_mesh):
            generator = torch.Generator().manual_seed(len(cases))
            inputs = torch.randn(side**2, WIDTHS.inputs, generator=generator)
            cases.append(
                EncodedCase(mesh, inputs, inputs.sin() + batch.points, torch.eye(WIDTHS.outputs) / side**2)
            )
    return cases


def create_step(network, sampler, device, context=SINGLE_PROCESS):
    network = deepcopy(network).to(device)
    return DeviceStep(network, Soap(network.parameters()), sampler, sampler.cases, context)


def train_steps(step, sampler, step_count):
    """Return each step's loss, which depends on all the earlier updates."""
    return torch.stack(
        [step.train_batch(batch, 0.01) for batch in islice(sampler.iterate_batches(0), step_count)]
    )


def train_in_process(context):
    """Return the losses and the validation error. The last batch of an epoch leaves one process idle."""
    sampler = BatchSampler(create_cases((4, 5, 6, 4, 5, 6, 4)), 3, 0)
    step = create_step(create_network("local-global", layers=1), sampler, torch.device("cpu"), context)
    return [*train_steps(step, sampler, 5).tolist(), step.compute_mean_error(sampler.cases)]


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    rank = int(sys.argv[2])
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)
    distributed.init_process_group(
        "gloo", store=distributed.FileStore(str(directory / "store"), 2), rank=rank, world_size=2
    )
    np.save(directory / f"{rank}.npy", train_in_process(DistributedContext(rank, 2)))
    distributed.destroy_process_group()
