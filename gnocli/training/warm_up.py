"""Calls on tiny synthetic inputs, which compile the kernels that a command needs after reading cases."""

import numpy as np
import torch

from gnocli.data.batch import EncodedCase, MeshTensors
from gnocli.data.shape_features import WINDOW_RADII, Resolution, ShapeFeatures
from gnocli.graphs import Graph
from gnocli.meshes.surfaces.simplices import compute_areas
from gnocli.meshes.surfaces.surface import Surface, SurfaceFrame
from gnocli.models import Widths, build_network
from gnocli.recipe.kinds import LocalGlobal
from gnocli.surrogate.uncertainty.local_features import compute_local_features
from gnocli.training.optimiser import Soap
from gnocli.training.step import TrainingStep

_NODE_COUNT = 64
_WIDTHS = Widths(points=2, inputs=1, geometry=1, outputs=1, lattice=((1.0, 0.0), (0.0, 1.0)))


def warm_up_kernels() -> None:
    """Start with the kernels that most commands need."""
    _take_step(local_layers=0, modes=0)
    _describe_triangle()
    _take_step(local_layers=1, modes=4)


def _take_step(local_layers: int, modes: int) -> None:
    points = torch.rand(_NODE_COUNT, _WIDTHS.points)
    values = torch.rand(_NODE_COUNT, 1)
    weights = torch.full((_NODE_COUNT,), 1 / _NODE_COUNT)
    nodes = torch.arange(_NODE_COUNT)
    graph = Graph.from_edges(nodes.roll(1), nodes, _NODE_COUNT, points / 2, weights)
    mesh_tensors = MeshTensors(np.arange(_NODE_COUNT), points, values, weights, graph)
    case = EncodedCase(mesh_tensors, values, values, torch.ones(1, 1))
    settings = LocalGlobal(
        kind="local-global", members=1, width=32, hidden=32, layers=1, local_layers=local_layers, modes=modes
    )
    network = build_network(settings, _WIDTHS)
    TrainingStep(network, Soap(network.parameters())).train_batch([case], 1e-3)


def _describe_triangle() -> None:
    corners = np.eye(3)[None]
    surface = Surface("a triangle", 2, corners, compute_areas(corners))
    bounds = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)
    frame = SurfaceFrame((), (), 2, (0, 1, 2), "shell", bounds, bounds, 1.0, 0.0, (0.0, 0.0, 0.0))
    features = ShapeFeatures(surface, frame, Resolution(0.01, 0.0, WINDOW_RADII[0]))
    features.sample_senders(_NODE_COUNT)
    compute_local_features(features.quadrature, surface.bounds, frame)
