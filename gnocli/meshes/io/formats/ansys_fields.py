"""The fields of one result set of an Ansys file, at the points and in global coordinates."""

# P points, N elements, K nodes with results in each, S surfaces through a shell, C components

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from gnocli.meshes.io.formats.ansys_mesh import AnsysMesh, CellBatch
from gnocli.meshes.io.formats.ansys_records import DOF_LABELS, LAYERED_SHELLS, RECORD_NAMES, ResultFile
from gnocli.meshes.io.tensors import rotate_tensors

_UNDEFINED = 2.0**100  # the value of a degree of freedom that a node does not have
_TEMPERATURE = 20
_VECTOR_DOFS = {"displacement": 1, "rotation": 4, "vector_potential": 7, "velocity": 10}  # that of x
_SCALAR_DOFS = {
    17: "concentration",
    19: "pressure",
    20: "temperature",
    21: "voltage",
    22: "magnetic_potential",
}
# The record of each field, and the number of its values at a node. The six components come first.
_STRAIN_RECORDS = {
    "elastic_strain": ("EEL", 7),
    "plastic_strain": ("EPL", 7),
    "creep_strain": ("ECR", 7),
    "thermal_strain": ("ETH", 8),
}
_NO_PRINCIPAL_STRESSES = 1 << 26


