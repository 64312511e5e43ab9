"""A pool of forked processes, which share the parent's imports but not its interpreter lock."""

import ctypes
import multiprocessing
import signal
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager

import torch

_PR_SET_PDEATHSIG = 1


def _initialise_worker(thread_count: int) -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN:  # terminate without a traceback
            signal.signal(signal_number, signal.SIG_DFL)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # exit if the parent is killed
    torch.set_num_threads(thread_count)


@contextmanager
def open_worker_pool(max_worker_count: int) -> Iterator[ProcessPoolExecutor]:
    """Yield a pool whose workers divide torch's threads. An exception terminates them.

    The caller must not have computed with torch, because neither OpenMP nor CUDA survives a fork.
    """
    worker_count = min(thread_count := torch.get_num_threads(), max_worker_count)
    context, arguments = multiprocessing.get_context("fork"), (thread_count // worker_count,)
    with ProcessPoolExecutor(worker_count, context, _initialise_worker, arguments) as pool:
        try:
            yield pool
        except BrokenExecutor as error:
            raise ChildProcessError(
                "a worker process was killed; if memory ran out, set OMP_NUM_THREADS=1"
            ) from error
        except BaseException:
            for worker in list(pool._processes.values()):  # `kill_workers` needs Python 3.14
                worker.kill()
            raise
