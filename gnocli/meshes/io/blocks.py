"""The contents of a file at one time step, and their assembly into one mesh."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path

import numpy as np

from gnocli.errors import InputError, match_name, suggest_name
from gnocli.meshes.cell_types import DIMENSIONS
from gnocli.meshes.concatenation import (
    concatenate_meshes,
    concatenate_patches,
    find_used_points,
    shares_points,
    take_cells,
    take_points,
)
from gnocli.meshes.io.patches import (
    build_patch,
    compute_back_directions,
    compute_centres,
    compute_volume_directions,
    get_match_tolerance,
    is_openfoam_patch_file,
    repeats_volume,
)
from gnocli.meshes.mesh import Mesh, Patch, SolverStatus


@dataclass(frozen=True, eq=False)
class Block:
    """A piece, zone or patch of a file, as a separate mesh."""

    name: tuple[str, ...]  # path in the file's tree, equal for all pieces of one block
    mesh: Mesh
    cell_sets: dict[str, np.ndarray] = field(default_factory=dict)  # name to sorted cell indices
    is_marker: bool = False  # only labels a part of other blocks, and is never the volume
    aliases: tuple[str, ...] = ()  # names that it shares with other blocks, such as OpenFOAM's patch groups

    @cached_property
    def dimension(self) -> int:
        return self.mesh.dimension

    @property
    def label(self) -> str:
        return self.name[-1] if self.name else ""

    @cached_property
    def selectors(self) -> set[str]:
        """Its aliases, each contiguous part of its path (`inlet`, `boundary/inlet`), and REGION/LABEL."""
        names = "/".join(self.name).split("/")
        paths = {"/".join(names[start:stop]) for start, stop in combinations(range(len(names) + 1), 2)}
        if len(self.name) > 2:
            paths.add(f"{self.name[0]}/{self.label}")
        return (paths | set(self.aliases)) - {""}


@dataclass(frozen=True)
class OpenedFile:
    """What a format's reader returns.

    Attributes:
        times: The time of each step. A file without times has an empty sequence and one step, unless it
            has modes.
        load_blocks: Returns the blocks of the step with the given index. The index `len(times) + k`
            selects mode k, counted from 0. It may reuse the arrays of an earlier call.
        modes: The frequency or buckling factor of each mode.
        solver_status: How the solver run ended, if the file records it.
    """

    times: Sequence[float]
    load_blocks: Callable[[int], list[Block]]
    modes: Sequence[float] = ()
    solver_status: SolverStatus = "unknown"


def make_times_distinct(times: list[float]) -> list[float]:
    """Number the steps from 1 if `times` does not increase, since `data.time` could not select each."""
    return times if (np.diff(times) > 0).all() else [float(number) for number in range(1, len(times) + 1)]


def deduplicate_point_arrays(blocks: Sequence[Block]) -> list[Block]:
    """Make blocks with equal points refer to one array. Some readers copy all points into each block."""
    distinct_arrays: list[np.ndarray] = []
    deduplicated = []
    for block in blocks:
        points = next((array for array in distinct_arrays if np.array_equal(array, block.mesh.points)), None)
        if points is None:
            distinct_arrays.append(points := block.mesh.points)
        deduplicated.append(replace(block, mesh=replace(block.mesh, points=points)))
    return deduplicated


def assemble_mesh(blocks: Sequence[Block], selector: str | None, source: str) -> Mesh:
    """Concatenate the blocks that `selector` names, by default the volume. Other blocks become groups.

    `source` is the file name, for `Mesh.source` and error messages.
    """
    if len(blocks) == 1 and selector is None and not blocks[0].cell_sets:
        mesh = replace(blocks[0].mesh, source=source)
        if is_openfoam_patch_file(Path(source)) and blocks[0].dimension == 2:
            return replace(mesh, volume_directions=compute_back_directions(mesh))
        return mesh
    blocks = [convert_cell_sets_to_groups(block) for block in blocks]
    volumes = select_volume_blocks(blocks)
    if selector is None:
        return replace(concatenate_blocks(volumes, blocks), source=source)
    if (stored_selector := match_selector(blocks, selector)) is None:
        known_names = [name for block in blocks for name in (*block.name, *block.aliases, *block.mesh.groups)]
        raise InputError(
            f'{source}: no block, patch or group is called "{selector}"; '
            f"{suggest_name(selector, known_names)}"
        )
    selected = select_blocks(blocks, stored_selector)
    mesh = concatenate_blocks(selected, blocks) if selected else extract_group(blocks, stored_selector)
    return replace(add_volume_directions(mesh, selected, volumes), source=source)


def match_selector(blocks: Sequence[Block], selector: str) -> str | None:
    """Return `selector` as the file spells it, or None if it names no block, cell set or group."""
    names = {name for block in blocks for name in (*block.selectors, *block.mesh.groups)}
    names |= {name for block in blocks for name, indices in block.cell_sets.items() if len(indices)}
    return match_name(selector, names)


def select_blocks(blocks: Sequence[Block], selector: str) -> list[Block]:
    """Return the blocks of the highest dimension that `selector` names, without a region's cell zones."""
    selected = [block for block in blocks if selector in block.selectors]
    return select_volume_blocks(_select_highest_dimension(selected)) if selected else []


