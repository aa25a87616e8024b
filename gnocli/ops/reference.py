"""The specification of every kernel, in plain torch."""

# N receivers, M senders, E edges, H kernel features, C input channels, O output channels
# Edge e runs from sender j to receiver i. `aggregate_messages`, `aggregate_transposed` and
# `compute_edge_products` are the partial derivatives of the trilinear form  Σ phi[e, h] x[j, c] g[i, h, c].

import torch
from torch import Tensor

from gnocli.graphs import Adjacency


def aggregate_messages(adjacency: Adjacency, phi: Tensor, x: Tensor) -> Tensor:
    """Return S[i, h, c] = Σ phi[e, h] x[j, c] over the edges into i."""
    out = x.new_zeros(adjacency.num_receivers, phi.shape[1], x.shape[1])
    return out.index_add(0, adjacency.receivers, phi[:, :, None] * x[adjacency.senders, None, :])


def aggregate_transposed(adjacency: Adjacency, phi: Tensor, g: Tensor) -> Tensor:
    """Return x[j, c] = Σ phi[e, h] g[i, h, c] over h and the edges out of j."""
    out = g.new_zeros(adjacency.num_senders, g.shape[2])
    return out.index_add(0, adjacency.senders, torch.einsum("eh,ehc->ec", phi, g[adjacency.receivers]))


def compute_edge_products(adjacency: Adjacency, x: Tensor, g: Tensor) -> Tensor:
    """Return phi[e, h] = Σ x[j, c] g[i, h, c] over c."""
    return torch.einsum("ec,ehc->eh", x[adjacency.senders], g[adjacency.receivers])


def compute_edge_basis(features: Tensor, weights: Tensor | None, hidden: Tensor) -> Tensor:
    """phi[e, h] = weights[e] relu(Σ features[e, k] hidden[k, h] + hidden[d, h]); `hidden` is [d + 1, H]."""
    phi = torch.addmm(hidden[-1], features, hidden[:-1]).relu()
    return phi if weights is None else phi * weights[:, None]


# The node-wise layers. A matrix with one row more than its input has columns holds the bias in that row.

LOGIT_LIMIT = 40.0  # with bounded logits, a softmax over the mesh is a plain sum that can be split by tile
NORM_EPSILON = 1e-6


def apply_norm_linear(x: Tensor, weight: Tensor) -> Tensor:
    """Apply RMS normalisation to each row of `x` [N, C], then the linear map `weight` [C + 1, O]."""
    return _apply_affine_map(normalise_rows(x), weight)


def pool_senders(normalised: Tensor, weights: Tensor, factors: Tensor) -> Tensor:
    """Return the sums over the senders, [..., heads R, C + 1]. They are additive over the tiles of a mesh.

    The last column is the sum of the scores, which normalises the others.
    """
    scores = _exponentiate_logits(normalised, factors.chunk(2, dim=1)[0]) * weights[..., None]
    return torch.cat([scores.mT @ normalised, scores.sum(-2)[..., None]], -1)


def broadcast_pooled_sums(normalised: Tensor, sums: Tensor, factors: Tensor, values: Tensor) -> Tensor:
    """Return each receiver's softmax-weighted combination of the pooled `sums`, [..., N, C]."""
    head_count = len(values)
    means = (sums[..., :-1] / sums[..., -1:]).to(values.dtype).unflatten(-2, (head_count, -1))
    tokens = means @ values[:, :-1] + values[:, -1:]
    exponentials = _exponentiate_logits(normalised, factors.chunk(2, dim=1)[1]).unflatten(
        -1, (head_count, -1)
    )
    return (exponentials / exponentials.sum(-1, keepdim=True)).flatten(-2) @ tokens.flatten(-3, -2)


def filter_amplitudes(amplitudes: Tensor, gains: Tensor) -> Tensor:
    """Multiply each mode's [cosine, sine] in each channel by the complex number gains[0] + i gains[1]."""
    cosine, sine = amplitudes.chunk(2, dim=-2)
    real, imaginary = gains
    return torch.cat([cosine * real - sine * imaginary, cosine * imaginary + sine * real], -2)


def normalise_rows(x: Tensor) -> Tensor:
    return torch.nn.functional.rms_norm(x, x.shape[-1:], eps=NORM_EPSILON)


def _apply_affine_map(x: Tensor, weight: Tensor) -> Tensor:
    """A column of ones in `x` would misalign the product on tensor cores, so the bias is added apart."""
    return torch.nn.functional.linear(x, weight[:-1].T, weight[-1])


def _exponentiate_logits(normalised: Tensor, weight: Tensor) -> Tensor:
    return _apply_affine_map(normalised, weight).to(normalised.dtype).clamp(-LOGIT_LIMIT, LOGIT_LIMIT).exp()
