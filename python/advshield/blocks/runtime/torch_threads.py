"""The base class of blocks that run torch, which divides the CPU threads among them.

Each thread that calls torch gets a pool of OpenMP workers. If all pools together exceed the core
count, OpenMP suspends its workers after every operation, which halves a block's throughput.
"""

import ctypes
from typing import Any, ClassVar

import torch

from ..base import Block

_OMP_PAUSE_SOFT = 1


def release_openmp_workers() -> None:
    """Destroy the calling thread's OpenMP pool. Torch recreates it on demand."""
    if pause_resources := getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None):
        pause_resources(_OMP_PAUSE_SOFT)


class ComputingBlock(Block):
    """A block that shares torch's threads equally with the other running instances.

    Construct it after warming up its networks, because the constructor releases the calling
    thread's OpenMP pool.
    """

    _running_block_ids: ClassVar[set[int]] = set()

    def __init__(self, name: str, in_sig: list[type] | None, out_sig: list[type] | None) -> None:
        super().__init__(name, in_sig, out_sig)
        self._total_thread_count = torch.get_num_threads()
        release_openmp_workers()

    def stop(self) -> bool:
        self._running_block_ids.discard(id(self))
        self._set_thread_count(
            self._total_thread_count
        )  # threads that start later inherit the count
        return super().stop()

    def general_work(self, inputs: list[Any], outputs: list[Any]) -> int:
        self._running_block_ids.add(id(self))
        self._set_thread_count(max(self._total_thread_count // len(self._running_block_ids), 1))
        return super().general_work(inputs, outputs)

    @staticmethod
    def _set_thread_count(thread_count: int) -> None:
        if thread_count != torch.get_num_threads():
            release_openmp_workers()
            torch.set_num_threads(thread_count)
