"""Running a function on a GPU as one CUDA graph, with one upload and one read-back."""

import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy.typing as npt
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ..models.device import pad_gpu_batch

_CAPTURE_LOCK = threading.Lock()  # torch allows one capture at a time in a process
_ALIGNMENT = 8  # bytes, for the widest element
_Layout = list[tuple[slice, torch.dtype]]  # the byte columns and the type of each packed array


@dataclass(frozen=True)
class _Recording:
    graph: "torch.cuda.CUDAGraph"
    inputs: list[Tensor]
    output: Tensor
    constants: list[Tensor]  # which the graph reads by address, so they must outlive their caches


class ConstantCollector(TorchDispatchMode):
    """Collects the tensors that operators read, and that no operator in its scope created."""

    def __init__(self) -> None:
        super().__init__()
        self.constants: list[Tensor] = []
        self._known_addresses: set[int] = set()

    def _register_tensors(self, values: Any) -> list[Tensor]:
        """Return the tensors among `values` whose storage is new."""
        tensors = (leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor))
        by_address = {
            x.untyped_storage().data_ptr(): x for x in tensors if x.layout == torch.strided
        }
        new_addresses = by_address.keys() - self._known_addresses
        self._known_addresses |= new_addresses
        return [by_address[address] for address in new_addresses]

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.constants += self._register_tensors((args, kwargs))
        self._register_tensors(result := operator(*args, **kwargs or {}))
        return result


def _reset_capture_state(device: torch.device) -> None:
    """Complete a trivial capture.

    After a failed one, torch's CUDA random generator raises on every use until a capture succeeds.
    """
    scratch = torch.empty(1, device=device)
    with _CAPTURE_LOCK, torch.cuda.graph(torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
        scratch.zero_()


class CudaGraph:
    """`function`, recorded once for each batch size on a GPU. On a CPU it is called directly.

    Its tensors must have independent rows, and it must never synchronise with the GPU.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function = function
        self._recordings: dict[int, _Recording] | None = {}

    def __call__(self, *tensors: Tensor) -> Tensor:
        if self._recordings is None or not tensors[0].is_cuda:
            return self._function(*tensors)
        row_count, device = len(tensors[0]), tensors[0].device
        padded = [pad_gpu_batch(tensor) for tensor in tensors]
        size = len(padded[0])
        with torch.cuda.device(device):
            if size not in self._recordings:
                try:
                    self._recordings[size] = self._record_graph([x.clone() for x in padded])
                except RuntimeError as error:
                    warnings.warn(f"running without a CUDA graph: {error}", stacklevel=2)
                    self._recordings = None
                    _reset_capture_state(device)
                    return self._function(*tensors)
            recording = self._recordings[size]
            for static, tensor in zip(recording.inputs, padded, strict=True):
                static.copy_(tensor)
            recording.graph.replay()
            return recording.output[:row_count].clone()

    def _record_graph(self, inputs: list[Tensor]) -> _Recording:
        stream, graph, caller = (
            torch.cuda.Stream(),
            torch.cuda.CUDAGraph(),
            torch.cuda.current_stream(),
        )
        stream.wait_stream(caller)
        # The outer context restores the caller's stream when a capture fails.
        with _CAPTURE_LOCK, torch.cuda.stream(stream):
            self._function(*inputs)  # FFT plans and kernel choices cannot be made while recording
            # A cuBLAS workspace belongs to a stream, and torch reuses 32 streams. One that is
            # allocated during the capture belongs to this graph, so no other graph can free it.
            torch._C._cuda_clearCublasWorkspaces()
            # Other blocks' threads may use the GPU meanwhile.
            capture = torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local")
            with capture, ConstantCollector() as collector:
                output = self._function(*inputs)
            torch._C._cuda_clearCublasWorkspaces()
        caller.wait_stream(stream)
        return _Recording(graph, inputs, output, collector.constants)


def _upload_packed(
    device: torch.device, arrays: Sequence[npt.NDArray[Any]]
) -> tuple[Tensor, _Layout]:
    """Return `arrays` side by side in one `(rows, bytes)` tensor on `device`, and its layout."""
    tensors, layout, row_len = [torch.from_numpy(array) for array in arrays], [], 0
    for tensor in tensors:
        byte_count = tensor.shape[1] * tensor.element_size()
        layout.append((slice(row_len, row_len + byte_count), tensor.dtype))
        row_len += -(-byte_count // _ALIGNMENT) * _ALIGNMENT
    packed = torch.empty(len(arrays[0]), row_len, dtype=torch.uint8, pin_memory=True)
    for view, tensor in zip(_unpack_tensors(packed, layout), tensors, strict=True):
        view.copy_(tensor)
    return packed.to(device, non_blocking=True), layout


def download_tensor(tensor: Tensor) -> Tensor:
    """Return `tensor` on the host. From a GPU it arrives in pinned memory, which torch recycles."""
    if not tensor.is_cuda:
        return tensor
    host_tensor = tensor.to("cpu", non_blocking=True)
    torch.cuda.current_stream(tensor.device).synchronize()
    return host_tensor


def _unpack_tensors(packed: Tensor, layout: _Layout) -> list[Tensor]:
    return [packed[:, columns].view(dtype) for columns, dtype in layout]


def upload_arrays(device: torch.device, *arrays: npt.NDArray[Any]) -> list[Tensor]:
    """Return 2-D host arrays with equal row counts as tensors on `device`, in one transfer."""
    if device.type == "cpu":
        return list(map(torch.from_numpy, arrays))
    return _unpack_tensors(*_upload_packed(device, arrays))


class DeviceFunction:
    """Calls `function` on `device` with 2-D host arrays, and returns its 2-D tensors on the host.

    For a GPU the arrays are packed into one buffer, and so are the results, which must be float32
    or complex64. Each argument must keep its dtype and column count from call to call.
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]], device: torch.device) -> None:
        self._function, self._device = function, device
        self._inputs: _Layout = []
        self._outputs: list[tuple[int, torch.dtype]] = []
        self._graph = CudaGraph(self._run_packed)

    def __call__(self, *arrays: npt.NDArray[Any]) -> Sequence[Tensor]:
        if self._device.type == "cpu":
            return self._function(*map(torch.from_numpy, arrays))
        packed, self._inputs = _upload_packed(self._device, arrays)
        result = download_tensor(self._graph(packed))
        parts = result.split([width for width, _ in self._outputs], 1)
        return [part.view(dtype) for part, (_, dtype) in zip(parts, self._outputs, strict=True)]

    def _run_packed(self, packed: Tensor) -> Tensor:
        results = self._function(*_unpack_tensors(packed, self._inputs))
        parts = [result.view(torch.float32) for result in results]
        self._outputs = [(part.shape[1], x.dtype) for part, x in zip(parts, results, strict=True)]
        return torch.cat(parts, 1)
