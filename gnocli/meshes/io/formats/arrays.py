"""Meshes as named arrays in .npz and HDF5 files. An array's shape tells its axes and its location."""

# C cases, T times, P points, M cells

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gnocli.errors import InputError, join_names, match_name, prefix_errors, suggest_name
from gnocli.meshes.io.array_files import ArrayLayout, add_selector, split_selector
from gnocli.meshes.io.blocks import Block, OpenedFile
from gnocli.meshes.io.discovery import get_natural_sort_key
from gnocli.meshes.io.formats.array_cells import CELL_SIZES, build_cells
from gnocli.meshes.io.formats.array_stores import Store, StoredArray, open_store
from gnocli.meshes.mesh import Mesh, create_empty_cells

_POINT_NAMES = ["points", "mesh_pos", "coordinates", "coords", "coord", "vertices", "verts", "nodes"]
_POINT_NAMES += ["node_coords", "node_pos", "pos", "positions", "position", "xyz", "xy"]
_TYPES_BY_NAME = {"tets": "tetra", "tetra": "tetra", "tetrahedra": "tetra", "hexahedra": "hexahedron"}
_TYPES_BY_NAME |= {"triangles": "triangle", "tris": "triangle", "quads": "quad"}
_CELL_NAMES = ["cells", "connectivity", "conn", "elements", "elems", *_TYPES_BY_NAME, "faces", "face"]
_TIME_NAMES = ["times", "time", "timesteps", "time_steps"]
_SPLIT_NAME = re.compile(r"(train|test|val|valid|validation|split)(_.*)?", re.IGNORECASE)
_CELL_FIELD_NAME = re.compile(r"(^|/)(cell|elem|face)", re.IGNORECASE)
_FIELD_PREFIX = re.compile(r"field_|(fields|point_data|cell_data)/")
_MAX_COMPONENTS = 9
_MAX_PARAMETERS = 64  # in one array


def open_arrays(path: Path, layout: ArrayLayout) -> OpenedFile:
    with _open_case(path, layout) as (arrays, _):
        times = arrays.read_times()

    def load_step(step: int) -> list[Block]:
        with _open_case(path, layout) as (arrays, case_index):
            return [Block((), arrays.read_mesh(case_index, step))]

    return OpenedFile(times, load_step)


def read_parameters(path: Path, layout: ArrayLayout) -> dict[str, float]:
    with _open_case(path, layout) as (arrays, case_index):
        return arrays.read_parameters(case_index)


def list_cases(path: Path, layout: ArrayLayout) -> list[Path]:
    """Return the cases that `path` denotes; none if the file has no coordinates."""
    file, selector = split_selector(path)
    with open_store(file) as store, prefix_errors(path):
        groups = _split_groups(store)
        names = [name for name, group in groups.items() if _find_points(group, layout)]
        # Groups that share the root's mesh are cases only if they differ by a number.
        has_shared_mesh = _find_points({key: store[key] for key in store if "/" not in key}, layout)
        if len(names) < 2 or (has_shared_mesh and len({re.sub(r"\d+", "", name) for name in names}) > 1):
            if not _find_points(store, layout):
                return []
            case_count = _CaseArrays(store, layout).case_count
            if case_count <= 1:
                return [path]
            names = list(map(str, range(case_count)))
        names.sort(key=lambda name: get_natural_sort_key(Path(name)))
        return [add_selector(file, name) for name in _select_names(store, names, selector)]


def _select_names(store: Store, names: list[str], selector: str) -> list[str]:
    """A selector is a case's name, an inclusive range of indices, or the name of an array of indices."""
    if not selector or selector in names:
        return [selector] if selector else names
    indices: Sequence[int] = []
    if bounds := re.fullmatch(r"(\d+)-(\d+)", selector):
        indices = range(int(bounds[1]), int(bounds[2]) + 1)
    elif selector in store and store[selector].kind in "iu" and len(store[selector].shape) == 1:
        indices = sorted(store[selector].read_values().tolist())
    if not indices or indices[0] < 0 or indices[-1] >= len(names):
        raise InputError(
            f'"{selector}" does not select among the cases {names[0]} to {names[-1]}; after "@", write one '
            "case, a range such as 0-9, or the name of an array of indices"
        )
    return [names[index] for index in indices]


