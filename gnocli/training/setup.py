"""The stages before training: load the cases, fit the encoding, resolve the recipe and encode the cases."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from gnocli.data.augmentation import build_symmetry_group
from gnocli.data.batch import EncodedCase
from gnocli.data.constraint_fitting import fit_constraints, retain_constraints
from gnocli.data.dataset import CaseRecord, Dataset, load_dataset
from gnocli.data.encoding import Encoding, fit_encoding
from gnocli.data.shape_encoding import EncodedShape
from gnocli.data.shape_fitting import fit_shape_encoding
from gnocli.data.shape_inputs import ShapeInputs
from gnocli.data.spectral_analysis import compute_spectral_profile
from gnocli.data.spill_store import LazySequence
from gnocli.data.splits import MAX_VALIDATION_CASES, split_cases
from gnocli.data.variables import get_series_values
from gnocli.errors import InputError
from gnocli.models import Network, Widths
from gnocli.recipe.kinds import ModelSettings
from gnocli.recipe.schema import Recipe
from gnocli.runtime.devices import get_memory_budget
from gnocli.surrogate.model import Surrogate
from gnocli.surrogate.predictors import MeshEncoder, PodPredictor, build_refusal
from gnocli.surrogate.provenance import Provenance
from gnocli.surrogate.quantities.evaluator import Quantities
from gnocli.surrogate.serialization import build_untrained_network, compute_widths
from gnocli.surrogate.summary import check_columns
from gnocli.training.batches import BatchSampler
from gnocli.training.distributed import SINGLE_PROCESS, DistributedContext
from gnocli.training.fine_tuning import inherit_encoding, load_fine_tuning_dataset
from gnocli.training.hyperparameters import (
    Hardware,
    choose_query_count,
    choose_sample_size,
    resolve_quantities,
    resolve_recipe,
)
from gnocli.training.loss import compute_output_factors, weight_outputs
from gnocli.training.pod import PodFit, fit_pod
from gnocli.training.quantity_loss import QuantityLoss
from gnocli.training.quantity_selection import check_column_quantities
from gnocli.training.sample_cache import SampleCache
from gnocli.training.shape_samples import encode_shape_split
from gnocli.training.shape_selection import choose_surface_frame

NetworkFactory = Callable[[Widths], Network]

_SHAPE_GRAPH_NODES = 4096  # of a case, from which a model that reads no mesh graph takes its mesh scale

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class TrainingSetup:
    recipe: Recipe  # with every setting resolved, as the run directory stores it
    model_settings: ModelSettings  # as the model file stores them: `auto` has become a kind of network
    dataset: Dataset
    encoding: Encoding
    device: torch.device
    hardware: Hardware
    fitted_records: list[CaseRecord]
    validation_records: list[CaseRecord]
    sampler: (
        BatchSampler  # over the cases that are fitted or refitted, or their samples, and the augmented cases
    )
    validation_cases: Sequence[EncodedCase]
    encode_record: Callable[[CaseRecord], EncodedCase]  # with all its nodes
    initial_network: Network | None  # None for POD alone
    pod_fit: PodFit | None
    quantities: Quantities  # without intervals
    inherited_provenance: Provenance | None  # of the model that is fine-tuned
    network_factory: NetworkFactory | None = None  # of a baseline, which replaces the recipe's model


def prepare_training(
    recipe: Recipe,
    device: torch.device,
    *,
    cache_directory: Path | None = None,
    scratch_directory: Path | None = None,
    dataset: Dataset | None = None,
    context: DistributedContext = SINGLE_PROCESS,
    network_factory: NetworkFactory | None = None,
    allows_refit: bool = False,
) -> TrainingSetup:
    """Every mistake in the data, the test cases' too, is raised here, before any training.

    `network_factory` replaces the recipe's model with a baseline, which reads the mesh's nodes.
    With `allows_refit`, the sampler also holds the validation cases, unless training.validation is set or
    they are too small a fraction of the cases to matter.
    """
    settings = recipe.training
    hardware = Hardware.from_device(device, context)
    is_pod_only = recipe.model.kind == PodPredictor.name and not network_factory
    start = Surrogate.load(settings.start_from, device) if settings.start_from else None
    if start and (start.network is None or is_pod_only):
        raise InputError(
            "training.start_from: POD has no weights to continue from; train it on all the cases"
        )
    if dataset is None:
        dataset = (
            load_fine_tuning_dataset(recipe, start, scratch_directory)
            if start
            else load_dataset(recipe.data, None, scratch_directory, recipe.column_names)
        )
    output_factors = compute_output_factors(settings.weights, dataset.outputs)
    validation_fraction = 0 if is_pod_only else settings.validation  # POD leaves out each case in turn
    fitted, validation = split_cases(
        dataset, validation_fraction, settings.seed, recipe.data.categories, allows_refit
    )
    has_refit = allows_refit and validation_fraction is None and len(validation) < MAX_VALIDATION_CASES
    refitted = validation if has_refit else []
    group = build_symmetry_group(recipe.data, [*dataset.inputs, *dataset.outputs], fitted)
    node_count = sum(len(record.case.geometry.weights) for record in fitted) // len(fitted)
    requested = recipe.model_copy(update={"model": start.parts.settings}) if start else recipe
    statistics_records = group.sample_records(fitted)
    if start:
        surface_frame = start.encoding.shape.frame if start.encoding.shape else None
    else:
        surface_frame = None if network_factory else choose_surface_frame(recipe, dataset, statistics_records)
    if surface_frame:
        sample_size = choose_query_count(recipe, surface_frame, hardware)
        stride = max(node_count / _SHAPE_GRAPH_NODES, 1)
    else:
        sample_size = choose_sample_size(requested, node_count, hardware, start)
        stride = node_count / sample_size
    if start:
        encoding = inherit_encoding(recipe, start, dataset, statistics_records)
    else:
        encoding = _fit_encoding(recipe, dataset, statistics_records, stride)
        if surface_frame:
            encoding = fit_shape_encoding(encoding, surface_frame, statistics_records)
    solved_records = group.sample_records(dataset.cases)
    constraints = (
        retain_constraints(encoding, solved_records)
        if start
        else fit_constraints(encoding, solved_records, len(dataset.cases))
    )
    encoding = replace(encoding, constraints=constraints)
    resolved = resolve_recipe(
        requested,
        encoding,
        compute_spectral_profile(encoding, fitted),
        len(fitted),
        node_count,
        sample_size,
        hardware,
    )

    network = None
    if start and start.network is not None:
        network = start.network.train()
    elif not is_pod_only:
        network = initialise_network(resolved, encoding, 0, network_factory).to(device)
    quantities = Quantities(encoding, resolve_quantities(recipe))
    check_columns(quantities, encoding)
    check_column_quantities(
        quantities, len(encoding.parameter_names) + bool(encoding.shape), len(dataset.cases)
    )
    quantities = quantities.fit_patch_maps(dataset.cases)
    # POD needs the training cases' mesh, which a recipe with a geometry or parts is meant to do without.
    is_pod_tried = is_pod_only or (
        recipe.model.kind == "auto"
        and encoding.parameter_names
        and not (network_factory or dataset.geometry_groups or dataset.read_options.parts)
    )
    pod_fit = _try_pod(dataset, encoding, is_pod_only) if is_pod_tried else None

    mesh_encoder = MeshEncoder(
        encoding, None if encoding.shape else network, device, get_memory_budget(device)
    )
    cache = SampleCache(
        mesh_encoder,
        partial(weight_outputs, output_factors),
        cache_directory,
        scratch_directory,
        network is None or network.takes_padding,
    )
    for record in dataset.test:
        quantities.build_functionals(record.case, record.parameters)
        if encoding.shape:
            _check_shape_case(encoding, record)
        else:
            mesh_encoder.prepare_mesh(record.case)
            cache.encode_without_graph(record)
        if is_pod_only and pod_fit:
            _check_pod_applies(PodPredictor(encoding, pod_fit.pod), record)
    if encoding.shape and network:
        _log_scaling_laws(encoding)
        cases = encode_shape_split(
            encoding,
            network.reads_graph,
            output_factors,
            (fitted, validation, dataset.test),
            group,
            QuantityLoss(quantities, fitted),
            sample_size,
            scratch_directory,
            refitted,
        )
    elif sample_size < node_count:
        cases = cache.encode_samples(fitted, validation, dataset.test, group, stride, refitted)
        logger.info("the cases are large, so a step reads one node in %s of each", f"{stride:,.0f}")
    else:
        cases = cache.encode_whole_cases(fitted, validation, dataset.test, group, refitted)
    if group.isometries:
        rules = "; ".join(map(str, group.field_transforms))
        logger.info("the symmetries add %s cases to fit (%s)", f"{cases.augmented_count:,}", rules)
    method = "POD"
    if network is not None:
        parameter_count = sum(parameter.numel() for parameter in network.parameters())
        method = f"{resolved.model.kind} with {parameter_count:,} parameters on {device}"
        method += ", which reads only their surfaces" * bool(encoding.shape)
    logger.info(
        f"{len(fitted)} cases to fit, {len(validation)} to validate and {len(dataset.test)} to test, "
        f"of about {node_count:,} nodes; {method}"
    )

    # With POD, the stored recipe keeps its kind, so that it fits POD again.
    stored_model = (
        resolved.model.model_copy(update={"kind": recipe.model.kind}) if pod_fit else resolved.model
    )
    assert resolved.training.batch_size
    return TrainingSetup(
        recipe=resolved.model_copy(update={"model": stored_model}),
        model_settings=resolved.model,
        dataset=dataset,
        encoding=encoding,
        device=device,
        hardware=hardware,
        fitted_records=fitted,
        validation_records=validation,
        sampler=BatchSampler(
            cases.training, resolved.training.batch_size, settings.seed, cases.pooled_cases, cases.refit_count
        ),
        validation_cases=cases.validation,
        encode_record=cache.encode_record,
        initial_network=network,
        pod_fit=pod_fit,
        quantities=quantities,
        inherited_provenance=start.provenance if start else None,
        network_factory=network_factory,
    )


def initialise_network(
    recipe: Recipe, encoding: Encoding, member_index: int, factory: NetworkFactory | None = None
) -> Network:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.training.seed + 1_000_003 * member_index)
        return (
            factory(compute_widths(encoding)) if factory else build_untrained_network(recipe.model, encoding)
        )


def _try_pod(dataset: Dataset, encoding: Encoding, is_required: bool) -> PodFit | None:
    try:
        return fit_pod(dataset.cases, encoding)
    except InputError as error:
        if is_required:
            raise InputError(
                f"model.kind: pod does not apply, because {error}; use model.kind: auto"
            ) from None
        logger.info("POD is not tried, because %s", error)
        return None


def _check_shape_case(encoding: Encoding, record: CaseRecord) -> None:
    assert encoding.shape
    case = record.case
    encoding.frame.check_case(case)
    ShapeInputs(encoding, EncodedShape.from_case(case, encoding.shape), record.parameters, case)
    for variable, _ in encoding.outputs:
        get_series_values(case, variable, encoding.times)


def _log_scaling_laws(encoding: Encoding) -> None:
    assert encoding.shape
    for (variable, _), (law, _) in zip(encoding.outputs, encoding.shape.outputs, strict=True):
        if law.terms:
            logger.info("%s scales as %s", variable.name, law)


def _check_pod_applies(predictor: PodPredictor, record: CaseRecord) -> None:
    [result] = predictor.predict_fields(record.case, [record.parameters], [])
    if result.objection:
        raise build_refusal(record.case, result.objection)


def _fit_encoding(recipe: Recipe, dataset: Dataset, records: Sequence[CaseRecord], stride: float) -> Encoding:
    return fit_encoding(
        LazySequence(lambda record: record.case, records),
        [record.parameters for record in records],
        dataset.read_options,
        recipe.graph.radius,
        dataset.inputs,
        dataset.outputs,
        recipe.data.categories,
        stride,
    )
