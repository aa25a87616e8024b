"""A sequence of layers as one program, and as one autograd node, on float32 tensors of the CPU.

The node differentiates only the features and the parameters, never the context.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from gnocli.graphs import Graph
from gnocli.ops import reference
from gnocli.ops.cpu import fused_layers
from gnocli.ops.cpu.fused_layers import Backward
from gnocli.ops.cpu.program import Matrix, ProgramBuilder
from gnocli.ops.cpu.workspace import Program, Workspace
from gnocli.ops.fourier_basis import FourierBasis
from gnocli.ops.recompute import needs_recompute

EmitFunction = Callable[..., tuple[Matrix, Backward]]  # called as f(builder, features, *parameters)


class FusedContext(NamedTuple):
    """What the layers read of a batch. Without `offsets` it is one case."""

    weights: Tensor | None = None
    offsets: Sequence[int] = ()
    graph: Graph | None = None
    basis: FourierBasis | None = None


class FusedLayer(NamedTuple):
    emit_function: EmitFunction
    # The same in plain torch, for higher derivatives. It is called as f(features, context, *parameters).
    tensor_function: Callable[..., Tensor]
    parameters: Sequence[Tensor]


def fuse_norm_linear(weight: Tensor) -> FusedLayer:
    """Bind the layer norm(x) weight."""
    return FusedLayer(
        fused_layers.emit_norm_linear, lambda x, _, matrix: reference.apply_norm_linear(x, matrix), (weight,)
    )


def has_fused_kernels(features: Tensor) -> bool:
    return features.is_cpu and features.dtype == torch.float32


def apply_fused_layers(
    features: Tensor, layers: Sequence[FusedLayer], context: FusedContext | None = None
) -> Tensor:
    """Apply `layers` in order to features [N, C] for which `has_fused_kernels` holds."""
    context = context or FusedContext()
    if not torch.is_grad_enabled():
        return _ForwardRun(features, layers, context, has_backward=False).out
    if not needs_recompute(len(features)):
        return _FusedSequential.apply(layers, context, False, features, *_list_parameters(layers))
    segment_size = round(len(layers) ** 0.5)
    for first in range(0, len(layers), segment_size):
        segment = layers[first : first + segment_size]
        features = _FusedSequential.apply(segment, context, True, features, *_list_parameters(segment))
    return features


def emit_layers(
    builder: ProgramBuilder, x: Matrix, layers: Iterable[tuple[EmitFunction, Iterable[Matrix]]]
) -> tuple[Matrix, Backward]:
    """Emit each function with its parameters, on the output of the previous one."""
    tape = []
    for function, parameters in layers:
        x, layer_backward = function(builder, x, *parameters)
        tape.append(layer_backward)

    def backward(grad: Matrix) -> Matrix:
        for layer_backward in reversed(tape):
            grad = layer_backward(grad)
        return grad

    return x, backward


@lru_cache(64)
def _build_program(
    channels: int, layers: tuple[tuple[EmitFunction, tuple[torch.Size, ...]], ...], has_backward: bool
) -> tuple[Program, int]:
    """Return the program for layers with these parameter shapes, and the width of its output."""
    builder = ProgramBuilder([shape for _, shapes in layers for shape in shapes], has_backward=has_backward)
    parameters = iter(builder.parameters)
    x = builder.emit_copy(builder.get_input("features", channels), builder.allocate_rows(channels))
    out, backward = emit_layers(
        builder, x, ((emit, islice(parameters, len(shapes))) for emit, shapes in layers)
    )
    builder.emit_copy(out, builder.get_input("out", out.columns))
    if has_backward:
        builder.begin_backward()
        grad = builder.emit_copy(builder.get_input("grad", out.columns), builder.allocate_rows(out.columns))
        builder.emit_copy(backward(grad), builder.get_input("grad_features", channels))
    return builder.assemble_program(), out.columns


class _ForwardRun:
    """A completed forward pass. With `has_backward`, it holds the activations for any number of backward
    ones.
    """

    def __init__(
        self, features: Tensor, layers: Sequence[FusedLayer], context: FusedContext, has_backward: bool
    ) -> None:
        structure = tuple((layer.emit_function, tuple(p.shape for p in layer.parameters)) for layer in layers)
        program, out_width = _build_program(features.shape[1], structure, has_backward)
        self._shape = features.shape
        self._parameters = [parameter.contiguous() for parameter in _list_parameters(layers)]
        self._inputs = _list_context_inputs(context, len(features), has_backward)
        self._workspace = Workspace(program, self._parameters)
        self._workspace.divide_rows(context.offsets or (0, len(features)))
        self.out = features.new_empty(len(features), out_width)
        inputs = self._inputs | {"features": features.contiguous(), "out": self.out}
        self._workspace.run_stages([program.bind_inputs(inputs)], last_stage=program.backward_stage)

    def compute_gradients(self, grad: Tensor) -> list[Tensor]:
        """Return the gradients of the features and of each parameter."""
        program = self._workspace.program
        grad_features = grad.new_empty(*self._shape)
        inputs = self._inputs | {"grad": grad.contiguous(), "grad_features": grad_features}
        self._workspace.run_stages([program.bind_inputs(inputs)], first_stage=program.backward_stage)
        total = self._workspace.task_sums[:, :-1].sum(0)
        parts = total.split([parameter.numel() for parameter in self._parameters])
        return [grad_features, *map(Tensor.view_as, parts, self._parameters)]


class _FusedSequential(Function):
    @staticmethod
    def forward(
        ctx: Any,
        layers: Sequence[FusedLayer],
        context: FusedContext,
        recomputes: bool,
        features: Tensor,
        *parameters: Tensor,
    ) -> Tensor:
        ctx.layers = layers
        ctx.context = context
        ctx.save_for_backward(features, *parameters)  # autograd then detects in-place changes
        run = _ForwardRun(features, layers, context, has_backward=not recomputes)
        ctx.run = None if recomputes else run
        return run.out.detach()  # an alias, since a reference from `ctx` to the output would form a cycle

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        if torch.is_grad_enabled():  # create_graph=True
            return None, None, None, *_compute_differentiable_gradients(ctx.layers, ctx.context, inputs, grad)
        run = ctx.run or _ForwardRun(inputs[0], ctx.layers, ctx.context, has_backward=True)
        return None, None, None, *run.compute_gradients(grad)


def _list_parameters(layers: Sequence[FusedLayer]) -> list[Tensor]:
    return [parameter for layer in layers for parameter in layer.parameters]


def _list_context_inputs(
    context: FusedContext, node_count: int, has_backward: bool
) -> dict[str, Tensor | None]:
    """The kernels check no bounds, so sizes and dtypes are checked here."""
    weights, offsets, graph, basis = context
    inputs = {"weights": weights, "basis": basis.values.contiguous() if basis else None}
    sizes = [len(tensor) for tensor in inputs.values() if tensor is not None]
    if graph:
        sizes += graph.num_nodes, graph.adjacency.num_senders
        inputs |= fused_layers.list_graph_inputs(graph, has_backward)
    if any(size != node_count for size in (*sizes, *offsets[-1:])):
        raise ValueError(f"the batch's weights, offsets and graphs must all have its {node_count} nodes")
    return {
        name: tensor.float() if tensor is not None and tensor.is_floating_point() else tensor
        for name, tensor in inputs.items()
    }


def _compute_differentiable_gradients(
    layers: Sequence[FusedLayer], context: FusedContext, inputs: Sequence[Tensor], grad: Tensor
) -> Sequence[Tensor]:
    """Repeat the forward pass in plain torch, and differentiate that."""
    # Aliases make these partial derivatives even if the features themselves depend on the parameters.
    aliases = [t.view_as(t) if t.requires_grad else t.detach().requires_grad_() for t in inputs]
    remaining = iter(aliases)
    features = next(remaining)
    for layer in layers:
        features = layer.tensor_function(features, context, *islice(remaining, len(layer.parameters)))
    return torch.autograd.grad(features, aliases, grad, create_graph=True)
