"""Standardisation of inputs and outputs from the user's units, and its inverse."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from gnocli.errors import InputError, suggest_name
from gnocli.values import describe_non_number, find_category

MAX_CATEGORIES = 64
_QUANTILE_COUNT = 128  # of each case's outputs, from which sinh transforms are fitted
# Bounds on std / median absolute deviation of a column that spans decades. The ratio is 1.5 for a normal
# distribution, and over 1000 for a field that is constant at most nodes.
_MIN_DEVIATION_RATIO = 4
_MAX_DEVIATION_RATIO = 1000
_MIN_TAIL = 4  # in std, for the 99.9% quantile of the deviations; a step between two levels stays below it


@dataclass(frozen=True)
class StandardScaler:
    """Each column's mean and standard deviation. A constant column has `std` 0, and scales to zero."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def from_blocks(cls, blocks: Iterable[np.ndarray], noise: float = 0.0) -> "StandardScaler":
        """Fit to `blocks` of shape [rows, columns], weighting each block equally.

        A `std` below `noise` becomes 0, and any other is at least 50 `noise`, so that noise is not amplified.
        """
        means, variances = np.array([(block.mean(0), block.var(0)) for block in blocks]).transpose(1, 0, 2)
        mean = means.mean(0)
        std = np.sqrt(variances.mean(0) + means.var(0))
        std = np.where(std > 1e-13 * np.abs(mean) + noise, np.maximum(std, 50 * noise), 0)
        return cls(tuple(mean.tolist()), tuple(std.tolist()))

    def scale_values(self, values: np.ndarray) -> np.ndarray:
        std = np.array(self.std)
        return (values - self.mean) / np.where(std > 0, std, np.inf)

    def unscale_values(self, scaled: np.ndarray) -> np.ndarray:
        return scaled * np.array(self.std) + self.mean


@dataclass(frozen=True)
class InputScaling:
    """An input's encoding: one-hot categories, or standardised components.

    An input that spans decades also gets its components' logarithms, clamped below at `log_floor`.
    """

    categories: tuple[str, ...] = ()
    log_floor: float | None = None
    scaler: StandardScaler = StandardScaler((), ())

    @classmethod
    def from_blocks(cls, name: str, blocks: Sequence[np.ndarray], categorical: bool) -> "InputScaling":
        if categorical:
            labels = sorted({label for block in blocks for label in _index_labels(block)[0]})
            if len(labels) > MAX_CATEGORIES or blocks[0].shape[1] > 1:
                raise InputError(
                    f'"{name}" has {len(labels):,} different values in {blocks[0].shape[1]} components, but '
                    f"a "
                    f"category has one component and at most {MAX_CATEGORIES} values; give it as numbers"
                )
            return cls(tuple(labels))
        minimum = min(block.min() for block in blocks)
        maximum = max(block.max() for block in blocks)
        log_floor = float(minimum) / 10 if 0 < 10 * minimum < maximum else None
        return cls(
            (),
            log_floor,
            StandardScaler.from_blocks(_append_logarithms(block, log_floor) for block in blocks),
        )

    @property
    def width(self) -> int:
        return len(self.categories or self.scaler.mean)

    def accepts_component_count(self, component_count: int) -> bool:
        expected_width = component_count * (1 if self.log_floor is None else 2)
        return component_count == 1 if self.categories else 0 < self.width == expected_width

    def encode_values(self, values: np.ndarray) -> np.ndarray:
        """Return [rows, width]. Raise a ValueError for an unknown category, or text in a numeric input."""
        if not self.categories:
            if values.dtype.kind == "U":
                raise ValueError(f'is "{values.item()}", which {describe_non_number(values.item())}')
            return self.scaler.scale_values(_append_logarithms(values, self.log_floor))
        labels, label_indices = _index_labels(values)
        category_indices = []
        for label in labels:
            if (category_index := find_category(label, self.categories)) is None:
                raise ValueError(
                    f'is "{label}", which no training case had; {suggest_name(label, self.categories)}'
                )
            category_indices.append(category_index)
        return np.eye(len(self.categories))[category_indices][label_indices]


def sample_quantiles(values: np.ndarray) -> np.ndarray:
    """Return evenly spaced quantiles of each column, which do not depend on the order of the rows."""
    return np.sort(values, axis=0)[np.linspace(0, len(values) - 1, _QUANTILE_COUNT).round().astype(int)]


def fit_sinh_transforms(scaled: np.ndarray) -> tuple[tuple[int, float, float, float], ...]:
    """Return (column, median, unit, limit) of a sinh transform for each column that spans decades.

    `scaled` is [rows, columns], standardised. Deviations are measured from the median, so the result does not
    depend on an offset. `unit` is the median absolute deviation, and `limit` is arcsinh(max deviation /
    unit).
    """
    median = np.median(scaled, axis=0)
    unit, tail, max_deviation = np.quantile(np.abs(scaled - median), [0.5, 0.999, 1], axis=0)
    columns = np.flatnonzero(
        (unit * _MIN_DEVIATION_RATIO < 1) & (unit * _MAX_DEVIATION_RATIO > 1) & (tail > _MIN_TAIL)
    )
    return tuple(
        (
            int(column),
            float(median[column]),
            float(unit[column]),
            float(np.arcsinh(max_deviation[column] / unit[column])),
        )
        for column in columns
    )


def _append_logarithms(values: np.ndarray, log_floor: float | None) -> np.ndarray:
    return values if log_floor is None else np.hstack([values, np.log(np.maximum(values, log_floor))])


def _index_labels(values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the distinct values as text, and each value's index among them."""
    distinct, indices = np.unique(values.ravel(), return_inverse=True)
    return [value if isinstance(value, str) else f"{value:.15g}" for value in distinct.tolist()], indices
