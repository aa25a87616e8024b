"""Each baseline network's sizes and published training settings."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import Any, Literal, Self

from gnocli.bench.baselines.mesh_graph_net import MeshGraphNet, MeshGraphNetSettings
from gnocli.models import Network, Widths

NetworkSize = dict[str, int]
NetworkFactory = Callable[[Widths, bool, NetworkSize], Network]  # the flag enables gno's boundary inputs
Schedule = Callable[[int, float], float]  # of the step index and the elapsed fraction of the budget
ProblemKind = Literal["plane", "grid", "3d"]  # "grid" is a regular grid of any dimension


@dataclass(frozen=True)
class Baseline:
    title: str
    network_factory: NetworkFactory
    sizes: Sequence[NetworkSize]  # smallest first
    batch_size: int
    learning_rate_schedule: Schedule
    weight_decay: float = 0.0
    max_gradient_norm: float = math.inf
    beta1_schedule: Schedule = lambda step, fraction: 0.9
    uses_muon: bool = False  # for the matrices; the other parameters use AdamW
    uses_geometry: bool = False  # its published inputs describe the boundary; gno's inputs replace them
    takes_samples: bool = True  # it can train on samples of a mesh's nodes
    module: str | None = None  # the optional library that it imports
    overrides: Mapping[ProblemKind, Mapping[str, Any]] = field(default_factory=dict)  # of the fields above

    def select_settings(self, kind: ProblemKind) -> Self:
        """Return the baseline with its authors' settings for problems of this `kind`."""
        return replace(self, **self.overrides.get(kind, {}))


def _create_one_cycle(first: float, peak: float, last: float, warm_up_fraction: float = 0.3) -> Schedule:
    """Return torch's OneCycleLR as a function of the elapsed fraction: a cosine warm-up and decay."""

    def compute_value(step: int, fraction: float) -> float:
        end, end_fraction = (first, 0) if fraction < warm_up_fraction else (last, 1)
        distance = (fraction - warm_up_fraction) / (end_fraction - warm_up_fraction)
        return end + (peak - end) * (1 + math.cos(math.pi * distance)) / 2

    return compute_value


def _create_lazy_factory(name: str) -> NetworkFactory:
    """Defer the import of `name`, "module:Class", until a network is built, because its library is
    optional.
    """
    path = f"gnocli.bench.baselines.{name}"
    return lambda widths, geometry, size: resolve_name(path)(widths, geometry, **size)


def _list_sizes(names: str, *rows: Sequence[int]) -> list[NetworkSize]:
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


_TRANSFORMER_KEYS = "width layers heads slices expansion"
_SMALL_TRANSFORMERS = (32, 3, 2, 16, 2), (64, 4, 4, 32, 2), (96, 6, 4, 32, 2)

BASELINES = {
    # thuml/Transolver: Transolver_Elas.sh, Transolver_Darcy.sh on grids, and Car-Design-ShapeNetCar in 3D
    "transolver": Baseline(
        "Transolver",
        _create_lazy_factory("transformers:Transolver"),
        _list_sizes(
            _TRANSFORMER_KEYS, (32, 3, 2, 16, 1), (64, 4, 4, 32, 1), (96, 6, 4, 32, 1), (128, 8, 8, 64, 1)
        ),
        batch_size=1,
        learning_rate_schedule=_create_one_cycle(4e-5, 1e-3, 4e-9),
        beta1_schedule=_create_one_cycle(0.95, 0.85, 0.95),
        weight_decay=1e-5,
        max_gradient_norm=0.1,
        module="physicsnemo",
        overrides={
            "grid": {"batch_size": 4},
            "3d": {
                "sizes": _list_sizes(_TRANSFORMER_KEYS, *_SMALL_TRANSFORMERS, (256, 8, 8, 32, 2)),
                "learning_rate_schedule": _create_one_cycle(4e-5, 1e-3, 4e-8),
                "weight_decay": 0.0,
                "max_gradient_norm": math.inf,
            },
        },
    ),
    # vpuri3/FLARE.py: pdebench/config.py, and run_flarepp_standard.sh for elasticity, Darcy flow and
    # DrivAerML
    "flare": Baseline(
        "FLARE++",
        _create_lazy_factory("transformers:FlarePlusPlus"),
        _list_sizes(_TRANSFORMER_KEYS, *_SMALL_TRANSFORMERS, (128, 8, 8, 64, 2)),
        batch_size=2,
        learning_rate_schedule=_create_one_cycle(1e-7, 1e-3, 1e-11, 0.1),
        beta1_schedule=_create_one_cycle(0.95, 0.85, 0.95, 0.1),
        weight_decay=1e-5,
        max_gradient_norm=1.0,
        module="physicsnemo",
        overrides={
            "grid": {"sizes": _list_sizes(_TRANSFORMER_KEYS, *_SMALL_TRANSFORMERS, (128, 8, 8, 128, 2))},
            "3d": {
                "sizes": _list_sizes(_TRANSFORMER_KEYS, *_SMALL_TRANSFORMERS, (128, 4, 8, 64, 2)),
                "batch_size": 1,
                "weight_decay": 1e-2,
            },
        },
    ),
    # NVIDIA/physicsnemo, external_aerodynamics/transformer_models: the rate halves every 100 of 501 epochs
    "geotransolver": Baseline(
        "GeoTransolver",
        _create_lazy_factory("transformers:GeoTransolver"),
        _list_sizes(
            f"{_TRANSFORMER_KEYS} scales",
            (32, 3, 2, 16, 2, 0),
            (64, 4, 4, 32, 2, 1),
            (128, 8, 8, 64, 2, 2),
            (256, 20, 8, 128, 2, 4),
        ),
        batch_size=1,
        learning_rate_schedule=lambda step, fraction: 1e-3 * 0.5 ** int(5 * fraction),
        weight_decay=1e-4,
        uses_muon=True,
        uses_geometry=True,
        module="physicsnemo",
    ),
    # google-deepmind/deepmind-research, meshgraphnets. The decay is not rescaled to the budget:
    # over minutes, that would leave the learning rate too low.
    "meshgraphnet": Baseline(
        "MeshGraphNet",
        lambda widths, geometry, size: MeshGraphNet(
            MeshGraphNetSettings.model_validate({**size, "geometry": geometry}), widths
        ),
        _list_sizes("width layers", (24, 3), (32, 6), (64, 10), (128, 15)),
        batch_size=2,
        learning_rate_schedule=lambda step, fraction: 1e-4 * 0.1 ** (step / 5e6) + 1e-6,
        uses_geometry=True,
    ),
    # neuraloperator, Darcy flow: the rate halves every 60 of 300 epochs
    "fno": Baseline(
        "FNO",
        _create_lazy_factory("neural_operators:Fno"),
        _list_sizes("width modes", (16, 12), (24, 16), (32, 16), (64, 32)),
        batch_size=16,
        learning_rate_schedule=lambda step, fraction: 5e-3 * 0.5 ** int(5 * fraction),
        weight_decay=1e-4,
        takes_samples=False,
        module="neuralop",
    ),
    # neuraloperator, cars: the rate halves every 50 of 300 epochs
    "gino": Baseline(
        "GINO",
        _create_lazy_factory("neural_operators:Gino"),
        _list_sizes("width resolution", (16, 16), (24, 24), (32, 32), (64, 32)),
        batch_size=1,
        learning_rate_schedule=lambda step, fraction: 1e-3 * 0.5 ** int(6 * fraction),
        weight_decay=1e-4,
        uses_geometry=True,
        takes_samples=False,  # each sample would need its own neighbour searches
        module="neuralop",
    ),
}
