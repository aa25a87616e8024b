"""The fused integral of a GELU network on the edges, as one autograd node that stores no per-edge tensor."""

# N receivers, M senders, B cases on one mesh, C channels, H the network's width

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function

from gnocli.graphs import Adjacency
from gnocli.ops.cpu import edge_network_kernels as kernels
from gnocli.ops.cpu.integrals import add_partial_sums, allocate_aligned
from gnocli.runtime.threads import run_row_ranges, to_array

Array = np.ndarray


class FusedEdgeNetwork(Function):
    """out[i] = Σ weights[e] κ(e) v[j] over the edges j → i, for float32 tensors on the CPU.

    The operands are left [N, 1, H] and right [M, 1, H], whose sum is κ's first layer; v [M, B, C]; and the
    weight and bias of each later layer. `reference` maps them to the same result in plain torch, for higher
    derivatives. `weights` is a constant.
    """

    @staticmethod
    def forward(
        ctx: Any,
        reference: Callable[..., Tensor],
        adjacency: Adjacency,
        weights: Tensor | None,
        *operands: Tensor,
    ) -> Tensor:
        ctx.constants = (reference, adjacency)
        ctx.save_for_backward(weights, *operands)
        v = operands[2]
        out = v.new_empty(adjacency.num_receivers, *v.shape[1:])
        _run_kernel(kernels.sum_messages, adjacency, *_pack_operands(weights, *operands), out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        reference, adjacency = ctx.constants
        weights, *operands = ctx.saved_tensors
        if torch.is_grad_enabled():  # create_graph=True
            return None, None, None, *torch.func.vjp(reference, *operands)[1](grad)
        return None, None, None, *_compute_gradients(adjacency, _pack_operands(weights, *operands), grad)


def _pack_operands(
    weights: Tensor | None, left: Tensor, right: Tensor, v: Tensor, *parameters: Tensor
) -> tuple[Array, ...]:
    """Return the kernels' weights, left, right, v, middle and last."""
    H = left.shape[2]
    pairs = zip(map(to_array, parameters[::2]), map(to_array, parameters[1::2]), strict=True)
    *middle, last = (np.vstack([weight.T, bias]) for weight, bias in pairs)
    return (
        np.empty(0, np.float32) if weights is None else to_array(weights.float()),
        *map(to_array, (left[:, 0], right[:, 0], v)),
        _copy_aligned(np.reshape(middle, (len(middle), H + 1, H))),
        _copy_aligned(last),
    )


def _compute_gradients(adjacency: Adjacency, arrays: Sequence[Array], grad: Tensor) -> list[Tensor]:
    *_, left, _, v, middle, last = arrays
    H = left.shape[1]
    M, B, C = v.shape
    transposes = (
        _copy_aligned(middle[:, :H].mT),
        _copy_aligned((last if last.shape[1] > C else last[:H]).reshape(-1, C).T),
    )
    grad_left = grad.new_empty(len(left), H)
    grad_senders = grad.new_zeros(M, H + B * C)
    results = _run_kernel(
        kernels.sum_messages_backward, adjacency, *arrays, *transposes, grad, grad_left, grad_senders
    )
    for *_, indices, rows in results:
        grad_senders.index_add_(0, torch.from_numpy(indices), torch.from_numpy(rows).view(-1, H + B * C))
    grad_middle, grad_last = map(torch.from_numpy, add_partial_sums([result[:2] for result in results]))
    layers = [*grad_middle.view(middle.shape), grad_last.view(last.shape)]
    return [
        grad_left[:, None],
        grad_senders[:, None, :H],
        grad_senders[:, H:].view(M, B, C),
        *(gradient for layer in layers for gradient in (layer[:H].T, layer[H])),
    ]


def _run_kernel(kernel: Callable[..., Any], adjacency: Adjacency, *arguments: Any) -> list[Any]:
    _, _, _, v, middle, last, *_ = arguments
    cost = len(adjacency.senders) * (middle.size + (len(last) + v.shape[1]) * v.shape[2])
    return run_row_ranges(kernel, adjacency.offsets, cost, adjacency.offsets, adjacency.senders, *arguments)


def _copy_aligned(array: Array) -> Array:
    copy = allocate_aligned(1, array.size).reshape(array.shape)
    copy[:] = array
    return copy
