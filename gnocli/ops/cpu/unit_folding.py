"""An exact reduction of the kernel integral: hidden units whose ReLU has one sign on every edge.

A unit that is never active contributes nothing. One that is always active is an affine function of the edge
features, so all such units together need only d + 1 matrices: one for each feature, and the constant's.
"""

# H hidden units, d edge features, C input channels, O output channels
# np.einsum is used for the products, because kernels' threads must not call NumPy's BLAS.

from dataclasses import dataclass

import numpy as np

from gnocli.ops.cpu.simd import get_pointer
from gnocli.runtime.jit import compile_kernel

Array = np.ndarray
_PROBE_EDGES = (
    256  # their radius is a lower bound, which often rules out folding without a pass over all edges
)


@dataclass(frozen=True, eq=False)
class UnitFolding:
    hidden: Array  # [d + 1, H]
    mixing: Array  # [H + 1, C, O]
    nonlinear_units: Array  # the indices of those that may change sign
    affine_units: Array  # the indices of those that are always active

    def fold_parameters(self) -> tuple[Array, Array]:
        """Return the nonlinear units' hidden, and mixing for those units, the d features and the constant."""
        affine = np.einsum("kh,hco->kco", self.hidden[:, self.affine_units], self.mixing[self.affine_units])
        affine[-1] += self.mixing[-1]
        return self.hidden.take(self.nonlinear_units, 1), np.concatenate(
            [self.mixing[self.nonlinear_units], affine]
        )

    def unfold_gradients(self, folded_hidden: Array, folded_mixing: Array) -> tuple[Array, Array]:
        """Convert the gradients of the results of `fold_parameters` to those of hidden and mixing."""
        units = self.affine_units
        grad_nonlinear, grad_affine = np.split(
            np.ascontiguousarray(folded_mixing), [len(self.nonlinear_units)]
        )
        grad_hidden = np.zeros_like(self.hidden)
        grad_hidden[:, self.nonlinear_units] = folded_hidden
        grad_hidden[:, units] = np.einsum("kco,hco->kh", grad_affine, self.mixing[units])
        grad_mixing = np.zeros_like(self.mixing)
        grad_mixing[self.nonlinear_units] = grad_nonlinear
        grad_mixing[units] = np.einsum("kh,kco->hco", self.hidden[:, units], grad_affine)
        grad_mixing[-1] = grad_affine[-1]
        return grad_hidden, grad_mixing


def find_unit_folding(features: Array, hidden: Array, mixing: Array) -> UnitFolding | None:
    """Return the folding for the edge `features` [E, d], or None if it would not reduce the matrix count."""
    bias = hidden[-1]
    slopes = np.hypot.reduce(hidden[:-1], 0, initial=0, dtype=np.float64)
    for edges in (features[:_PROBE_EDGES], features):
        radius = _compute_max_norm(edges)
        if not np.isfinite(radius):
            return None
        is_foldable = abs(bias) > slopes * radius
        if np.count_nonzero(is_foldable) <= features.shape[1]:
            return None
    return UnitFolding(hidden, mixing, np.flatnonzero(~is_foldable), np.flatnonzero(is_foldable & (bias > 0)))


@compile_kernel
def _compute_max_norm(features: Array) -> float:
    """Return the largest Euclidean norm of a row, or NaN if a row has one."""
    E, d = features.shape
    largest = 0.0
    for edge in range(E):
        row = get_pointer(features, edge * d)
        square = 0.0
        for k in range(d):
            square += np.float64(row[k]) * row[k]
        if not square <= largest:
            if square != square:
                return square
            largest = square
    return largest**0.5
