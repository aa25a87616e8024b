"""`model.gno`: all that a prediction needs.

Every stored key is a string literal in this package. To change one, increment the version in FORMAT_VERSIONS
and add a function to `runtime.migrations`. The model settings and the quantity definitions are recipe
sections, and are stored under their recipe keys.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gnocli.data.encoding import Encoding
from gnocli.errors import InputError
from gnocli.models import Network, Widths, build_network
from gnocli.models.ensemble import count_members, create_ensemble
from gnocli.models.output_transform import add_sinh_transform
from gnocli.recipe.kinds import ModelSettings
from gnocli.recipe.schema import parse_model_settings
from gnocli.runtime.storage import load_arrays, save_arrays
from gnocli.runtime.stored_object import StoredObject
from gnocli.surrogate.auxiliary_models import AuxiliaryModels
from gnocli.surrogate.quantities.evaluator import Quantities
from gnocli.surrogate.serialization.arrays import (
    extract_arrays,
    extract_weights,
    insert_arrays,
    restore_network,
)
from gnocli.surrogate.serialization.auxiliary_schema import (
    deserialize_auxiliary_models,
    serialize_auxiliary_models,
)
from gnocli.surrogate.serialization.encoding_schema import deserialize_encoding, serialize_encoding
from gnocli.surrogate.serialization.quantities_schema import deserialize_quantities, serialize_quantities

MODEL_FILE = "model.gno"
_MAX_MEMBERS = 16


class ModelParts(NamedTuple):
    """The contents of a model file."""

    encoding: Encoding
    settings: ModelSettings
    network: Network | None  # None for the kind `pod`
    auxiliary_models: AuxiliaryModels
    quantities: Quantities


def compute_widths(encoding: Encoding) -> Widths:
    return Widths(*encoding.network_widths, sum(encoding.output_widths), encoding.frame.lattice)


def build_untrained_network(settings: ModelSettings, encoding: Encoding, member_count: int = 1) -> Network:
    """Return an untrained ensemble of `member_count` networks, each with the encoding's output transform."""
    widths = compute_widths(encoding)
    return create_ensemble(
        [
            add_sinh_transform(build_network(settings, widths), encoding.sinh_transforms)
            for _ in range(member_count)
        ]
    )


def save_model(path: Path, parts: ModelParts) -> None:
    network = parts.network
    arrays = {} if network is None else extract_weights(network)
    description = {
        "model": parts.settings.model_dump(mode="json"),
        "members": 1 if network is None else count_members(network),
        "encoding": serialize_encoding(parts.encoding),
        "companions": extract_arrays(serialize_auxiliary_models(parts.auxiliary_models), arrays),
        "quantities": serialize_quantities(parts.quantities),
    }
    save_arrays(path, "model", arrays, description)


def load_model(path: Path) -> ModelParts:
    """Read a model file of any format version. The network is on the CPU, in evaluation mode.

    Raises:
        InputError: if the file is damaged, has an unknown or a missing key, or is inconsistent.
    """
    arrays, description = load_arrays(path, "model")
    try:
        return _deserialize_model(arrays, description)
    except (
        LookupError,
        TypeError,
        ValueError,
        RuntimeError,
        AttributeError,
        AssertionError,
        OverflowError,
    ) as error:
        cause = str(error).partition("\n")[0] or "a setting is missing"
        raise InputError(f"{path}: not a model that this gno can use ({cause}); train it again") from None


def _deserialize_model(arrays: dict[str, np.ndarray], description: Any) -> ModelParts:
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("some of its numbers are not finite")
    with StoredObject(description) as stored, StoredObject(arrays) as stored_arrays:
        encoding = deserialize_encoding(stored.read("encoding"))
        encoding.check_consistency()
        settings = _deserialize_settings(stored.read("model", dict[str, Any]))
        member_count = stored.read("members", int)
        if not 1 <= member_count <= _MAX_MEMBERS:
            raise ValueError(f"members is {member_count}, expected 1 to {_MAX_MEMBERS}")
        network = None
        if settings.kind != "pod":
            network = restore_network(
                lambda: build_untrained_network(settings, encoding, member_count),
                stored_arrays,
                sum(array.size for array in arrays.values()),
            )
        auxiliary_models = deserialize_auxiliary_models(
            insert_arrays(stored.read("companions"), stored_arrays), encoding
        )
        auxiliary_models.check_consistency(encoding)
        quantities = deserialize_quantities(stored.read("quantities"), encoding)
        return ModelParts(encoding, settings, network, auxiliary_models, quantities)


def _deserialize_settings(content: dict[str, Any]) -> ModelSettings:
    """Unlike a recipe, a file must list every setting: a default may have changed since it was written."""
    settings = parse_model_settings(content)
    if missing_keys := type(settings).model_fields.keys() - content.keys():
        raise ValueError(f'missing key "{min(missing_keys)}"')
    return settings
