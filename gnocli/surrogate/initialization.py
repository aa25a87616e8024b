"""Copies of OpenFOAM cases whose initial fields are predictions."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gnocli.data.loading import LoadedCase
from gnocli.data.variables import Parameters
from gnocli.errors import InputError, warn_user
from gnocli.meshes.io.formats.openfoam_fields import FILE_ERRORS
from gnocli.meshes.io.openfoam_copy import CaseCopy, check_output_directory, get_case_directory, plan_copy
from gnocli.meshes.io.openfoam_initial_fields import find_empty_axes, find_volume_fields, write_initial_fields
from gnocli.runtime.ledger import OutputDirectory
from gnocli.runtime.torch_state import use_torch_defaults
from gnocli.surrogate.batch_inference import PredictionWriter
from gnocli.surrogate.case_files import CaseFiles
from gnocli.surrogate.initial_fields import compute_initial_fields
from gnocli.surrogate.jobs import Job, plan_job
from gnocli.surrogate.model import Surrogate
from gnocli.surrogate.output import warn_unfinished
from gnocli.surrogate.prediction import Prediction


@use_torch_defaults()
def initialize_case(
    model: Surrogate, case: str | os.PathLike[str], out: str | os.PathLike[str], /, **values: float | str
) -> Path:
    """Write a copy of an OpenFOAM case whose initial fields are the prediction, as `--initialize` does.

    Args:
        model: A model whose volume outputs have the names of the case's fields.
        case: The directory of a meshed case, solved or not. It is only read.
        out: The output directory, which receives the copy under the case's name, and summary.csv.
        **values: Each parameter by name.

    Returns:
        The directory of the copy.

    Raises:
        InputError: The case cannot be read or initialized, an input is missing, or a file would be lost.

    Warns:
        GnoWarning: The case is unfamiliar, or its fields differ from the model's outputs.
    """
    job = plan_job(model, [Path(case)], None, values, may_study=False)
    [result] = initialize_cases(model, job, Path(out))
    if isinstance(result, InputError):
        raise result
    return result


def initialize_cases(model: Surrogate, job: Job, path: Path) -> Iterator[Path | InputError]:
    """Yield, for each case, its error or the directory of its copy in `path`; then write the summary."""
    _check_model(model)
    case_directories = list(map(get_case_directory, job.paths))
    for case_directory in case_directories:
        check_output_directory(case_directory, path)
    writer = PredictionWriter(model, job, path, has_fields=False)
    tables = [job.table] if job.is_study and job.table else []
    directory = OutputDirectory(path, job.paths)
    files = CaseFiles(directory)
    warn_unfinished(model.provenance)
    try:
        for index, (stem, parameters) in enumerate(zip(job.file_stems, job.parameters, strict=True)):
            path_index = 0 if job.is_study else index
            source = directory.describe_source(job.paths[path_index], *tables)
            try:
                copy = plan_copy(case_directories[path_index])
                with files.create_directory(stem, source) as draft:
                    prediction = _write_copy(model, copy, parameters, draft)
                writer.add_row(index, prediction)
            except InputError as error:
                yield error
            else:
                yield path / stem
    finally:
        writer.write_summary()
        writer.warn_stale_results()


def _check_model(model: Surrogate) -> None:
    block = model.encoding.read_options.block
    if model.encoding.times:
        raise InputError("the model predicts a time series, so it gives no initial state; train on one time")
    if block not in (None, "internalMesh") or all(variable.part for variable, _ in model.encoding.outputs):
        raise InputError(
            "the model predicts only a patch or block, and a solver needs initial values in every cell; "
            "train it without data.block, and with volume fields such as U and p in data.outputs"
        )


def _write_copy(model: Surrogate, copy: CaseCopy, parameters: Parameters, draft: Path) -> Prediction:
    """Predict on the copy: unlike the original, it has only the mesh and the state that the solver reads."""
    source = str(copy.case_directory)
    time_directory = draft / copy.time_name
    try:
        copy.write_files(draft)
        case = _rename_source(model.load_case(draft), source)
        [prediction] = model.predict_rows(case, [parameters], checks_shape=True)
        empty_axes = find_empty_axes(time_directory, case.mesh.points)
        fields = compute_initial_fields(prediction, find_volume_fields(time_directory), empty_axes)
        write_initial_fields(time_directory, fields)
    except InputError as error:
        raise InputError(str(error).replace(str(draft), source)) from None
    except FILE_ERRORS as error:
        raise InputError(
            f"{source}: cannot be copied ({error}); check its files and the free disk space"
        ) from None
    if any(copy.case_directory.glob("processor[0-9]*")):
        warn_user(f"{source}: is decomposed, and its copy is not; run decomposePar in the copy")
    return prediction


def _rename_source(case: LoadedCase, source: str) -> LoadedCase:
    return replace(
        case,
        steps=tuple(replace(step, source=source) for step in case.steps),
        parts={name: _rename_source(part, source) for name, part in case.parts.items()},
    )
