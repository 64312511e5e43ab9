"""Keeping the constant envelope of an undetected signal, whose amplifier may be saturated."""

import torch
from torch import Tensor

from ...signals.band import Band
from ...signals.filters import apply_brick_wall
from ...signals.power import compute_peak_power
from ..adjacent_power import compute_adjacent_gain, mask_adjacent_bins
from ..framing.windows import Windows
from ..modems.undetected import UndetectedWaveform, detect_spectral_lines, has_constant_envelope
from ..profile import WaveformModel
from ..settings import Budget
from .envelope import Envelope

_EDGES = 0.5, 0.65, 0.85, 1.1, 1.5  # of the band's width, from its centre
_PHASE_BANDWIDTH = 0.6  # of the band's
_MAX_CHANNEL_WIDTH = 0.9  # cycles per sample; a wider signal gets its envelope from a later filter
_MIN_FILLED_FRACTION = 0.9  # of a burst; with more zeros its envelope is not constant


def mask_constant_envelope_rows(
    windows: Windows, waveform: WaveformModel, budget: Budget
) -> Tensor | None:
    """Return the `(rows, 1)` mask of undetected signals that may meet a saturated amplifier.

    It is `None` if there are none. A tone's perturbation is too weak and too narrow to spread.
    """
    if not (
        budget.uses_symbol_offsets
        and budget.amplifier != "linear"
        and isinstance(waveform, UndetectedWaveform)
        and not waveform.is_keyed
        and waveform.band.width <= _MAX_CHANNEL_WIDTH
    ):
        return None
    samples = windows.samples
    burst_len = windows.compute_burst_gate(samples.shape[1]).sum(1)
    is_filled = (samples != 0).sum(1) > _MIN_FILLED_FRACTION * burst_len
    rows = is_filled & has_constant_envelope(samples) & ~detect_spectral_lines(windows)[1]
    return rows[:, None] if rows.any() else None


def project_to_constant_envelope(
    windows: Windows, perturbation: Tensor, envelope: Envelope, width: float
) -> Tensor:
    """Return the slow phase modulation in `perturbation`, within the adjacent-channel limit.

    It is shaped like `windows.samples`, whose band has that `width` in cycles per sample.
    """
    samples = windows.samples
    tangential = (perturbation * samples.conj_physical()).imag / compute_peak_power(
        samples
    ).clamp_min(1e-30)
    phase = apply_brick_wall(
        windows.apply_taper(tangential.to(samples.dtype)), Band(_PHASE_BANDWIDTH * width)
    )
    phase = envelope.apply_weights(phase).real
    clean = windows.apply_taper(windows.baseband)
    bins = mask_adjacent_bins(samples.shape[1], width * phase.new_tensor(_EDGES))
    phase = phase * compute_adjacent_gain(
        clean, clean * torch.complex(phase.cos(), phase.sin()), bins
    )
    return samples * torch.complex(phase.cos() - 1, phase.sin())
