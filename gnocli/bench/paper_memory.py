"""The paper's memory tables: the peak of one forward and backward pass on a square grid."""

import logging
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch

from gnocli.bench.measure import Job, measure_peak_memory, time_jobs
from gnocli.bench.results import Cell, Plot, Row, Table
from gnocli.bench.suites import SuiteOptions
from gnocli.graphs import Batch, Graph, radius_graph
from gnocli.models import Widths, build_network
from gnocli.recipe.kinds import KINDS
from gnocli.runtime.devices import get_free_memory

logger = logging.getLogger(__name__)

MB = 1e6
BATCH_SIZE = 16
SHORT_MODE_MAX_BYTES = 3e9  # the short mode estimates an edge-wise step with a higher peak
EDGEWISE = "gno, edge-wise"
MODELS: dict[str, dict[str, Any]] = {
    EDGEWISE: {"kind": "gno", "edgewise": True},
    **{kind: {"kind": kind} for kind in ("gno", "lr-gno", "cp", "tt", "tucker", "fno")},
}

GRIDS = ((16, 0.08), (16, 0.16), (32, 0.08), (32, 0.16), (64, 0.16))  # (resolution, radius)
# The paper's peak GPU memory in MB for each of GRIDS, by (model, rank).
PAPER_BY_GRID: dict[tuple[str, int | None], tuple[Cell, ...]] = {
    (EDGEWISE, None): (421, 1511, 6427, 19733, "out of memory"),
    ("gno", None): (None,) * 5,
    ("cp", 8): (183, 183, 680, 684, 2754),
    ("cp", 16): (275, 275, 1048, 1052, 4226),
    ("cp", 32): (459, 459, 1785, 1788, 7169),
}
PAPER_BY_VARIABLES = {  # with 2, 3 and 4 kernel variables
    EDGEWISE: (421, 432, 427),
    "cp": (183, 203, 223),
    "tt": (183, 217, 252),
    "tucker": (184, 211, 862),
}
MEMORY_NOTE = (
    "Peak MB counts the tensors of one forward and backward pass, without the graph and the parameters; the "
    "paper reports a GPU's peak."
)


@dataclass(frozen=True)
class GridStep:
    """A training step on a batch of cases, each a square grid on the unit square."""

    resolution: int  # nodes per side
    radius: float
    case_count: int = BATCH_SIZE
    shared_mesh: bool = True

    def create_graph(self) -> Graph:
        return radius_graph(self.create_points(), self.radius)

    def create_points(self) -> torch.Tensor:
        axis = torch.arange(self.resolution) / self.resolution
        return torch.cartesian_prod(axis, axis)

    def count_edges(self) -> int:
        return self.case_count * self.create_graph().num_edges

    def create_batch(self, device: torch.device) -> Batch:
        node_count = self.resolution**2
        points = (2 * self.create_points() - 1).repeat(self.case_count, 1).to(device)
        inputs = torch.rand(len(points), 1, generator=torch.Generator().manual_seed(0)).to(device)
        weights = points.new_full((len(points),), 1 / node_count)
        graph = self.create_graph().to(device)
        graphs = (replace(graph, weights=weights[graph.senders]),) * self.case_count
        offsets = tuple(range(0, len(points) + 1, node_count))
        return Batch(points, inputs, inputs[:, :0], weights, offsets, graphs, self.shared_mesh)


@cache
def measure_peak_mb(step: GridStep, device: torch.device, model_name: str, **overrides: Any) -> float:
    return measure_peak_memory(_create_step_job(step, device, model_name, **overrides), device) / MB


def measure_step_cost(step: GridStep, device: torch.device, model_name: str) -> tuple[float, float]:
    """Return the peak MB and the seconds of `step`."""
    job = _create_step_job(step, device, model_name)
    timing = time_jobs({model_name: job}, device, seconds=0.2, rounds=1, warm_up=False)[model_name]
    return measure_peak_memory(job, device) / MB, timing.seconds


def _create_step_job(step: GridStep, device: torch.device, model_name: str, **overrides: Any) -> Job:
    """Return a forward and backward pass, warmed up."""
    settings = MODELS[model_name] | overrides
    network = build_network(KINDS[settings["kind"]](**settings), Widths(2, 1, 0, 1)).to(device)
    batch = step.create_batch(device)

    def run_forward_backward() -> None:
        network(batch).square().mean().backward()
        network.zero_grad()

    run_forward_backward()  # compiles the kernels, and caches the batched graph and its transpose
    return run_forward_backward


def measure_or_estimate_mb(
    step: GridStep, options: SuiteOptions, model_name: str, **overrides: Any
) -> tuple[float, bool]:
    """Return the peak MB, and whether it is extrapolated because an edge-wise step is too large to run."""
    device = options.device
    if model_name == EDGEWISE:
        small_step = GridStep(16, 0.16, case_count=4)
        mb_per_edge = measure_peak_mb(small_step, device, model_name, **overrides) / small_step.count_edges()
        estimated_mb = mb_per_edge * step.count_edges()
        max_bytes = 0.7 * get_free_memory(device)
        if not options.full and device.type != "cuda":
            max_bytes = min(max_bytes, SHORT_MODE_MAX_BYTES)
        if estimated_mb * MB > max_bytes:
            return estimated_mb, True
    return measure_peak_mb(step, device, model_name, **overrides), False


