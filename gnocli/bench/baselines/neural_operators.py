"""FNO (Li et al., 2021) and GINO (Li et al., 2023), as the neuraloperator library builds them."""

# B cases on one mesh, n nodes, C channels, d coordinates

from collections.abc import Iterator
from importlib.util import find_spec
from itertools import pairwise

import numpy as np
import torch
from neuralop.layers.spectral_convolution import SpectralConv
from neuralop.models import FNO, GINO
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization

from gnocli.data.digests import compute_digest
from gnocli.graphs import Batch
from gnocli.models import Network, Widths
from gnocli.nn.spectral import find_grid


class Fno(Network):
    reads_graph = False

    def __init__(self, widths: Widths, use_geometry: bool, width: int, modes: int) -> None:
        super().__init__()
        self.use_geometry = use_geometry
        self.grids: dict[str, tuple[list[int], Tensor]] = {}
        in_channels = widths.points + widths.inputs + use_geometry * widths.geometry
        # The features include the coordinates, so the library's positional embedding is disabled.
        self.fno = FNO(
            (modes,) * widths.points,
            in_channels,
            widths.outputs,
            width,
            positional_embedding=None,
            norm="group_norm",
        )
        _reparametrise_as_real_matrices(self.fno)

    def forward(self, batch: Batch) -> Tensor:
        outputs = []
        for key, points, features in _iterate_meshes(batch, self.use_geometry):
            if key not in self.grids:
                self.grids[key] = find_grid(points)
            shape, grid_indices = self.grids[key]
            grid_output = self.fno(features[:, grid_indices.argsort()].mT.unflatten(2, shape))
            outputs.append(grid_output.flatten(2).mT.index_select(1, grid_indices).flatten(0, 1))
        return torch.cat(outputs)


class Gino(Network):
    """The latent grid fills the unit box, and each latent node has its distance to the mesh as a feature."""

    reads_graph = False

    def __init__(self, widths: Widths, use_geometry: bool, width: int, resolution: int) -> None:
        super().__init__()
        self.use_geometry = use_geometry
        self.distances: dict[str, Tensor] = {}
        d = widths.points
        in_channels = d + widths.inputs + use_geometry * widths.geometry
        radius = (1.5 if d < 3 else 1.1) / (resolution - 1)
        grid = torch.meshgrid(*[torch.linspace(0, 1, resolution)] * d, indexing="ij")
        self.latent = nn.Buffer(torch.stack(grid, -1)[None], persistent=False)
        self.gino = GINO(
            in_channels,
            widths.outputs,
            latent_feature_channels=d + 1,
            gno_coord_dim=d,
            in_gno_radius=radius,
            out_gno_radius=radius,
            in_gno_pos_embed_type="nerf",
            out_gno_pos_embed_type="nerf",
            gno_embed_channels=6,
            in_gno_channel_mlp_hidden_layers=[width],
            out_gno_channel_mlp_hidden_layers=[2 * width, width],
            gno_weighting_function="half_cos",
            gno_use_open3d=False,
            gno_use_torch_scatter=find_spec("torch_scatter") is not None,
            fno_in_channels=in_channels,
            fno_n_modes=(min(resolution // 2, 16),) * d,
            fno_hidden_channels=width,
            fno_norm="group_norm",
        )
        for block in (self.gino.gno_in, self.gino.gno_out):
            block.neighbor_search = _CachedSearch(block.neighbor_search)
        _reparametrise_as_real_matrices(self.gino)

    def forward(self, batch: Batch) -> Tensor:
        outputs = []
        for key, points, features in _iterate_meshes(batch, self.use_geometry):
            unit_points = (points[None] + 1) / 2
            if key not in self.distances:
                distances = KDTree(unit_points[0].cpu()).query(np.asarray(self.latent.cpu()))[0]
                self.distances[key] = points.new_tensor(10 * distances)[..., None]
            latent_features = torch.cat([self.latent, self.distances[key]], -1)
            outputs.append(
                self.gino(unit_points, self.latent, unit_points, features, latent_features).flatten(0, 1)
            )
        return torch.cat(outputs)


class _CachedSearch(nn.Module):
    """Caches the neighbour search that the library repeats at every step, because gno builds graphs once."""

    def __init__(self, search: nn.Module) -> None:
        super().__init__()
        self.search = search
        self.cache: dict[str, dict[str, Tensor]] = {}

    def forward(self, data: Tensor, queries: Tensor, radius: float) -> dict[str, Tensor]:
        if (key := compute_digest(data.cpu().numpy(), queries.cpu().numpy())) not in self.cache:
            self.cache[key] = self.search(data, queries, radius)
        return self.cache[key]


def _iterate_meshes(batch: Batch, use_geometry: bool) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Yield each mesh's hash, its points [n, d] and its cases' features [B, n, C]."""
    features = torch.cat([batch.points, batch.inputs, *[batch.geometry] * use_geometry], 1)
    for start, stop in pairwise(batch.offsets[:2] if batch.shared_mesh else batch.offsets):
        points = batch.points[start:stop]
        case_features = features.unflatten(0, (-1, stop)) if batch.shared_mesh else features[None, start:stop]
        yield compute_digest(points.cpu().numpy()), points, case_features


class _Complex(nn.Module):
    """[C, C', modes...] complex, stored as real [modes..., 2, C, C']."""

    def forward(self, stored: Tensor) -> Tensor:
        return torch.complex(*stored.unbind(-3)).movedim((-2, -1), (0, 1))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor]:  # torch lets only a tuple change the dtype
        return (torch.stack([weight.real, weight.imag]).movedim((0, 1, 2), (-3, -2, -1)).contiguous(),)


class _Pointwise(nn.Module):
    """A convolution of width 1, stored as a matrix."""

    def forward(self, stored: Tensor) -> Tensor:
        return stored[..., None]

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight[..., 0].clone()


def _reparametrise_as_real_matrices(network: nn.Module) -> None:
    """Store the same weights in the shapes that SOAP preconditions best."""
    for module in list(network.modules()):
        if isinstance(module, SpectralConv):
            module.weight = nn.Parameter(module.weight.to_tensor().detach())  # out of tensorly's wrapper
            register_parametrization(module, "weight", _Complex(), unsafe=True)
        elif isinstance(module, nn.Conv1d):
            register_parametrization(module, "weight", _Pointwise(), unsafe=True)