class FieldReader:
    def __init__(self, file: ResultFile) -> None:
        self._file = file
        model, self._node_angles = file.read_model()
        self.mesh = AnsysMesh(model)
        self._element_count = len(model.element_ids)
        self._solution_nodes = self.mesh.nodes.find_indices(file.header["neqv"])
        self._batches = [batch for batch in self.mesh.batches if batch.corners.shape[1] > 2]  # not beams

    def read_fields(self, set_index: int) -> dict[str, np.ndarray]:
        header = self._file.read_set_header(set_index)
        start = int(self._file.header["rpointers"][set_index])
        fields = self._read_nodal_solution(start, header) if header["ptrNSL"] else {}
        return fields | (self._read_element_solution(start, header) if header["ptrESL"] else {})

    def _read_nodal_solution(self, start: int, header: dict[str, Any]) -> dict[str, np.ndarray]:
        values, word_count = self._file.read_record(start + header["ptrNSL"], True)
        values = values.reshape(-1, header["numdof"] + header["nfldof"])
        nodes = self._solution_nodes
        if len(values) < len(nodes):  # OUTRES named a component
            nodes = nodes[self._file.read_record(start + header["ptrNSL"] + word_count) - 1]
        solution = np.full((len(self._node_angles), values.shape[1]), np.nan)
        values[values == _UNDEFINED] = np.nan
        solution[nodes] = values
        columns = {int(dof): column for column, dof in enumerate(header["DOFS"][: header["numdof"]])}
        fields = {}
        for name, first_dof in _VECTOR_DOFS.items():
            if axes := [axis for axis in range(3) if first_dof + axis in columns]:
                vectors = solution.take([columns.pop(first_dof + axis) for axis in axes], axis=1)
                self._rotate_nodal_vectors(vectors, axes)
                fields[name] = vectors if len(axes) > 1 else vectors[:, 0]
        fields |= {
            _SCALAR_DOFS.get(dof, DOF_LABELS[dof]): solution[:, index] for dof, index in columns.items()
        }
        return {name: self.mesh.extend_values(values) for name, values in fields.items()}

    def _rotate_nodal_vectors(self, vectors: np.ndarray, axes: list[int]) -> None:
        """Convert `vectors` [P, len(axes)] from the nodal coordinate systems, in place."""
        rows = np.unique(np.flatnonzero(self._node_angles) // 3)
        local_axes = compute_local_axes(self._node_angles[rows])[:, axes][:, :, axes]
        vectors[rows] = np.einsum("ni,nij->nj", vectors[rows], local_axes)

    def _read_element_solution(self, start: int, header: dict[str, Any]) -> dict[str, np.ndarray]:
        start += header["ptrESL"]
        offsets = self._file.read_record(start).view(np.int64)
        if len(offsets) != self._element_count:
            raise ValueError(f"it has results for {len(offsets)} of its {self._element_count} elements")
        batches = [_BatchResults(self._file, batch, start, offsets) for batch in self._batches]
        has_principals = header["PrinKey"] == 1 or (
            header["PrinKey"] == 0 and not self._file.header["rstsprs"] & _NO_PRINCIPAL_STRESSES
        )
        records = {"stress": ("ENS", 11 if has_principals else 6), **_STRAIN_RECORDS}
        if header["DOFS"] == [_TEMPERATURE]:
            records = {"heat_flux": ("EFX", 3)}
        fields: dict[str, np.ndarray] = {}
        for name, (record_name, width) in records.items():
            parts = [part for batch in batches for part in batch.read_values(record_name, width)]
            if parts:
                fields |= self._average_surfaces(name, parts)
        return fields

    def _average_surfaces(
        self, name: str, parts: list[tuple[np.ndarray, np.ndarray]]
    ) -> dict[str, np.ndarray]:
        """Average values [S, N, K, C] at their points [N, K]. A solid's one value serves for all surfaces."""
        point_count = len(self.mesh.nodes.ids)
        surface_count = max(len(values) for _, values in parts)
        sums = np.zeros((surface_count, point_count, parts[0][1].shape[-1]), np.float32)
        counts = np.zeros(point_count, np.float32)
        for corners, values in parts:
            size = corners.size
            scatter = csc_array(
                (np.ones(size, np.float32), corners.ravel(), np.arange(size + 1)), (point_count, size)
            )
            counts += np.bincount(corners.ravel(), minlength=point_count)
            sums += np.stack([scatter @ surface.reshape(size, -1) for surface in values])
        sums /= np.where(counts > 0, counts, np.nan)[:, None]
        midsides = np.flatnonzero((counts == 0) & (self._edge_ends[0] >= 0))
        first, second = self._edge_ends[:, midsides]
        for means in sums:
            means[midsides] = (means.take(first, axis=0) + means.take(second, axis=0)) / 2
        return dict(zip((name, f"{name}_bottom", f"{name}_top"), sums, strict=False))

    @cached_property
    def _edge_ends(self) -> np.ndarray:
        """[2, P] the corners beside each midside node, for which Ansys stores no element results, or -1."""
        ends = np.full((2, len(self.mesh.nodes.ids)), -1)
        for batch in self._batches:
            for end, columns in zip(ends, batch.edges.T, strict=True):
                end[batch.midsides] = batch.corners.take(columns, axis=1)
        return ends


class _BatchResults:
    """The element records of one batch of cells in one result set."""

    def __init__(self, file: ResultFile, batch: CellBatch, start: int, offsets: np.ndarray) -> None:
        self._file = file
        self._batch = batch
        self._node_count = batch.element_type.result_node_count
        self._is_shell = batch.element_type.number in LAYERED_SHELLS
        offsets = offsets[batch.element_indices]
        self._corners = batch.corners[offsets != 0]
        self._pointers = start + offsets[offsets != 0]
        self._tables = np.zeros((len(self._pointers), len(RECORD_NAMES)), np.int32)
        for indices, tables in file.read_records(self._pointers):
            self._tables[indices, : tables.shape[1]] = tables[:, : len(RECORD_NAMES)]

    def read_values(self, record_name: str, width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield points [N, corner count] and values [S, N, corner count, C] in global coordinates."""
        columns = self._batch.form.corner_columns
        for indices, records in self._read_records(record_name):
            if max(columns) >= self._node_count or records.shape[1] % (self._node_count * width):
                continue
            layers = records.reshape(len(indices), -1, self._node_count, width)[..., :6]
            if not self._is_shell and layers.shape[1] > 1:
                continue
            values = self._select_surfaces(layers.swapaxes(0, 1)).take(columns, axis=2)
            is_rotated, local_axes, is_known = self._coordinate_systems
            if (mask := is_rotated[indices]).any():
                axes = local_axes[is_rotated.cumsum()[indices[mask]] - 1].take(columns, axis=1)
                if width == 3:
                    values[:, mask] = np.einsum("snki,nkij->snkj", values[:, mask], axes)
                else:
                    values[:, mask] = rotate_tensors(values[:, mask], axes, record_name != "ENS")
            if not (mask := is_known[indices]).all():
                indices = indices[mask]
                values = values[:, mask]
            if len(indices):
                yield self._corners[indices], values

    def _select_surfaces(self, layers: np.ndarray) -> np.ndarray:
        """Return a solid's values [1, N, K, C], or those of a shell's middle, bottom and top."""
        if not self._is_shell:
            return layers
        if self._batch.element_type.layer_option == 2 and len(layers) % 3 == 0:  # bottom, top, middle
            middle = layers[len(layers) // 6 * 3 + 2] if len(layers) % 2 else layers[len(layers) // 2 - 2]
            return np.stack([middle, layers[0], layers[-2]])
        return np.stack([(layers[0] + layers[-1]) / 2, layers[0], layers[-1]])

    def _read_records(self, record_name: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A negative offset -n stands for a record of n zeros, and 0 for none."""
        offsets = self._tables[:, RECORD_NAMES.index(record_name)]
        stored = np.flatnonzero(offsets > 0)
        for indices, records in self._file.read_records(self._pointers[stored] + offsets[stored]):
            yield stored[indices], records
        for offset in np.unique(offsets[offsets < 0]):
            indices = np.flatnonzero(offsets == offset)
            yield indices, np.zeros((len(indices), -offset), np.float32)

    @cached_property
    def _coordinate_systems(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Whether each element is rotated; the axes [rotated count, K, 3, 3]; whether no layer is rotated."""
        angles = np.zeros((len(self._pointers), self._node_count, 3), np.float32)
        is_rotated = np.zeros(len(self._pointers), bool)
        is_known = np.ones(len(self._pointers), bool)
        for indices, records in self._read_records("EUL"):
            if records.any():
                length = 3 * self._node_count if records.shape[1] >= 3 * self._node_count else 3
                angles[indices] = records[:, :length].reshape(len(indices), -1, 3)
                is_rotated[indices] = records.any(axis=1)
                is_known[indices] = ~records[:, length:].any(axis=1)
        return is_rotated, compute_local_axes(angles[is_rotated]), is_known


def compute_local_axes(angles: np.ndarray) -> np.ndarray:
    """Return the axes [..., 3, 3], as rows, after rotations [..., 3] in degrees about z, x' and y''."""
    radians = np.radians(np.moveaxis(angles, -1, 0), order="C")
    cos_z, cos_x, cos_y = np.cos(radians)
    sin_z, sin_x, sin_y = np.sin(radians)
    axes = [
        [cos_z * cos_y - sin_z * sin_x * sin_y, sin_z * cos_y + cos_z * sin_x * sin_y, -cos_x * sin_y],
        [-sin_z * cos_x, cos_z * cos_x, sin_x],
        [cos_z * sin_y + sin_z * sin_x * cos_y, sin_z * sin_y - cos_z * sin_x * cos_y, cos_x * cos_y],
    ]
    return np.moveaxis(np.array(axes), (0, 1), (-2, -1))
