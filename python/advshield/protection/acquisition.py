"""Synchronising to a known profile at the start of a burst, or after tracking has failed."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from ..signals import Samples
from .constellation import Array
from .estimation import Prior
from .estimation.carrier import estimate_coarse_carrier
from .estimation.constellation import identify_remainder
from .estimation.payload import evaluate_payload
from .families import get_modem
from .framing import Framing
from .framing.windows import Windows
from .modems import Acquisition
from .modems.linear import RUN_LEN
from .modems.ofdm_flexible import MIN_IDENTIFIED_CELLS, FlexibleDemodulation
from .modems.point_fit import SAME_GAIN
from .modems.points import PointDemodulation
from .profile import MAX_CONSTELLATION_COUNT, Profile
from .program import Variant, demodulate_rows
from .synchronisation import Sync

MIN_RESIDUAL_DB, _RESIDUAL_STEP_DB = -39, 3  # clean signals then share their modems


class Link(NamedTuple):
    """A profile, and the level and carrier at which it was last seen.

    With `is_stated`, the alphabet is the user's, and needs no varied payload. A `level` of 0
    means that the profile has not been locked yet. `phase` is that at which its bursts start, if
    they all do at the same.
    """

    profile: Profile
    frequency: float
    level: float = 0.0
    is_stated: bool = False
    modulation: str | None = None  # as declared when it was found
    phase: float | None = None


class AcquiredRows(NamedTuple):
    """`is_accepted` and `residual` are `(rows,)`."""

    sync: Sync
    is_accepted: Array
    residual: Array


def is_same_phase(phases: Array, reference: float) -> Array:
    """Return whether `phases` equal `reference`, up to a multiple of 90°."""
    return np.cos(4 * (phases - reference)) > 0.98


def _has_random_bits(labels: Array) -> Array:
    """Return whether `(rows, symbols)` `labels` are random as BPSK, which has too few n-grams to
    count as random in a dense alphabet."""
    bits = np.where(labels < 0, -1, labels == labels.max(1, keepdims=True))
    return evaluate_payload(bits, 2).is_random


def acquire_rows(
    link: Link,
    framing: Framing,
    samples: Samples,
    edges: Array,
    window_starts: Array,
    search_carrier: bool,
) -> AcquiredRows:
    """Synchronise each of `(rows, window_len)` `samples` independently, on the CPU.

    An idle payload fits a constellation at several gains, and at several carriers. So a new level
    needs pilots or a payload that uses the alphabet, and a new carrier a payload that varies.
    """
    modem, raw = get_modem(link.profile, framing), torch.from_numpy(samples)
    windows = Windows.from_samples(raw, framing, link.frequency, torch.from_numpy(edges).float())
    frequency = np.full(len(samples), link.frequency)
    if search_carrier:
        coarse = estimate_coarse_carrier(modem, windows)
        carrier, frequency = torch.stack([coarse, 0 * coarse], 1), coarse.numpy()
        windows = Windows(raw, framing, windows.edges, carrier, windows.level)
    found = modem.acquire_sync(windows, link.level / windows.level, search_carrier)
    found = Acquisition(*(tensor.numpy() for tensor in found))
    gain = found.gain * windows.level[:, 0].double().numpy()
    symbol_time = window_starts + found.delay * np.float64(link.profile.symbol_len)
    sync = Sync(
        window_starts + framing.window_len / 2,
        symbol_time,
        gain,
        frequency + found.frequency,
        found.chirp,
    )

    is_accepted = found.is_locked & np.isfinite(gain)
    level = link.level or abs(gain[0])  # a new link's is that of the burst that it was found in
    has_new_level = np.abs(np.abs(gain) - level) > SAME_GAIN * level
    needs_alphabet = has_new_level & (not link.is_stated)
    # QPSK is a rotated subset of 16QAM at the same power; only a known phase separates them.
    is_rotated = edges[:, 0] < 0  # inside a burst, tracking has just failed
    is_rotated &= bool(link.level)
    phase = link.phase if link.level or not modem.switches_at_symbols else np.angle(gain[0])
    if phase is not None:
        is_rotated |= ~is_same_phase(np.angle(gain), phase)
    is_rotated &= not link.is_stated
    if modem.measures_gain:
        needs_alphabet[:] = is_rotated[:] = False
    is_doubtful = is_accepted & (needs_alphabet | is_rotated | search_carrier)
    for size in np.unique(found.alphabet_size[is_doubtful]).tolist():
        rows = is_doubtful & (found.alphabet_size == size)
        evidence = evaluate_payload(found.labels[rows], size)
        is_random = evidence.is_random
        if modem.switches_at_symbols:
            is_random = is_random | _has_random_bits(found.labels[rows])
        is_sparser = is_rotated[rows] & is_random
        is_accepted[rows] = np.where(
            needs_alphabet[rows] | is_sparser,
            evidence.uses_alphabet,
            evidence.varies | (not search_carrier),
        )
    return AcquiredRows(sync, is_accepted, found.residual)


def apply_measured_residual(profile: Profile, residual: float) -> Profile:
    """Return `profile` with the `residual` power of its first acquisition, unless it states one."""
    if profile.residual_db is not None:
        return profile
    steps = math.ceil(10 * math.log10(max(residual, 1e-10)) / _RESIDUAL_STEP_DB)
    return replace(
        profile, residual_db=float(np.clip(steps * _RESIDUAL_STEP_DB, MIN_RESIDUAL_DB, 0))
    )


def extend_constellations(
    profile: Profile, framing: Framing, samples: Samples, edges: Array, sync: Sync, prior: Prior
) -> Profile | None:
    """Return `profile` with the constellation of one synchronised window's unexplained symbols.

    A flexible OFDM grid first gains the carriers that have come into use.
    """
    modem = get_modem(profile, framing)
    tensors = (
        torch.from_numpy(samples),
        torch.from_numpy(edges).float(),
        torch.from_numpy(sync.to_columns(modem)),
    )
    found = demodulate_rows(modem, *tensors, Variant(True, True, sync.needs_mixing(modem)))
    if not isinstance(found, PointDemodulation):
        return None
    if isinstance(found, FlexibleDemodulation) and (carriers := found.list_extended_carriers()):
        return replace(profile, occupied_carriers=carriers)  # type: ignore[call-arg]
    values, unclaimed = found.values[0] / found.measurements.gain_ratio, found.unclaimed[0]
    run_len, step_count = 1 if modem.switches_at_symbols else RUN_LEN, modem.symbol_count
    if is_flexible := isinstance(found, FlexibleDemodulation):  # pilots interrupt its allocations
        values, unclaimed, step_count = values[unclaimed > 0], unclaimed[unclaimed > 0], 1
        if len(values) < MIN_IDENTIFIED_CELLS:
            return None
    entry = identify_remainder(values, unclaimed, prior, run_len, step_count)
    if entry and is_flexible and entry.constellation.line_order != 4:
        return None  # its payloads are QAM; one ring of that, or a sync sequence, can pass for PSK
    entries = profile.get_constellations()[: MAX_CONSTELLATION_COUNT - 1]
    return replace(profile, constellations=(*entries, entry)) if entry else None  # type: ignore[call-arg]
