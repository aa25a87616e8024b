"""`gnocli.optimize`, which is also what the command calls."""

import logging
import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gnocli.data.variables import Parameters
from gnocli.errors import InputError, join_names, match_name, warn_user
from gnocli.meshes.surfaces.surface import Surface
from gnocli.optimisation.command import CommandSpace, GeometryCommand
from gnocli.optimisation.design_space import DesignGeometry, DesignSpace, DesignVariable
from gnocli.optimisation.evaluation import Evaluator, FixedSpace
from gnocli.optimisation.loop import MIN_BATCH_SIZE, SearchLoop, choose_evaluation_count
from gnocli.optimisation.measures import MEASURES
from gnocli.optimisation.morphing import MorphSpace, parse_volume_ratios
from gnocli.optimisation.problem import Problem, parse_problem
from gnocli.optimisation.results import FIXED_COLUMNS, OptimisationResult, Outcome, ResultWriter
from gnocli.optimisation.selection import explain_infeasibility
from gnocli.optimisation.variables import Domain, convert_to_number, describe_domain, resolve_variables
from gnocli.runtime.torch_state import use_torch_defaults
from gnocli.surrogate.model import Surrogate
from gnocli.surrogate.output import warn_unfinished
from gnocli.surrogate.surfaces.loading import Source

logger = logging.getLogger(__name__)


@use_torch_defaults()
def optimize(
    model: Surrogate | str | os.PathLike[str],
    geometry: Any = None,
    *,
    maximize: str | Sequence[str] = (),
    minimize: str | Sequence[str] = (),
    subject_to: str | Sequence[str] = (),
    vary: Mapping[str, Domain] | Sequence[str] = (),
    values: Parameters | None = None,
    geometry_command: str | Sequence[str] | None = None,
    morph: bool = False,
    fix: str | Sequence[str] = (),
    volume: str | float | tuple[float, float] | None = None,
    evaluations: int | None = None,
    margin: float = 0.1,
    jobs: int = 1,
    timeout: float = 600,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
) -> OptimisationResult:
    """Do what `gno optimize` does. Progress goes to the logger "gnocli", at level INFO.

    Args:
        model: A model, its file or its run directory.
        geometry: A mesh or a surface, as for `Surrogate.predict`. With `geometry_command` it is optional, and
            is only drawn in the report.
        maximize: A quantity, or an expression of quantities, parameters, `volume` and `area`.
        minimize: The same. Two objectives in all give a Pareto front.
        subject_to: Inequalities of such expressions, such as "Cl >= 0.8".
        vary: By name, a tuple (low, high), a list of choices, or None for the training range; or only names.
            By default, every parameter of the model that is not in `values`.
        values: The fixed parameters, as with --set.
        geometry_command: A program and its arguments, in which {NAME} is a value and {out} the STL to write.
        morph: Whether to deform the CAD surface `geometry`, within the training cases' shape modes.
        fix: With `morph`, the groups of the surface that do not move.
        volume: With `morph`, 1 to keep the surface's volume, or a range (low, high) of multiples of it.
        evaluations: The number of designs. The default grows with the number of variables.
        margin: For a constrained quantity without an interval, the assumed error as a fraction of its value.
        jobs: The number of geometry commands that run at once.
        timeout: The seconds after which a geometry command is killed, and its design skipped.
        seed: The same seed gives the same designs.
        out: The directory for the tables, the best designs and the report. By default nothing is written.

    Returns:
        The rows of the tables. After Ctrl-C it has the designs so far, and `is_interrupted`.

    Raises:
        InputError: An argument is invalid, every design fails, or none is feasible.

    Warns:
        GnoWarning: A constrained quantity has no interval, or the search was interrupted.
    """
    _check_settings(evaluations, margin, jobs, seed)
    if morph and geometry_command is not None:
        raise InputError("--morph and --geometry-command are both given; give one of them")
    if not morph and (fix or volume is not None):
        raise InputError("--fix and --volume need --morph; otherwise constrain the volume with --subject-to")
    model = model if isinstance(model, Surrogate) else Surrogate.load(model)
    command = None if geometry_command is None else GeometryCommand.parse_text(geometry_command, timeout)
    if command and model.surface_objection:
        raise InputError(f"--geometry-command: the model {model.surface_objection}")
    if geometry is None and not command:
        raise InputError("give a mesh or a surface after the model, or a --geometry-command that writes one")
    command_names = (
        command.list_names([variable.name for variable, _ in model.encoding.inputs]) if command else []
    )
    values = values or {}
    if not isinstance(vary, Mapping):
        vary = dict.fromkeys(_list_texts(vary))
    vary = vary or {name: None for name in model.encoding.parameter_names if not match_name(name, values)}
    variables, fixed_values = resolve_variables(model, vary, values, command_names)
    source = None if geometry is None else model.load_source(geometry)
    with tempfile.TemporaryDirectory(prefix="gno-designs-") as scratch_directory:
        space: DesignSpace
        if command:
            geometry_variables = [variable for variable in variables if variable.name in command_names]
            space = CommandSpace(
                model, command, geometry_variables, fixed_values, Path(scratch_directory), jobs
            )
        elif morph:
            space = MorphSpace(model, source, _list_texts(fix), parse_volume_ratios(volume))
        else:
            assert source
            space = FixedSpace(DesignGeometry(source))
        variables = list(dict.fromkeys([*variables, *space.variables]))
        _check_variables(model, space, variables, fixed_values)
        is_surface = bool(command) or isinstance(source, Surface)
        problem, measure_names = _build_problem(
            model, (maximize, minimize, subject_to), variables, fixed_values, is_surface
        )
        inputs = [Path(geometry)] if isinstance(geometry, str | os.PathLike) else []
        writer = None if out is None else ResultWriter(Path(out), inputs)
        warn_unfinished(model.provenance)
        evaluator = Evaluator(model, space, problem, fixed_values, measure_names, margin)
        outcome = _run_search(evaluator, variables, source, evaluations, jobs, seed)
        result = outcome.build_result()
        if writer:
            result = replace(result, directory=writer.write_outcome(outcome, result))
    if outcome.is_interrupted:
        warn_user(
            f"the search was interrupted; the results are those of its first {len(outcome.designs):,} designs"
        )
    elif not result.summary:
        raise InputError(explain_infeasibility(problem, outcome.designs))
    return result


