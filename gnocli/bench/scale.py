"""`gno bench scale`: time and peak memory of whole commands, on large meshes and on many cases."""

import json
import logging
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import numpy as np
import psutil

from gnocli.bench.commands import GNO_COMMAND
from gnocli.bench.large_file import write_bent_duct
from gnocli.bench.measure import time_jobs
from gnocli.bench.results import Row, SuiteResult, Table, describe_hardware
from gnocli.bench.suites import SuiteOptions
from gnocli.runtime.storage import write_text
from gnocli.surrogate.model import Surrogate
from gnocli.training.run_directory import METRICS_FILE

logger = logging.getLogger(__name__)

# By SuiteOptions.full
PREDICTION_NODE_COUNTS = {False: (50_000, 500_000), True: (500_000, 5_000_000)}
TRAINING_NODE_COUNT = {False: 150_000, True: 1_000_000}
CASE_COUNTS = {False: (100, 400), True: (200, 2000)}
SURFACE_TRIANGLE_COUNTS = (5_000, 100_000)

# The size that a budget of some minutes gives
SURFACE_OVERRIDES = (
    "model.senders=surface",
    "model.width=48",
    "model.hidden=128",
    "model.layers=2",
    "training.steps=300",
    "training.report=false",
)
MODEL_OVERRIDES = {
    "shape only": ["model.senders=mesh"],
    "input field": ["data.inputs=[source]", "model.local_layers=4", "model.modes=32"],
}


def run_scale_suite(options: SuiteOptions) -> SuiteResult:
    parts = {
        "predict": _measure_prediction,
        "train": _measure_large_training,
        "cases": _measure_many_cases,
        "surface": _measure_surface_prediction,
        "surface-train": _measure_surface_training,
    }
    tables = []
    for name in options.select_parts(parts):
        with TemporaryDirectory(dir=".") as scratch_directory:  # the default location may be a RAM disk
            tables.append(parts[name](options, Path(scratch_directory)))
    return SuiteResult("scale", describe_hardware(options.device), tables)


def _measure_prediction(options: SuiteOptions, directory: Path) -> Table:
    recipe_path = _write_study(directory, 40, 12)
    mesh_paths = {}
    for node_count in PREDICTION_NODE_COUNTS[options.full]:
        nodes_per_side = _round_cube_root(node_count)
        mesh_paths[nodes_per_side**3] = directory / f"{node_count}.vtu"
        write_bent_duct(mesh_paths[nodes_per_side**3], nodes_per_side, with_outputs=False)
    size_overrides = ("model.width=48", "model.hidden=96", "model.layers=4")
    training_overrides = ("training.steps=200", "training.validation=0.25", "training.report=false")
    rows = []
    for name, model_overrides in MODEL_OVERRIDES.items():
        overrides = (*model_overrides, *size_overrides, *training_overrides)
        measure_command(options, "train", recipe_path, *overrides, "--out", directory / name)
        for node_count, mesh_path in mesh_paths.items():
            costs = measure_command(
                options, "predict", directory / name, mesh_path, "--out", directory / "out"
            )
            rows.append({"model": name, "nodes": node_count, **costs})
    note = "Hexahedra; with error bars. The model with an input field has local and Fourier integrals."
    return Table("gno predict, file to file", rows, note)


def _measure_large_training(options: SuiteOptions, directory: Path) -> Table:
    nodes_per_side = _round_cube_root(TRAINING_NODE_COUNT[options.full])
    node_count = nodes_per_side**3
    recipe_path = _write_study(directory, 6, nodes_per_side)
    variants = {name: [*overrides, "training.minutes=0.25"] for name, overrides in MODEL_OVERRIDES.items()}
    variants["input field, whole meshes"] = [
        *MODEL_OVERRIDES["input field"],
        "training.steps=2",
        f"training.nodes={node_count}",
    ]
    rows = []
    for name, overrides in variants.items():
        costs = measure_command(options, "train", recipe_path, *overrides, "--out", directory / name)
        rows.append({"model": name, "nodes": node_count, **costs})
    return Table(
        "gno train on six large cases", rows, "15 seconds on node samples, or 2 steps on whole meshes."
    )


def _measure_many_cases(options: SuiteOptions, directory: Path) -> Table:
    overrides = (*MODEL_OVERRIDES["input field"], "training.steps=1000", "model.width=32", "model.layers=3")
    rows = []
    for case_count in CASE_COUNTS[options.full]:
        recipe_path = _write_study(directory / str(case_count), case_count, 10)
        costs = measure_command(
            options, "train", recipe_path, *overrides, "--out", directory / f"run-{case_count}"
        )
        rows.append({"cases": case_count, **costs})
    return Table(
        "gno train on many cases", rows, "1,000 steps; each case has a distinct mesh of 1,000 nodes."
    )


