"""Linear elasticity in 3D or in plane strain."""

# M cells, Q quadrature points, A nodes of a cell, d coordinates

import numpy as np
import scipy.sparse
import skfem
from skfem.models.elasticity import lame_parameters

from gnocli.samples.linear import solve_definite

POISSON_RATIO = 0.3


def solve_elasticity(
    basis: skfem.CellBasis,
    youngs_modulus: float,
    clamped_facets: np.ndarray,
    loaded_facets: np.ndarray,
    traction: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the displacement [nodes, d] and the stress [3, 3, M, Q].

    `basis` is scalar. `clamped_facets` are fixed, and `loaded_facets` carry a uniform traction.
    """
    lam, mu = lame_parameters(youngs_modulus, POISSON_RATIO)
    gradients = np.stack([function[0].grad for function in basis.basis])  # [A, d, M, Q]
    nodes_per_cell, dimension, cell_count, _ = gradients.shape

    # One product gives all of ∫ ∂_i φ_a ∂_j φ_b; scikit-fem's vector forms would take (A d)² passes.
    rows = gradients.reshape(nodes_per_cell * dimension, cell_count, -1).transpose(1, 0, 2)
    products = ((rows * basis.dx[:, None]) @ rows.mT).reshape(
        cell_count, nodes_per_cell, dimension, nodes_per_cell, dimension
    )
    laplacian = np.einsum("makbk,ij->maibj", products, np.eye(dimension))
    local_stiffness = lam * products + mu * (products.swapaxes(2, 4) + laplacian)
    dof_indices = (basis.element_dofs.T[:, :, None] * dimension + np.arange(dimension)).reshape(
        cell_count, -1
    )
    row, column = np.broadcast_arrays(dof_indices[:, :, None], dof_indices[:, None, :])
    stiffness = scipy.sparse.csc_array((local_stiffness.ravel(), (row.ravel(), column.ravel())))

    load = np.outer(skfem.LinearForm(lambda v, _: v).assemble(basis.boundary(loaded_facets)), traction)
    is_free = np.ones(load.shape, bool)
    is_free[basis.get_dofs(clamped_facets).all()] = False
    displacement = np.zeros_like(load)
    displacement[is_free] = solve_definite(stiffness[is_free.ravel()][:, is_free.ravel()], load[is_free])

    gradient = np.zeros((3, 3, *basis.dx.shape))
    gradient[:dimension, :dimension] = np.einsum(
        "ami,ajmq->ijmq", displacement[basis.element_dofs], gradients
    )
    pressure = np.multiply.outer(np.eye(3), lam * np.trace(gradient))
    return displacement, mu * (gradient + gradient.swapaxes(0, 1)) + pressure


def compute_von_mises(stress: np.ndarray) -> np.ndarray:
    """Return √(3/2 s:s), with s the deviator of a stress [3, 3, ...]."""
    deviator = stress - np.multiply.outer(np.eye(3), np.trace(stress) / 3)
    return np.sqrt(1.5 * (deviator**2).sum((0, 1)))