def _run_search(
    evaluator: Evaluator,
    variables: Sequence[DesignVariable],
    source: Source | None,
    evaluation_count: int | None,
    job_count: int,
    seed: int,
) -> Outcome:
    evaluation_count = evaluation_count or choose_evaluation_count(
        len(variables), len(evaluator.problem.objectives), bool(evaluator.space.variables)
    )
    domains = ", ".join(f"{variable.name} ({describe_domain(variable)})" for variable in variables)
    logger.info("varying %s, in up to %d evaluations", domains, evaluation_count)
    loop = SearchLoop(evaluator, variables, evaluation_count, seed)
    try:
        loop.run_search(max(job_count, MIN_BATCH_SIZE))
    except KeyboardInterrupt:
        if not loop.designs:
            raise
        return Outcome(evaluator, variables, loop.designs, True, source)
    return Outcome(evaluator, variables, loop.designs, False, source)


def _check_settings(evaluation_count: int | None, margin: float, job_count: int, seed: int) -> None:
    minimums = {
        "evaluations": (evaluation_count, 1),
        "margin": (margin, 0),
        "jobs": (job_count, 1),
        "seed": (seed, 0),
    }
    for option, (value, minimum) in minimums.items():
        if value is not None and not minimum <= value < math.inf:
            raise InputError(f"--{option} is {value}; give a number from {minimum} up")


def _check_variables(
    model: Surrogate, space: DesignSpace, variables: Sequence[DesignVariable], fixed_values: Parameters
) -> None:
    if not variables:
        raise InputError("nothing varies; give --vary NAME=LOW:HIGH")
    names = [variable.name for variable in variables if variable not in space.variables]
    if shape_names := [name for name in names if name in model.shape_parameter_names]:
        raise InputError(
            f"--vary: {join_names(shape_names)} describes the shape, and a parameter does not reshape the "
            f"geometry; give it with --set, or put {{{shape_names[0]}}} in a --geometry-command"
        )
    for name in (*(variable.name for variable in variables), *fixed_values):
        if name in FIXED_COLUMNS or name in model.quantities.definitions:
            raise InputError(
                f'"{name}" is a quantity or another column of the results; rename that parameter'
            )


def _build_problem(
    model: Surrogate,
    texts: Sequence[str | Sequence[str]],
    variables: Sequence[DesignVariable],
    fixed_values: Parameters,
    is_surface: bool,
) -> tuple[Problem, list[str]]:
    """Return the problem and the measures that it uses. The user's own `volume` or `area` takes
    precedence.
    """
    choices = {variable.name: variable.categories for variable in variables}
    parameters = choices | {name: [value] for name, value in fixed_values.items()}
    names = [name for name, labels in parameters.items() if None not in map(convert_to_number, labels)]
    names += model.quantities.definitions
    measure_names = [name for name in MEASURES if not match_name(name, {*names, *parameters})]
    maximize, minimize, subject_to = map(_list_texts, texts)
    problem = parse_problem(maximize, minimize, subject_to, names + measure_names)
    measure_names = [name for name in measure_names if name in problem.names]
    if measure_names and not is_surface:
        raise InputError(
            f"{measure_names[0]} is measured on a CAD surface, and is constant on one solver's mesh; write "
            f"it as a number"
        )
    return problem, measure_names


def _list_texts(texts: str | Sequence[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)
