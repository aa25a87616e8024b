"""An emulation of `--device mps` on the CPU, which raises where Apple's GPU would.

It rejects float64, operators that have no MPS kernel, operands on different devices and `.numpy()`. Python
sees the device "mps". torch's C++ core sees "meta", since this build of torch cannot select an MPS device.
"""

from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import patch

import torch
import torch._dynamo  # a dispatch mode imports it, and it must not find the patched functions
import torchgen
import yaml
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

aten = torch.ops.aten
CPU = torch.device("cpu")
META = torch.device("meta")
MPS = torch.device("mps", 0)
_INDEXING_OPERATORS = aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_


class MpsTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    device = MPS
    is_mps = True
    is_meta = False

    def __new__(cls, values):
        if values.dtype in (torch.float64, torch.complex128):
            raise TypeError(f"MPS has no {values.dtype}")
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype, device=META
        )
        tensor.values_on_cpu = values
        return tensor

    def __repr__(self):
        return f"MpsTensor({self.values_on_cpu})"

    def tolist(self):
        return self.values_on_cpu.tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), options=None):
        return _run_operator(operator, arguments, options or {})


@cache
def _load_declarations():
    path = Path(torchgen.__path__[0], "packaged/ATen/native/native_functions.yaml")
    return {entry["func"].partition("(")[0]: entry for entry in yaml.load(path.read_text(), yaml.CSafeLoader)}


@cache
def _has_mps_kernel(name):
    declaration = _load_declarations().get(name, {})  # a generated variant has none
    keys = " ".join(declaration.get("dispatch", ())).replace(",", "").split()
    if "MPS" in keys or any(key.startswith("Composite") for key in keys):
        return True
    if delegate := declaration.get("structured_delegate"):
        return _has_mps_kernel(delegate)
    return not keys


def _run_operator(operator, arguments, options):
    tensors = [leaf for leaf in tree_leaves((arguments, options)) if torch.is_tensor(leaf)]
    has_mps_operand = any(isinstance(tensor, MpsTensor) for tensor in tensors)
    target = options.get("device")
    is_result_on_mps = target.type in ("meta", "mps") if target else has_mps_operand
    if not (has_mps_operand or is_result_on_mps):
        return operator(*arguments, **options)
    if not _has_mps_kernel(operator.name().removeprefix("aten::")):
        raise NotImplementedError(f"{operator} has no MPS kernel")
    if has_mps_operand and operator is not aten.copy_.default:
        operands = (
            [arguments[0], *arguments[2:3]] if operator.overloadpacket in _INDEXING_OPERATORS else tensors
        )
        if not all(isinstance(operand, MpsTensor) or operand.ndim == 0 for operand in operands):
            raise RuntimeError(f"{operator} has operands on the CPU and on MPS")
    cpu_arguments, cpu_options = tree_map_only(
        MpsTensor, lambda each: each.values_on_cpu, (arguments, options)
    )
    result = operator(*cpu_arguments, **cpu_options | ({"device": CPU} if target else {}))
    if is_result_on_mps:
        result = tree_map_only(torch.Tensor, MpsTensor, result)
    return return_and_correct_aliasing(operator, arguments, options, result) if is_result_on_mps else result


class _DispatchMode(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        return _run_operator(operator, arguments, options or {})


class _FunctionMode(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        options = options or {}
        if function in (
            torch.tensor,
            torch.as_tensor,
            torch.Tensor.new_tensor,
        ):  # for "meta" they omit the data
            like, *data = arguments if function is torch.Tensor.new_tensor else (None, *arguments)
            defaults = {} if like is None else {"dtype": like.dtype, "device": like.device}
            options = defaults | options
            if _is_mps(options.get("device")) and not torch.is_tensor(data[0]):
                return torch.tensor(*data, **options | {"device": CPU}).to(META)
        if function is torch.Tensor.to or "device" in options:
            arguments, options = tree_map(lambda each: META if _is_mps(each) else each, (arguments, options))
        return function(*arguments, **options)


def _is_mps(value):
    return isinstance(value, str | torch.device) and str(value).startswith("mps")


def _assign_data(tensor, source):
    torch._C.TensorBase.data.__set__(tensor, source)
    tensor.values_on_cpu = source.values_on_cpu


MpsTensor.data = property(torch.Tensor.detach, _assign_data)


@contextmanager
def emulate_mps():
    with (
        patch("torch.backends.mps.is_available", return_value=True),
        patch("torch.mps.recommended_max_memory", return_value=8 * 10**9),
        patch("torch.__future__._overwrite_module_params_on_conversion", True),
        _FunctionMode(),
        _DispatchMode(),
    ):
        yield
