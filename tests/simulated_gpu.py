"""A simulated GPU: it computes on the CPU, enforces CUDA's device rules, and counts transfers."""

import contextlib
from collections import Counter
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

DEVICE = torch.device("cuda", 0)
_PASS_THROUGH_FUNCTIONS = {"_parse_to", "device", "__set__", "_has_compatible_shallow_copy_type"}
# These synchronise with the GPU, because their result or its shape depends on the tensor's values.
_SYNCHRONISING_FUNCTIONS = {
    "item",
    "tolist",
    "nonzero",
    "__bool__",
    "__float__",
    "__int__",
    "__index__",
}


def _list_leaves(values):
    """Flatten nested tuples and lists. `torch.utils._pytree` takes longer than most operations."""
    leaves = []
    for value in values:
        leaves += _list_leaves(value) if isinstance(value, tuple | list) else [value]
    return leaves


def is_on_gpu(tensor):
    return hasattr(tensor.untyped_storage(), "simulated")


def _mark_on_gpu(value):
    if isinstance(value, Tensor):
        value.untyped_storage().simulated = True
    return value


def _get_device_type(value):
    """Return "cpu" or "cuda" if `value` is a device or a device string, else `None`."""
    if isinstance(value, torch.device) or (isinstance(value, str) and value[:3] in ("cpu", "cud")):
        return torch.device(value).type
    return None


class SimulatedGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name in _PASS_THROUGH_FUNCTIONS:
            return function(*args, **kwargs)
        if name == "__get__":
            return self._get_attribute(function, *args)
        kwargs.pop("pin_memory", None)
        leaves = _list_leaves([*args, *kwargs.values()])
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        has_gpu_input = any(map(is_on_gpu, tensors))
        target_device_type = (
            "cpu" if name == "cpu" else next(filter(None, map(_get_device_type, leaves)), None)
        )
        if target_device_type is None and has_gpu_input and name != "copy_":
            self._check_devices(name, args, tensors)
        if target_device_type == "cuda" and kwargs.get("generator"):
            raise RuntimeError(f"{name} got a CPU generator for a CUDA tensor")
        if target_device_type:
            args = ["cpu" if _get_device_type(x) else x for x in args]
            kwargs = {key: "cpu" if _get_device_type(x) else x for key, x in kwargs.items()}
        result, is_result_on_gpu = (
            function(*args, **kwargs),
            target_device_type == "cuda" if target_device_type else has_gpu_input,
        )
        if (
            is_result_on_gpu != has_gpu_input
            and isinstance(result, Tensor)
            and (tensors or name == "tensor")
        ):
            self.counts["uploads" if is_result_on_gpu else "read-backs"] += 1
            result = result.clone()
        if is_result_on_gpu:
            for leaf in _list_leaves([result]):
                _mark_on_gpu(leaf)
        return result

    def _get_attribute(self, getter, tensor):
        value, attribute = getter(tensor), getter.__self__.__name__
        if not is_on_gpu(tensor):
            return value
        return {"device": DEVICE, "is_cuda": True}.get(attribute) or _mark_on_gpu(value)

    def _check_devices(self, name, args, tensors):
        if name in ("numpy", "__array__"):
            raise TypeError("a CUDA tensor cannot be converted to a NumPy array")
        if name in ("__getitem__", "__setitem__"):  # an index may be on the CPU
            masks = [x for x in _list_leaves(args[1:2]) if getattr(x, "dtype", None) == torch.bool]
            self.counts["read-backs"] += bool(masks)
            tensors = [args[0], *(x for x in args[2:] if isinstance(x, Tensor))]
        self.counts["read-backs"] += name in _SYNCHRONISING_FUNCTIONS
        if any(tensor.ndim and not is_on_gpu(tensor) for tensor in tensors):
            raise RuntimeError(f"{name} got tensors on two devices")


@contextlib.contextmanager
def simulate_gpu():
    """Yield a `Counter` of "uploads" and "read-backs". Each `CudaGraph` runs eagerly."""
    from gnuradio.advshield.models.device import find_gpu_error
    from gnuradio.advshield.protection.cuda import CudaGraph

    cuda_stubs = {"device_count": lambda: 1, "get_device_capability": lambda device: (7, 5)}
    cuda_stubs["current_stream"] = mock.Mock()
    find_gpu_error.cache_clear()
    try:
        with (
            mock.patch.multiple(torch.cuda, **cuda_stubs),
            mock.patch.object(CudaGraph, "__call__", lambda self, *x: self._function(*x)),
            torch.backends.cudnn.flags(enabled=False),
            SimulatedGpu() as gpu,
        ):
            yield gpu.counts
    finally:
        find_gpu_error.cache_clear()
