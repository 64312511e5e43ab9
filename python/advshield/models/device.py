"""Selection of the compute device and the dtype for the networks."""

import ctypes
import platform
import warnings
from functools import cache

import torch
from torch import Tensor

from ..errors import InputError, get_first_line

_NO_GPU_MESSAGE = "torch finds no GPU"
_GPU_FIX = "see `advshield doctor` for a torch build that supports the driver and the GPU"
MIN_GPU_BATCH_SIZE = 32  # a smaller batch runs no faster on a GPU
_AMPERE_CAPABILITY = 8, 0  # the first compute capability with native bfloat16


@cache
def configure_allocator() -> None:
    """Make glibc retain freed memory, so that each batch's buffers cause no new page faults.

    Per-thread arenas ignore the thresholds, so all threads are limited to the main arena.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold, arena_max = -1, -2, -3, -8
        values = {trim_threshold: 256 << 20, top_pad: 64 << 20, mmap_threshold: 32 << 20}
        for option, value in (values | {arena_max: 1}).items():
            ctypes.CDLL(None).mallopt(option, value)


@cache
def find_gpu_error(name: str) -> str | None:
    """Return the reason why torch cannot compute on the CUDA device `name`, or `None` if it can.

    Torch also lists GPUs that its build has no kernels for, so this launches a test kernel.
    """
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        try:
            if (torch.device(name).index or 0) >= torch.cuda.device_count():
                return (
                    get_first_line(caught_warnings[0].message)
                    if caught_warnings
                    else _NO_GPU_MESSAGE
                )
            torch.fft.fft(torch.ones(8, device=name)).abs().sum().item()
        except (RuntimeError, AssertionError) as error:
            return get_first_line(caught_warnings[0].message if caught_warnings else error).strip(
                " ."
            )
    return None


def select_device(name: str = "auto") -> torch.device:
    """Return the device for `name` (`auto`, `cpu`, `cuda` or `cuda:N`), if this host can use it."""
    configure_allocator()  # every caller is about to run a network
    if name == "auto":
        if (cause := find_gpu_error("cuda")) not in (None, _NO_GPU_MESSAGE):
            warnings.warn(f"using the CPU, as the GPU fails ({cause}); {_GPU_FIX}", stacklevel=1)
        name = "cpu" if cause else "cuda"
    device_type, _, index = str(name).partition(":")
    if device_type not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise InputError(f"unknown device {name!r}; choose auto, cpu, cuda or cuda:N")
    if device_type == "cuda" and (cause := find_gpu_error(name)):
        raise InputError(f"device {name!r} fails ({cause}); use cpu, or {_GPU_FIX}")
    return torch.device(name)


def get_fastest_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` supports it natively, else float32, as emulation is slower.

    Unlike float16, bfloat16 has the range of float32, so small gradients need no loss scaling.
    """
    if device.type == "cuda":
        has_native_bfloat16 = torch.cuda.get_device_capability(device) >= _AMPERE_CAPABILITY
    else:
        has_native_bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if has_native_bfloat16 else torch.float32


def pad_gpu_batch(rows: Tensor) -> Tensor:
    """Repeat the last row until the row count is a power of 2, and at least `MIN_GPU_BATCH_SIZE`.

    This limits the number of batch shapes, each of which needs its own GPU execution plan.
    """
    row_count = len(rows)
    padded_row_count = max(1 << (row_count - 1).bit_length(), MIN_GPU_BATCH_SIZE)
    if padded_row_count == row_count or not row_count:
        return rows
    return torch.cat(
        [rows, rows[-1:].detach().expand(padded_row_count - row_count, *rows.shape[1:])]
    )
