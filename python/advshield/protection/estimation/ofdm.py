"""Estimation of an OFDM profile."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ...signals import Samples
from ..constellation import Array, Constellation, ScaledConstellation, get_constellation
from ..framing import Framing
from ..framing.windows import Windows
from ..modems.ofdm import OfdmModem
from ..modems.ofdm_flexible import MIN_IDENTIFIED_CELLS, fill_carrier_range
from ..modems.ofdm_grid import ResourceGrid
from ..modems.ofdm_pilots import (
    MAX_QAM_POWER,
    MAX_QPSK_POWER,
    mask_sequence_pilots,
    mask_unboosted_cells,
)
from ..modems.ofdm_profile import OfdmProfile
from ..modems.ofdm_symbol_sync import estimate_symbol_rotations
from ..modems.point_fit import raise_to_power
from ..presets import PRESET_PATHS
from . import Observation, Prior
from .constellation import ConstellationSearch, Match
from .ofdm_layout import MIN_CARRIER_COUNT, PrefixLayout, compute_kurtosis, find_layouts

_MIN_COVERAGE = 0.7  # of the cells; the rest may be pilots
_MIN_FLEXIBLE_COVERAGE = 0.35  # of one symbol's cells; the rest may be other allocations
_MIN_FIXED_COVERAGE = 0.995  # of a typical symbol; DVB-T2's sparsest pilots take 1%
_MIN_PILOT_SYMBOLS = 12  # fewer could agree by chance
_MIN_FLEXIBLE_KURTOSIS = 1.65  # Gaussian noise has 2, and dense QAM on one carrier 1.55
_MIN_FLEXIBLE_FFT_LEN = 72  # 6 resource blocks
_PROBED_SYMBOL_COUNT, _MAX_PROBED_CELLS = 4, 2048
_MIN_CARRIER_POWER = 0.05  # of the typical carrier's
_MAX_SYNC_WORD_COUNT = 4
_MAX_PILOT_SPREAD = 0.08  # of their fourth powers
_MIN_PHASE_SPREAD = 0.08  # radians, of the fourth power
_MAX_FITTED_SYMBOLS, _MIN_FITTED_LEN = 16, 1 << 14  # the end of a longer observation suffices


@cache
def _load_ofdm_presets() -> list[dict[str, Any]]:
    documents = (json.loads(path.read_bytes()) for path in PRESET_PATHS.values())
    return [document for document in documents if document.get("family") == OfdmProfile.family]


def _open_window(profile: OfdmProfile, samples: Samples) -> tuple[OfdmModem, Windows]:
    """Return a modem and one window for all of `samples`, at the stream's own rate."""
    symbol_len = profile.symbol_len
    framing = Framing((len(samples) // symbol_len + 1) * symbol_len, symbol_len)
    modem = OfdmModem(profile, framing, torch.device("cpu"))
    return modem, Windows.from_burst(samples, framing, profile.carrier)


def _select_whole_symbols(grid: ResourceGrid, windows: Windows) -> Tensor:
    """Return the `(symbols,)` mask of the payload symbols that the observation does not cut."""
    assert windows.edges is not None
    start, stop = windows.edges[0]
    starts = grid.starts[0]
    return (grid.is_data[0] > 0) & (starts >= start) & (starts + grid.layout.symbol_len <= stop + 1)


def _estimate_preamble_len(grid: ResourceGrid) -> int:
    """A run of sync words is followed by a training field of the same length, and a header."""
    run_len = int(np.bincount(ndimage.label(grid.is_sync_word[0].numpy())[0])[1:].max(initial=1))
    return 2 * (run_len if run_len <= _MAX_SYNC_WORD_COUNT else 1) + 1


def _find_occupied_carriers(profile: OfdmProfile, samples: Samples) -> Array:
    modem, windows = _open_window(profile, samples)
    grid = modem.build_grid(windows)
    power = np.abs(grid.cells[0, _select_whole_symbols(grid, windows)].numpy()) ** 2
    # A scheduled carrier may be in use in one symbol only.
    power = np.fft.fftshift(power.max(0, initial=0) if profile.flexible_grid else power.sum(0))
    threshold = _MIN_CARRIER_POWER * np.average(power, weights=power + 1e-30)
    return np.flatnonzero(power > threshold) - len(power) // 2


def _find_pilots(match: Match, present: Array) -> Array:
    """Flag the carriers that lie off the constellation, never change, or change with another."""
    values, is_valid = (x.numpy().reshape(present.shape) for x in (match.fit.values, match.valid))
    is_off = is_valid.sum(0) < 0.5 * present.sum(0)
    # Adjacent such carriers are another allocation, whose next carrier may have matched by chance.
    is_off |= ndimage.binary_dilation(ndimage.binary_opening(is_off, np.ones(2)))
    cells = (values * present)[is_valid.any(1)]
    if len(cells) < _MIN_PILOT_SYMBOLS:
        return is_off
    columns = np.c_[cells, np.ones(len(cells))]
    columns /= np.linalg.norm(columns, axis=0) + 1e-12
    is_known = ((np.abs(columns.conj().T @ columns) > 0.99).sum(1) > 1)[:-1]
    return is_off | is_known if is_known.mean() < 0.25 else is_off


def _is_usual_on_carriers(constellation: Constellation) -> bool:
    return constellation.line_order in (2, 4, 8) and not constellation.name.endswith("PAM")


def _match_cells(
    modem: OfdmModem, values: Tensor, present: Tensor, prior: Prior, indices: Tensor | None = None
) -> Match | None:
    """Return the constellation of the `(1, cells)` `values`, or of one symbol's `indices`."""
    kept: Tensor | slice = slice(None)
    step_count, coverage = modem.symbol_count, _MIN_COVERAGE
    if indices is not None:
        kept, step_count, coverage = indices, 1, _MIN_FLEXIBLE_COVERAGE

    def remove_delays(order: int) -> tuple[Tensor, Tensor, float]:
        delays = torch.zeros(1, 1)
        if modem.profile.filtered:
            estimate = modem.estimate_fractional_delay(values, present, order)
            delays = torch.cat([delays, estimate.round(), estimate])
        return modem.remove_delay(values, delays)[:, kept], delays[:, 0], 0.0

    mask = present[0, kept]
    min_count = max(coverage * float(mask.sum()), 1)
    return ConstellationSearch(
        remove_delays, mask, prior, 1, min_count, step_count, _is_usual_on_carriers, False
    ).find_match()


def _find_preset_pilots(profile: OfdmProfile) -> list[int]:
    """Return the pilots of a preset with the same carriers and preamble, for too few symbols."""
    for preset in _load_ofdm_presets():
        pilots = [carrier for row in preset.get("pilot_carriers", ()) for carrier in row]
        carriers = tuple(sorted({*preset.get("occupied_carriers", ()), *pilots}))
        if (carriers, preset.get("preamble_len")) == (
            profile.active_carriers,
            profile.preamble_len,
        ):
            return pilots
    return []


def _measure_pilot_gain(pilots: Array) -> float | None:
    """Return the amplitude of the equalised `pilots`, if they share one and lie on the axes."""
    raised = pilots.astype(complex) ** 4
    level = float(np.abs(raised).mean()) if len(raised) else 0.0
    is_constant = level > 0 and np.abs(raised / level - 1).max() < _MAX_PILOT_SPREAD
    return round(level**0.25, 3) if is_constant else None


def _fit_fixed_grid(profile: OfdmProfile, samples: Samples, prior: Prior) -> OfdmProfile | None:
    """Return `profile` with the constellation and the pilots of its occupied carriers."""
    modem, windows = _open_window(profile, samples)
    grid, values, present = modem.sample_cells(windows)
    present = present.view(modem.symbol_count, -1) * _select_whole_symbols(grid, windows)[:, None]
    if not (match := _match_cells(modem, values, present.view(1, -1), prior)):
        return None
    carriers = np.array(profile.data_carriers)
    is_pilot = _find_pilots(match, present.numpy()) | np.isin(
        carriers, _find_preset_pilots(profile)
    )
    valid = match.valid.view_as(present).numpy()[present.any(1).numpy()][:, ~is_pilot]
    # Scattered pilots and empty cells lie off the points, or make QPSK a subset of denser ones.
    is_whole = match.constellations[0].constellation.is_complete
    is_whole &= np.median(valid.mean(1)) >= _MIN_FIXED_COVERAGE
    if _may_be_flexible(profile, prior) and not is_whole:
        return None
    cells = match.fit.values.view_as(present)[present.any(1)].numpy()
    return replace(
        profile,
        constellations=match.constellations,
        occupied_carriers=tuple(carriers[~is_pilot].tolist()),
        pilot_carriers=(tuple(carriers[is_pilot].tolist()),) if is_pilot.any() else (),
        pilot_gain=_measure_pilot_gain(cells[:, is_pilot].ravel()),
        has_sync_words=bool(grid.is_stock_sync_word.any()),
    )


def _find_pilot_sequence(cells: Tensor) -> dict[str, Any]:
    """Return the pilot fields of the preset whose sequence occurs most in the `cells`."""
    names = "pilot_recurrence", "pilot_spacings"
    best_fields, best_count = {}, 0
    for preset in _load_ofdm_presets():
        if preset.get(names[0]):
            is_pilot = mask_sequence_pilots(cells, *(preset[name] for name in names))
            # Empty cells may obey any recurrence.
            if (count := int((is_pilot & (cells.abs() > 0.1)).sum())) > best_count:
                best_fields, best_count = {name: tuple(preset[name]) for name in names}, count
    return best_fields


def _iterate_probes(cells: Tensor, present: Tensor) -> Iterator[Tensor]:
    """Yield flat indices into `(symbols, carriers)`: a full symbol's, then without its pilots."""
    counts = present.sum(1)
    # Among equals the latest comes first, since an interleaver starts with a constant fill.
    for symbol in counts.argsort(stable=True).flip(0)[:_PROBED_SYMBOL_COUNT].tolist():
        previous_count = 0
        for max_ratio in (MAX_QAM_POWER, MAX_QPSK_POWER):
            mask = mask_unboosted_cells(cells[symbol, None], present[symbol, None], max_ratio)
            indices = mask[0].nonzero()[:, 0]
            if MIN_IDENTIFIED_CELLS <= len(indices) != previous_count:
                yield symbol * cells.shape[1] + indices[:_MAX_PROBED_CELLS]
            previous_count = len(indices)


def _match_fullest_symbols(profile: OfdmProfile, samples: Samples, prior: Prior) -> Match | None:
    """Return the constellation of one symbol, which fits at any whole carrier offset."""
    modem, windows = _open_window(profile, samples)
    grid, values, present = modem.sample_cells(windows)
    shape = modem.symbol_count, -1
    in_whole_symbol = present.view(shape) * _select_whole_symbols(grid, windows)[:, None]
    probes = _iterate_probes(values.view(shape), in_whole_symbol)
    subset = None  # QPSK with boosted pilots can be a subset of a denser constellation
    for match in filter(None, (_match_cells(modem, values, present, prior, x) for x in probes)):
        if match.constellations[0].constellation.is_complete:
            return match
        subset = subset or match
    return subset


def _sample_aligned_cells(profile: OfdmProfile, samples: Samples) -> tuple[Tensor, Tensor]:
    """Return the whole payload symbols' `(symbols, carriers)` cells, and which are present."""
    modem, windows = _open_window(profile, samples)
    grid, values, present = modem.sample_cells(windows)
    if profile.filtered:
        values = modem.remove_delay(values, modem.estimate_fractional_delay(values, present, 4))
    is_whole = _select_whole_symbols(grid, windows)
    cells, present = (x.view(modem.symbol_count, -1)[is_whole] for x in (values, present))
    return cells * present, present


def _has_symbol_phases(profile: OfdmProfile, samples: Samples) -> bool:
    """Return whether the cells' phase differs between symbols, by other than multiples of 90°."""
    cells, present = _sample_aligned_cells(profile, samples)
    rotations = estimate_symbol_rotations(cells[None])[0]
    raised = raise_to_power(rotations[present.mean(1) > _MIN_FLEXIBLE_COVERAGE], 4)
    return bool((raised - raised.mean().sgn()).abs().mean() > _MIN_PHASE_SPREAD)


def _fit_flexible_grid(
    tunings: list[OfdmProfile], samples: Samples, prior: Prior
) -> OfdmProfile | None:
    """Return the first of `tunings` that locks, with its constellation and its pilot sequence."""
    if not (match := _match_fullest_symbols(tunings[0], samples, prior)):
        return None
    for tuning in tunings:
        has_phases = prior.fields.get("symbol_phases", _has_symbol_phases(tuning, samples))
        profile = replace(tuning, constellations=match.constellations, symbol_phases=has_phases)
        modem, windows = _open_window(profile, samples)
        if (acquired := modem.acquire_sync(windows, torch.zeros(1, 1), False)).is_locked:
            cells = _sample_aligned_cells(profile, samples)[0] / acquired.gain
            return replace(profile, **_find_pilot_sequence(cells))
    return None


def _may_be_flexible(profile: OfdmProfile, prior: Prior) -> bool:
    return prior.fields.get("flexible_grid", profile.fft_len >= _MIN_FLEXIBLE_FFT_LEN)


def _iterate_grids(layout: PrefixLayout, samples: Samples, prior: Prior) -> Iterator[OfdmProfile]:
    """Yield `layout` as a fixed and as a flexible grid, with placeholders for the cells."""
    placeholder, is_filtered = get_constellation("QPSK"), not layout.exact_len
    assert placeholder
    overlap = 0 if is_filtered else max(layout.cp_len - layout.exact_len, 0)
    rough = OfdmProfile(
        fft_len=layout.fft_len,
        cp_lens=(layout.cp_len,),
        carrier=layout.carrier,
        window_rolloff=overlap and overlap + 1,
        filtered=is_filtered,
        occupied_carriers=(-1, 1),
        constellations=(ScaledConstellation(placeholder),),
    )
    modem, windows = _open_window(rough, samples)
    preamble_len = prior.fields.get("preamble_len")
    may_be_flexible = _may_be_flexible(rough, prior)
    # A prefix that does not divide the symbol is usually evened out by an occasional longer one.
    is_uneven = layout.has_longer_prefixes or layout.fft_len % layout.cp_len
    if not prior.fields.get("flexible_grid", may_be_flexible and is_uneven):
        estimate = _estimate_preamble_len(modem.build_grid(windows))
        yield replace(rough, preamble_len=estimate if preamble_len is None else preamble_len)
    # A scheduled grid has many carriers and no constant-envelope preamble, unlike PSK that recurs.
    if may_be_flexible and compute_kurtosis(samples) > _MIN_FLEXIBLE_KURTOSIS:
        yield replace(rough, flexible_grid=True, preamble_len=preamble_len or 0)


def _list_window_advances(profile: OfdmProfile, samples: Samples) -> list[int]:
    """Return the likely `window_advance`: the delay that aligns the cells' fourth powers, and 0."""
    if not (overlap := profile.layout.overlap):
        return [0]
    modem, windows = _open_window(profile, samples)
    _, values, present = modem.sample_cells(windows)
    candidates = torch.tensor([0, overlap // 2, (overlap + 1) // 2, overlap])
    powers = raise_to_power(modem.remove_delay(values * present, candidates[:, None]), 4)
    strengths = powers.unflatten(1, (modem.symbol_count, -1)).sum(2).abs().sum(1)
    return list(dict.fromkeys((int(candidates[strengths.argmax()]), 0)))


def _iterate_tunings(rough: OfdmProfile, samples: Samples) -> Iterator[list[OfdmProfile]]:
    """Yield for each likely window position: `rough` with its carriers, at each likely centre."""
    occupied, fft_len = _find_occupied_carriers(rough, samples), rough.fft_len
    if len(occupied) < MIN_CARRIER_COUNT:
        return
    centre = round((occupied[0] + occupied[-1]) / 2)
    shifts = [centre, centre - 1, centre + 1]
    if rough.flexible_grid and abs(np.sin(np.pi * rough.carrier * fft_len)) < 0.01:
        shifts.insert(0, -round(rough.carrier * fft_len))  # an allocation need not be centred
    tunings = []
    for shift in dict.fromkeys(shifts):
        tuned = rough.carrier + shift / fft_len
        numbers = np.sort((occupied - shift + fft_len // 2) % fft_len - fft_len // 2).tolist()
        profile = replace(
            rough,
            carrier=tuned * (abs(tuned) * len(samples) > 1e-3),
            occupied_carriers=fill_carrier_range(numbers)
            if rough.flexible_grid
            else tuple(numbers),
        )
        tunings.append(profile)
    for advance in _list_window_advances(tunings[0], samples):
        yield [replace(each, window_advance=advance) for each in tunings]


def estimate_ofdm(observation: Observation, prior: Prior) -> OfdmProfile | None:
    """Return the profile of the strongest carrier, if it is OFDM."""
    stated_carriers = [*prior.fields.get("occupied_carriers", ())]
    stated_carriers += [n for row in prior.fields.get("pilot_carriers", ()) for n in row]
    for layout in find_layouts(observation.samples, observation.carrier_band):
        if not all(-layout.fft_len / 2 <= n < layout.fft_len / 2 for n in stated_carriers):
            continue
        samples = observation.samples[-max(_MAX_FITTED_SYMBOLS * layout.fft_len, _MIN_FITTED_LEN) :]
        for rough in _iterate_grids(layout, samples, prior):
            for tunings in _iterate_tunings(rough, samples):
                if rough.flexible_grid:
                    found = _fit_flexible_grid(tunings, samples, prior)
                else:
                    fits = (_fit_fixed_grid(each, samples, prior) for each in tunings)
                    found = next(filter(None, fits), None)
                if found:
                    return found
    return None
