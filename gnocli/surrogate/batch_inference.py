"""A job's predictions, written to an output directory."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import torch

from gnocli.errors import InputError, join_names, warn_user
from gnocli.meshes.io.collections import find_member_files
from gnocli.meshes.io.registry import get_suffix
from gnocli.runtime.ledger import OutputDirectory
from gnocli.runtime.threads import use_thread_count
from gnocli.surrogate.case_files import CaseFiles, select_suffix
from gnocli.surrogate.jobs import Job, predict_sources
from gnocli.surrogate.model import AnyPrediction, Surrogate
from gnocli.surrogate.output import CaseOutput, warn_unfinished
from gnocli.surrogate.sensitivity.derivatives import compute_sensitivities, resolve_quantity_names
from gnocli.surrogate.sensitivity.maps import add_sensitivities
from gnocli.surrogate.summary import SUMMARY_FILE, Summary
from gnocli.surrogate.surfaces.loading import CAD_SUFFIXES
from gnocli.surrogate.surfaces.queries import Query

_SMALL_FILE = 2_000_000  # bytes


class PredictionWriter:
    """Construction refuses a job that would overwrite a file or a row of the summary."""

    def __init__(
        self,
        model: Surrogate,
        job: Job,
        path: Path,
        times: Sequence[float] = (),
        has_fields: bool = True,
        query: Query | None = None,
        sensitivity_names: Sequence[str] = (),
    ) -> None:
        trained_times = model.encoding.times
        if times and not (
            trained_times and trained_times[0] <= min(times) and max(times) <= trained_times[-1]
        ):
            known = (
                f"the times {trained_times[0]:g} to {trained_times[-1]:g}"
                if trained_times
                else "one time only"
            )
            raise InputError(f"the model knows {known}; change or leave out --times")
        self._model = model
        self._job = job
        self._times = times
        self._sensitivity_names = resolve_quantity_names(model, sensitivity_names, has_fields and bool(query))
        self._unpredicted_indices = set(range(len(job.names)))
        tables = [job.table] if job.table else []
        inputs = [*job.paths, *tables, *([query.path] if query and query.path else [])]
        members = find_member_files(inputs, model.encoding.read_options.files)
        self._directory = OutputDirectory(path, [*inputs, *map(Path, members)])
        if job.is_study:
            self._sources = [self._directory.describe_source(job.paths[0], *tables)] * len(job.names)
        else:
            self._sources = [self._directory.describe_source(source) for source in job.paths]
        self._summary = Summary(model, self._directory, dict(zip(job.names, self._sources, strict=True)))
        self._files = CaseFiles(self._directory)
        # The quantities of a row do not depend on the query, but the mesh of a file does.
        if query:
            target = self._directory.describe_source(query.path) if query.path else query.plane
            self._sources = [f"{source} at {target}" for source in self._sources]
        for index in range(len(job.names) * has_fields):
            is_one_mesh = query or get_suffix(job.paths[0 if job.is_study else index]) in CAD_SUFFIXES
            suffix = select_suffix(1 if is_one_mesh else len(model.encoding.part_names), bool(trained_times))
            self._files.check_writable(job.file_stems[index], self._sources[index], suffix)

    def add_row(self, index: int, prediction: AnyPrediction) -> Path:
        estimates = self._model.compute_estimates(prediction)
        sensitivities = compute_sensitivities(
            self._model, prediction, self._sensitivity_names, with_maps=False
        )
        self._summary.add_row(self._job.names[index], prediction, estimates, sensitivities.columns)
        self._unpredicted_indices.discard(index)
        return self._directory.path / SUMMARY_FILE

    def add_case(self, index: int, prediction: AnyPrediction) -> CaseOutput:
        """Add the row, and return the meshes for `write_steps`."""
        estimates = self._model.compute_estimates(prediction)
        output = self._model.build_output(prediction, estimates, self._job.has_overrides, self._times)
        sensitivities = compute_sensitivities(self._model, prediction, self._sensitivity_names)
        self._summary.add_row(self._job.names[index], prediction, estimates, sensitivities.columns)
        self._unpredicted_indices.discard(index)
        return add_sensitivities(output, prediction, sensitivities)

    def write_steps(self, index: int, output: CaseOutput) -> Path:
        return self._files.write_output(self._job.file_stems[index], self._sources[index], output)

    def warn_stale_results(self) -> None:
        """Name the files and summary rows that an earlier call wrote for cases that have no new row."""
        results = []
        for index in sorted(self._unpredicted_indices):
            results += self._files.list_earlier_files(self._job.file_stems[index])
            if self._summary.has_earlier_row(name := self._job.names[index]):
                results.append(f'the row "{name}" of {SUMMARY_FILE}')
        if results:
            warn_user(
                f"{self._directory.path}: these results are from an earlier call, since their cases were not "
                f"predicted in this one: {join_names(results)}"
            )

    def write_summary(self) -> None:
        self._summary.write_file()


def predict_files(
    model: Surrogate,
    job: Job,
    path: Path,
    times: Sequence[float] = (),
    has_fields: bool = True,
    query: Query | None = None,
    sensitivity_names: Sequence[str] = (),
) -> Iterator[Path | InputError]:
    """Yield, for each case, its error or the file that has its prediction; then write the summary."""
    writer = PredictionWriter(model, job, path, times, has_fields, query, sensitivity_names)
    warn_unfinished(model.provenance)
    # Small cases gain nothing from threads, which would only fight the readers and the writer for the cores.
    is_small = len(job.names) > 1 and all(
        source.is_file() and source.stat().st_size < _SMALL_FILE for source in job.paths
    )
    pending: deque[Future[Path]] = deque()
    try:
        with use_thread_count(1 if is_small else torch.get_num_threads()), ThreadPoolExecutor(1) as executor:
            for index, result in enumerate(predict_sources(model, job, query)):
                try:
                    if isinstance(result, InputError):
                        raise result
                    if has_fields:
                        pending.append(
                            executor.submit(writer.write_steps, index, writer.add_case(index, result))
                        )
                    else:
                        yield writer.add_row(index, result)
                except InputError as error:
                    yield error
                if len(pending) > (8 if is_small else 1):
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)
    finally:  # after Ctrl-C too, or replaced predictions would keep their earlier rows
        writer.write_summary()
        writer.warn_stale_results()
