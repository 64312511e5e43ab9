"""Multi-process training under torchrun. Without torchrun, the world size is 1."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, distributed, nn

from ..models.device import select_device


@contextmanager
def join_process_group(device_name: str) -> Iterator[torch.device]:
    """Join torchrun's process group, if there is one, and yield this rank's device."""
    device = select_device(device_name)
    if "LOCAL_RANK" not in os.environ:
        yield device
        return
    if device.type == "cuda":
        torch.cuda.set_device(device := select_device(f"cuda:{os.environ['LOCAL_RANK']}"))
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        distributed.destroy_process_group()


def get_rank() -> int:
    """Return this process's rank, or 0 without a process group."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def get_world_size() -> int:
    """Return the number of processes."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def derive_rank_seed(seed: int, step: int) -> int:
    """Derive a seed that is unique to this rank and to the `step` at which the run resumes."""
    return seed + (step * get_world_size() + get_rank()) * 1_000_003


def wrap_data_parallel(network: nn.Module) -> nn.Module:
    """Wrap `network` so that a backward pass averages its gradients over all ranks."""
    return nn.parallel.DistributedDataParallel(network) if distributed.is_initialized() else network


def all_reduce_sum(values: Tensor) -> Tensor:
    """Sum `values` over all ranks in place, and return the tensor."""
    if distributed.is_initialized():
        distributed.all_reduce(values)
    return values