def measure_by_grid(options: SuiteOptions) -> tuple[list[Table], list[Plot]]:
    rows: list[Row] = []
    by_resolution: dict[str, list[tuple[float, float]]] = {}
    by_radius: dict[str, list[tuple[float, float]]] = {}
    plot_only_grids = [(32, radius) for radius in ((0.04, 0.12, 0.24) if options.full else (0.04,))]
    for (model_name, rank), published in PAPER_BY_GRID.items():
        label = f"{model_name}, rank {rank}" if rank else model_name
        line_label = f"{label} (large steps estimated)" if model_name == EDGEWISE else label
        overrides = {"rank": rank} if rank else {}
        paper_mb = dict(zip(GRIDS, published, strict=True))
        for resolution, radius in (*GRIDS, *plot_only_grids):
            logger.info("memory of %s at %d², radius %g", label, resolution, radius)
            peak_mb, is_estimate = measure_or_estimate_mb(
                GridStep(resolution, radius), options, model_name, **overrides
            )
            if (resolution, radius) in paper_mb:
                rows.append(
                    {
                        "model": label,
                        "grid": f"{resolution}²",
                        "radius": radius,
                        "peak MB": peak_mb,
                        "measured": not is_estimate,
                        "paper's MB": paper_mb[resolution, radius],
                    }
                )
            if radius == 0.16:
                by_resolution.setdefault(line_label, []).append((resolution, peak_mb))
            if resolution == 32:
                by_radius.setdefault(line_label, []).append((radius, peak_mb))
    note = f"{MEMORY_NOTE} An edge-wise step that is too large to measure is extrapolated by its edge count."
    tables = [
        Table(f"Memory by resolution, radius and rank, batch of {BATCH_SIZE}", rows, note),
        _compare_cp_with_edgewise(options),
    ]
    return tables, [
        Plot(
            "Memory by resolution, radius 0.16", "nodes per side", "peak MB", by_resolution, x_scale="linear"
        ),
        Plot("Memory by radius, 32²", "radius", "peak MB", by_radius, x_scale="linear"),
    ]


def _compare_cp_with_edgewise(options: SuiteOptions) -> Table:
    def create_row(label: str, edgewise_mb: Any, small_radius_mb: Any, large_radius_mb: Any) -> Row:
        return {
            "": label,
            "edge-wise gno MB": edgewise_mb,
            "cp MB": large_radius_mb,
            "times less": edgewise_mb / large_radius_mb,
            "growth from radius 0.08, %": 100 * (large_radius_mb / small_radius_mb - 1),
        }

    edgewise_mb, is_estimate = measure_or_estimate_mb(GridStep(32, 0.16), options, EDGEWISE)
    rows = [create_row("the paper", PAPER_BY_GRID[EDGEWISE, None][3], *PAPER_BY_GRID["cp", 8][2:4])]
    for label, shared_mesh in (("measured, one shared mesh", True), ("measured, one mesh per case", False)):
        steps = [GridStep(32, radius, shared_mesh=shared_mesh) for radius in (0.08, 0.16)]
        cp_mb = [measure_peak_mb(step, options.device, "cp", rank=8) for step in steps]
        rows.append(create_row(label, edgewise_mb, *cp_mb))
    note = (
        "The edge-wise figure is an estimate; --full measures it if it fits in memory." if is_estimate else ""
    )
    return Table("cp of rank 8 against edge-wise gno, at 32² and radius 0.16", rows, note)


def measure_by_variables(options: SuiteOptions) -> tuple[list[Table], list[Plot]]:
    rows: list[Row] = []
    for model_name, published in PAPER_BY_VARIABLES.items():
        overrides = {} if model_name == EDGEWISE else {"rank": 8}
        for variable_count, paper_mb in enumerate(published, 2):
            logger.info("memory of %s with %d variables", model_name, variable_count)
            peak_mb = measure_peak_mb(
                GridStep(16, 0.08), options.device, model_name, variables=variable_count, **overrides
            )
            rows.append(
                {"model": model_name, "variables": variable_count, "peak MB": peak_mb, "paper's MB": paper_mb}
            )
    return [
        Table(f"Memory by variables: 16², radius 0.08, rank 8, batch of {BATCH_SIZE}", rows, MEMORY_NOTE)
    ], []


def measure_large_grid(options: SuiteOptions) -> tuple[list[Table], list[Plot]]:
    rows: list[Row] = []
    for model_name in ("gno", "cp", "tt", "tucker"):
        logger.info("a step of %s at 128²", model_name)
        peak_mb, seconds = measure_step_cost(GridStep(128, 0.08, case_count=4), options.device, model_name)
        rows.append({"model": model_name, "peak MB": peak_mb, "seconds a step": seconds})
    note = "The paper's GNO runs out of memory at 64²."
    return [Table("A training step at 128², radius 0.08, batch of 4", rows, note)], []
