"""The node sets, element sets and surfaces of an Abaqus or CalculiX deck."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes.cell_types import DIMENSIONS
from gnocli.meshes.concatenation import concatenate_cells
from gnocli.meshes.io.formats.abaqus_assembly import Scope
from gnocli.meshes.io.formats.abaqus_elements import get_faces
from gnocli.meshes.io.formats.abaqus_sections import Section
from gnocli.meshes.io.numbering import Numbering, build_uniform_cells
from gnocli.meshes.mesh import Cells

_NO_IDS = np.zeros(0, np.int64)


class Sets:
    """The ids in each NSET and ELSET. Names ignore letter case, and a group takes the first spelling."""

    def __init__(self, scopes: Sequence[Scope]) -> None:
        self._scopes = {scope.name.upper(): scope for scope in scopes}
        self._members: dict[tuple[str, str], list[np.ndarray]] = {}
        self._spellings: dict[str, str] = {}
        self._internal: set[tuple[str, str]] = set()

    def add_members(self, set_type: str, section: Section, scope: Scope, ids: np.ndarray) -> None:
        if name := section.options.get(set_type):
            name = scope.qualify_name(name)
            self._spellings.setdefault(name.upper(), name)
            self._members.setdefault((set_type, name.upper()), []).append(ids)
            if "INTERNAL" in section.options and section.options[set_type].startswith("_"):
                self._internal.add((set_type, name.upper()))

    def get_scope(self, section: Section, default: Scope) -> Scope:
        """Return the scope of the entries of `section`."""
        name = section.get_option("INSTANCE", default.name)
        if name not in self._scopes:
            raise InputError(f"the instance {name} is undefined; correct the deck")
        return self._scopes[name]

    def resolve_entries(self, set_type: str, entries: Sequence[str], scope: Scope) -> np.ndarray:
        """Return the ids of `entries`, each an id or a set's name, optionally after `INSTANCE.`."""
        ids = [np.array([entry for entry in entries if entry.isdigit()], np.int64) + scope.id_offset]
        for name in (scope.qualify_name(entry).upper() for entry in entries if not entry.isdigit()):
            instance, _, label = name.rpartition(".")
            if (set_type, name) in self._members:
                ids += self._members[set_type, name]
            elif label.isdigit() and instance in self._scopes:
                ids.append(np.array([int(label) + self._scopes[instance].id_offset]))
            else:
                raise InputError(f"the {set_type} {name} is used before it is defined; correct the deck")
        return np.concatenate(ids)

    def parse_members(self, section: Section, scope: Scope) -> np.ndarray:
        if "GENERATE" in section.options:
            rows = section.parse_table(3)[0].astype(np.int64)
            ranges = [np.arange(first, last + 1, step or 1) for first, last, step in rows]
            return np.concatenate([_NO_IDS, *ranges]) + scope.id_offset
        if re.search(r"[^\d\s,]", section.lines):
            return self.resolve_entries(
                section.keyword, [e for row in section.split_rows() for e in row], scope
            )
        return section.parse_numbers(np.int64)[0] + scope.id_offset

    def find_indices(self, set_type: str, numbering: Numbering) -> dict[str, np.ndarray]:
        """Return the sorted indices of each set of `set_type` that has members in the mesh."""
        indices = {
            self.get_group_name(self._spellings[key[1]]): numbering.find_members(np.concatenate(ids))
            for key, ids in self._members.items()
            if key[0] == set_type and key not in self._internal
        }
        return {name: members for name, members in indices.items() if len(members)}

    def get_group_name(self, name: str) -> str:
        """The name of the only instance is omitted, unless the assembly has a set of the remaining name."""
        instance, *others = self._scopes
        if len(others) == 1 and name.upper().startswith(f"{instance}."):
            short_name = name[len(instance) + 1 :]
            return name if short_name.upper() in self._spellings else short_name
        return name


class SurfaceBuilder:
    """Converts *SURFACE sections to cells on the mesh's points. `type_names` [M] are the element types."""

    def __init__(
        self, sets: Sets, nodes: Numbering, elements: Numbering, cells: Cells, type_names: np.ndarray
    ) -> None:
        self._sets = sets
        self._nodes = nodes
        self._elements = elements
        self._cells = cells
        self._type_names = type_names
        self._faces: dict[str, list[tuple[int, np.ndarray]]] = {}  # by the surface's name in upper case

    def build_surface(self, section: Section, scope: Scope) -> Cells | None:
        """Return None for an analytical or cropped surface, and for one that the mesh does not contain."""
        try:
            faces = list(self._parse_faces(section, scope))
        except (KeyError, InputError):  # it refers to a face or set of elements that are not cells
            return None
        known_faces = self._faces.setdefault(scope.qualify_name(section.get_option("NAME")).upper(), [])
        known_faces += [(cell_type, rows) for cell_type, rows in faces if len(rows)]
        parts = [build_uniform_cells(*face) for face in known_faces]
        return concatenate_cells(parts, np.zeros(len(parts), np.int64)) if parts else None

    def _parse_faces(self, section: Section, scope: Scope) -> Iterator[tuple[int, np.ndarray]]:
        """Yield VTK cell types, each with the point indices [faces, points] of its faces."""
        rows = section.split_rows()
        surface_type = section.get_option("TYPE", "ELEMENT")
        if section.get_option("COMBINE") == "UNION":
            for name in (name for row in rows for name in row):
                yield from self._faces[scope.qualify_name(name).upper()]
        elif surface_type == "NODE":
            ids = self._sets.resolve_entries("NSET", [row[0] for row in rows], scope)
            yield 1, self._nodes.find_members(ids)[:, None]
        elif surface_type == "ELEMENT" and not section.options.keys() & {"COMBINE", "CROP"}:
            entries = defaultdict(list)
            for entry, *labels in rows:
                entries["".join(labels[:1]).upper()].append(entry)
            for label, names in entries.items():
                indices = self._elements.find_members(self._sets.resolve_entries("ELSET", names, scope))
                for type_name in np.unique(self._type_names[indices]).tolist():
                    yield from self._select_faces(
                        indices[self._type_names[indices] == type_name], type_name, label
                    )

    def _select_faces(
        self, indices: np.ndarray, type_name: str, label: str
    ) -> Iterator[tuple[int, np.ndarray]]:
        faces = get_faces(type_name)
        if label or label in faces:
            yield faces[label][0], self._gather_points(indices, faces[label][1])
            return
        # Without a label, a continuum element gives its free faces: those that no other element has.
        is_peer = DIMENSIONS[self._cells.types] == DIMENSIONS[self._cells.types[indices[0]]]
        all_faces = [
            self._gather_points(np.flatnonzero(self._type_names == name), points)
            for name in np.unique(self._type_names[is_peer]).tolist()
            for _, points in _list_sides(name)
        ]
        weights = np.random.default_rng(0).integers(1 << 60, size=len(self._nodes.ids))
        keys, counts = np.unique(
            np.concatenate([weights[rows].sum(1) for rows in all_faces]), return_counts=True
        )
        for cell_type, points in _list_sides(type_name):
            rows = self._gather_points(indices, points)
            yield cell_type, rows[np.isin(weights[rows].sum(1), keys[counts == 1])]

    def _gather_points(self, indices: np.ndarray, local_points: tuple[int, ...]) -> np.ndarray:
        return self._cells.connectivity[self._cells.offsets[indices, None] + local_points]


def _list_sides(type_name: str) -> list[tuple[int, tuple[int, ...]]]:
    return [face for label, face in get_faces(type_name).items() if re.fullmatch(r"S\d", label)]
