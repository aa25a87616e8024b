"""A new kind of quantity is one builder and one field of `Quantity`."""

import subprocess
import sys
from functools import partial
from typing import Annotated

import numpy as np
import pytest
from pydantic import ValidationError

from gnocli.recipe.quantities import Kind, Quantity
from gnocli.surrogate.quantities.evaluator import Quantities
from gnocli.surrogate.quantities.statistics import build_statistic
from tests.surrogate.quantities.test_evaluator import build_box, build_exact_prediction

build_rms = partial(
    build_statistic, reduce=lambda weights, values: np.sqrt(weights @ values**2), normalise_weights=True
)


class ExtendedQuantity(Quantity):
    rms: Annotated[str | None, Kind(f"{__name__}:build_rms")] = None


def test_registered_kind_is_evaluated_with_common_keys():
    mesh = build_box(near=lambda x, y, z: x <= 0.5)
    prediction = build_exact_prediction(
        mesh, {"u": lambda points, _: np.where(points < 0.5, -3.0, 4.0)}, "cells"
    )
    definitions = {
        "whole": ExtendedQuantity(rms="u", component="x"),
        "near": ExtendedQuantity(rms="u", component="x", over="near", reference=2),
    }
    actual = Quantities(prediction.encoding, definitions).compute_truths(prediction)
    assert actual == pytest.approx({"whole": np.sqrt(0.25 * 9 + 0.75 * 16), "near": 1.5})


def test_registered_kind_is_validated_and_serialised():
    assert ExtendedQuantity(rms="u").model_dump(exclude_none=True) == {"rms": "u"}
    with pytest.raises(ValidationError, match="exactly one of .*column, rms"):
        ExtendedQuantity(rms="u", max="u")
    with pytest.raises(ValidationError, match="has no meaning with `rms`"):
        ExtendedQuantity(rms="u", density=2)


def test_definition_does_not_import_its_builder():
    script = (
        "import sys, gnocli.recipe.load; from gnocli.recipe.quantities import Quantity; "
        "Quantity(max='p'); assert not {'numpy', 'torch'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
