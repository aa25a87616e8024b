"""The stored form of a `StandardScaler`."""

from typing import Any

from gnocli.data.scaling import StandardScaler
from gnocli.runtime.stored_object import StoredObject


def serialize_scaler(scaler: StandardScaler) -> dict[str, Any]:
    return {"mean": scaler.mean, "spread": scaler.std}


def deserialize_scaler(content: Any) -> StandardScaler:
    with StoredObject(content) as stored:
        return StandardScaler(
            mean=stored.read("mean", tuple[float, ...]), std=stored.read("spread", tuple[float, ...])
        )
