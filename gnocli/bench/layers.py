"""`gno bench layers`: forward and backward passes of gno's layers and their baselines."""

# N nodes, E edges, C channels, H kernel features, d coordinates

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from gnocli.bench.baselines import layers as baselines
from gnocli.bench.baselines.layers import BaselineUnavailableError, Implementation
from gnocli.bench.kernels import CP_RANK, count_integral_cost, time_kernels
from gnocli.bench.measure import Job, Roofline, Timing, measure_peak_memory, measure_roofline, time_jobs
from gnocli.bench.results import Plot, Row, SuiteResult, Table, create_summary_row, describe_hardware
from gnocli.bench.sizes import DEFAULT_SIZES, SIZES, LayerSize
from gnocli.bench.suites import SuiteOptions
from gnocli.graphs import Graph
from gnocli.nn import FTDLayer, GNOLayer

logger = logging.getLogger(__name__)

GNO = "gno"
NNCONV = "NNConv"
EAGER = "torch"
COMPILED = "torch.compile"
INTEGRAL_TRANSFORM = "IntegralTransform"
CSR_PRODUCT = "CSR product"
LAYER_TITLES = {"gno": "GNOLayer", "cp": "CP FTDLayer"}
LAYER_BASELINES = {"gno": (NNCONV, EAGER, COMPILED), "cp": (INTEGRAL_TRANSFORM, CSR_PRODUCT)}
SINGLE_ROUND_BYTES = 2e9  # a call with a higher peak takes seconds on a CPU, so one round is timed

ImplementationFactories = Mapping[str, Callable[[], Implementation]]


@dataclass
class Comparison:
    """The measurements of one layer at one size. Dictionaries are keyed by implementation name."""

    roofline_seconds: float
    timings: dict[str, Timing] = field(default_factory=dict)
    peak_bytes: dict[str, int] = field(default_factory=dict)
    differences: dict[str, float] = field(default_factory=dict)  # relative, from gno's output and gradient
    skip_reasons: dict[str, str] = field(default_factory=dict)

    def compute_speedup(self, baseline: str) -> float:
        return self.timings[baseline].seconds / self.timings[GNO].seconds


def run_layers_suite(options: SuiteOptions) -> SuiteResult:
    all_subjects = [*LAYER_TITLES, "kernels"]
    parts = options.select_parts([*SIZES, *all_subjects], default=())
    size_names = [name for name in parts if name in SIZES] or list(SIZES if options.full else DEFAULT_SIZES)
    subjects = [name for name in parts if name in all_subjects] or all_subjects
    device = options.device
    roofline = measure_roofline(device)
    comparisons: dict[str, dict[str, Comparison]] = {layer: {} for layer in LAYER_TITLES if layer in subjects}
    kernel_rows: list[Row] = []
    for name in size_names:
        size = SIZES[name]
        logger.info("%s: %s", name, size)
        torch.manual_seed(0)
        points, graph = size.generate_graph()
        points = points.to(device)
        graph = graph.to(device)
        seconds = 3.0 if name == "headline" else 1.0
        for layer in comparisons:
            prepare_layer = _prepare_gno_layer if layer == "gno" else _prepare_cp_layer
            factories, roofline_seconds = prepare_layer(size, points, graph, roofline)
            features = torch.randn(size.node_count, size.channels, device=device)
            comparisons[layer][name] = compare_implementations(factories, features, roofline_seconds, seconds)
        if "kernels" in subjects and (size.with_compile or "kernels" in parts):
            kernel_rows += [{"size": name, **row} for row in time_kernels(size, graph, roofline, 1.5)]

    rates = f"sgemm {roofline.flop_rate / 1e9:,.0f} GFLOP/s, copy {roofline.bandwidth / 1e9:,.0f} GB/s"
    tables = [
        Table("Sizes", [{"size": name, "graph and layer": str(SIZES[name])} for name in size_names]),
        *(_tabulate_layer(LAYER_TITLES[layer], by_size) for layer, by_size in comparisons.items()),
        Table("Kernels", kernel_rows),
        Table(
            "Summary",
            [row for layer, by_size in comparisons.items() for row in _summarise_layer(layer, by_size)],
        ),
    ]
    plots = [_plot_layer(LAYER_TITLES[layer], by_size) for layer, by_size in comparisons.items()]
    hardware = f"{describe_hardware(device)}; {rates}"
    return SuiteResult("layers", hardware, [table for table in tables if table.rows], plots)


def compare_implementations(
    factories: ImplementationFactories, features: Tensor, roofline_seconds: float, seconds: float
) -> Comparison:
    """Measure each implementation on `features` [N, C] and one output gradient. GNO must be the first key."""
    comparison = Comparison(roofline_seconds)
    jobs: dict[str, Job] = {}
    features.requires_grad_()
    output_gradient = torch.randn_like(features)

    def run_forward_backward(implementation: Implementation) -> tuple[Tensor, Tensor]:
        output = implementation.forward(features)
        gradients = torch.autograd.grad(output, [features, *implementation.parameters], output_gradient)
        return output.detach(), gradients[0]

    for name, factory in factories.items():
        try:
            implementation = factory()
        except BaselineUnavailableError as reason:
            comparison.skip_reasons[name] = str(reason)
            continue
        jobs[name] = partial(run_forward_backward, implementation)
        values = run_forward_backward(implementation)
        if name == GNO:
            gno_values = values
        elif implementation.is_equivalent:
            errors = [(a - b).norm() / b.norm() for a, b in zip(gno_values, values, strict=True)]
            comparison.differences[name] = float(torch.stack(errors).max())
        comparison.peak_bytes[name] = measure_peak_memory(jobs[name], features.device)
    rounds = 1 if features.is_cpu and max(comparison.peak_bytes.values()) > SINGLE_ROUND_BYTES else 3
    comparison.timings = time_jobs(jobs, features.device, seconds, rounds, warm_up=False)
    return comparison


