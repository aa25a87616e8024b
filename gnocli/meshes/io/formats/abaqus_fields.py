"""The fields of one increment or mode of an Abaqus results file."""

# R records of one variable, C components

import re
from dataclasses import replace

import numpy as np

from gnocli.meshes.cell_types import DIMENSIONS
from gnocli.meshes.io.component_orders import SYMMETRIC_TENSOR_NAMES
from gnocli.meshes.io.formats.abaqus_records import Records
from gnocli.meshes.io.numbering import Numbering
from gnocli.meshes.io.tensors import compute_von_mises, rotate_tensors
from gnocli.meshes.mesh import Cells, Mesh

_Fields = dict[str, np.ndarray]
# Record keys
_ELEMENT_HEADER = 1
_STRESS = 11
_LOCAL_DIRECTIONS = 85
_ACTIVE_DOFS = 1902
_NODE_VECTORS = {  # the translational and the rotational part
    101: ("displacement", "rotation"),
    102: ("velocity", "angular_velocity"),
    103: ("acceleration", "angular_acceleration"),
    104: ("reaction_force", "reaction_moment"),
    106: ("applied_force", "applied_moment"),
}
_NODE_SCALARS = {105: "voltage", 108: "pressure", 201: "temperature"}
_TENSORS = {
    _STRESS: "stress",
    21: "strain",
    22: "plastic_strain",
    23: "creep_strain",
    25: "elastic_strain",
    88: "thermal_strain",
    89: "logarithmic_strain",
    90: "nominal_strain",
}
_ELEMENT_SCALARS = {
    2: "element_temperature",
    12: "von_mises",
    14: "strain_energy_density",
    61: "alive",
    73: "equivalent_plastic_strain",
    75: "von_mises",
}
_HEAT_FLUX = 28  # its magnitude, and then its components

# Attributes of an element header
_SECTION_POINT = 2
_LOCATION = 3
_DIRECT_COUNT = 5
_SHEAR_COUNT = 6
_REBAR_LOCATION = 3
_NODAL_AVERAGE_LOCATION = 4

_SHELL_TYPE = re.compile(r"D?S|M3D|MG?AX|CSS")  # their components are always in local directions
_SHEAR_COLUMNS = np.array([3, 5, 4])  # of 12, 13 and 23 in VTK's order


