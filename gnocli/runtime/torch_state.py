"""Isolation from the calling program's torch settings, which would change results or break the kernels."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

import torch

# The precision and the default dtype are process-wide, so one reference-counted override serves all threads.
_lock = threading.Lock()
_process_overrides = ExitStack()
_reference_count = 0


@contextmanager
def use_torch_defaults() -> Iterator[None]:
    """Run with torch's default precision, dtype, device, autocast and grad mode, then restore the caller's.

    Also a decorator: `@use_torch_defaults()`.
    """
    with _use_process_defaults(), ExitStack() as stack:
        if torch.get_default_device().type != "cpu":  # this context slows every operation
            stack.enter_context(torch.device("cpu"))
        for device_type in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        with torch.inference_mode(False), torch.enable_grad():
            yield


def suspend_autocast(tensor: torch.Tensor) -> AbstractContextManager:
    """Return a context in which operations on the device of `tensor` keep their inputs' precision."""
    device_type = tensor.device.type
    is_enabled = device_type in ("cpu", "cuda") and torch.is_autocast_enabled(device_type)
    return torch.autocast(device_type, enabled=False) if is_enabled else nullcontext()


@contextmanager
def set_matmul_precision(precision: str) -> Iterator[None]:
    """Set the precision of float32 products, and restore it whichever of torch's two APIs had set it."""
    backends = [torch.backends.cuda.matmul, getattr(torch.backends.mkldnn, "matmul", None)]
    backend_precisions = [
        (backend, backend.fp32_precision)
        for backend in backends
        if backend and hasattr(backend, "fp32_precision")
    ]
    for backend, _ in backend_precisions:
        backend.fp32_precision = "ieee"  # the older getter raises if the two APIs disagree
    saved_precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(precision)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(saved_precision)
        for backend, value in backend_precisions:
            backend.fp32_precision = "none"  # inherit from torch.backends.fp32_precision if that suffices
            if backend.fp32_precision != value:
                backend.fp32_precision = value


@contextmanager
def _use_process_defaults() -> Iterator[None]:
    global _reference_count
    with _lock:
        if not _reference_count:
            _process_overrides.enter_context(set_matmul_precision("highest"))
            _process_overrides.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float32)
        _reference_count += 1
    try:
        yield
    finally:
        with _lock:
            _reference_count -= 1
            if not _reference_count:
                _process_overrides.close()