@contextmanager
def _open_case(path: Path, layout: ArrayLayout) -> Iterator[tuple["_CaseArrays", int]]:
    file, selector = split_selector(path)
    with open_store(file, selector) as store, prefix_errors(path):
        groups = _split_groups(store)
        arrays = _CaseArrays(groups.get(selector, store), layout)
        index = "" if selector in groups else selector
        if index.isdecimal() and int(index) < arrays.case_count:
            yield arrays, int(index)
        elif not index and arrays.case_count <= 1:
            yield arrays, 0
        else:
            advice = f"select one, as in {add_selector(file, '0').name}" if arrays.case_count else 'omit "@"'
            raise InputError(f"the file's case count is {arrays.case_count or 1}; {advice}")


def _split_groups(store: Store) -> dict[str, Store]:
    """Return each top-level group's arrays, with those of the root, which all groups share."""
    shared = {name: array for name, array in store.items() if "/" not in name}
    groups: dict[str, Store] = {}
    for name, array in store.items():
        group, _, member = name.partition("/")
        if member:
            groups.setdefault(group, dict(shared))[member] = array
    return groups


def _find_array(store: Store, usual_names: Sequence[str], ranks: Sequence[int]) -> str | None:
    """Return the array with the first of `usual_names`, in any group."""
    for usual_name in usual_names:
        names = [
            name
            for name, array in store.items()
            if name.rpartition("/")[2].casefold() == usual_name and len(array.shape) in ranks
        ]
        if len(names) > 1:
            raise InputError(f"has the arrays {join_names(names)}; name one of them in data.arrays")
        if names:
            return names[0]
    return None


def _find_points(store: Store, layout: ArrayLayout) -> list[str]:
    """Return the array of coordinates, or one array for each axis; none if there are no such arrays."""
    if layout.points:
        names = [match_name(name, store) for name in layout.points.split(",")]
        return list(filter(None, names)) if all(names) else []
    if name := _find_array(store, _POINT_NAMES, (2, 3)):
        return [name]
    axes = list(filter(None, (_find_array(store, [axis], (1,)) for axis in "xyz")))
    return axes if len(axes) > 1 else []


