"""Padded cases in device memory, from which a step gathers its batch with static shapes.

A selection is an int64 tensor with a row for each of B cases: the case's slot in the table, 1 if the row is
used or else 0, and the phases of its sample.
"""

# B cases of a selection; N nodes and E edges of each, padding included

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from gnocli.data.batch import EncodedCase, MeshTensors
from gnocli.data.shape_inputs import split_columns
from gnocli.graphs import Adjacency, Batch, Graph
from gnocli.training.loss import Labels, get_labels
from gnocli.training.pools import CasePool, PooledCases, select_query_rows, select_sender_rows, split_labels

SLOT_COLUMN = 0
USED_COLUMN = 1
FIRST_PHASE_COLUMN = 2
_ALIGNMENT = 16  # of N, which is the inner dimension of the sums over the senders
_MIN_PADDING_DEGREE = 64  # a kernel walks a node's edges serially, so padding edges are spread over nodes


class Table(Protocol):
    def gather_batch(self, selection: Tensor) -> tuple[Batch, Labels]: ...


class CaseSize(NamedTuple):
    node_count: int
    edge_count: int

    @property
    def cost(self) -> float:
        """Roughly the work of a step, in nodes."""
        return self.node_count + self.edge_count / 32


def measure_case(case: EncodedCase) -> CaseSize:
    graph = case.mesh_tensors.graph
    return CaseSize(len(case.inputs), graph.num_edges if graph else 0)


