import itertools
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from gnocli import InputError, Surrogate
from gnocli.data.graph_file import load_graph_file, save_graph_file
from gnocli.models import NETWORKS
from gnocli.runtime import storage
from gnocli.runtime.migrations import migrate_model_1_to_2
from gnocli.runtime.storage import load_arrays, save_arrays
from gnocli.surrogate.serialization import load_model, save_model
from gnocli.surrogate.serialization.auxiliary_schema import (
    deserialize_auxiliary_models,
    serialize_auxiliary_models,
)
from gnocli.surrogate.serialization.encoding_schema import serialize_encoding
from gnocli.surrogate.uncertainty.shape_parameters import ShapeParameter
from tests.formats.make_variants import predict_outputs

DIRECTORY = Path(__file__).parent
CURRENT_DIRECTORY = max(DIRECTORY.glob("*/expected.json")).parent
PATHS = {"model": CURRENT_DIRECTORY / "model.gno", "graph": CURRENT_DIRECTORY / "3.gnograph"}
LOADERS = {"model": load_model, "graph": load_graph_file}
# The keys of these objects are data, such as the user's names, and not part of the schema.
TABLE_KEYS = {"factors", "fields", "definitions", "descriptor_ranges", "feature_ranges", "patch_maps"}
TABLE_KEYS |= {"point_fields", "cell_fields", "field_data", "groups", "component_names", "patches"}


def iterate_objects(content, parent_key=None):
    """Yield each JSON object in `content` whose keys the schema defines."""
    if isinstance(content, dict):
        if parent_key not in TABLE_KEYS:
            yield content
        for key, value in content.items():
            yield from iterate_objects(value, key)
    elif isinstance(content, list):
        for item in content:
            yield from iterate_objects(item)


def assert_serialized(value, content):
    """Compare by position, so that the comparison does not depend on attribute names."""
    if is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value) if "is_derived" not in field.metadata]
        content = list(content.values())
    elif isinstance(value, dict):
        value = list(value.items())
        content = list(dict(content).items())  # a table is an object, or a list of pairs
    if isinstance(value, list | tuple):
        for item, item_content in zip(value, content, strict=True):
            assert_serialized(item, item_content)
    else:
        np.testing.assert_equal(value, content)


@pytest.mark.parametrize("kind", PATHS)
def test_every_missing_or_unknown_key_is_rejected(kind, tmp_path):
    arrays, description = load_arrays(PATHS[kind], kind)
    for content in [arrays, *iterate_objects(description)]:
        original = dict(content)
        required_keys = [key for key in original if not key.startswith("graph/")]  # a graph is rebuilt
        variants = [{key: original[key] for key in original if key != removed} for removed in required_keys]
        for variant in [*variants, original | {"unknown": np.ones(1) if content is arrays else 1}]:
            content.clear()
            content.update(variant)
            save_arrays(tmp_path / kind, kind, arrays, description)
            with pytest.raises(InputError):
                LOADERS[kind](tmp_path / kind)
        content.clear()
        content.update(original)


def test_saving_reproduces_the_stored_files(tmp_path):
    save_model(tmp_path / "model", load_model(PATHS["model"]))
    save_graph_file(tmp_path / "graph", *load_graph_file(PATHS["graph"]))
    for kind, path in PATHS.items():
        np.testing.assert_equal(load_arrays(tmp_path / kind, kind), load_arrays(path, kind))


def test_every_dataclass_field_is_serialized():
    """A field with a default that the schema omits would otherwise load as that default."""
    parts = load_model(PATHS["model"])
    assert_serialized(parts.encoding, serialize_encoding(parts.encoding))
    detector = parts.auxiliary_models.ood_detector
    parameter = ShapeParameter("gain", {"area": (1.0, 2.0)}, (("area",),), (0.5, 3.0), 0.1, 4.0, True)
    reference = replace(detector.mesh_reference, shape_parameters=(parameter,))
    detector = replace(detector, mesh_reference=reference)
    models = replace(parts.auxiliary_models, ood_detector=detector)
    content = serialize_auxiliary_models(models)
    assert_serialized(models, content)
    assert_serialized(deserialize_auxiliary_models(content, parts.encoding), content)


@pytest.mark.parametrize("kind", NETWORKS)
def test_permuted_tensors_change_the_stored_prediction(kind, tmp_path):
    """Hence `test_stored_variants` fails if a network registers tensors of one shape in another order."""
    source = DIRECTORY / f"variants-format1/{kind}.gno"
    arrays, description = load_arrays(source, "model")
    expected = predict_outputs(Surrogate.load(source, "cpu"))["p"]
    names = [name for name in arrays if name.startswith("network.")]
    assert names
    for shape in {arrays[name].shape for name in names}:
        for first, second in itertools.pairwise(name for name in names if arrays[name].shape == shape):
            save_arrays(
                tmp_path / "model.gno",
                "model",
                arrays | {first: arrays[second], second: arrays[first]},
                description,
            )
            actual = predict_outputs(Surrogate.load(tmp_path, "cpu"))["p"]
            assert not np.allclose(actual, expected, rtol=1e-5, atol=1e-5), (first, second)


@pytest.fixture
def format_1_model(monkeypatch):
    """The unmigrated arrays and description. Files are read and written as format 1 until `undo`."""
    monkeypatch.setitem(storage.FORMAT_VERSIONS, "model", 1)
    return load_arrays(DIRECTORY / "variants-format1/cp.gno", "model")


def test_migration_orders_layers_numerically(format_1_model):
    paths = [f"blocks.{index}.nodewise.{name}" for index in range(12) for name in ("up", "down")]
    arrays = {path: np.array(paths.index(path)) for path in sorted(paths)}
    migrate_model_1_to_2(arrays, format_1_model[1])
    assert arrays == {f"network.{index}": index for index in range(len(paths))}


def test_migration_rejects_keys_that_format_1_lacks(format_1_model, tmp_path, monkeypatch):
    arrays, description = format_1_model
    save_arrays(tmp_path / "array.gno", "model", arrays | {"other.weight": np.ones(1)}, description)
    description["quantities"]["revision"] = 2
    save_arrays(tmp_path / "key.gno", "model", arrays, description)
    monkeypatch.undo()
    with pytest.raises(InputError, match='unknown array "other.weight"'):
        load_model(tmp_path / "array.gno")
    with pytest.raises(InputError, match='unknown key "revision"'):
        load_model(tmp_path / "key.gno")
