"""From a recipe to a run directory, as stages that each return a value."""

import json
import logging
import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from gnocli.data.dataset import Dataset
from gnocli.models import Network
from gnocli.models.ensemble import count_members
from gnocli.recipe.load import load_recipe
from gnocli.recipe.schema import Recipe
from gnocli.report import write_report
from gnocli.runtime.ledger import OutputDirectory
from gnocli.surrogate.auxiliary_models import AuxiliaryModels
from gnocli.surrogate.model import Surrogate
from gnocli.surrogate.provenance import Provenance
from gnocli.surrogate.serialization import MODEL_FILE, ModelParts
from gnocli.training.checkpoint import CHECKPOINT_FILE, has_refit
from gnocli.training.distributed import SINGLE_PROCESS, DistributedContext
from gnocli.training.evaluation import evaluate_model
from gnocli.training.hyperparameters import inherit_settings
from gnocli.training.loop import TrainState
from gnocli.training.mirror_search import resolve_mirrors
from gnocli.training.model_selection import Calibration, Selection, calibrate_intervals, select_predictors
from gnocli.training.network_stage import NO_MONITOR, TrainingMonitor, train_network
from gnocli.training.references import fit_references
from gnocli.training.run_directory import (
    METRICS_FILE,
    RECIPE_FILE,
    RUN_SOURCE,
    lock_run_directory,
    mark_finished,
    write_recipe,
)
from gnocli.training.setup import TrainingSetup, prepare_training

CACHE_DIRECTORY = ".gno-cache"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunResult:
    directory: Path
    model: Surrogate
    state: TrainState
    metrics: dict[str, Any] | None = None  # None if the run was stopped early
    is_rank_zero: bool = True  # this process wrote the directory


def run_training(
    recipe: Recipe,
    path: Path,
    device: str | torch.device = "auto",
    resume: bool = False,
    monitor: TrainingMonitor = NO_MONITOR,
    context: DistributedContext = SINGLE_PROCESS,
    dataset: Dataset | None = None,
) -> RunResult:
    """Train into the run directory `path`, which only rank zero touches. `dataset` is already loaded."""
    is_resumed = resume and all((path / name).exists() for name in (CHECKPOINT_FILE, RECIPE_FILE))
    earlier_recipe = load_recipe(path / RECIPE_FILE) if is_resumed and context.is_rank_zero else None
    has_checkpoint = resume and context.is_rank_zero and (path / CHECKPOINT_FILE).exists()
    allows_refit = not has_checkpoint or has_refit(path / CHECKPOINT_FILE)
    setup = prepare_training(
        context.broadcast_object(inherit_settings(recipe, earlier_recipe) if earlier_recipe else recipe),
        context.select_device(device),
        cache_directory=path.parent / CACHE_DIRECTORY if context.is_rank_zero else None,
        scratch_directory=path,
        dataset=dataset,
        context=context,
        allows_refit=context.broadcast_object(allows_refit),
    )
    setup = resolve_mirrors(setup, context)
    with lock_run_directory(path, resume) if context.is_rank_zero else nullcontext() as directory:
        network: Network | None = None
        held_out_network: Network | None = None
        state = TrainState(fraction=1)
        if setup.initial_network is not None:
            network, held_out_network, state = train_network(setup, directory, resume, monitor, context)
        if directory is None:
            parts = ModelParts(
                setup.encoding, setup.model_settings, network, AuxiliaryModels(), setup.quantities
            )
            return RunResult(path, Surrogate(parts, setup.device), state, is_rank_zero=False)
        if network is None:
            write_recipe(setup.recipe, directory)
        references = fit_references(setup)
        if state.fraction < 1:
            model = _build_model(setup, network, references, None, Calibration(setup.quantities))
            _write_model(model, directory)
            return RunResult(path, model, state)

        logger.info("calibrating the error bars, and evaluating the model")
        selection = select_predictors(setup, held_out_network, path)
        start_time = time.monotonic()
        calibration = calibrate_intervals(setup, selection, references.shape_reference, state.step)
        calibration_seconds = time.monotonic() - start_time
        model = _build_model(setup, network, references, selection, calibration)
        _write_model(model, directory)

        metrics, assessment = evaluate_model(setup, selection, model, state.history, path)
        metrics["run"] = _describe_training(model, state, calibration_seconds, context.world_size)
        if setup.hardware.is_measured:
            metrics["run"]["measured_nodes_per_second"] = setup.hardware.node_rate
        directory.write_text(METRICS_FILE, RUN_SOURCE, json.dumps(metrics, indent=2) + "\n")
        if setup.recipe.training.report:
            write_report(assessment, directory, RUN_SOURCE)
        mark_finished(path)
    return RunResult(path, model, state, metrics)


def _build_model(
    setup: TrainingSetup,
    network: Network | None,
    references: AuxiliaryModels,
    selection: Selection | None,
    calibration: Calibration,
) -> Surrogate:
    """A run that was stopped early has no `selection`."""
    auxiliary_models = replace(
        references,
        pod=selection.pod_fit.pod if selection and selection.pod_fit else None,
        pod_intervals=calibration.pod_intervals,
        network_intervals=calibration.network_intervals,
        part_intervals=calibration.part_intervals,
        provenance=Provenance.from_dataset(setup.dataset, selection is not None, setup.inherited_provenance),
    )
    parts = ModelParts(
        setup.encoding, setup.model_settings, network, auxiliary_models, calibration.quantities
    )
    return Surrogate(parts, setup.device)


def _write_model(model: Surrogate, directory: OutputDirectory) -> None:
    with directory.create_file(RUN_SOURCE, directory.path / MODEL_FILE) as temporary_path:
        model.save(temporary_path)


def _describe_training(
    model: Surrogate, state: TrainState, calibration_seconds: float, world_size: int
) -> dict[str, Any]:
    network = model.network
    return {
        "kind": model.parts.settings.kind,
        "parameters": sum(parameter.numel() for parameter in network.parameters()) if network else 0,
        "members": count_members(network) if network else 1,
        "radius": model.encoding.graph_scale.radius,
        "steps": state.step,
        "seconds": round(state.seconds, 2),
        "calibration_seconds": round(calibration_seconds, 2),
        "device": str(model.device),
        "devices": world_size,
        "threads": torch.get_num_threads(),
    }
