"""Forward passes without gradients: many cases in each on a GPU, and smaller ones where memory runs out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from gnocli.data.batch import EncodedCase, MeshTensors, collate_cases
from gnocli.errors import is_out_of_memory
from gnocli.graphs.tiles import Tiles
from gnocli.models import Network
from gnocli.runtime.devices import MIN_TILE_SIZE, choose_batch_nodes, get_memory_budget

MAX_BATCH_CASES = 64  # each spilled case holds a file descriptor


class NetworkRunner:
    """Cases may be on the host or on the network's device. Outputs are on the host."""

    def __init__(self, network: Network, memory_bytes: int | None = None) -> None:
        self.network = network
        self.device = next(network.parameters()).device
        self.max_batch_nodes = choose_batch_nodes(
            network.reads_graph, self.device, memory_bytes or get_memory_budget(self.device)
        )

    def split_batches[Item](
        self, items: Iterable[Item], count_nodes: Callable[[Item], int]
    ) -> Iterator[list[Item]]:
        """Yield runs of items that fit in one pass when padded to the largest. On the CPU each has one."""
        batch: list[Item] = []
        padded_size = 1
        for item in items:
            node_count = count_nodes(item) if self.max_batch_nodes else 1
            if batch and (len(batch) + 1) * node_count > self.max_batch_nodes:
                yield batch
                batch = []
            padded_size = max(padded_size if batch else 1, node_count)
            batch.append(item)
            del item  # or a large case would stay in memory while the next is read
            if len(batch) == MAX_BATCH_CASES or (len(batch) + 1) * padded_size > self.max_batch_nodes:
                yield batch
                batch = []
        if batch:
            yield batch

    def map_cases[Key](self, items: Iterable[tuple[Key, EncodedCase]]) -> Iterator[tuple[Key, Tensor]]:
        """Yield each key with the output for its case. `items` is consumed one batch at a time."""
        for batch in self.split_batches(items, lambda item: len(item[1].inputs)):
            keys, cases = zip(*batch, strict=True)
            yield from zip(keys, self.predict_batch(cases), strict=True)

    def predict_batch(self, cases: Sequence[EncodedCase]) -> Sequence[Tensor]:
        """Return each case's scaled outputs. Out of memory halves the batch, and then the case's tiles."""
        if len(cases) > 1 and any(case.mesh_tensors.tiles for case in cases):
            return [output for case in cases for output in self.predict_batch([case])]
        try:
            return self._run_network(cases)
        except (MemoryError, RuntimeError) as error:
            is_divisible = len(cases) > 1 or (
                self.network.takes_tiles and _get_tile_size(cases[0].mesh_tensors) >= 2 * MIN_TILE_SIZE
            )
            if not (is_divisible and is_out_of_memory(error)):
                raise
        # Outside the handler, whose traceback holds the tensors of the failed pass
        if middle := len(cases) // 2:
            return [*self.predict_batch(cases[:middle]), *self.predict_batch(cases[middle:])]
        return self.predict_batch([replace(cases[0], mesh_tensors=_halve_tiles(cases[0].mesh_tensors))])

    @torch.no_grad()
    def _run_network(self, cases: Sequence[EncodedCase]) -> Sequence[Tensor]:
        if self.device.type != "cpu":
            meshes = {mesh: self._move_mesh(mesh) for mesh in {case.mesh_tensors for case in cases}}
            cases = [EncodedCase(meshes[case.mesh_tensors], case.inputs.to(self.device)) for case in cases]
        return self.network(collate_cases(cases)).cpu().split([len(case.inputs) for case in cases])

    def _move_mesh(self, mesh: MeshTensors) -> MeshTensors:
        if mesh.tiles and (build_subgraph := mesh.tiles.subgraph_builder):
            tiles = replace(mesh.tiles, subgraph_builder=lambda *rows: build_subgraph(*rows).to(self.device))
            mesh = replace(mesh, tiles=tiles)
        return mesh.to(self.device)


def _get_tile_size(mesh: MeshTensors) -> int:
    return min(mesh.tiles.tile_size, len(mesh.order)) if mesh.tiles else len(mesh.order)


def _halve_tiles(mesh: MeshTensors) -> MeshTensors:
    tiles = mesh.tiles or Tiles(len(mesh.order), len(mesh.order), mesh.graph.rows if mesh.graph else None)
    return replace(mesh, graph=None, tiles=replace(tiles, tile_size=-(-_get_tile_size(mesh) // 2)))
