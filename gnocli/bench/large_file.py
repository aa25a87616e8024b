"""The time to read and preprocess one large mesh, with VTK's reader as the baseline."""

from pathlib import Path

import numpy as np

from gnocli.bench.measure import CPU, Job, Timing, time_jobs
from gnocli.data.coordinates import CoordinateFrame
from gnocli.data.loading import ReadOptions, load_case
from gnocli.data.mesh_graphs import extract_node_set
from gnocli.graphs.adaptive_radius import build_graph
from gnocli.graphs.scale import choose_scale
from gnocli.meshes.geometry.features import compute_geometry
from gnocli.meshes.io.read import read_mesh


def write_bent_duct(path: Path, nodes_per_side: int, angle: float = 1.0, with_outputs: bool = True) -> None:
    """Write a hexahedral duct bent by `angle` radians, with the input field `source` and outputs U and p."""
    import pyvista

    axes = [np.linspace(start, stop, nodes_per_side) for start, stop in ((1, 2), (0, angle), (0, 1))]
    radius, azimuth, z = np.meshgrid(*axes, indexing="ij")
    grid = pyvista.StructuredGrid(radius * np.cos(azimuth), radius * np.sin(azimuth), z)
    duct = grid.cast_to_unstructured_grid()
    duct["source"] = np.sin(4 * angle * duct.points[:, 2])
    if with_outputs:
        duct["U"] = np.sin(3 * duct.points)
        duct["p"] = np.cos(duct.points @ [1.0, 2.0, 3.0]) + angle * duct["source"]
    duct.save(path)


def time_large_file(cell_count: int, directory: Path) -> dict[str, Timing]:
    """Return the timings of VTK's reader, of gno's reading and geometry, and of graph construction."""
    import pyvista

    path = directory / f"duct_{cell_count}.vtu"
    write_bent_duct(path, round(cell_count ** (1 / 3)) + 1)
    read_options = ReadOptions()
    case = load_case(path, read_options)
    node_set = extract_node_set(case, read_options)
    frame = CoordinateFrame.from_cases([case])
    scale = choose_scale([node_set])
    jobs: dict[str, Job] = {
        "VTK's reader": lambda: pyvista.read(path),
        "reading, geometry and boundary inputs": lambda: frame.compute_geometry_features(
            compute_geometry(read_mesh(path)), scale.radius, np.arange(len(node_set.weights))
        ),
        "the graph": lambda: build_graph(node_set.reorder_nodes(node_set.compute_morton_order()), scale),
    }
    return time_jobs(jobs, CPU, seconds=0, rounds=3)
