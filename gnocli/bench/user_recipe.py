"""`gno bench RECIPE`: the time of loading, prediction and a training step on a user's cases."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from gnocli.bench.baselines.mesh_graph_net import MeshGraphNet, MeshGraphNetSettings
from gnocli.bench.measure import Job, summarise_times, time_jobs
from gnocli.bench.results import Row, SuiteResult, Table, describe_hardware
from gnocli.bench.steps import (
    create_adamw_variant,
    create_gno_variant,
    create_transolver_variants,
    time_steps,
)
from gnocli.bench.suites import SuiteOptions
from gnocli.bench.training import TIMED_STEP_COUNT, Workload, get_network, prepare_workload
from gnocli.data.batch import EncodedCase, collate_cases
from gnocli.data.dataset import CaseRecord
from gnocli.data.loading import build_loaded_case
from gnocli.data.shape_encoding import EncodedShape
from gnocli.data.shape_inputs import ShapeInputs, unpack_rows
from gnocli.recipe.load import load_recipe
from gnocli.surrogate.model import Surrogate
from gnocli.surrogate.serialization import compute_widths

PREDICTED_CASE_COUNT = 8
MAX_TIMED_NODES = 200_000  # in one timed block of steps; larger cases get fewer steps
MAX_MESH_GRAPH_NET_EDGES = 1_000_000  # in a batch; MeshGraphNet stores about 5 kB per edge


def create_prediction_jobs(model: Surrogate, records: Sequence[CaseRecord]) -> dict[str, Job]:
    """Return two jobs that predict `records` from memory: the whole model, and the network alone."""
    batches = [collate_cases([case]) for record in records for case in _encode_network_inputs(model, record)]

    def run_model() -> None:
        for record in records:
            case = build_loaded_case(record.case.steps, model.encoding.read_options)
            prediction = model.predict_case(case, record.parameters)
            _ = prediction.uncertainty, prediction.familiarity, model.quantities.compute_estimates(prediction)

    @torch.no_grad()
    def run_network() -> None:
        for batch in batches:
            get_network(model)(batch)

    return {"the model: geometry, network, error bars, summary": run_model, "its network alone": run_network}


def _encode_network_inputs(model: Surrogate, record: CaseRecord) -> Iterator[EncodedCase]:
    """Yield the network's input for each part of `record` that has outputs."""
    encoding = model.encoding
    case = record.case
    if encoding.shape is None:
        yield encoding.encode_case(case, model.mesh_encoder.prepare_mesh(case), record.parameters)
        return
    inputs = ShapeInputs(encoding, EncodedShape.from_case(case, encoding.shape), record.parameters, case)
    senders, sender_weights = inputs.senders
    for part in encoding.part_names:
        positions = case.select_part(part).geometry.positions
        queries = inputs.append_inputs(inputs.shape.encode_nodes(positions, part), positions)
        rows = torch.from_numpy(np.vstack([senders, queries])).to(model.device)
        yield EncodedCase(*unpack_rows(rows, sender_weights, encoding, get_network(model).reads_graph))


def benchmark_recipe(recipe_path: Path, options: SuiteOptions) -> SuiteResult:
    parts = options.select_parts(["predict", "step", "peers"])
    seconds = 20 if options.full else 4
    start_time = time.perf_counter()
    workload = prepare_workload(load_recipe(recipe_path), options.device)
    load_timing = summarise_times([time.perf_counter() - start_time])
    time_rows: list[Row] = [{"what": "reading and preparing all the cases", **load_timing.to_cells()}]
    if "predict" in parts:
        records = workload.dataset.cases[:PREDICTED_CASE_COUNT]
        timings = time_jobs(create_prediction_jobs(workload.model, records), options.device, seconds / 4)
        time_rows += [
            {"what": f"{name}, per case", **timing.divide_by(len(records)).to_cells()}
            for name, timing in timings.items()
        ]
    tables = [Table("Times", time_rows)]
    if {"step", "peers"} & set(parts):
        tables.append(_tabulate_steps(workload, "peers" in parts, seconds))
    return SuiteResult("recipe", describe_hardware(options.device), tables)


def _tabulate_steps(workload: Workload, with_baselines: bool, seconds: float) -> Table:
    batch_size = workload.recipe.training.batch_size or 1
    meshes = (case.mesh_tensors for batch in workload.sampler.iterate_epoch() for case in batch)
    largest_mesh = max(meshes, key=lambda mesh: len(mesh.points))
    variants = {workload.recipe.model.kind: create_gno_variant(workload, workload.network)}
    note = ""
    if with_baselines:
        variants |= create_transolver_variants(workload)
        if largest_mesh.graph is None:
            note = "MeshGraphNet skipped: the recipe's network uses no graph"
        elif batch_size * largest_mesh.graph.num_edges > MAX_MESH_GRAPH_NET_EDGES:
            note = f"MeshGraphNet skipped: a batch has over {MAX_MESH_GRAPH_NET_EDGES:,} edges"
        else:
            network = MeshGraphNet(MeshGraphNetSettings(), compute_widths(workload.model.encoding))
            variants["MeshGraphNet, AdamW"] = create_adamw_variant(network.to(workload.model.device))
    step_count = max(1, min(TIMED_STEP_COUNT, MAX_TIMED_NODES // (batch_size * len(largest_mesh.points))))
    return Table(
        f"Training step, {batch_size} cases", time_steps(workload, variants, seconds, step_count), note
    )