def add_volume_directions(mesh: Mesh, selected: Sequence[Block], volumes: Sequence[Block]) -> Mesh:
    """Set `Mesh.volume_directions` if `mesh`, which consists of `selected`, is a patch of `volumes`."""
    dimension = volumes[0].dimension
    if dimension < 2 or mesh.dimension != dimension - 1:
        return mesh
    directions = compute_volume_directions(mesh, [block.mesh for block in volumes], dimension)
    # A baffle or a region interface has cells on both sides. OpenFOAM orients it away from its owner cell.
    if dimension == 3 and selected and all(block.name[-2:-1] == ("boundary",) for block in selected):
        directions = np.where(directions.any(axis=1)[:, None], directions, compute_back_directions(mesh))
    return replace(mesh, volume_directions=directions)


def select_volume_blocks(blocks: Sequence[Block]) -> list[Block]:
    """Return the blocks of the highest dimension, without markers unless all blocks are markers."""
    return _select_highest_dimension([block for block in blocks if not block.is_marker] or blocks)


def _select_highest_dimension(blocks: Sequence[Block]) -> list[Block]:
    max_dimension = max(block.dimension for block in blocks)
    return [block for block in blocks if block.dimension == max_dimension]


def convert_cell_sets_to_groups(block: Block) -> Block:
    if not block.cell_sets:
        return block
    groups = dict(block.mesh.groups)
    patches = dict(block.mesh.patches)
    for name, cell_indices in block.cell_sets.items():
        cells = take_cells(block.mesh.cells, cell_indices)
        _add_group(groups, name, cells.connectivity)
        if len(cells) and block.dimension > 1 and (DIMENSIONS[cells.types] == block.dimension - 1).all():
            patches[name] = Patch(compute_centres(block.mesh.points, cells))
    return replace(block, mesh=replace(block.mesh, groups=groups, patches=patches))


def _add_group(groups: dict[str, np.ndarray], name: str, points: np.ndarray) -> None:
    if len(points):
        point_indices = np.concatenate([points, groups.get(name, points[:0])])
        first_index = point_indices.min()  # a model may have thousands of small groups
        groups[name] = np.flatnonzero(np.bincount(point_indices - first_index)) + first_index


def concatenate_blocks(selected: Sequence[Block], blocks: Sequence[Block]) -> Mesh:
    """Concatenate `selected`. The markers and lower-dimensional ones among `blocks` become its groups."""
    mesh, point_offsets = concatenate_meshes([block.mesh for block in selected])
    groups = dict(mesh.groups)
    if len({block.label for block in selected}) > 1:
        for block, point_offset in zip(selected, point_offsets, strict=True):
            if block.label:
                _add_group(groups, block.label, find_used_points(block.mesh) + point_offset)
    max_dimension = selected[0].dimension
    other_blocks = [
        block
        for block in blocks
        if block.label and block not in selected and (block.is_marker or block.dimension < max_dimension)
    ]
    adjacent_blocks = []
    for block, points in zip(
        other_blocks, _locate_points([block.mesh for block in other_blocks], mesh), strict=True
    ):
        for name in (block.label, *block.aliases):
            _add_group(groups, name, points)
        if len(points) >= len(find_used_points(block.mesh)) / 2:  # excludes other regions' patches
            adjacent_blocks.append(block)
    patches = [
        (block.label, build_patch(block.mesh))
        for block in adjacent_blocks
        if max_dimension > 1 and block.dimension == max_dimension - 1 and not repeats_volume(block.mesh, mesh)
    ]
    mesh = replace(mesh, groups=groups, patches=mesh.patches | concatenate_patches(patches))
    if list(selected) != select_volume_blocks(blocks):  # a patch may hold all the points of its volume
        return take_points(mesh, find_used_points(mesh))
    return mesh


def _locate_points(parts: Sequence[Mesh], full_mesh: Mesh) -> Iterable[np.ndarray]:
    """Return, for each part, the indices of the points of `full_mesh` that it uses."""
    if all(shares_points(part, full_mesh) for part in parts):
        return map(find_used_points, parts)
    from scipy.spatial import KDTree

    point_sets = [part.points[find_used_points(part)] for part in parts]
    tolerance = get_match_tolerance(full_mesh.points, point_sets)

    def is_near(point_set: np.ndarray, points: np.ndarray) -> np.ndarray:
        tree = KDTree(point_set, balanced_tree=False)
        return np.isfinite(tree.query(points, distance_upper_bound=tolerance)[0])

    candidates = np.flatnonzero(is_near(np.concatenate(point_sets), full_mesh.points))
    return [candidates[is_near(point_set, full_mesh.points[candidates])] for point_set in point_sets]


def extract_group(blocks: Sequence[Block], name: str) -> Mesh:
    """Return the cell set or node set `name`, which at least one of `blocks` must have as a group."""
    return concatenate_meshes(
        [_extract_subset(block, name) for block in blocks if name in block.mesh.groups]
    )[0]


def _extract_subset(block: Block, name: str) -> Mesh:
    """Extract a cell set; or, for a node set, its points and the cells that use only these."""
    mesh = block.mesh
    points = block.mesh.groups[name]
    cell_indices = block.cell_sets.get(name)
    if cell_indices is None:
        outside_counts = np.r_[0, np.cumsum(~np.isin(mesh.cells.connectivity, points))]
        cell_indices = np.flatnonzero(np.diff(outside_counts[mesh.cells.offsets]) == 0)
    fields = {key: values[cell_indices] for key, values in mesh.cell_fields.items() if len(cell_indices)}
    cells = take_cells(mesh.cells, cell_indices)
    return take_points(replace(mesh, cells=cells, cell_fields=fields, patches={}), points)