def choose_padded_size(sizes: Sequence[CaseSize]) -> CaseSize:
    """Return a size to which each of `sizes` can be padded."""
    edge_count = max(size.edge_count for size in sizes)
    degree = max(_MIN_PADDING_DEGREE, 2 * edge_count // max(size.node_count for size in sizes))
    node_count = max(size.node_count - (size.edge_count - edge_count) // degree for size in sizes)
    return CaseSize(node_count + -node_count % _ALIGNMENT, edge_count)


def copy_from_host(target: Tensor, source: Tensor) -> None:
    """Copy without waiting for the device. torch keeps the pinned buffer until the copy has run."""
    target.copy_(
        source.pin_memory() if target.is_cuda and source.is_cpu else source, non_blocking=target.is_cuda
    )


class CaseTable:
    """Slots for cases of at most `size`. With `shared_mesh`, all have the mesh of `example`, stored once."""

    def __init__(
        self, example: EncodedCase, size: CaseSize, slot_count: int, shared_mesh: bool, device: torch.device
    ) -> None:
        self._size = size
        self._shared_mesh = shared_mesh
        mesh = _pad_mesh(example.mesh_tensors, size)
        self._meshes = _allocate_slots(mesh, 1 if shared_mesh else slot_count, device)
        self._cases = _allocate_slots(_pad_case(example, size), slot_count, device)
        _store_tensors(self._meshes, 0, mesh)

    @property
    def byte_count(self) -> int:
        return sum(tensor.nbytes for tensor in (self._meshes | self._cases).values())

    def store_case(self, slot: int, case: EncodedCase) -> None:
        _store_tensors(self._cases, slot, _pad_case(case, self._size))
        if not self._shared_mesh:
            _store_tensors(self._meshes, slot, _pad_mesh(case.mesh_tensors, self._size))

    def gather_batch(self, selection: Tensor) -> tuple[Batch, Labels]:
        slots = selection[:, SLOT_COLUMN]
        mesh_slots = torch.zeros_like(slots) if self._shared_mesh else slots
        cases = {name: tensor.index_select(0, slots) for name, tensor in self._cases.items()}
        meshes = {name: tensor.index_select(0, mesh_slots) for name, tensor in self._meshes.items()}
        has_graph = "senders" in meshes
        batch = Batch(
            points=meshes["points"].flatten(0, 1),
            inputs=cases["inputs"].flatten(0, 1),
            geometry=meshes["geometry"].flatten(0, 1),
            weights=meshes["weights"].flatten(),
            offsets=_compute_offsets(meshes["weights"]),
            graphs=(_join_graphs(self._meshes),) if has_graph and self._shared_mesh else (),
            shared_mesh=self._shared_mesh,
            node_mask=meshes["node_mask"].flatten(),
            padded_graph=_join_graphs(meshes) if has_graph else None,
        )
        target_weights = cases.get("target_weights", meshes["node_mask"][..., None])
        return batch, Labels(
            cases["targets"], cases["loss_weights"], target_weights, cases.get("quantity_weights")
        )


class PoolTable:
    """A slot for each pool of `pooled_cases`. It draws the same samples as the host, from the same phases."""

    def __init__(self, pooled_cases: PooledCases, device: torch.device) -> None:
        self._sender_count = pooled_cases.sender_count
        self._query_counts = list(pooled_cases.query_counts.values())
        self._encoding = pooled_cases.encoding
        pools = pooled_cases.pools
        self._max_row_counts = torch.stack(list(map(_count_pool_rows, pools))).amax(0).tolist()
        self._pools = _allocate_slots(self._pad_pool(pools[0]), len(pools), device)
        for slot, pool in enumerate(pools if device.type != "meta" else ()):
            _store_tensors(self._pools, slot, self._pad_pool(pool))

    @property
    def byte_count(self) -> int:
        return sum(tensor.nbytes for tensor in self._pools.values())

    def gather_batch(self, selection: Tensor) -> tuple[Batch, Labels]:
        pools = self._pools
        slots = selection[:, SLOT_COLUMN]
        phases = selection[:, FIRST_PHASE_COLUMN:, None]
        row_counts = pools["row_counts"][slots, :, None]
        loss_weights = pools["loss_weights"][slots]
        width = pools["senders"].shape[2]
        column_count = pools["queries0"].shape[2]
        positions = torch.arange(self._sender_count, device=slots.device)
        senders = slots[:, None], select_sender_rows(positions, phases[:, 0], row_counts[:, 0])
        blocks = [pad(pools["senders"][senders], (0, column_count - width))]
        is_weight_column = torch.arange(column_count, device=slots.device) >= width + loss_weights.shape[1]
        for part, query_count in enumerate(self._query_counts):
            positions = torch.arange(query_count, device=slots.device)
            row_count = row_counts[:, 1 + part]
            rows = select_query_rows(positions, phases[:, 1 + part], row_count)
            row_weights = (positions < row_count) / row_count.clamp(max=query_count)
            queries = pools[f"queries{part}"][slots[:, None], rows]
            blocks.append(torch.where(is_weight_column, queries * row_weights[..., None], queries))
        encoded, labels = split_labels(torch.cat(blocks, 1), loss_weights, width)
        points, geometry, inputs = split_columns(encoded.flatten(0, 1), self._encoding)
        weights = pad(pools["sender_weights"][senders], (0, sum(self._query_counts)))
        return Batch(
            points, inputs, geometry, weights.flatten(), _compute_offsets(weights), (), False
        ), labels

    def _pad_pool(self, pool: CasePool) -> dict[str, Tensor]:
        sender_count, *query_counts = self._max_row_counts
        tensors = {
            "row_counts": _count_pool_rows(pool),
            "loss_weights": torch.from_numpy(pool.loss_weights),
            "senders": _pad_rows(torch.from_numpy(pool.senders), sender_count),
            "sender_weights": _pad_rows(torch.from_numpy(pool.sender_weights).float(), sender_count),
        }
        for part, (queries, row_count) in enumerate(zip(pool.queries.values(), query_counts, strict=True)):
            tensors[f"queries{part}"] = _pad_rows(torch.from_numpy(queries), row_count)
        return tensors


def _count_pool_rows(pool: CasePool) -> Tensor:
    return torch.tensor([len(rows) for rows in (pool.senders, *pool.queries.values())])


def _allocate_slots(
    example: Mapping[str, Tensor], slot_count: int, device: torch.device
) -> dict[str, Tensor]:
    """Zeros are valid indices, so an unused row of a selection may read an empty slot."""
    return {
        name: tensor.new_zeros(slot_count, *tensor.shape, device=device) for name, tensor in example.items()
    }


def _store_tensors(table: Mapping[str, Tensor], slot: int, tensors: Mapping[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        copy_from_host(table[name][slot], tensor)


def _pad_rows(rows: Tensor, row_count: int, value: float = 0) -> Tensor:
    return pad(rows, (0, 0) * (rows.ndim - 1) + (0, row_count - len(rows)), value=value)


def _pad_case(case: EncodedCase, size: CaseSize) -> dict[str, Tensor]:
    tensors = {"inputs": case.inputs, **get_labels(case)._asdict()}
    return {
        name: tensor if name == "loss_weights" else _pad_rows(tensor, size.node_count)
        for name, tensor in tensors.items()
        if tensor is not None
    }


def _pad_mesh(mesh: MeshTensors, size: CaseSize) -> dict[str, Tensor]:
    node_tensors = {
        "points": mesh.points,
        "geometry": mesh.geometry,
        "weights": mesh.weights,
        "node_mask": torch.ones_like(mesh.weights),
    }
    tensors = {name: _pad_rows(tensor, size.node_count) for name, tensor in node_tensors.items()}
    return tensors if mesh.graph is None else tensors | _pad_graph(mesh.graph, size)


def _pad_graph(graph: Graph, size: CaseSize) -> dict[str, Tensor]:
    """Padding edges are self-loops of the padding nodes, so they are the same in the transpose."""
    assert graph.edge_features is not None and graph.weights is not None
    nodes = torch.arange(graph.num_nodes, size.node_count, device=graph.senders.device)
    edges = torch.arange(graph.num_edges, size.edge_count, device=graph.senders.device)
    ends = graph.num_edges + (nodes + 1 - graph.num_nodes) * len(edges) // max(len(nodes), 1)
    senders = (graph.num_nodes + torch.searchsorted(ends, edges, right=True)).int()
    transposed, reverse_edges = graph.adjacency.reverse
    return {
        "ends": torch.cat([graph.adjacency.offsets[1:], ends]),
        "senders": torch.cat([graph.senders, senders]),
        "reverse_ends": torch.cat([transposed.offsets[1:], ends]),
        "reverse_senders": torch.cat([transposed.senders, senders]),
        "reverse_edges": torch.cat([reverse_edges, edges.int()]),
        "edge_features": _pad_rows(graph.edge_features, size.edge_count),
        "edge_weights": _pad_rows(graph.weights, size.edge_count, 1),  # a mean divides by their sum
    }


def _join_graphs(meshes: Mapping[str, Tensor]) -> Graph:
    """Return the disjoint union of the padded graphs, with its transpose."""
    case_count, node_count = meshes["ends"].shape
    edge_count = meshes["senders"].shape[1]
    case_indices = torch.arange(case_count, dtype=torch.int32, device=meshes["ends"].device)[:, None]

    def join_indices(name: str, stride: int) -> Tensor:
        return (meshes[name] + case_indices * stride).flatten()

    def join_adjacency(prefix: str, reverse: tuple[Adjacency, Tensor] | None) -> Adjacency:
        offsets = pad(join_indices(f"{prefix}ends", edge_count), (1, 0))
        return Adjacency(
            offsets, join_indices(f"{prefix}senders", node_count), case_count * node_count, (), reverse
        )

    reverse = join_adjacency("reverse_", None), join_indices("reverse_edges", edge_count)
    return Graph(
        join_adjacency("", reverse), meshes["edge_features"].flatten(0, 1), meshes["edge_weights"].flatten()
    )


def _compute_offsets(weights: Tensor) -> tuple[int, ...]:
    case_count, node_count = weights.shape
    return tuple(range(0, (case_count + 1) * node_count, node_count))
