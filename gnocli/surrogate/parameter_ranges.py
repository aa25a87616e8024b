"""The range of each numeric parameter over a model's training cases."""

from gnocli.data.variables import Parameters
from gnocli.surrogate.model import Surrogate
from gnocli.surrogate.uncertainty.descriptors import describe_parameters


def get_parameter_ranges(model: Surrogate) -> dict[str, tuple[float, float]]:
    """Return (minimum, maximum) by name. The result is empty if the model stores no ranges."""
    reference = model.shape_reference.parameter_ranges if model.shape_reference else model.ood_detector
    if reference is None:
        return {}
    row: Parameters = {
        variable.name: scaling.categories[0] if scaling.categories else 1.0
        for variable, scaling in model.encoding.inputs
    }
    scalars, _ = describe_parameters(model.encoding, row)
    bounds = zip(reference.lower_bounds[::-1], reference.upper_bounds[::-1], strict=True)  # theirs are last
    return {
        scalar.subject.removeprefix("parameter "): pair
        for scalar, pair in zip(scalars[::-1], bounds, strict=False)
    }