def _prepare_gno_layer(
    size: LayerSize, points: Tensor, graph: Graph, roofline: Roofline
) -> tuple[ImplementationFactories, float]:
    """Return the implementations of a GNOLayer, and its roofline bound in seconds if no unit is folded."""
    layer = GNOLayer(
        size.channels,
        size.dimension,
        size.kernel_features,
        size.channels,
        bias_initialiser="zeros" if size.with_zero_biases else torch.nn.init.normal_,
    )
    layer.to(points.device)
    factories: ImplementationFactories = {
        GNO: lambda: Implementation(lambda features: layer(features, graph), list(layer.parameters())),
        NNCONV: partial(baselines.create_nnconv, layer, graph),
        EAGER: partial(baselines.create_eager_layer, layer, graph),
        **({COMPILED: partial(baselines.create_compiled_layer, layer, graph)} if size.with_compile else {}),
    }
    flop_count, byte_count = count_integral_cost(size, graph.num_edges)
    bypass_flop_count = 2 * size.node_count * size.channels**2
    return factories, roofline.compute_lower_bound(3 * (flop_count + bypass_flop_count), 2 * byte_count)


def _prepare_cp_layer(
    size: LayerSize, points: Tensor, graph: Graph, roofline: Roofline
) -> tuple[ImplementationFactories, float]:
    """Return the implementations of a CP FTDLayer, and its roofline bound in seconds.

    None embeds the coordinates: that would cost IntegralTransform O(E), and FTDLayer only O(N).
    """
    n = size.node_count
    e = graph.num_edges
    c = size.channels
    d = size.dimension
    h = size.kernel_features
    layer = FTDLayer(c, d, "cp", CP_RANK, factor_width=h, embedding=0, weights="sum").to(points.device)
    factories: ImplementationFactories = {
        GNO: lambda: Implementation(
            lambda features: layer(features, graph, points), list(layer.parameters())
        ),
        INTEGRAL_TRANSFORM: partial(baselines.create_integral_transform, layer, graph, points, h),
        CSR_PRODUCT: partial(baselines.create_csr_product, layer, graph, points),
    }
    # The cheapest contraction order sums over the rank on each edge.
    flop_count = 6 * (e * (CP_RANK + c) + n * (2 * h * (d + CP_RANK) + c * c))
    return factories, roofline.compute_lower_bound(flop_count, 8 * e + 16 * n * c)


def _tabulate_layer(title: str, by_size: Mapping[str, Comparison]) -> Table:
    rows: list[Row] = [
        {
            "size": size_name,
            "way": name,
            **timing.to_cells(),
            "MB": comparison.peak_bytes[name] / 1e6,
            "time / ours": comparison.compute_speedup(name),
            "fraction of roofline": comparison.roofline_seconds / timing.seconds if name == GNO else None,
        }
        for size_name, comparison in by_size.items()
        for name, timing in comparison.timings.items()
    ]
    skipped_sizes: dict[str, list[str]] = {}
    for size_name, comparison in by_size.items():
        for name, reason in comparison.skip_reasons.items():
            skipped_sizes.setdefault(f"{name} {reason}", []).append(size_name)
    note = "\n".join(f"{reason} ({', '.join(names)})" for reason, names in skipped_sizes.items())
    return Table(f"{title}, forward and backward", rows, note)


def _summarise_layer(layer: str, by_size: Mapping[str, Comparison]) -> Iterator[Row]:
    title = LAYER_TITLES[layer]
    if headline := by_size.get("headline"):
        for name in LAYER_BASELINES[layer]:
            skip_reason = headline.skip_reasons.get(name, "not run")
            speedup = headline.compute_speedup(name) if name in headline.timings else skip_reason
            yield create_summary_row(f"{title}: times faster than {name}", speedup)
        if layer == "gno":
            ratio = (
                headline.skip_reasons.get(NNCONV) or headline.peak_bytes[NNCONV] / headline.peak_bytes[GNO]
            )
            yield create_summary_row(f"{title}: times less memory than {NNCONV}", ratio)
    for name in LAYER_BASELINES[layer]:
        speedups = {
            size_name: comparison.compute_speedup(name)
            for size_name, comparison in by_size.items()
            if name in comparison.timings
        }
        if set(speedups) - {"headline"}:
            size_name = min(speedups, key=speedups.__getitem__)
            yield create_summary_row(
                f"{title}: lowest speed-up over {name} ({size_name})", speedups[size_name]
            )
    if differences := [value for comparison in by_size.values() for value in comparison.differences.values()]:
        max_difference = float(torch.tensor(differences).max())  # unlike Python's max, this propagates NaN
        yield create_summary_row(f"{title}: largest relative difference from a baseline", max_difference)


def _plot_layer(title: str, by_size: Mapping[str, Comparison]) -> Plot:
    lines: dict[str, list[tuple[float, float]]] = {"roofline": []}
    for comparison in by_size.values():
        roofline_ms = 1e3 * comparison.roofline_seconds
        lines["roofline"].append((roofline_ms, roofline_ms))
        for name, timing in comparison.timings.items():
            lines.setdefault(name, []).append((roofline_ms, 1e3 * timing.seconds))
    return Plot(title, "problem size, as its roofline bound (ms)", "forward and backward (ms)", lines)