class _CaseArrays:
    """The role and the leading axes of each array. A case count or a time count of 0 means no such axis."""

    def __init__(self, store: Store, layout: ArrayLayout) -> None:
        self._store = store
        self._layout = layout
        self._point_names = _find_points(store, layout)
        if not self._point_names:
            shapes = [f"{name} {array.shape}" for name, array in store.items()]
            raise InputError(
                f"has no array {layout.points or 'with a usual name for coordinates'}; name one of "
                f"{join_names(shapes, 12)} in data.arrays.points, or give the .xdmf file that describes it"
            )
        self._cell_name = self._resolve_name("cells", layout.cells, _CELL_NAMES, (2, 3))
        self._time_name = self._resolve_name("times", layout.times, _TIME_NAMES, (1,))
        shape = store[self._point_names[0]].shape
        if len(self._point_names) > 1:
            self._check_axis_arrays(shape)
            shape = (*shape, len(self._point_names))
        elif len(shape) == 1:
            shape = (*shape, 1)
        self._are_points_transposed = shape[-1] > 3
        *self._point_axes, self._point_count, dimension = _transpose_shape(shape, shape[-1] > 3)
        if dimension > 3:
            raise InputError(f"{self._point_names[0]} has the shape {shape}; expected [points, 2 or 3]")
        self._cell_count = -1
        if self._cell_name:
            shape = store[self._cell_name].shape
            self._are_cells_transposed = shape[-1] not in CELL_SIZES and shape[-2] in CELL_SIZES
            self._cell_count = _transpose_shape(shape, self._are_cells_transposed)[-2]
        self._data_names = [
            name
            for name, array in store.items()
            if array.kind in "biuf"
            and name not in (*self._point_names, self._cell_name, self._time_name)
            and not _SPLIT_NAME.fullmatch(name)
        ]
        self._time_count = store[self._time_name].shape[0] if self._time_name else 0
        self.case_count = self._count_cases()
        if layout.first_axis == "times" and not self._time_count:
            self._time_count = self.case_count
            self.case_count = 0

    def read_times(self) -> list[float]:
        if not self._time_name:
            return list(map(float, range(self._time_count)))
        times = self._store[self._time_name].read_values().astype(float)
        if (np.diff(times) <= 0).any():
            raise InputError(f"the times in {self._time_name} do not increase; sort the steps, or rename it")
        return times.tolist()

    def read_mesh(self, case_index: int, step: int) -> Mesh:
        def read_array(name: str, leading_shape: Sequence[int]) -> np.ndarray:
            indices = self._list_indices(case_index, step).get(tuple(leading_shape))
            if indices is None:
                raise InputError(f"the shape {self._store[name].shape} of {name} fits no other array")
            return self._store[name].read_values(*indices)

        columns = [read_array(name, self._point_axes) for name in self._point_names]
        points = np.column_stack(columns) if columns[0].ndim == 1 else columns[0]
        points = points.T if self._are_points_transposed else points
        if points.shape[1] < 3:
            points = np.pad(points, ((0, 0), (0, 3 - points.shape[1])))
        points = np.ascontiguousarray(points, points.dtype if points.dtype.kind == "f" else float)
        cells = create_empty_cells()
        if self._cell_name and self._cell_count:
            connectivity = read_array(self._cell_name, self._store[self._cell_name].shape[:-2])
            connectivity = connectivity.T if self._are_cells_transposed else connectivity
            cells = build_cells(connectivity, points, self._read_type_name(connectivity.shape[1]))
        mesh = Mesh("", points, cells)
        for name in self._data_names:
            if located := self._locate_field(name):
                leading_shape, is_on_cells, is_transposed = located
                values = read_array(name, leading_shape)
                values = (values.T if is_transposed else values).reshape(values.shape[is_transposed], -1)
                short_name = _FIELD_PREFIX.sub("", name, count=1) if _FIELD_PREFIX.match(name) else name
                fields = mesh.cell_fields if is_on_cells else mesh.point_fields
                fields[name if short_name in self._store else short_name] = np.ascontiguousarray(
                    values[:, 0] if values.shape[1] == 1 else values
                )
        return mesh

    def read_parameters(self, case_index: int) -> dict[str, float]:
        """Return the scalars of one case. Those of a vector NAME are NAME_1, NAME_2, ..., unless named."""
        parameters: dict[str, float] = {}
        for name in self._data_names:
            shape = self._store[name].shape
            indices = (case_index,) if self.case_count and shape[:1] == (self.case_count,) else ()
            shape = shape[len(indices) :]
            if len(shape) > 1 or math.prod(shape) > _MAX_PARAMETERS or (shape and self._locate_field(name)):
                continue
            values = self._store[name].read_values(*indices).astype(float).ravel().tolist()
            labels = [f"{name}_{index + 1}" for index in range(len(values))] if len(values) > 1 else [name]
            if stored_labels := self._find_labels(name):
                labels = stored_labels.read_texts()
            parameters |= dict(zip(labels, values, strict=False))
        return parameters

    def _find_labels(self, name: str) -> StoredArray | None:
        """Return the names of a vector's scalars, such as `param_names` for `params`."""
        shape = self._store[name].shape
        for key in f"{name}_names", f"{name.removesuffix('s')}_names":
            labels = self._store.get(key)
            if labels and labels.shape == shape[-1:] and shape[:-1] != (self._point_count,):
                return labels if len(shape) < 3 else None
        return None

    def _resolve_name(
        self, key: str, name: str | None, usual_names: Sequence[str], ranks: Sequence[int]
    ) -> str | None:
        if name is None:
            return _find_array(self._store, usual_names, ranks)
        choices = [choice for choice, array in self._store.items() if len(array.shape) in ranks]
        if (match := match_name(name, choices)) is None:
            raise InputError(f'has no array "{name}" for data.arrays.{key}; {suggest_name(name, choices)}')
        return match

    def _check_axis_arrays(self, shape: tuple[int, ...]) -> None:
        """A grid's axes of equal length would otherwise be read as the coordinates of scattered points."""
        is_grid = any(self._store[name].shape != shape for name in self._point_names) or (
            len(shape) == 1 and any(array.shape[-2:] == shape * 2 for array in self._store.values())
        )
        if is_grid:
            raise InputError(
                f"{join_names(self._point_names)} are the axes of a grid; store the coordinates of every "
                "point as points [P, 2 or 3], and each field as [P]"
            )

    def _count_cases(self) -> int:
        """Return the length of the axis that precedes the times, the points or the cells."""
        row_counts = self._point_count, self._cell_count
        shapes = [(*self._point_axes, self._point_count)]
        shapes += [self._store[name].shape for name in self._data_names if not self._find_labels(name)]
        counts = set()
        for shape in shapes:
            if len(shape) > 2 and shape[1] == self._time_count and shape[2] in row_counts:
                counts.add(shape[0])
            elif len(shape) > 1 and shape[1] in row_counts and shape[0] != self._time_count:
                has_components = shape[0] in row_counts and math.prod(shape[1:]) <= _MAX_COMPONENTS
                has_components &= not self._layout.first_axis
                if not has_components and math.prod(shape[2:]) <= _MAX_COMPONENTS:
                    counts.add(shape[0])
        if self._layout.first_axis == "components" and not self._point_axes:
            return 0
        counts = counts - {1} or counts
        if self._point_axes and self._point_axes[0] in counts:
            return self._point_axes[0]
        if len(counts) > 1 or (counts & {2, 3} and not self._layout.first_axis):
            raise InputError(
                f"arrays have a first axis of length {join_names(list(map(str, sorted(counts))))} before "
                "the points, which is ambiguous; give them one length, and set data.arrays.first_axis to "
                "cases, times or components"
            )
        return max(counts, default=0)

    def _list_indices(self, case_index: int, step: int) -> dict[tuple[int, ...], tuple[int, ...]]:
        """Return the indices to read for each possible leading shape. An axis of length 1 is shared."""
        return {
            (self.case_count, self._time_count): (case_index, step),
            (self._time_count,): (step,),
            (self.case_count,): (case_index,),
            (1,): (0,),
            (): (),
        }

    def _locate_field(self, name: str) -> tuple[tuple[int, ...], bool, bool] | None:
        """Return the leading shape, whether it is on cells, and whether its components come first."""
        shape = self._store[name].shape
        if self._find_labels(name):
            return None
        locations = [(self._point_count, False), (self._cell_count, True)]
        for row_count, is_on_cells in locations[:: -1 if _CELL_FIELD_NAME.search(name) else 1]:
            for leading_shape in self._list_indices(0, 0):
                rank = len(leading_shape)
                is_match = shape[: rank + 1] == (*leading_shape, row_count)
                if is_match and 0 < math.prod(shape[rank + 1 :]) <= _MAX_COMPONENTS:
                    return leading_shape, is_on_cells, False
            if self._layout.first_axis == "components" and shape[1:] == (row_count,):
                return (), is_on_cells, True
        return None

    def _read_type_name(self, size: int) -> str | None:
        stored = self._store.get("cell_type")
        if self._layout.cell_type is None and stored and stored.kind in "SUO" and not stored.shape:
            return stored.read_texts()[0]
        name = (self._cell_name or "").rpartition("/")[2].casefold()
        implied = "quad" if name in ("face", "faces") else _TYPES_BY_NAME.get(name)
        return self._layout.cell_type or (implied if size == 4 else None)


def _transpose_shape(shape: tuple[int, ...], is_transposed: bool) -> tuple[int, ...]:
    return (*shape[:-2], shape[-1], shape[-2]) if is_transposed else shape
