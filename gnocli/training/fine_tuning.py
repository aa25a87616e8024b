"""Starting from a trained model, whose scaling, graph settings and architecture stay as they are."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gnocli.data.dataset import CaseRecord, Dataset, load_dataset
from gnocli.data.digests import compute_fine_tuning_digest
from gnocli.data.encoding import Encoding
from gnocli.data.variables import Variable, get_input_values, map_output_to_nodes
from gnocli.errors import InputError, match_name, warn_user
from gnocli.recipe.schema import Recipe
from gnocli.surrogate.model import Surrogate


def load_fine_tuning_dataset(recipe: Recipe, start: Surrogate, scratch_directory: Path | None) -> Dataset:
    """Read the recipe's cases with the stored read options, unless the recipe contradicts the model."""
    if causes := list(_find_contradictions(recipe, start)):
        raise InputError(
            f"{recipe.training.start_from}: {'; '.join(causes)}. "
            "Make the recipe agree with the model, or take out training.start_from"
        )
    encoding = start.encoding
    data = recipe.data.model_copy(update={"categories": encoding.category_names})
    read_options = replace(encoding.read_options, time=data.time, block=data.block, mode=data.mode)
    resolved = read_options, [v for v, _ in encoding.inputs], [v for v, _ in encoding.outputs]
    dataset = load_dataset(data, resolved, scratch_directory, recipe.column_names)
    if dataset.read_options.flatten != read_options.flatten:
        raise InputError(
            f"{recipe.training.start_from}: takes a mesh one cell thick for a plane, but the new fields vary "
            "through the thickness; take out training.start_from"
        )
    if encoding.shape and set(dataset.geometry_groups) != set(groups := encoding.shape.frame.geometry_groups):
        raise InputError(
            f"{recipe.training.start_from}: its data.geometry is [{', '.join(groups)}]. "
            "Make the recipe agree with the model, or take out training.start_from"
        )
    end_time = max(record.case.steps[-1].time or 0 for record in dataset.cases)
    if encoding.times and end_time > encoding.times[-1] and not np.isclose(end_time, encoding.times[-1]):
        warn_user(
            f"the model's times end at {encoding.times[-1]:g}, so the steps up to {end_time:g} are not "
            f"learned"
        )
    return replace(dataset, fingerprint=compute_fine_tuning_digest(dataset.fingerprint, encoding))


def inherit_encoding(
    recipe: Recipe, start: Surrogate, dataset: Dataset, records: Sequence[CaseRecord]
) -> Encoding:
    """Return the model's encoding, if it hides nothing in these cases: a constant is scaled to zero."""
    encoding = start.encoding

    def check_constant(
        record: CaseRecord,
        variable: Variable,
        values: np.ndarray,
        is_constant: np.ndarray,
        expected: np.ndarray,
    ) -> None:
        if not np.allclose(
            values[:, is_constant], expected[is_constant], rtol=1e-5, atol=1e-6 * np.abs(values).max()
        ):
            raise InputError(
                f'{record.case.mesh.source}: "{variable.name}" differs here where it was the same in all '
                f"the cases of {recipe.training.start_from}, which therefore cannot learn its effect; "
                "take out training.start_from, and train on the old and new cases together"
            )

    for record in records:
        for variable, scaling in encoding.inputs:
            values = get_input_values(record.case, variable, record.parameters)
            if not scaling.categories and values.dtype.kind != "U":
                std, mean = np.array([scaling.scaler.std, scaling.scaler.mean])[:, : variable.component_count]
                check_constant(record, variable, values, std == 0, mean)
        for variable, scaler in encoding.outputs:
            if (is_constant := np.equal(scaler.std, 0)).any():
                values = map_output_to_nodes(record.case, variable, encoding.times)
                check_constant(record, variable, values, is_constant, np.array(scaler.mean))
    return replace(encoding, read_options=dataset.read_options)


def _find_contradictions(recipe: Recipe, start: Surrogate) -> Iterator[str]:
    data = recipe.data
    encoding = start.encoding
    inputs = [*encoding.read_options.groups, *(variable.name for variable, _ in encoding.inputs)]
    outputs = [variable.name for variable, _ in encoding.outputs]
    for key, stored, requested in ("inputs", inputs, data.inputs), ("outputs", outputs, data.outputs):
        if {match_name(name, stored) for name in requested} != set(stored):
            yield f"its {key} are [{', '.join(stored)}], not [{', '.join(requested)}]"
    for name in data.categories:
        if not match_name(name, encoding.category_names):
            yield f'"{name}" is no category in it'
    if (data.time == "all") != bool(encoding.times):
        yield f"it learned {'a series, with data.time: all' if encoding.times else 'one time, not a series'}"
    settings: dict[str, tuple[object, object]] = {
        "data.periods": (encoding.read_options.periods, data.periods),
        "data.axis": (encoding.read_options.axis, data.axis),
    }
    if data.geometry and not encoding.shape:
        yield "it reads the mesh, and has no data.geometry"
    if recipe.graph.radius != "auto":
        settings["graph.radius"] = encoding.graph_scale.radius, recipe.graph.radius
    for key, value in recipe.model.model_dump(exclude_unset=True).items():
        if (key, value) != ("kind", "auto"):
            settings[f"model.{key}"] = getattr(start.parts.settings, key, None), value
    for key, (stored_value, requested_value) in settings.items():
        if stored_value != requested_value:
            yield f"its {key} is {stored_value}, not {requested_value}"
