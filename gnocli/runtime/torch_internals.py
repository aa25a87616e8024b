"""Adapter for private torch APIs. pyproject.toml bounds torch's version for it."""

from collections.abc import Container, Sequence

import torch
from torch import Tensor, nn
from torch._utils import _flatten_dense_tensors
from torch.autograd import forward_ad


def flatten_tensors(tensors: Sequence[Tensor]) -> Tensor:
    """Return the concatenation of the flattened `tensors`, in one call that releases the GIL once."""
    return _flatten_dense_tensors(tensors)


def is_functorch_active() -> bool:
    """Return whether the caller runs under a `torch.func` transform, such as vmap or jacfwd."""
    return torch._C._are_functorch_transforms_active()


def can_bypass_forward(parent: nn.Module, known_types: Container[type]) -> bool:
    """Return whether all descendants of `parent` have `known_types`, and no hook or tracer observes them."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._is_tracing()  # torch.jit.trace
        or torch._C._len_torch_dispatch_stack()  # make_fx, fake tensors, FlopCounterMode
        or is_functorch_active()
        or forward_ad._current_level >= 0
        or nn.modules.module._has_any_global_hook()
        or _has_customised_descendant(parent, known_types)
    )


def _has_customised_descendant(parent: nn.Module, known_types: Container[type]) -> bool:
    for module in parent._modules.values():
        if module is not None and (
            type(module) not in known_types
            or module._forward_hooks
            or module._forward_pre_hooks
            or module._backward_hooks
            or module._backward_pre_hooks
            or (module._modules and _has_customised_descendant(module, known_types))
        ):
            return True
    return False
