"""Shielding a recording, in constant memory."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from tqdm import tqdm

from ..errors import InputError
from ..files.encodings import Encoding
from ..files.recording import Recording
from ..signals import Samples
from ..signals.power import compute_ratio_db, compute_total_energy
from .constraints.rounding import round_within_budget
from .engine import Engine
from .framing.bursts import Mark

MAX_SHORTFALL_DB = 3.0
MAX_EXCESS_DB = 0.2


def _prefetch_chunks(chunks: Iterator[Samples]) -> Iterator[Samples]:
    """Yield `chunks`, and compute the next one in a thread while the caller writes this one."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(lambda: next(chunks, None))
        while (chunk := future.result()) is not None:
            future = executor.submit(lambda: next(chunks, None))
            yield chunk


class ShieldedRecording:
    """Iterating gives the shielded samples, rounded as `encoding` will store them."""

    def __init__(self, recording: Recording, engine: Engine, encoding: Encoding) -> None:
        self._recording, self._engine, self._encoding = recording, engine, encoding
        self._signal = self._intended = self._spent = self._sent = 0.0
        self._peaks = np.zeros(2)  # of the clean and the shielded magnitudes

    @property
    def psr_db(self) -> float | None:
        """The PSR of all that was given out, after rounding. `None` for silence."""
        return compute_ratio_db(self._spent, self._signal) if self._signal else None

    @property
    def peak_growth_db(self) -> float:
        """By how much the peak-to-average power ratio has grown."""
        clean, shielded = self._peaks**2
        return compute_ratio_db(shielded * self._signal, clean * self._sent) if clean else 0.0

    def __iter__(self) -> Iterator[Samples]:
        done, length = 0, self._recording.header.length
        with tqdm(total=length, unit="S", unit_scale=True, delay=2, leave=False) as progress:
            for shielded in _prefetch_chunks(filter(len, self._iterate_shielded())):
                clean = self._recording.read(done, done + len(shielded))
                spent = intended = compute_total_energy(shielded - clean)
                if self._encoding.kind != "f":
                    shielded = round_within_budget(clean, shielded, self._encoding, intended)
                    spent = compute_total_energy(shielded - clean)
                self._signal += compute_total_energy(clean)
                self._sent += compute_total_energy(shielded)
                self._peaks = np.maximum(self._peaks, [np.abs(x).max() for x in (clean, shielded)])
                self._intended += intended
                self._spent += spent
                done += len(shielded)
                progress.update(len(shielded))
                yield shielded
        self._check_rounding()

    def _iterate_shielded(self) -> Iterator[Samples]:
        start, row_len = 0, self._recording.header.row_len
        while start < self._recording.header.length:
            stop = min(start + self._engine.batch_samples, self._recording.header.length)
            chunk = self._recording.read(start, stop)
            row_starts = range(start + -start % row_len, start + len(chunk), row_len)
            yield self._engine.push(chunk, [Mark(row, starts_burst=True) for row in row_starts])
            start += len(chunk)
        yield self._engine.flush()

    def _check_rounding(self) -> None:
        if not self._intended:
            return
        # Rounding may increase the perturbation's power only up to the budget.
        psr_db, stated_db = (
            compute_ratio_db(self._intended, self._signal),
            self._engine.budget.psr_db,
        )
        most = self._signal * 10 ** ((max(psr_db, stated_db or psr_db) + MAX_EXCESS_DB) / 10)
        if self._spent > most or self._spent < self._intended / 10 ** (MAX_SHORTFALL_DB / 10):
            raise InputError(
                f"the signal is too faint for {self._encoding.bits}-bit samples to carry a "
                f"perturbation at {psr_db:.3g} dB; write .cf32 instead"
            )
