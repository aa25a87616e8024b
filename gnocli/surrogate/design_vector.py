"""The input of the regressions that give quantities directly."""

from collections.abc import Callable

import numpy as np

from gnocli.data.encoding import Encoding
from gnocli.data.variables import Parameters
from gnocli.meshes.surfaces.surface import Surface
from gnocli.surrogate.rom.pod import build_parameter_vector
from gnocli.surrogate.uncertainty.shape_reference import ShapeReference


def build_design_vector(
    encoding: Encoding,
    parameters: Parameters,
    reference: ShapeReference | None,
    get_surface: Callable[[], Surface],
) -> np.ndarray:
    """Return the parameters and, for a model that reads the surface, the coefficients of its shape modes."""
    modes = reference.compute_modes(get_surface()) if reference else np.empty(0)
    return join_design_vector(encoding, parameters, modes)


def join_design_vector(encoding: Encoding, parameters: Parameters, modes: np.ndarray) -> np.ndarray:
    numbers = build_parameter_vector(encoding, parameters) if encoding.parameter_names else np.empty(0)
    return np.concatenate([numbers, modes])
