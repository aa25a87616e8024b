"""The sets of a CalculiX deck as groups of its result, in which ccx may have expanded shells and beams."""

# P points and M cells of the result

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gnocli.meshes.cell_types import POINT_COUNTS
from gnocli.meshes.io.blocks import Block
from gnocli.meshes.io.formats.abaqus import Deck, build_blocks
from gnocli.meshes.mesh import Cells, Mesh

# By the VTK type of an element: the type of its solid, and the element's node that gives each of its points
EXPANSIONS = {
    3: (12, (0, 1, 1, 0) * 2),
    21: (25, (*(0, 1, 1, 0) * 2, *(2, 1, 2, 0) * 2, 0, 1, 1, 0)),
    5: (13, (0, 1, 2) * 2),
    22: (26, (*(0, 1, 2) * 2, *(3, 4, 5) * 2, 0, 1, 2)),
    9: (12, (0, 1, 2, 3) * 2),
    23: (25, (*(0, 1, 2, 3) * 2, *(4, 5, 6, 7) * 2, 0, 1, 2, 3)),
}
_ROUNDING = 2e-5  # relative; an .frd file has six digits
_CENTRE_TOLERANCE = 0.02  # of the thickness; an axisymmetric element becomes a sector of 2 degrees


@dataclass(frozen=True, eq=False)
class TransferredSets:
    groups: dict[str, np.ndarray]
    cell_sets: dict[str, np.ndarray]
    surfaces: dict[str, Cells]

    def build_blocks(self, mesh: Mesh) -> list[Block]:
        return build_blocks(replace(mesh, groups=self.groups), self.cell_sets, self.surfaces)


def transfer_sets(deck: Deck, node_origins: np.ndarray, cell_origins: np.ndarray) -> TransferredSets:
    """`node_origins` [P] and `cell_origins` [M] are indices into the mesh of `deck`, or -1."""
    node_count = len(deck.mesh.points)
    point_indices = np.full(node_count + 1, -1)
    point_indices[node_origins] = np.arange(len(node_origins))
    is_single = np.bincount(node_origins + 1, minlength=node_count + 1)[1:] == 1
    node_sets = dict(deck.mesh.groups)
    surfaces = {}
    for name, cells in deck.surfaces.items():
        if is_single[cells.connectivity].all():
            surfaces[name] = replace(cells, connectivity=point_indices[cells.connectivity])
        else:
            node_sets[name] = cells.connectivity
    groups, cell_sets = (
        {
            name: members
            for name, indices in sets.items()
            if len(members := np.flatnonzero(np.isin(origins, indices)))
        }
        for sets, origins in ((node_sets, node_origins), (deck.cell_sets, cell_origins))
    )
    return TransferredSets(groups, cell_sets, surfaces)


def match_result(deck: Deck, mesh: Mesh, node_ids: np.ndarray, element_ids: np.ndarray) -> TransferredSets:
    """Return the sets of `deck` on the result `mesh`. Raise a ValueError if their meshes differ."""
    node_origins = deck.nodes.find_optional_indices(node_ids)
    cell_origins = deck.elements.find_optional_indices(element_ids)
    is_expanded = node_origins < 0
    pairs = list(_pair_points(deck, mesh.cells, cell_origins))
    for points, nodes in pairs:
        node_origins[points] = np.where(is_expanded[points], nodes, node_origins[points])
    # ccx also writes springs, dashpots and gaps, as lines.
    if not pairs or (POINT_COUNTS[mesh.cells.types[cell_origins < 0]] > 2).any():
        raise ValueError("it lacks some of the elements")
    if any((node_origins[points] != nodes).any() for points, nodes in pairs):
        raise ValueError("its elements have other nodes")
    is_known = node_origins >= 0
    _check_positions(deck, mesh.points[is_known], node_origins[is_known])
    return transfer_sets(deck, node_origins, cell_origins)


def _pair_points(
    deck: Deck, cells: Cells, cell_origins: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the point indices of `cells` of one type, and the indices of the deck's nodes that give them."""
    deck_cells = deck.mesh.cells
    type_pairs = np.where(
        cell_origins < 0, -1, deck_cells.types[cell_origins].astype(int) * 256 + cells.types
    )
    for type_pair in np.unique(type_pairs[type_pairs >= 0]).tolist():
        deck_type, result_type = divmod(type_pair, 256)
        indices = np.flatnonzero(type_pairs == type_pair)
        columns = np.arange(POINT_COUNTS[result_type])
        solid_type, sources = EXPANSIONS.get(deck_type, (0, ()))
        if result_type not in (deck_type, solid_type):
            raise ValueError("its elements have other types")
        positions = deck_cells.offsets[cell_origins[indices], None] + (
            sources if result_type == solid_type else columns
        )
        yield cells.connectivity[cells.offsets[indices, None] + columns], deck_cells.connectivity[positions]


def _check_positions(deck: Deck, points: np.ndarray, origins: np.ndarray) -> None:
    """The points that a node expands to are centred on it, unless a section has an offset."""
    counts = np.bincount(origins)[origins]
    centres = np.column_stack([np.bincount(origins, column)[origins] / counts for column in points.T])
    radii = np.sqrt(np.bincount(origins, ((points - centres) ** 2).sum(1))[origins] / counts)
    has_offsets = any(
        float(value)
        for section in deck.scopes[-1].sections
        for key, value in section.options.items()
        if key.startswith("OFFSET")
    )
    tolerances = _ROUNDING * np.abs(points).max() + radii * (10 if has_offsets else 2 * _CENTRE_TOLERANCE)
    if (np.linalg.norm(centres - deck.mesh.points[origins], axis=1) > tolerances).any():
        raise ValueError("its nodes have other positions")
