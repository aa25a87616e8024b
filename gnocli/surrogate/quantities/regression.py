"""A quantity as a direct function of the design vector, without the fields."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from gnocli.data.variables import Parameters
from gnocli.surrogate.rom.gaussian_process import GaussianProcess


class Design(Protocol):
    """What an estimate needs to know of a case, apart from its fields. A `Prediction` is one."""

    @property
    def parameters(self) -> Parameters: ...

    @property
    def is_familiar(self) -> bool: ...

    @property
    def design_vector(self) -> np.ndarray | None: ...

    @property
    def held_out_name(self) -> str | None: ...


@dataclass(frozen=True, eq=False)
class Regression:
    process: GaussianProcess
    factor: float | None  # a margin is this times the standard deviation; None with too few cases
    # Each training case's value and standard deviation without that case. A model file does not store them.
    out_of_fold: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    def predict_value(self, design: Design) -> tuple[float, float | None] | None:
        """Return the value and its margin, or None if the design has no design vector."""
        if design.held_out_name in self.out_of_fold:
            value, std = self.out_of_fold[str(design.held_out_name)]
        elif (vector := design.design_vector) is not None:
            value, std = (array.item() for array in self.process.predict_values(vector[None]))
        else:
            return None
        return value, None if self.factor is None else self.factor * std
