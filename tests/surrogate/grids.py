"""Structured meshes, and an OOD detector that needs no trained network."""

from dataclasses import replace

import meshio
import numpy as np

from gnocli.data.encoding import fit_encoding
from gnocli.data.loading import ReadOptions, build_loaded_case
from gnocli.data.variables import Variable
from gnocli.meshes.io.read import convert_to_mesh
from gnocli.surrogate.uncertainty.ood import OodDetector


def make_grid(counts, transform=lambda points: points, is_removed=None):
    """Quads or hexahedra on the unit box. `is_removed` selects cells by their centres before `transform`."""
    shape = np.add(counts, 1)
    points = np.indices(shape).reshape(len(shape), -1).T / counts
    origins = np.indices(counts).reshape(len(shape), -1).T
    corners = [[0, 0], [1, 0], [1, 1], [0, 1]]
    if len(shape) == 3:
        corners = [[*corner, layer] for layer in (0, 1) for corner in corners]
    cells = np.ravel_multi_index((origins[:, None] + corners).T, shape).T
    if is_removed:
        cells = cells[~is_removed(*points[cells].mean(1).T)]
    rows, cells = np.unique(cells, return_inverse=True)
    points = np.pad(transform(points[rows]), ((0, 0), (0, 3 - len(shape))))
    return meshio.Mesh(points, [("quad" if len(shape) == 2 else "hexahedron", cells)])


def make_ring(thickness=0.2, camber=0.05, column_count=40, growth=1.3):
    """An O-grid about a cambered ellipse of chord 2, whose far field is 40 chords wide."""
    angles = 2 * np.pi * np.arange(column_count) / column_count
    wall = np.cos(angles) + 1j * (thickness * np.sin(angles) + camber * np.sin(angles) ** 2)
    fractions = (growth ** np.arange(21) - 1) / (growth**20 - 1)
    points = (wall + fractions[:, None] * (40 * np.exp(1j * angles) - wall)).ravel()
    inner = np.arange(20 * column_count).reshape(20, -1)
    following = np.roll(inner, -1, axis=1)
    cells = np.stack([inner, inner + column_count, following + column_count, following], -1).reshape(-1, 4)
    return meshio.Mesh(np.c_[points.real, points.imag, 0 * points.real], [("quad", cells)])


def load_mesh(mesh, groups=None):
    converted = replace(convert_to_mesh(mesh), point_fields={"p": mesh.points[:, 0]}, groups=groups or {})
    return build_loaded_case([converted], ReadOptions())


def fit_ood_detector(cases, rows=None):
    """Return an OodDetector and its Encoding, for loaded cases and their parameters."""
    rows = rows or [{}] * len(cases)
    inputs = [Variable(name, "table") for name in rows[0]]
    encoding = fit_encoding(cases, rows, ReadOptions(), "auto", inputs, [Variable("p", "points")], [])
    return OodDetector.from_cases(list(zip(cases, rows, strict=True)), encoding), encoding