def _measure_surface_prediction(options: SuiteOptions, directory: Path) -> Table:
    import pyvista

    model_path = directory / "model"
    overrides = (*SURFACE_OVERRIDES, "training.validation=0.25")
    measure_command(options, "train", _write_study(directory, 40, 12), *overrides, "--out", model_path)
    write_text(directory / "quantities.yaml", "peak: {max: p}\n")
    model = Surrogate.load(model_path, options.device, quantities=directory / "quantities.yaml")
    point_count = PREDICTION_NODE_COUNTS[options.full][-1]
    radii, angles, heights = np.random.default_rng(0).uniform((1, 0, 0), (2, 1, 1), (point_count, 3)).T
    points = np.column_stack([radii * np.cos(angles), radii * np.sin(angles), heights])
    pyvista.PolyData(points.astype(np.float32)).save(directory / "points.vtp", compression=None)
    rows = []
    for triangle_count in SURFACE_TRIANGLE_COUNTS:
        path = directory / f"{triangle_count}.stl"
        write_bent_duct(directory / "duct.vtu", round((triangle_count / 12) ** 0.5) + 1, with_outputs=False)
        pyvista.read(directory / "duct.vtu").extract_surface(algorithm=None).triangulate().save(path)
        [timing] = time_jobs({"": partial(model.predict_quantities, path)}, options.device).values()
        arguments = model_path, path, "--at", directory / "points.vtp", "--out", directory / "out"
        costs = measure_command(options, "predict", *arguments)
        rows.append(
            {"triangles": triangle_count, "quantities s": timing.seconds, "points": point_count, **costs}
        )
    note = "A quantity from the fields, with the model loaded; and `gno predict --at`, with error bars."
    return Table("Prediction from an STL, file to file", rows, note)


def _measure_surface_training(options: SuiteOptions, directory: Path) -> Table:
    rows = []
    for node_count in (TRAINING_NODE_COUNT[options.full] // 100, TRAINING_NODE_COUNT[options.full]):
        recipe_path = _write_study(directory / str(node_count), 6, _round_cube_root(node_count))
        run_path = recipe_path.parent / "run"
        costs = measure_command(options, "train", recipe_path, *SURFACE_OVERRIDES, "--out", run_path)
        run = json.loads((run_path / METRICS_FILE).read_bytes())["run"]
        rows.append({"nodes": node_count, "step ms": 1e3 * run["seconds"] / run["steps"], **costs})
    return Table(
        "gno train on the surfaces of six cases", rows, "300 steps; a step's time includes validation."
    )


def _round_cube_root(node_count: int) -> int:
    return round(node_count ** (1 / 3))


def _write_study(directory: Path, case_count: int, nodes_per_side: int) -> Path:
    """Write ducts of varying angle and a recipe, and return the recipe's path."""
    (directory / "cases").mkdir(parents=True)
    for index, angle in enumerate(np.linspace(0.8, 1.2, case_count)):
        write_bent_duct(directory / "cases" / f"duct_{index}.vtu", nodes_per_side, angle)
    write_text(directory / "recipe.yaml", "data: {cases: cases, outputs: [U, p]}\n")
    return directory / "recipe.yaml"


def measure_command(options: SuiteOptions, *arguments: str | Path) -> Row:
    """Run `gno`, and return its seconds and the peak RSS of it and its children, sampled every 20 ms."""
    logger.info("gno %s", " ".join(map(str, arguments)))
    command = [sys.executable, *GNO_COMMAND, *map(str, arguments), "--device", str(options.device)]
    peak_bytes = 0
    start_time = time.perf_counter()
    with TemporaryFile("w+", errors="replace") as stderr:
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=stderr)
        while process.poll() is None:
            with suppress(psutil.Error):
                resident_bytes = sum(member.memory_info().rss for member in (process, *process.children()))
                peak_bytes = max(peak_bytes, resident_bytes)
            time.sleep(0.02)
        if process.returncode:
            stderr.seek(0)
            raise OSError(f"gno {arguments[0]} exited with status {process.returncode}:\n{stderr.read()}")
    return {"seconds": time.perf_counter() - start_time, "peak GB": peak_bytes / 1e9}
