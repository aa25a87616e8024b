"""Transolver, FLARE++ and GeoTransolver, as NVIDIA's PhysicsNeMo library builds them."""

# B cases of one size, n nodes of a case, C channels

import sys
from contextlib import redirect_stdout
from threading import Lock
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from gnocli.graphs import Batch
from gnocli.graphs.padding import count_case_rows
from gnocli.models import Network, Widths

with redirect_stdout(sys.stderr):  # importing Warp prints a banner, which would corrupt `--json`
    from physicsnemo.models import flare, geotransolver, transolver

# GeoTransolver's ball queries; a size with s scales uses the first s.
_RADII = [0.05, 0.25, 1.0, 2.5]
_NEIGHBOUR_COUNTS = [8, 32, 64, 128]
_WARP_LOCK = Lock()


class _PointTransformer(Network):
    """The library's models have no mask, so cases of different sizes are separate calls."""

    reads_graph = False

    def __init__(self, widths: Widths, use_geometry: bool, **size: int) -> None:
        super().__init__()
        self.use_geometry = use_geometry
        self.model = self._build_model(
            widths,
            functional_dim=widths.inputs + use_geometry * widths.geometry,
            out_dim=widths.outputs,
            n_hidden=size.pop("width"),
            n_layers=size.pop("layers"),
            n_head=size.pop("heads"),
            slice_num=size.pop("slices"),
            mlp_ratio=size.pop("expansion"),
            use_te=False,
            **size,
        )

    def _build_model(self, widths: Widths, **options: Any) -> Any:
        raise NotImplementedError

    def _predict_cases(self, points: Tensor, inputs: Tensor, features: Tensor) -> Tensor:
        """All tensors are [B, n, C]. `features` is `inputs`, followed by any boundary inputs."""
        return self.model(features, points)

    def forward(self, batch: Batch) -> Tensor:
        features = torch.cat([batch.inputs, *[batch.geometry] * self.use_geometry], 1)
        tensors = batch.points, batch.inputs, features
        sizes = count_case_rows(batch.offsets)
        if len(set(sizes)) == 1:
            stacked = (tensor.unflatten(0, (len(sizes), sizes[0])) for tensor in tensors)
            return self._predict_cases(*stacked).flatten(0, 1)
        cases = zip(*(tensor[None].split(sizes, 1) for tensor in tensors), strict=True)
        return torch.cat([self._predict_cases(*case)[0] for case in cases])


class Transolver(_PointTransformer):
    def _build_model(self, widths: Widths, **options: Any) -> Any:
        return transolver.Transolver(embedding_dim=widths.points, **options)


class FlarePlusPlus(_PointTransformer):
    def _build_model(self, widths: Widths, **options: Any) -> Any:
        return flare.FLAREPlusPlus(embedding_dim=widths.points, **options)


class _LockedQuery(nn.Module):
    """Runs one ball query at a time: gno trains on several threads, and Warp loads kernels into global
    state.
    """

    def __init__(self, query: nn.Module) -> None:
        super().__init__()
        self.query = query

    def forward(self, *points: Tensor) -> tuple[Tensor, Tensor]:
        with _WARP_LOCK:
            return self.query(*points)


class GeoTransolver(_PointTransformer):
    """The geometry is the case's nodes. The global token is the mean input, which includes the parameters."""

    def _build_model(self, widths: Widths, **options: Any) -> Any:
        scale_count = options.pop("scales")
        options["functional_dim"] += widths.points
        model = geotransolver.GeoTransolver(
            geometry_dim=3,
            global_dim=widths.inputs or None,
            include_local_features=scale_count > 0,
            radii=_RADII[:scale_count],
            neighbors_in_radius=_NEIGHBOUR_COUNTS[:scale_count],
            n_hidden_local=options["n_hidden"] // 8,
            **options,
        )
        for extractor in model.context_builder.local_extractors or ():
            for processor in extractor.processors:
                processor.bq_warp = _LockedQuery(processor.bq_warp)
        return model

    def _predict_cases(self, points: Tensor, inputs: Tensor, features: Tensor) -> Tensor:
        positions = pad(points, (0, 3 - points.shape[2]))  # the ball query needs three coordinates
        global_token = inputs.mean(1, keepdim=True) if inputs.shape[2] else None
        return self.model(torch.cat([points, features], 2), positions, global_token, positions)
