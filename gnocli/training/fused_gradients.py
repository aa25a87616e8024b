"""The loss and the gradients of the default network on the CPU, in one call without torch or the GIL."""

from array import array
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from gnocli.data.batch import EncodedCase
from gnocli.models import Network
from gnocli.models.local_global import FUSED_TYPES, LocalGlobalNetwork
from gnocli.models.output_transform import SinhTransform
from gnocli.ops.cpu import fused_layers, fused_loss
from gnocli.ops.cpu.fused_sequential import EmitFunction, emit_layers, has_fused_kernels
from gnocli.ops.cpu.program import Matrix, ProgramBuilder
from gnocli.ops.cpu.workspace import InputSet, Workspace
from gnocli.runtime.torch_internals import can_bypass_forward
from gnocli.training.batches import SampledBatch
from gnocli.training.fused_sampling import emit_sampling, list_pool_inputs
from gnocli.training.pools import CasePool, PooledCases

_KNOWN_TYPES = FUSED_TYPES | {LocalGlobalNetwork, SinhTransform}


class _CaseWidths(NamedTuple):
    points: int
    inputs: int
    geometry: int
    targets: int
    outputs: int
    quantities: int


class _PoolProgram(NamedTuple):
    workspace: Workspace
    bindings: WeakKeyDictionary[CasePool, tuple[int, InputSet]]  # with the sample's row count


class FusedGradients:
    """It reads each case's tensors and the weights where they are, and reuses its memory in every step."""

    def __init__(self, network: Network, parameters: Sequence[Tensor]) -> None:
        self._transform = network if isinstance(network, SinhTransform) else None
        inner = self._transform.inner if self._transform else network
        assert isinstance(inner, LocalGlobalNetwork)
        self._network = inner
        self._parameters = parameters
        self._buffers = [inner.random_wavevectors.contiguous(), inner.wavevectors.contiguous()]
        self._buffers += [self._transform.coefficients] if self._transform else []
        self._workspaces: dict[_CaseWidths, Workspace] = {}
        self._bindings = WeakKeyDictionary[EncodedCase, tuple[Workspace, InputSet]]()
        self._samplers = WeakKeyDictionary[PooledCases, _PoolProgram]()

    @classmethod
    def from_network(cls, network: Network, parameters: Sequence[Tensor]) -> Self | None:
        """Return None unless it is the default network, unmodified, with exactly these float32 parameters."""
        is_supported = (
            can_bypass_forward(nn.ModuleList([network]), _KNOWN_TYPES)
            and set(parameters) == set(network.parameters())
            and all(map(has_fused_kernels, parameters))
        )
        return cls(network, parameters) if is_supported else None

    def compute_partial_sums(self, cases: Sequence[EncodedCase]) -> Tensor:
        """Return rows whose sum is the flat gradient followed by the loss. The next call overwrites them."""
        bindings = [self._bindings.get(case) or self._bind_case(case) for case in cases]
        [workspace] = {workspace for workspace, _ in bindings}
        offsets = [0, *accumulate([len(case.mesh_tensors.order) for case in cases])]
        workspace.divide_rows(offsets, has_case_inputs=True)
        workspace.run_stages([input_set for _, input_set in bindings])
        return workspace.task_sums

    def compute_sampled_sums(self, batch: SampledBatch, pooled_cases: PooledCases) -> Tensor:
        """Like `compute_partial_sums`, but the program draws the samples. They must need no graph."""
        if pooled_cases not in self._samplers:
            workspace = self._create_workspace(_get_widths(batch[0]), len(pooled_cases.query_counts))
            self._samplers[pooled_cases] = _PoolProgram(workspace, WeakKeyDictionary())
        workspace, bindings = self._samplers[pooled_cases]
        offsets = [0]
        input_sets = []
        phases = [array("q", case_phases) for case_phases in batch.phases.tolist()]
        for index, case_phases in zip(batch.indices.tolist(), phases, strict=True):
            if (pool := pooled_cases.pools[index]) not in bindings:
                inputs = list_pool_inputs(pooled_cases, pool)
                bindings[pool] = int(inputs["ends"][-1]), workspace.program.bind_inputs(inputs)
            row_count, (table, arrays) = bindings[pool]
            offsets.append(offsets[-1] + row_count)
            input_sets.append(
                InputSet([case_phases.buffer_info()[0], *table[1:]], arrays)
            )  # "phases" is first
        workspace.divide_rows(offsets, has_case_inputs=True)
        workspace.run_stages(input_sets)
        return workspace.task_sums

    def _bind_case(self, case: EncodedCase) -> tuple[Workspace, InputSet]:
        widths = _get_widths(case)
        if widths not in self._workspaces:
            self._workspaces[widths] = self._create_workspace(widths)
        workspace = self._workspaces[widths]
        mesh = case.mesh_tensors
        inputs = {
            "points": _make_rows_contiguous(mesh.points),
            "inputs": _make_rows_contiguous(case.inputs),
            "geometry": _make_rows_contiguous(mesh.geometry),
            "weights": _make_rows_contiguous(mesh.weights),
            "targets": _make_rows_contiguous(case.targets),
            "loss_weights": _make_rows_contiguous(case.loss_weights),
            "target_weights": _make_rows_contiguous(case.target_weights),
            "quantity_weights": _make_rows_contiguous(case.quantity_weights),
        }
        if self._network.reads_graph:
            assert mesh.graph
            inputs |= fused_layers.list_graph_inputs(mesh.graph.windowed, has_backward=True)
        binding = self._bindings[case] = workspace, workspace.program.bind_inputs(inputs)
        return binding

    def _create_workspace(self, widths: _CaseWidths, part_count: int = 0) -> Workspace:
        """With a `part_count`, the program reads pools that have the queries of that many parts."""
        network = self._network
        shapes = [parameter.shape for parameter in self._parameters]
        builder = ProgramBuilder(shapes, [buffer.shape for buffer in self._buffers], has_backward=True)
        matrices = dict(zip(self._parameters, builder.parameters, strict=False))
        random_wavevectors, wavevectors, *coefficients = builder.parameters[len(self._parameters) :]
        if part_count:
            column_counts = {"points": widths.points, "geometry": widths.geometry, "inputs": widths.inputs}
            column_counts |= dict.fromkeys(("targets", "target_weights"), widths.targets)
            emit_sampling(
                builder, column_counts | {"quantity_weights": widths.quantities * widths.targets}, part_count
            )
        points = builder.get_input("points", widths.points)
        if network.has_fourier_modes:
            basis = builder.allocate_rows(2 * wavevectors.columns)
            builder.named_matrices["basis"] = fused_layers.emit_fourier_modes(
                builder, points, wavevectors, basis
            )
        layers: list[tuple[EmitFunction, list[Matrix]]] = [(fused_layers.emit_lift, [matrices[network.lift]])]
        layers += [
            (layer.emit_function, [matrices[parameter] for parameter in layer.parameters])
            for layer in network.fuse_layers()
        ]
        if self._transform:
            columns = self._transform.columns.tolist()
            layers.append((partial(fused_loss.emit_sinh_transform, columns=columns), coefficients))
        features = _emit_input_features(builder, points, random_wavevectors, widths)
        outputs, backward = emit_layers(builder, features, layers)
        assert outputs.columns == widths.targets
        backward(fused_loss.emit_loss(builder, outputs, widths.outputs, widths.quantities))
        return Workspace(builder.assemble_program(), [*self._parameters, *self._buffers])


