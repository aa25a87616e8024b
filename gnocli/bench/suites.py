"""The registry of benchmark suites, and their options."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

import torch

from gnocli.bench.results import SuiteResult
from gnocli.errors import InputError, suggest_name

# Imported lazily, so that a suite needs only its own libraries. Each maps SuiteOptions to a SuiteResult.
SUITES = {
    "layers": "gnocli.bench.layers:run_layers_suite",
    "pipeline": "gnocli.bench.pipeline:run_pipeline_suite",
    "paper": "gnocli.bench.paper:run_paper_suite",
    "accuracy": "gnocli.bench.accuracy:run_accuracy_suite",
    "scale": "gnocli.bench.scale:run_scale_suite",
}
TRAINING_SUITES = ("paper", "accuracy")


@dataclass(frozen=True)
class SuiteOptions:
    device: torch.device
    full: bool = False  # the long mode
    only: tuple[str, ...] = ()  # the parts to run; empty selects the mode's default parts
    cases_directory: Path | None = None  # TRAINING_SUITES only; contains train/, test/ and recipe.yaml
    minutes: float | None = None  # accuracy only; the budget of each trial
    seed_count: int | None = None  # accuracy only
    output_directory: Path = Path("bench-results")  # accuracy saves each finished trial under it

    def select_parts(self, parts: Iterable[str], default: Iterable[str] | None = None) -> list[str]:
        """Return the parts that `only` names; if it is empty, `default`, or all `parts` if that is None."""
        parts = list(parts)
        for name in self.only:
            if name not in parts:
                raise InputError(f'--only: this suite has no part "{name}"; {suggest_name(name, parts)}')
        return list(dict.fromkeys(self.only or (parts if default is None else default)))


def run_suite(name: str, options: SuiteOptions) -> SuiteResult:
    """Run the suite `name`, or benchmark the recipe file at that path."""
    if options.cases_directory and name not in TRAINING_SUITES:
        raise InputError(
            f"--cases applies only to {' and '.join(TRAINING_SUITES)}; "
            "time your own cases with `gno bench RECIPE`"
        )
    if name != "accuracy" and (options.minutes, options.seed_count) != (None, None):
        raise InputError("--minutes and --seeds apply only to accuracy; omit them")
    if name in SUITES:
        return resolve_name(SUITES[name])(options)
    if Path(name).is_file():
        return resolve_name("gnocli.bench.user_recipe:benchmark_recipe")(Path(name), options)
    raise InputError(f'"{name}" is neither a suite nor a recipe file; {suggest_name(name, SUITES)}')
