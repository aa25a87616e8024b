"""`gno bench paper`: the FTD-GNO paper's tables, with measured and published figures."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from gnocli.bench import paper_errors, paper_memory
from gnocli.bench.results import Plot, SuiteResult, Table, describe_hardware
from gnocli.bench.suites import SuiteOptions
from gnocli.samples.dataset import write_samples

logger = logging.getLogger(__name__)

PARTS: dict[str, Callable[[SuiteOptions], tuple[list[Table], list[Plot]]]] = {
    "models": paper_errors.compare_models,
    "ablations": paper_errors.run_ablations,
    "memory": paper_memory.measure_by_grid,
    "variables": paper_memory.measure_by_variables,
    "large": paper_memory.measure_large_grid,
}
TRAINING_PARTS = {"models", "ablations"}
SAMPLE_CASE_COUNT = 1000
SAMPLE_TEST_COUNT = 50
SAMPLE_RESOLUTION = 16


def run_paper_suite(options: SuiteOptions) -> SuiteResult:
    parts = options.select_parts(PARTS, [part for part in PARTS if options.full or part != "large"])
    with TemporaryDirectory() as scratch_directory:
        if options.cases_directory is None and TRAINING_PARTS & set(parts):
            options = replace(options, cases_directory=write_darcy_cases(Path(scratch_directory)))
        results = [PARTS[part](options) for part in parts]
    tables = [table for part_tables, _ in results for table in part_tables]
    plots = [plot for _, part_plots in results for plot in part_plots]
    return SuiteResult("paper", describe_hardware(options.device), tables, plots)


def write_darcy_cases(parent_directory: Path) -> Path:
    """Write Darcy cases, and the same test cases at twice the resolution. Return their directory."""
    fine_resolution = 2 * SAMPLE_RESOLUTION
    logger.info("solving Darcy cases at %d² and %d²", SAMPLE_RESOLUTION, fine_resolution)
    cases_directory = parent_directory / "sample darcy"
    fine_directory = parent_directory / "finer"
    write_samples(
        "darcy", cases_directory, SAMPLE_CASE_COUNT, SAMPLE_TEST_COUNT, resolution=SAMPLE_RESOLUTION
    )
    write_samples("darcy", fine_directory, 1, SAMPLE_TEST_COUNT, resolution=fine_resolution)  # the same seeds
    (fine_directory / "test").rename(cases_directory / paper_errors.FINE_DIRECTORY)
    return cases_directory
