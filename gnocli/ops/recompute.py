"""Activation checkpointing for large meshes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

MAX_STORED_NODES = 200_000  # above this, the backward pass recomputes activations


def needs_recompute(node_count: int) -> bool:
    return node_count > MAX_STORED_NODES


def apply_with_recompute(function: Callable[..., Tensor], features: Tensor, *arguments: Any) -> Tensor:
    """Return function(features, *arguments), without storing its activations if the mesh is large."""
    if torch.is_grad_enabled() and needs_recompute(features.shape[0]):
        return checkpoint(function, features, *arguments, use_reentrant=False, preserve_rng_state=False)
    return function(features, *arguments)
