"""The settings that a recipe leaves open, chosen from the data, the budget and the device.

On a CPU no clock is read, so one recipe gives one network on one machine. An accelerator's speed is measured.
"""

import re
from dataclasses import dataclass
from typing import Any, Self

import torch

from gnocli.data.encoding import Encoding
from gnocli.data.spectral_analysis import SpectralProfile
from gnocli.errors import InputError, match_name
from gnocli.meshes.surfaces.surface import SurfaceFrame
from gnocli.recipe.kinds import LocalGlobal
from gnocli.recipe.quantities import Quantity
from gnocli.recipe.schema import MIN_SAMPLE_SIZE, Recipe, TrainingSettings
from gnocli.recipe.section import Section
from gnocli.recipe.symmetries import AXES_PATTERN, ENGINEERING, PSEUDO
from gnocli.surrogate.model import Surrogate
from gnocli.training.device.throughput import measure_node_rate
from gnocli.training.distributed import SINGLE_PROCESS, DistributedContext

LEARNING_RATE = 5e-3
FINE_TUNING_RATE_FACTOR = 0.3
_CPU_NODE_RATE = 3e5
_MIN_STEPS = 15_000  # that a budget should allow, before larger samples of a case are worth their time
# By the cases that the budget would pass through the middle size: width, hidden units, blocks
_NETWORK_SIZES = ((0, 32, 32, 3), (5_000, 48, 48, 4), (120_000, 48, 96, 4), (300_000, 64, 128, 5))
# Queries only read the tokens, and gain more from hidden units than from blocks.
_SHAPE_NETWORK_SIZES = ((0, 32, 64, 2), (5_000, 48, 128, 2), (400_000, 48, 128, 3), (1_500_000, 64, 192, 4))
# Both kinds go on to these, but to no more parameters than the training cases have nodes.
_LARGE_NETWORK_SIZES = ((3e6, 96, 192, 6), (6e6, 128, 256, 6), (3e7, 192, 384, 8), (1e8, 256, 512, 8))


@dataclass(frozen=True)
class Hardware:
    """What the devices of a run can afford."""

    node_rate: float  # nodes per second of one worker, at the middle size
    worker_count: int  # threads or devices, of all the processes
    batch_nodes: int  # of all the processes
    max_batch_size: int
    sample_size_range: tuple[int, int]
    shape_sample_size: int  # in a plane; a surface in space takes half as many again
    is_measured: bool

    @classmethod
    def from_device(cls, device: torch.device, context: DistributedContext = SINGLE_PROCESS) -> Self:
        """All processes take the measurement of rank zero, so that they choose the same network."""
        count = context.world_size
        if device.type == "cpu":
            thread_count = min(torch.get_num_threads(), 16)
            return cls(
                _CPU_NODE_RATE, count * thread_count, count * 2_000, count * 32, (4096, 65_536), 400, False
            )
        node_rate = context.broadcast_object(measure_node_rate(device))
        return cls(node_rate, count, count * 32_000, count * 32, (32_768, 262_144), 4000, True)


def choose_query_count(recipe: Recipe, frame: SurfaceFrame, hardware: Hardware) -> int:
    """Return how many senders and queries of a case a step reads, where the network reads the surface."""
    return recipe.training.nodes or hardware.shape_sample_size * (1 + frame.dim) // 2


def choose_sample_size(recipe: Recipe, node_count: int, hardware: Hardware, start: Surrogate | None) -> int:
    """Return how many nodes of a typical case a step reads."""
    model = recipe.model
    training = recipe.training
    scale = start.encoding.graph_scale if start and start.mesh_encoder.reads_graph else None
    if model.kind in ("pod", "fno") or getattr(model, "weights", None) == "sum":
        objection = "this model needs all of them"
    elif scale.min_sender_weight is None if scale else recipe.graph.radius != "auto":
        objection = "a radius given as a number needs all of them"
    else:
        objection = ""
    if objection and (training.nodes or node_count) < node_count:
        raise InputError(
            f"training.nodes: the cases have about {node_count:,} nodes, and {objection}; remove the key"
        )
    if objection or training.nodes:
        return min(training.nodes or node_count, node_count)
    min_size, sample_size = hardware.sample_size_range
    if training.minutes and isinstance(model, LocalGlobal):
        affordable = round(60 * training.minutes * hardware.node_rate / _MIN_STEPS)
        sample_size = min(max(affordable, min_size), sample_size)
    if (
        start and scale and scale.min_sender_weight
    ):  # a sparser sample would leave the model's neighbourhoods empty
        sample_size = max(sample_size, round(start.encoding.frame.measure / scale.min_sender_weight / 4))
    return sample_size if node_count > 2 * sample_size else node_count