def _emit_input_features(
    builder: ProgramBuilder, points: Matrix, wavevectors: Matrix, widths: _CaseWidths
) -> Matrix:
    """Return the matrix that `LocalGlobalNetwork` multiplies by `lift`."""
    edges = [0, *accumulate((widths.points, 2 * wavevectors.columns, widths.inputs, widths.geometry, 1))]
    features = builder.allocate_rows(edges[-1])
    positions, modes, inputs, geometry, ones = starmap(features.slice_columns, pairwise(edges))
    builder.emit_elementwise(points, 2, positions)
    fused_layers.emit_fourier_modes(builder, points, wavevectors, modes)
    builder.emit_copy(builder.get_input("inputs", widths.inputs), inputs)
    builder.emit_copy(builder.get_input("geometry", widths.geometry), geometry)
    builder.emit_copy(1, ones)
    return features


def _get_widths(case: EncodedCase) -> _CaseWidths:
    assert case.loss_weights is not None
    mesh = case.mesh_tensors
    quantity_count = 0 if case.quantity_weights is None else case.quantity_weights.shape[1]
    target_count, output_count = case.loss_weights.shape
    return _CaseWidths(
        mesh.points.shape[1],
        case.inputs.shape[1],
        mesh.geometry.shape[1],
        target_count,
        output_count,
        quantity_count,
    )


def _make_rows_contiguous(tensor: Tensor | None) -> Tensor | None:
    """The first axis may have any stride, so a range of columns needs no copy."""
    if tensor is None:
        return None
    strides = tensor.stride()
    is_usable = strides[-1] == 1 and (len(strides) < 3 or strides[1] == tensor.shape[2])
    return tensor if is_usable and tensor.dtype is torch.float32 else tensor.float().contiguous()