class FieldReader:
    def __init__(
        self,
        records: Records,
        cells: Cells,
        nodes: Numbering,
        elements: Numbering,
        type_names: np.ndarray,
        has_orientations: bool,
    ) -> None:
        self._records = records
        self._nodes = nodes
        self._elements = elements
        self._dof_records = np.flatnonzero(records.keys == _ACTIVE_DOFS)
        shell_names = list(filter(_SHELL_TYPE.match, np.unique(type_names)))
        self._is_local_cell = np.isin(type_names, shell_names) | (DIMENSIONS[cells.types] == 1)
        if has_orientations and not (records.keys == _LOCAL_DIRECTIONS).any():
            self._is_local_cell[:] = True  # the file does not say which solids have local components
        self._is_local_point = np.zeros(len(nodes.ids), bool)
        self._is_local_point[cells.connectivity[self._is_local_cell.repeat(np.diff(cells.offsets))]] = True

    def add_fields(self, mesh: Mesh, frame: slice) -> Mesh:
        """Return `mesh` with the fields of the records in `frame`."""
        keys = self._records.keys[frame]
        indices_by_key = {key: np.flatnonzero(keys == key) + frame.start for key in np.unique(keys).tolist()}
        point_fields = self._read_node_fields(indices_by_key)
        cell_fields: _Fields = {}
        if _ELEMENT_HEADER in indices_by_key:
            point_fields |= self._read_element_fields(indices_by_key, at_nodes=True)
            cell_fields = self._read_element_fields(indices_by_key, at_nodes=False)
        names = {}
        for fields in (point_fields, cell_fields):
            for name, values in fields.items():
                if values.shape[1:] == (6,):
                    is_stored = ~np.isnan(values).all(axis=0)
                    fields[name] = values[:, is_stored]
                    names[name] = tuple(np.array(SYMMETRIC_TENSOR_NAMES)[is_stored].tolist())
        return replace(mesh, point_fields=point_fields, cell_fields=cell_fields, component_names=names)

    def _read_node_fields(self, indices_by_key: dict[int, np.ndarray]) -> _Fields:
        columns_by_name = {name: (key, np.array(1)) for key, name in _NODE_SCALARS.items()}
        for key, names in _NODE_VECTORS.items():
            dof_columns = self._records.get_integers(self._dof_records[0], np.arange(6)).reshape(2, 3)
            for name, columns in zip(names, dof_columns, strict=True):
                if columns.any():
                    columns_by_name[name] = (key, columns[columns > 0].squeeze())
        fields = {}
        for name, (key, columns) in columns_by_name.items():
            if (indices := indices_by_key.get(key)) is not None:
                indices = indices[self._records.lengths[indices] > columns.min()]
                values = np.full((len(self._nodes.ids), *columns.shape), np.nan)
                rows = self._nodes.find_optional_indices(self._records.get_integers(indices, 0))
                is_defined = rows >= 0  # Abaqus adds internal nodes
                values[rows[is_defined]] = self._records.get_floats(indices[is_defined], columns)
                fields[name] = values
        return fields

    def _read_element_fields(self, indices_by_key: dict[int, np.ndarray], at_nodes: bool) -> _Fields:
        """Average the records of each element or, with `at_nodes`, read the averages that Abaqus computed."""
        records = self._records
        numbering = self._nodes if at_nodes else self._elements
        is_local_row = self._is_local_point if at_nodes else self._is_local_cell
        headers = indices_by_key[_ELEMENT_HEADER]
        header_rows = numbering.find_optional_indices(records.get_integers(headers, 0))
        locations = records.get_integers(headers, _LOCATION)
        is_selected = (locations != _REBAR_LOCATION) & ((locations == _NODAL_AVERAGE_LOCATION) == at_nodes)
        is_selected &= header_rows >= 0
        direction_records = np.full(len(headers), -1)
        if (directions := indices_by_key.get(_LOCAL_DIRECTIONS)) is not None:
            direction_records[np.searchsorted(headers, directions) - 1] = directions
        fields: _Fields = {}
        for key in sorted(indices_by_key.keys() & {*_TENSORS, *_ELEMENT_SCALARS, _HEAT_FLUX}):
            owners = np.searchsorted(headers, indices_by_key[key]) - 1
            indices = indices_by_key[key][is_selected[owners]]
            if not len(owners := owners[is_selected[owners]]):
                continue
            rows = header_rows[owners]
            sections = _SectionAverage(
                rows, records.get_integers(headers[owners], _SECTION_POINT), len(is_local_row)
            )
            if key in _ELEMENT_SCALARS:
                values = records.get_floats(indices, np.arange(1))
                fields.setdefault(_ELEMENT_SCALARS[key], sections.compute_maximum(values)[:, 0])
                continue
            has_axes = direction_records[owners] >= 0
            axes = self._read_axes(direction_records[owners[has_axes]])
            is_local = is_local_row[rows] & ~has_axes
            if key == _HEAT_FLUX:
                values = records.get_floats(indices, np.arange(1, 4))
                values[has_axes] = np.einsum("ri,rij->rj", values[has_axes], axes)
            else:
                values = self._read_tensors(indices, headers[owners], 0.0 if key == _STRESS else np.nan)
                values[has_axes] = _rotate_partial_tensors(values[has_axes], axes, key != _STRESS)
            if key == _STRESS and not np.isnan(values).all():
                surfaces = sections.compute_surfaces(values)
                fields["von_mises"] = np.max(list(map(compute_von_mises, surfaces[-2:])), axis=0)
            values[is_local] = np.nan
            if not np.isnan(values).all():
                name = _TENSORS.get(key, "heat_flux")
                fields |= zip(
                    (name, f"{name}_bottom", f"{name}_top"), sections.compute_surfaces(values), strict=False
                )
        return fields

    def _read_tensors(self, indices: np.ndarray, headers: np.ndarray, fill_value: float) -> np.ndarray:
        """Return [R, 6] in VTK's order. A record has its direct components, and then its shear components."""
        direct_counts, shear_counts = self._records.get_integers(
            headers, np.array([_DIRECT_COUNT, _SHEAR_COUNT])
        ).T
        stored = self._records.get_floats(indices, np.arange(6))
        values = np.full((len(indices), 6), np.nan)
        for layout in np.unique(4 * direct_counts + shear_counts):
            direct_count, shear_count = divmod(layout, 4)
            rows = np.flatnonzero((direct_counts == direct_count) & (shear_counts == shear_count))
            if direct_count > 1:  # a beam or an interface has no full tensor
                values[rows] = [*[fill_value] * 3, 0, 0, 0]
                values[rows[:, None], np.r_[:direct_count, _SHEAR_COLUMNS[:shear_count]]] = stored[
                    rows, : direct_count + shear_count
                ]
        return values

    def _read_axes(self, indices: np.ndarray) -> np.ndarray:
        """Return [R, 3, 3] from records with the first two local directions, of 2 or 3 components each."""
        stored = self._records.get_floats(indices, np.arange(6))
        is_plane = self._records.lengths[indices] == 4
        stored[is_plane] = stored[is_plane][:, [0, 1, 4, 2, 3, 5]]
        return np.stack([stored[:, :3], stored[:, 3:], np.cross(stored[:, :3], stored[:, 3:])], axis=1)


