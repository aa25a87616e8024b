"""A design study: one mesh, and a table with a row of parameters for each design."""

import math
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path

import torch

from gnocli.data.loading import LoadedCase
from gnocli.data.table import ParameterTable
from gnocli.data.variables import Parameters
from gnocli.errors import InputError
from gnocli.runtime.devices import choose_batch_nodes
from gnocli.surrogate.model import AnyPrediction, RowPredictor, Surrogate
from gnocli.surrogate.network_runner import MAX_BATCH_CASES
from gnocli.surrogate.rom.pod import ROUNDING_TOLERANCE
from gnocli.surrogate.surfaces.loading import Source, get_source_name
from gnocli.surrogate.surfaces.queries import Query
from gnocli.surrogate.uncertainty.mesh_reference import SHAPE_PARAMETER_ADVICE

_THREAD_NODES = 1_500  # in a batch, for each thread of a CPU; more would leave its cache
_UNSAFE = re.compile(r'[\x00-\x1f\x7f<>:"/\\|?*]|^[. ]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))', re.I)
_MAX_NAME_BYTES = 200


def predict_designs(
    model: Surrogate, path: Path, rows: Sequence[Parameters], query: Query | None
) -> Iterator[AnyPrediction | InputError]:
    """Read and prepare the mesh or the surface once, and predict the rows in batches."""
    source = model.load_source(path)
    predict_rows = model.prepare_design(source, query)
    errors = _find_shape_sweep_errors(model, source, rows)
    valid_rows = [row for index, row in enumerate(rows) if index not in errors]
    results = predict_batches(model, source, predict_rows, valid_rows, checks_shape=True)
    for index in range(len(rows)):
        yield errors[index] if index in errors else next(results)


def make_file_stems(names: Sequence[str], table: ParameterTable) -> list[str]:
    """Return for each row a name that stays in its directory, and that every file system accepts."""
    owners: dict[str, str] = {}
    encoding = sys.getfilesystemencoding()  # a character that it lacks becomes "?", which is unsafe
    stems = [
        _UNSAFE.sub("_", name.encode(encoding, "replace")[:_MAX_NAME_BYTES].decode(encoding, "ignore"))
        for name in names
    ]
    for name, stem in zip(names, stems, strict=True):
        if (owner := owners.setdefault(stem.casefold(), name)) != name:
            raise InputError(f'{table.path}: "{owner}" and "{name}" would share the file {stem}; rename one')
    return stems


def _find_shape_sweep_errors(
    model: Surrogate, source: Source, rows: Sequence[Parameters]
) -> dict[int, InputError]:
    """A mesh has one value of a shape parameter. Refuse, by index, rows among which it cannot tell which."""
    errors: dict[int, InputError] = {}
    if not (comparison := model.infer_shape_parameters(source)):
        return errors
    # A value beyond the tolerance is refused when its row is predicted.
    candidates = {index: row for index, row in enumerate(rows) if not comparison.find_contradiction(row)}
    for name in model.shape_parameter_names:
        implied = comparison.implied_values.get(name)
        values = {index: float(row[name]) for index, row in candidates.items()}
        if not math.isclose(
            min(values.values(), default=0), max(values.values(), default=0), rel_tol=ROUNDING_TOLERANCE
        ):
            cause = f"implies {name} = {implied.value:.4g}" if implied else f"has one {name}"
            for index, value in values.items():
                message = f"{name} is {value:g} and varies over the rows, but the mesh {cause}"
                errors.setdefault(
                    index, InputError(f"{get_source_name(source)}: {message}; {SHAPE_PARAMETER_ADVICE}")
                )
    return errors


def predict_batches(
    model: Surrogate,
    source: Source,
    predict_rows: RowPredictor,
    rows: Sequence[Parameters],
    checks_shape: bool,
) -> Iterator[AnyPrediction | InputError]:
    """Yield each row's prediction or error. `predict_rows` is `model.prepare_design(source)`."""
    gpu_nodes = choose_batch_nodes(
        model.mesh_encoder.reads_graph, model.device, model.mesh_encoder.memory_bytes
    )
    if isinstance(source, LoadedCase):
        batch_size = max(
            (gpu_nodes or _THREAD_NODES * torch.get_num_threads()) // len(source.geometry.weights), 1
        )
    else:
        batch_size = MAX_BATCH_CASES if gpu_nodes else 1
    for batch in batched(rows, batch_size):
        try:
            yield from predict_rows(batch, checks_shape)
        except InputError:  # one bad row must not cost the others
            for row in batch:
                try:
                    yield from predict_rows([row], checks_shape)
                except InputError as error:
                    yield error
