"""The mesh, fields and parameters that the solver of an example problem returns."""

from dataclasses import dataclass, field

import numpy as np

from gnocli.meshes.mesh import Cells, Mesh

# (dimension, corners) to VTK's code for a triangle, a quadrilateral and a tetrahedron
CELL_TYPES = {(2, 3): 5, (2, 4): 9, (3, 4): 10}


@dataclass(frozen=True, eq=False)
class Solution:
    points: np.ndarray  # [P, 2 or 3]
    cells: np.ndarray  # [M, corners]
    fields: dict[str, np.ndarray]  # [P] or [P, dimension]
    parameters: dict[str, float] = field(default_factory=dict)

    def to_mesh(self, source: str) -> Mesh:
        cell_count, corner_count = self.cells.shape
        types = np.full(cell_count, CELL_TYPES[self.points.shape[1], corner_count], np.uint8)
        cells = Cells(types, np.arange(cell_count + 1) * corner_count, self.cells.astype(np.int64).ravel())
        fields = {name: _pad_to_3d(values).astype(np.float32) for name, values in self.fields.items()}
        return Mesh(source, _pad_to_3d(self.points), cells, fields)


def build_grid_solution(fields: dict[str, np.ndarray]) -> Solution:
    """Put fields indexed [y, x] on a grid of quadrilaterals that includes the square's edges."""
    grid_size = len(next(iter(fields.values())))
    axis = np.linspace(0, 1, grid_size)
    first_corners = np.arange(grid_size * grid_size).reshape(grid_size, grid_size)[:-1, :-1].reshape(-1, 1)
    points = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    cells = first_corners + [0, 1, grid_size + 1, grid_size]
    return Solution(points, cells, {name: values.ravel() for name, values in fields.items()})


def _pad_to_3d(values: np.ndarray) -> np.ndarray:
    """Give plane vectors a third component, as ParaView expects."""
    return values if values.ndim == 1 else np.pad(values, ((0, 0), (0, 3 - values.shape[1])))
