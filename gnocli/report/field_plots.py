"""Plots of one output of one case: its true values, prediction and error."""

from collections.abc import Iterator, Sequence

import numpy as np

from gnocli.data.variables import Variable
from gnocli.report.curves import CurveView
from gnocli.report.figures import plot_comparison, plot_curves
from gnocli.report.views import ScatterView, View
from gnocli.surrogate.prediction import Prediction


def plot_field(
    prediction: Prediction, variable: Variable, views: Sequence[View]
) -> Iterator[tuple[str, bytes]]:
    """Yield a caption and a PNG for each view. A series is shown at the time of its largest error."""
    true = prediction.read_truth(variable)
    predicted = prediction.fields[variable.name]
    step = int(np.square(predicted - true).sum((0, 2)).argmax())
    step_values = [values[:, step] for values in (true, predicted, predicted - true)]
    scalars = [
        np.linalg.norm(values, axis=1) if variable.component_count > 1 else values[:, 0]
        for values in step_values
    ]
    caption_parts = [variable.name, "magnitude" * (variable.component_count > 1)]
    if times := prediction.encoding.times:
        caption_parts.append(f"at time {times[step]:.4g}, where the error is largest")
    for view in views:
        caption = ", ".join(filter(None, [*caption_parts, view.caption]))
        if isinstance(view, CurveView):
            lines = (view.sample_field(values, variable.source) for values in scalars)
            yield caption, plot_curves(view.abscissa_label, *lines)
        elif isinstance(view, ScatterView) or view.pixel_mask.any():
            samples = (view.sample_field(values, variable.source) for values in scalars)
            yield caption, plot_comparison(view, *samples)