def _rotate_partial_tensors(values: np.ndarray, axes: np.ndarray, has_engineering_shear: bool) -> np.ndarray:
    """In plane stress, the strain along the third axis is NaN. So are the components that depend on it."""
    is_unknown = np.isnan(values[:, 2])
    values[is_unknown, 2] = 0
    rotated = rotate_tensors(values, axes, has_engineering_shear)
    normals = axes[is_unknown, 2]
    weights = np.abs(normals[:, [0, 1, 2, 0, 1, 0]] * normals[:, [0, 1, 2, 1, 2, 2]])
    rotated[is_unknown] = np.where(weights > 1e-9, np.nan, rotated[is_unknown])
    return rotated


class _SectionAverage:
    """Averages records by their row, which is a cell or a point, and by their surface through a shell."""

    def __init__(self, rows: np.ndarray, section_points: np.ndarray, row_count: int) -> None:
        self._rows = rows
        self._row_count = row_count
        self._masks = [np.ones(len(rows), bool)]
        if section_points.any():
            lowest = np.full(row_count, section_points.max())
            highest = np.zeros_like(lowest)
            np.minimum.at(lowest, rows, section_points)
            np.maximum.at(highest, rows, section_points)
            if (lowest < highest).any():
                self._masks += [section_points == lowest[rows], section_points == highest[rows]]

    def compute_surfaces(self, values: np.ndarray) -> list[np.ndarray]:
        """Return the mean [row count, C] of `values` [R, C] and, with shells, their bottom and top."""
        means = []
        for mask in self._masks:
            rows = self._rows[mask]
            counts = np.bincount(rows, minlength=self._row_count)
            sums = [np.bincount(rows, column, self._row_count) for column in values[mask].T]
            means.append(np.transpose(sums / np.where(counts > 0, counts, np.nan)).copy())
        return means

    def compute_maximum(self, values: np.ndarray) -> np.ndarray:
        """Return the larger of the bottom and the top, or else the mean."""
        return np.max(self.compute_surfaces(values)[-2:], axis=0)
