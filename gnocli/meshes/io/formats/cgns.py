"""CGNS files. VTK builds each zone's cells; solutions and patches, which it may skip, come from the tree."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from vtkmodules.vtkIOCGNSReader import vtkCGNSReader

from gnocli.meshes.concatenation import take_points
from gnocli.meshes.io.blocks import Block, OpenedFile
from gnocli.meshes.io.component_orders import FULL_TENSOR_NAMES, SYMMETRIC_TENSOR_NAMES
from gnocli.meshes.io.formats.cgns_patches import Selection, ZoneBoundary, find_index_node, read_indices
from gnocli.meshes.io.formats.cgns_tree import Node, decode_text, open_tree
from gnocli.meshes.io.truncation import create_unsupported_error
from gnocli.meshes.io.vtk_conversion import extract_vtk_blocks
from gnocli.meshes.io.vtk_pipeline import call_vtk_checked, set_file_name
from gnocli.meshes.mesh import Mesh

Fields = dict[str, np.ndarray]
_SOLUTION_LABELS = ("FlowSolution_t", "DiscreteData_t", "ZoneSubRegion_t")


def open_cgns(path: Path) -> OpenedFile:
    bases = [base for base in open_tree(path).find_all("CGNSBase_t") if base.find_all("Zone_t")]
    base_times = [_read_times(base) for base in bases]
    zones = [
        [_Zone(path, base, zone, len(recorded_times)) for zone in base.find_all("Zone_t")]
        for base, recorded_times in zip(bases, base_times, strict=True)
    ]
    # Without time values, solutions that differ only by a number are the steps 1, 2, ...
    step_times = [
        recorded_times or list(range(1, max(zone.step_count for zone in group) + 1))
        for recorded_times, group in zip(base_times, zones, strict=True)
    ]
    times = sorted({float(time) for recorded_times in step_times for time in recorded_times})

    def load_step(step: int) -> list[Block]:
        blocks = []
        for base, base_zones, base_step_times in zip(bases, zones, step_times, strict=True):
            indices = [index for index, time in enumerate(base_step_times) if time == times[step]]
            volumes = _read_volumes(path, base, times[step] if indices else None)
            for zone in base_zones:
                if zone.node.name not in volumes:
                    raise create_unsupported_error(path, f"the zone {zone.node.name} has no readable grid")
                prefix = (base.name,) if len(bases) > 1 else ()
                for block in zone.build_blocks(volumes[zone.node.name], indices[-1] if indices else None):
                    blocks.append(replace(block, name=prefix + block.name))
        return blocks

    return OpenedFile([] if times == [0] else times, load_step)


def _read_times(base: Node) -> list[float]:
    for node in base.find_all("BaseIterativeData_t"):
        values = node.find_child("TimeValues") or node.find_child("IterationValues")
        return (values.read_array().ravel() if values else np.arange(node.read_array().item())).tolist()
    return []


def _read_volumes(path: Path, base: Node, time: float | None) -> dict[str, Mesh]:
    reader = set_file_name(vtkCGNSReader(), path)
    # These warnings concern solutions, which VTK is not asked for.
    ignored_pattern = "centering|FlowSolution|Solution named|UserDefinedData"
    call_vtk_checked(reader.UpdateInformation, ignored_pattern)
    reader.DisableAllBases()
    reader.SetBaseArrayStatus(base.name, 1)
    reader.EnableAllFamilies()
    call_vtk_checked(reader.Update if time is None else lambda: reader.UpdateTimeStep(time), ignored_pattern)
    return {
        block.name[1]: replace(block.mesh, field_data={})
        for block in extract_vtk_blocks(reader.GetOutputDataObject(0))
    }


class _Zone:
    def __init__(self, path: Path, base: Node, node: Node, time_count: int) -> None:
        self.path = path
        self.node = node
        cell_dimension, self.physical_dimension = base.read_array().ravel().tolist()
        self.boundary = ZoneBoundary(node, cell_dimension)
        self.conditions = [child for group in node.find_all("ZoneBC_t") for child in group.find_all("BC_t")]
        for grid in node.find_all("GridCoordinates_t"):
            if grid.find_child("CoordinateR", "CoordinateXi"):
                raise create_unsupported_error(path, f"the coordinates of {node.name} are not Cartesian")
        self.static_solutions: list[Node] = []
        self.series: list[Sequence[Node | None]] = []  # each has one solution for each step
        self._assign_solutions(time_count)
        self.step_count = max(map(len, self.series), default=0)

    def build_blocks(self, volume: Mesh, step: int | None) -> Iterator[Block]:
        current = [series[step] for series in self.series if step is not None and step < len(series)]
        solutions = [*self.static_solutions, *filter(None, current)]
        point_arrays: Fields = {}
        cell_arrays: Fields = {}
        face_solutions = []
        for solution in solutions:
            location = self._get_location(solution)
            if location not in ("Vertex", "CellCenter"):
                face_solutions.append(solution)
            elif location == "Vertex":
                self._add_volume_arrays(point_arrays, solution, len(volume.points), True)
            else:
                self._add_volume_arrays(cell_arrays, solution, len(volume.cells), False)
        volume = self._add_arrays(volume, point_arrays, cell_arrays)
        yield Block((self.node.name,), volume)
        for name, node, index_node in self._list_patches(face_solutions):
            selection = self.boundary.select_faces(node, index_node)
            if not len(selection.vertices):
                continue
            arrays: Fields = {}
            if selection.adjacent_cells is not None:
                arrays = {key: values[selection.adjacent_cells] for key, values in cell_arrays.items()}
            for solution in face_solutions:
                self._add_face_arrays(arrays, solution, node, selection)
            patch = take_points(replace(volume, cells=selection.cells, cell_fields={}), selection.vertices)
            vertex_arrays: Fields = {}
            for key, values in _read_condition_arrays(node):
                if len(patch.cells) and len(values) in (1, len(patch.cells)):
                    arrays[key] = np.resize(values, len(patch.cells))
                elif len(values) in (1, len(patch.points)):
                    is_listed = not self.boundary.is_structured and len(values) > 1
                    order = np.argsort(read_indices(index_node)) if is_listed else slice(None)
                    vertex_arrays[key] = np.resize(values[order], len(patch.points))
            yield Block(
                (self.node.name, name), self._add_arrays(patch, vertex_arrays, arrays), is_marker=True
            )

    def _assign_solutions(self, time_count: int) -> None:
        solutions = {node.name: node for node in self.node.find_all(*_SOLUTION_LABELS)}
        for iterative_data in self.node.find_all("ZoneIterativeData_t"):
            for pointers in iterative_data.children:
                if re.fullmatch(r"(FlowSolution|ZoneSubRegion).*Pointers", pointers.name):
                    names = [decode_text(row.tobytes()) for row in pointers.read_array().reshape(-1, 32)]
                    if solutions.keys() & names:
                        self.series.append([solutions.get(name) for name in names])
        referenced = {node for series in self.series for node in series}
        groups: dict[tuple[object, ...], list[Node]] = {}
        owners: dict[tuple[object, ...], Node] = {}
        for node in solutions.values():
            if node in referenced:
                continue
            index_node = find_index_node(node)
            extent = index_node.read_array().tobytes() if index_node else node.read_child_text("BCRegionName")
            support = (self._get_location(node), extent)
            for array in node.find_all("DataArray_t"):
                owner = owners.setdefault((support, array.name), node)
                if owner is node:
                    continue
                if re.sub(r"\d+", "", owner.name) != re.sub(r"\d+", "", node.name):
                    feature = f"both {owner.name} and {node.name} hold {array.name}, and neither has a time"
                    raise create_unsupported_error(self.path, feature)
                groups[support, owner].append(node)
                break
            else:
                groups[support, node] = [node]
        for group in groups.values():
            if len(group) == 1:
                self.static_solutions += group
            elif time_count in (0, len(group)):
                self.series.append(sorted(group, key=lambda node: [*map(int, re.findall(r"\d+", node.name))]))
            else:
                feature = f"{self.node.name} has {len(group)} numbered solutions for {time_count} times"
                raise create_unsupported_error(self.path, feature)

    def _find_region(self, solution: Node) -> Node:
        """Return the boundary condition that a ZoneSubRegion_t refers to, or else the node itself."""
        name = solution.read_child_text("BCRegionName")
        return next((condition for condition in self.conditions if condition.name == name), solution)

    def _get_location(self, solution: Node) -> str:
        default = self._find_region(solution).read_child_text("GridLocation", "Vertex")
        return solution.read_child_text("GridLocation", default)

    def _list_patches(self, face_solutions: Sequence[Node]) -> Iterator[tuple[str, Node, Node]]:
        """Sections name the boundary where no condition does. A vertex region without data is a tag."""
        regions = [node for node in face_solutions if node.label == "ZoneSubRegion_t"]
        regions += [
            node
            for node in self.node.find_all("ZoneSubRegion_t")
            if self._get_location(node) == "Vertex" and not node.find_all("DataArray_t")
        ]
        sections = [
            node for node in self.node.find_all("Elements_t") if node.read_array().flat[0] not in (22, 23)
        ]
        for node in (*(self.conditions or sections), *regions):
            if index_node := find_index_node(node):
                yield node.name, node, index_node

    def _add_volume_arrays(
        self, arrays: Fields, solution: Node, row_count: int, is_on_vertices: bool
    ) -> None:
        index_node = find_index_node(self._find_region(solution))
        shape = self.node.read_array().reshape(3, -1)[0 if is_on_vertices else 1, ::-1]
        for node in solution.find_all("DataArray_t"):
            values = node.read_array()
            if index_node is not None:  # the solution covers only these vertices or cells
                rows = self._read_rows(index_node, shape, is_on_vertices)
                _scatter_rows(arrays, node.name, row_count, rows, values.ravel())
                continue
            if rind := solution.find_child("Rind"):
                starts = rind.read_array().reshape(-1, 2)[::-1, 0]
                values = values[tuple(map(slice, starts, starts + shape))]
            arrays[node.name] = values.ravel()

    def _read_rows(self, index_node: Node, shape: np.ndarray, is_on_vertices: bool) -> np.ndarray:
        if self.boundary.is_structured:
            indices = index_node.read_array().reshape(-1, len(shape))[:, ::-1] - 1
            if index_node.name.endswith("Range"):
                return np.ravel_multi_index(
                    np.ix_(*map(np.arange, indices[0], indices[1] + 1)), shape
                ).ravel()
            return np.ravel_multi_index(indices.T, shape)
        indices = read_indices(index_node) - 1
        return indices if is_on_vertices else indices - np.searchsorted(self.boundary.face_ids, indices + 1)

    def _add_face_arrays(
        self, arrays: Fields, solution: Node, patch_node: Node, selection: Selection
    ) -> None:
        region = self._find_region(solution)
        index_node = find_index_node(region)
        face_count = len(selection.cells)
        for node in solution.find_all("DataArray_t"):
            values = node.read_array().ravel()
            if region is patch_node and len(values) == face_count:
                arrays[node.name] = values
            elif selection.element_ids is not None:
                element_ids = read_indices(index_node) if index_node else self.boundary.face_ids
                _, rows, sources = np.intersect1d(selection.element_ids, element_ids, return_indices=True)
                if len(values) != len(element_ids):
                    raise create_unsupported_error(self.path, f"{solution.name} does not list its faces")
                if len(rows):
                    _scatter_rows(arrays, node.name, face_count, rows, values[sources])
            elif self.boundary.is_structured and region.label == "FlowSolution_t":
                raise create_unsupported_error(
                    self.path, f"{solution.name} lies on the faces of a structured zone"
                )

    def _add_arrays(self, mesh: Mesh, point_arrays: Fields, cell_arrays: Fields) -> Mesh:
        component_names = dict(mesh.component_names)
        point_fields = _combine_components(point_arrays, self.physical_dimension, component_names)
        cell_fields = _combine_components(cell_arrays, self.physical_dimension, component_names)
        return replace(
            mesh,
            point_fields=mesh.point_fields | point_fields,
            cell_fields=cell_fields,
            component_names=component_names,
        )


def _read_condition_arrays(condition: Node) -> Iterator[tuple[str, np.ndarray]]:
    for data_set in condition.find_all("BCDataSet_t"):
        for data in data_set.find_all("BCData_t"):
            yield from ((node.name, node.read_array().ravel()) for node in data.find_all("DataArray_t"))


def _scatter_rows(arrays: Fields, name: str, row_count: int, rows: np.ndarray, values: np.ndarray) -> None:
    dtype = np.result_type(values, np.float32)
    arrays[name] = arrays[name].astype(dtype) if name in arrays else np.full(row_count, np.nan, dtype)
    arrays[name][rows] = values


def _combine_components(
    arrays: Mapping[str, np.ndarray], dimension: int, component_names: dict[str, tuple[str, ...]]
) -> Fields:
    """Combine VelocityX, VelocityY, ... into Velocity, and ReynoldsStressXX, ... into ReynoldsStress."""
    layouts = [FULL_TENSOR_NAMES, SYMMETRIC_TENSOR_NAMES, ("XX", "YY", "XY"), ("X", "Y", "Z"), ("X", "Y")]
    fields = dict(arrays)
    for labels in layouts if dimension < 3 else [layout for layout in layouts if "Z" in "".join(layout)]:
        for first in [name for name in fields if name.endswith(labels[0])]:
            prefix = first.removesuffix(labels[0])
            name = prefix.removesuffix("_")
            if name and name not in fields and all(prefix + label in fields for label in labels):
                columns = [fields.pop(prefix + label) for label in labels]
                if len(labels) == 2:
                    columns.append(np.zeros_like(columns[0]))
                fields[name] = np.column_stack(columns)
                component_names[name] = (*labels, "Z") if len(labels) == 2 else labels
    return fields
