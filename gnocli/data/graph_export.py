"""Export of one graph file per mesh, for `gno build-graph`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from gnocli.data.case_list import get_array_layout
from gnocli.data.case_parameters import add_case_parameters
from gnocli.data.graph_file import StoredGraph, save_graph_file
from gnocli.data.loading import (
    GeometryCache,
    LoadedCase,
    ReadOptions,
    build_loaded_case,
    load_case,
    load_cases,
    spill_cases,
)
from gnocli.data.mesh_graphs import extract_node_set, load_or_build_stored_graph, resolve_graph_scale
from gnocli.data.spill_store import LazySequence, SpillStore
from gnocli.data.table import read_table
from gnocli.data.variable_resolution import resolve_variables, store_cases
from gnocli.errors import InputError, ReaderFailureError
from gnocli.meshes.io.discovery import get_case_names
from gnocli.meshes.io.read import read_first_and_selected
from gnocli.meshes.io.registry import GRAPH_SUFFIX, get_suffix
from gnocli.meshes.io.workers import map_files
from gnocli.meshes.io.write import write_mesh
from gnocli.meshes.mesh import Cells, Mesh
from gnocli.recipe.schema import DataSettings
from gnocli.runtime.ledger import OutputDirectory

_VTK_LINE = 3
_MAX_RADIUS_CASES = 32
_PARTS_ADVICE = "a graph file holds one mesh, so train this recipe on the solver's files"


@dataclass(frozen=True)
class GraphStatistics:
    name: str
    radius: float
    neighbour_counts: np.ndarray  # [node_count], counting the node itself


def build_graph_files(
    paths: Sequence[Path],
    output_directory: Path,
    radius: float | str,
    data: DataSettings | None,
    write_views: bool,
) -> Iterator[GraphStatistics]:
    """Write one graph file per path, all with the same radius, and yield the statistics of each.

    `data` holds a recipe's read settings. `write_views` also writes each graph's edges to views/NAME.vtu.
    """
    names = get_case_names(paths)
    sampled_paths = paths[:: -(-len(paths) // _MAX_RADIUS_CASES)]
    if data:
        if data.files:
            raise InputError(f"data.files: {_PARTS_ADVICE}")
        table = read_table(data.table) if data.table else None
        table = add_case_parameters(table, paths, get_array_layout(data), data.inputs)
        read_options, inputs, outputs = resolve_variables(data, paths, table)
        if part_outputs := [variable.name for variable in outputs if variable.part]:
            raise InputError(f'data.outputs: "{part_outputs[0]}" is on a part; {_PARTS_ADVICE}')
        read_options, fetchers = store_cases(
            sampled_paths, len(sampled_paths), read_options, [*inputs, *outputs], output_directory
        )
    else:
        read_options = ReadOptions()
        fetchers = spill_cases(sampled_paths, read_options, SpillStore(output_directory))
    errors = [fetch for fetch in fetchers if isinstance(fetch, InputError)]
    for error in errors:
        if not isinstance(error, ReaderFailureError) or len(errors) == len(fetchers):
            raise error
    cases = LazySequence(lambda fetch: replace(fetch(), stored_graph=None), list(filter(callable, fetchers)))
    graph_scale = resolve_graph_scale(cases, read_options, radius)
    directory = OutputDirectory(output_directory, paths)
    sources = [directory.describe_source(path) for path in paths]
    for name, source in zip(names, sources, strict=True):
        for target in [f"{name}{GRAPH_SUFFIX}", *[f"views/{name}.vtu"] * write_views]:
            directory.check_writable(target, source)
    if not data and any(case.mesh.time for case in cases):  # any field may become an input
        results = map_files(partial(_load_with_first_step, geometry_cache=GeometryCache()), paths)
    else:
        results = iter(cases) if len(cases) == len(paths) else load_cases(paths, read_options)
    failures = []
    for name, source, case in zip(names, sources, results, strict=True):
        if isinstance(case, ReaderFailureError):
            failures.append(str(case))
            continue
        if isinstance(case, InputError):
            raise case
        node_set = extract_node_set(case, read_options)
        node_set = node_set.reorder_nodes(node_set.compute_morton_order())
        graph = load_or_build_stored_graph(case, node_set, graph_scale)
        create_file = partial(directory.create_file, source)
        with create_file(output_directory / f"{name}{GRAPH_SUFFIX}") as temporary_path:
            save_graph_file(temporary_path, case.steps, graph)
        if write_views:
            write_mesh(
                _build_edge_mesh(node_set.positions, graph),
                output_directory / "views" / f"{name}.vtu",
                create_file,
            )
        yield GraphStatistics(name, graph_scale.radius, np.diff(graph.arrays["starts"]))
    if failures:
        raise InputError("\n".join([*failures, f"the other graph files are in {output_directory}"]))


def _load_with_first_step(path: Path, geometry_cache: GeometryCache) -> LoadedCase:
    """Return the last step, preceded by the first where that is on the same mesh."""
    if get_suffix(path) == GRAPH_SUFFIX:
        return load_case(path, ReadOptions())
    steps = read_first_and_selected(path, "last", None, None)
    with suppress(InputError):
        return build_loaded_case(steps, ReadOptions(), geometry_cache)
    return build_loaded_case(steps[-1:], ReadOptions(), geometry_cache)


def _build_edge_mesh(positions: np.ndarray, graph: StoredGraph) -> Mesh:
    """Return a mesh with a line cell for each edge other than a self-loop."""
    counts = np.diff(graph.arrays["starts"])
    senders = graph.arrays["senders"]
    receivers = np.repeat(np.arange(len(counts)), counts)
    is_drawn = receivers != senders
    lines = np.column_stack([senders[is_drawn], receivers[is_drawn]])
    cells = Cells(np.full(len(lines), _VTK_LINE, np.uint8), np.arange(0, lines.size + 1, 2), lines.ravel())
    return Mesh("", positions, cells, {"neighbours": counts}, {"weight": graph.arrays["weights"][is_drawn]})