def resolve_recipe(
    recipe: Recipe,
    encoding: Encoding,
    spectrum: SpectralProfile,
    case_count: int,
    node_count: int,
    sample_size: int,
    hardware: Hardware,
) -> Recipe:
    """Return the recipe with every open setting of training and of the default network filled in."""
    worker_count = hardware.worker_count
    batch_size = worker_count * max(1, round(hardware.batch_nodes / sample_size / worker_count))
    # A resumed run inherits `nodes`, so another measurement cannot change it.
    is_recorded = sample_size < node_count or encoding.shape or hardware.is_measured
    training = _fill_defaults(
        recipe.training,
        batch_size=min(batch_size, hardware.max_batch_size, case_count),
        learning_rate=(FINE_TUNING_RATE_FACTOR if recipe.training.start_from else 1) * LEARNING_RATE,
        nodes=max(sample_size, MIN_SAMPLE_SIZE) if is_recorded else None,
    )
    model = recipe.model
    if isinstance(model, LocalGlobal):
        if (model.modes or 0) > spectrum.resolved_mode_count and not training.start_from:
            raise InputError(
                f"model.modes: these meshes resolve only {spectrum.resolved_mode_count} Fourier modes, and "
                f"more would spoil predictions on finer ones; give at most that, or remove the key"
            )
        visit_count = estimate_case_visits(training, case_count, sample_size, hardware)
        model = _resolve_network(model, encoding, spectrum, visit_count, case_count, node_count)
    return recipe.model_copy(update={"model": model, "training": training})


def resolve_quantities(recipe: Recipe) -> dict[str, Quantity]:
    """What data.turns states about a field's components also holds for its quantities."""
    definitions = dict(recipe.quantities)
    for name, quantity in definitions.items():
        if quantity.component and (key := match_name(quantity.fields[0], recipe.data.turns)):
            rule = recipe.data.turns[key]
            axes = rule.removeprefix(PSEUDO).removeprefix(ENGINEERING)
            stated = {
                "component_order": axes if re.fullmatch(AXES_PATTERN, axes) else None,
                "shear_strain": "engineering" if rule.startswith(ENGINEERING) else None,
            }
            definitions[name] = quantity.model_copy(update=stated | quantity.model_dump(exclude_none=True))
    return definitions


def inherit_settings(recipe: Recipe, earlier: Recipe) -> Recipe:
    """Take the open settings from a run that is resumed, perhaps on a machine that would choose others."""
    training = _fill_defaults(
        recipe.training, **earlier.training.model_dump(include={"batch_size", "learning_rate", "nodes"})
    )
    training = _fill_defaults(training, mirrors=earlier.training.mirrors or ())
    model = recipe.model
    if type(model) is type(earlier.model) and not recipe.training.start_from:
        model = _fill_defaults(model, **dict(earlier.model))
        if isinstance(model, LocalGlobal):  # a run from before this key read the mesh
            model = _fill_defaults(model, senders="mesh")
    return recipe.model_copy(update={"model": model, "training": training})


def _resolve_network(
    model: LocalGlobal,
    encoding: Encoding,
    spectrum: SpectralProfile,
    visit_count: float,
    case_count: int,
    node_count: int,
) -> LocalGlobal:
    sizes = _SHAPE_NETWORK_SIZES if encoding.shape else _NETWORK_SIZES
    large_sizes = [
        size
        for size in _LARGE_NETWORK_SIZES
        if _estimate_parameter_count(*size[1:]) <= case_count * node_count
    ]
    _, width, hidden, layers = max(size for size in (*sizes, *large_sizes) if size[0] <= visit_count)
    if encoding.shape:
        model = _fill_defaults(model, senders="surface", local_layers=0, modes=0)
    # Local integrals earn their time where an input field is rough or the mesh is a curved surface.
    has_local = (
        spectrum.has_rough_field
        or encoding.frame.dim < len(encoding.frame.axes)
        or encoding.graph_scale.min_sender_weight is None
    )
    # With input fields, a wide network overfits long before the budget ends.
    if (spectrum.has_rough_field or spectrum.required_mode_count) and visit_count > 20 * case_count:
        width = min(width, 48)
        hidden = min(hidden, 48)
        layers = 6
    filled = _fill_defaults(
        model,
        senders="mesh",
        width=width,
        hidden=hidden * (model.width or width) // width,
        layers=layers,
        local_layers=(model.layers or layers) * has_local,
        modes=spectrum.required_mode_count,
    )
    return filled.model_copy(update={"kind": "local-global"})


def _estimate_parameter_count(width: int, hidden: int, layers: int) -> int:
    return layers * width * (3 * hidden + 4 * width)


def estimate_case_visits(
    training: TrainingSettings, case_count: int, sample_size: int, hardware: Hardware
) -> float:
    """Return the number of cases that the budget would pass through a network of the middle size."""
    if training.minutes:
        return 60 * training.minutes * (hardware.node_rate * hardware.worker_count / sample_size)
    return (training.epochs or 0) * case_count + (training.steps or 0) * (training.batch_size or 0)


def _fill_defaults[Settings: Section](settings: Settings, **defaults: Any) -> Settings:
    return settings.model_copy(
        update={key: value for key, value in defaults.items() if getattr(settings, key) is None}
    )
