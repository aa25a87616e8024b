"""The same mesh under another numbering."""

import meshio
import numpy as np


def renumber_mesh(mesh, seed):
    """Shuffle points and cells, and rotate polygons. Return the mesh and the old index of each new row."""
    generator = np.random.default_rng(seed)
    (block,) = mesh.cells
    point_order = generator.permutation(len(mesh.points))
    cell_order = generator.permutation(len(block.data))
    cells = np.argsort(point_order)[block.data[cell_order]]
    if block.type in ("triangle", "quad"):
        cells = np.roll(cells, seed + 1, axis=1)
    point_data = {name: values[point_order] for name, values in mesh.point_data.items()}
    cell_data = {name: [values[0][cell_order]] for name, values in mesh.cell_data.items()}
    renumbered = meshio.Mesh(mesh.points[point_order], [(block.type, cells)], point_data, cell_data)
    return renumbered, point_order, cell_order
