"""The cost of a perturbation to the transmitter, adjacent channels and the intended receiver."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage

from ..protection.families import CPU
from ..protection.framing import Framing
from ..protection.framing.buffer import SampleBuffer
from ..protection.framing.bursts import Mark
from ..protection.modems import Demodulation
from ..protection.profile_file import load_stated_profile
from ..protection.segment import OTHER_SIGNAL_FRACTION, Segment
from ..protection.settings import Budget, Settings
from ..protection.tracker import Request, WaveformTracker
from ..signals import Samples
from ..signals.band import GUARD_FACTOR, Band
from ..signals.power import (
    apply_real_gain,
    compute_frame_energy,
    compute_ratio_db,
    scale_to_unit_peak,
)
from ..signals.symbol_space import SymbolSpace
from .out_of_band import estimate_bin_energies

_BATCH_SAMPLES = 1 << 18
# For an undetected waveform, bins below this fraction of the mean occupied PSD are out of band.
_MIN_OCCUPIED_PSD_RATIO = 1e-4


@dataclass(frozen=True)
class Costs:
    """The costs of a perturbation, in dB relative to the clean signal."""

    psr_db: float
    nb_psr_db: float  # the in-band PSR
    evm_db: float
    peak_growth_db: float  # the increase in the peak-to-average power ratio
    out_of_band_dbc: float
    loss_db: float | None  # the SNR penalty, or None if the receiver is unknown


def _track_segments(
    clean: Samples, perturbation: Samples, settings: Settings, budget: Budget
) -> Iterator[tuple[Segment, Samples]]:
    """Yield each segment of `clean` as the Shield tracks it, with its windows of `perturbation`."""
    marks = [Mark(start, starts_burst=True) for start in range(0, clean.size, clean.shape[-1])]
    buffer, perturbation_buffer = SampleBuffer(settings.modulation), SampleBuffer(None)
    buffer.add_samples(clean.ravel(), marks)
    perturbation_buffer.add_samples(perturbation.ravel(), [])
    buffer.detector.close_burst()
    tracker = WaveformTracker(buffer, load_stated_profile(settings, settings.modulation))
    while segment := tracker.take_segment(Request(Framing.for_link, budget, _BATCH_SAMPLES)):
        yield segment, perturbation_buffer.read_windows(segment.rows, segment.samples.shape[1])[0]


def _split_by_band(segment: Segment) -> Iterator[tuple[slice, Band | None]]:
    """Yield sample ranges with a stationary spectrum, each with its band or `None` if unknown."""
    is_stationary, row = segment.unmodelled_fraction <= OTHER_SIGNAL_FRACTION, 0
    frame_len = segment.rows.framing.frame_len
    for burst, start, stop, row_count in segment.rows.runs:
        if is_stationary[row : row + row_count].all():
            yield slice(start, stop), segment.get_band(row + row_count // 2)
        else:
            for index, frame_start in enumerate(range(start, stop, frame_len), row):
                # A partial last frame overlaps its predecessor, to keep the PSD's resolution.
                frame_stop = min(frame_start + frame_len, stop)
                band = segment.get_band(index) if is_stationary[index] else None
                yield slice(max(frame_stop - frame_len, burst.start), frame_stop), band
        row += row_count


def _measure_band_energies(pair: np.ndarray, band: Band | None) -> Counter[str]:
    """Return the in-band and out-of-band energies of a `(2, samples)` signal and perturbation.

    If `band` is `None`, the occupied bins are estimated from the signal's PSD.
    """
    sample_count = pair.shape[1]
    fft_len = (
        min(sample_count, 2 ** int(np.ceil(np.log2(512 / band.width)))) if band else sample_count
    )
    psd = estimate_bin_energies(pair, fft_len)
    if band:
        is_in_band, is_in_guard_band = (
            band.get_bin_mask(fft_len),
            band.add_guard_band().get_bin_mask(fft_len),
        )
    else:
        smoothed_psd = ndimage.uniform_filter1d(psd[0], 5, mode="wrap")
        is_in_band = smoothed_psd > _MIN_OCCUPIED_PSD_RATIO * np.sum(psd[0]) / max(
            np.count_nonzero(smoothed_psd > smoothed_psd.mean() / 100), 1
        )
        is_in_guard_band = ndimage.maximum_filter1d(
            is_in_band, 1 + 2 * round((GUARD_FACTOR - 1) / 2 * is_in_band.sum()), mode="wrap"
        )
    energies = psd[0].sum(), *psd[:, is_in_band].sum(1), psd[1, ~is_in_guard_band].sum()
    return Counter(
        dict(
            zip(
                ("signal", "signal in band", "perturbation in band", "perturbation out of band"),
                energies,
                strict=True,
            )
        )
    )


def _measure_added_loss_db(demodulation: Demodulation, perturbation: torch.Tensor) -> torch.Tensor:
    """Return the `(rows,)` SNR loss of `perturbation`, relative to the same rows without it."""
    offsets = demodulation.project_perturbation(perturbation)
    # The solver's error grows with the distance from `guess_db`, so a first pass locates the loss.
    guess_db = float(demodulation.compute_loss_db(offsets).median().nan_to_num(0, 0, 0).round())
    loss_db = demodulation.compute_loss_db(offsets, guess_db)
    clean_loss_db = demodulation.compute_loss_db(torch.zeros_like(offsets), 0.0)
    return demodulation.modem.convert_reported_loss(loss_db - clean_loss_db)


def _measure_at_receiver(
    segment: Segment, perturbation_windows: Samples, budget: Budget
) -> Counter[str]:
    """Return the energies after the matched filter, and the loss weighted by signal energy."""
    (windows, demodulation, _), totals = segment.open_windows(CPU), Counter[str]()
    weights = windows.level[:, 0].double().square()
    perturbation = windows.to_working_rate(
        windows.apply_taper(
            apply_real_gain(torch.from_numpy(perturbation_windows), 1 / windows.level)
        )
    )
    if demodulation:
        loss_db = _measure_added_loss_db(demodulation, perturbation).double()
        totals.update({"loss": float(weights @ loss_db), "detected": float(weights.sum())})
    if pulse := segment.waveform.get_matched_filter(budget):
        symbols = SymbolSpace(windows.frames, pulse[0] / windows.framing.ratio, pulse[1], Band())
        for key, frames in (("symbols", windows.frames), ("errors", perturbation)):
            totals[key] = float(
                weights
                @ compute_frame_energy(symbols.project_spectra(torch.fft.fft(frames)))[
                    :, 0
                ].double()
            )  # type: ignore[assignment]
        totals["filtered"] = float(weights.sum())  # type: ignore[assignment]
    totals["windows"] = float(weights.sum())  # type: ignore[assignment]
    return totals


def measure_peak_growth_db(clean: Samples, shielded: Samples) -> float:
    """Return the increase in the peak-to-average power ratio from `clean` to `shielded`."""
    powers = (np.abs(samples.astype(complex)) ** 2 for samples in (clean, shielded))
    before_db, after_db = (compute_ratio_db(power.max(), power.mean()) for power in powers)
    return after_db - before_db


def measure_costs(clean: Samples, shielded: Samples, settings: Settings) -> Costs:
    """Return the costs of `shielded` against `clean`, both `(samples,)` or `(rows, samples)`.

    Each segment is measured with its own band and receiver model. If no matched filter is known,
    `evm_db` is its upper bound, the NB-PSR.
    """
    normalised = scale_to_unit_peak(torch.from_numpy(np.stack([clean, shielded])).view(1, -1))[0]
    clean, shielded = normalised.numpy().reshape(2, *clean.shape)
    perturbation, totals = shielded - clean, Counter[str]()
    pair = np.stack([clean.ravel(), perturbation.ravel()]).astype(complex)
    budget = Budget.from_settings(replace(settings, disguise=None), defaults_to_loss=True)
    for segment, windows in _track_segments(clean, perturbation, settings, budget):
        totals.update(_measure_at_receiver(segment, windows, budget))
        for sample_range, band in _split_by_band(segment):
            totals.update(_measure_band_energies(pair[:, sample_range], settings.band or band))
    signal_energy, perturbation_energy = np.sum(np.abs(pair) ** 2, 1)
    nb_psr_db, half_weight = (
        compute_ratio_db(totals["perturbation in band"], totals["signal in band"]),
        totals["windows"] / 2,
    )
    is_loss_known = totals["detected"] > half_weight and np.isfinite(totals["loss"])
    return Costs(
        psr_db=compute_ratio_db(perturbation_energy, signal_energy),
        nb_psr_db=nb_psr_db,
        evm_db=compute_ratio_db(totals["errors"], totals["symbols"])
        if totals["filtered"] > half_weight
        else nb_psr_db,
        peak_growth_db=measure_peak_growth_db(clean, shielded),
        out_of_band_dbc=compute_ratio_db(totals["perturbation out of band"], totals["signal"]),
        loss_db=max(totals["loss"] / totals["detected"], 0.0) if is_loss_known else None,
    )
