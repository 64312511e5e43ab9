"""The budget of power: a PSR, the spectral mask, and the cap on the receiver's EVM."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ...signals.band import Band
from ...signals.filters import apply_brick_wall
from ...signals.power import (
    apply_real_gain,
    compute_frame_energy,
    compute_peak_power,
    limit_crest_factor,
    scale_to_energy,
)
from ...signals.symbol_space import SymbolSpace
from ..framing.windows import Windows
from ..modems.undetected import UndetectedWaveform, detect_spectral_lines
from ..profile import Profile, WaveformModel
from ..settings import Budget
from . import Constraint, Enforced
from .amplifier import mask_constant_envelope_rows, project_to_constant_envelope
from .envelope import Envelope
from .evm import PowerLevels
from .mask import MAX_PSD_RATIO, SpectralMask

_MAX_FRAME_GAIN = 1.3  # over its window's, for the last samples of a burst
_STFT_FADES = 0.7  # the mask takes the spectrum to be constant over this much of a cross-fade
_SHORTFALL, _CAPPED_SHORTFALL = 2.5, 8.0  # a cap on peaks lowers the power too
# The working band's two edges are adjacent in an FFT, but far apart on the air.
_INSIDE_WORKING_EDGES = Band(0.96)
_CAPPED_CREST_FACTOR = 2.2
_MAX_POINT_POWER_DB = 4.6  # of any square QAM's corner, on which an idle payload may rest


class PowerConstraint(Constraint):
    """`band` and `stated_band` are at the working rate, and `modulations` are as declared.

    `is_steady` is `(rows,)`: whether the window holds one carrier of `waveform` and nothing else.
    """

    clipping_round_count = 12

    def __init__(
        self,
        windows: Windows,
        waveform: WaveformModel,
        modulations: Sequence[str | None],
        budget: Budget,
        bands: tuple[Band, Band | None],
        is_steady: Tensor,
    ) -> None:
        self._windows, self._is_steady = windows, is_steady
        self._band, self._stated_band = bands
        self.envelope, self._channel_width = Envelope(windows), waveform.band.width
        self._keeps_envelope = mask_constant_envelope_rows(windows, waveform, budget)
        undetected_db = excess_db = [0.0] * len(windows)
        if budget.max_loss_db is not None and isinstance(waveform, UndetectedWaveform):
            undetected_db = waveform.compute_tolerated_psr_db(windows).tolist()
        if (
            budget.max_evm_db is None
            and windows.framing.follows_waveform
            and (waveform.name or any(modulations))
        ):
            entries = waveform.get_constellations() if isinstance(waveform, Profile) else ()
            radii = [] if any(modulations) else [c.radius for c, _ in entries]
            point_db = 20 * math.log10(max(radii)) if radii else _MAX_POINT_POWER_DB
            excess_db = (point_db * detect_spectral_lines(windows)[0]).tolist()
        cases = list(zip(modulations, undetected_db, excess_db, strict=True))
        levels = {case: PowerLevels.from_budget(budget, waveform, *case) for case in set(cases)}
        levels_db = torch.from_numpy(np.array([levels[case] for case in cases], np.float32))
        self.psr, self._evm, self._peak_evm = 10 ** (
            levels_db.T[..., None].to(windows.raw.device) / 10
        )
        self._is_capped = any(each.peak_evm_db < np.inf for each in levels.values())
        self._symbols, matched = None, waveform.get_matched_filter(budget)
        if matched and any(each.evm_db < each.psr_db for each in levels.values()):
            self._symbols = SymbolSpace(
                windows.frames, matched[0] / windows.framing.ratio, matched[1], self._band
            )
            self.uses_null_space = True

    @property
    def min_power(self) -> Tensor:
        power = self.psr / (_CAPPED_SHORTFALL if self._is_capped else _SHORTFALL)
        # With a constant envelope, the adjacent-channel power is the limit.
        return power if self._keeps_envelope is None else power * ~self._keeps_envelope

    @cached_property
    def _mask(self) -> SpectralMask:
        framing = self._windows.framing
        stft_len = 4 * round(_STFT_FADES * framing.smoothing_len / framing.ratio / 4)
        is_steady = (
            self._is_steady & ~self.envelope.has_step
        )  # or a burst could use another burst's budget
        bounds = [self._stated_band] if self._stated_band else []
        bounds += [_INSIDE_WORKING_EDGES] if framing.ratio > 1 else []
        return SpectralMask(
            self.envelope.flat_frames, self.psr, is_steady, self._band, bounds, stft_len
        )

    def project_direction(self, direction: Tensor) -> Tensor:
        if self._windows.framing.follows_waveform:
            return self._mask.apply_mask(direction)
        return apply_brick_wall(direction, self._band)

    def _scale_to_psr(self, direction: Tensor) -> Tensor:
        """Scale `direction` so that, under the envelope, it has its frame's budget."""
        windows, sent = self._windows, self.envelope.apply_weights(direction)
        own, whole = (
            compute_frame_energy(windows.frames[:, part])
            / compute_frame_energy(sent[:, part]).clamp_min(1e-30)
            for part in (windows.framing.working_frame, slice(None))
        )
        return apply_real_gain(
            direction, (self.psr * own.minimum(_MAX_FRAME_GAIN**2 * whole) + 1e-36).sqrt()
        )

    def scale_to_budget(self, direction: Tensor) -> Tensor:
        """Return `direction` within the PSR and the EVM cap, but in any band."""
        perturbation = self._scale_to_psr(direction)
        if self._symbols:
            return self._split_at_matched_filter(self._symbols, perturbation, perturbation)
        if self._is_capped:
            return apply_real_gain(
                perturbation, self._compute_peak_headroom(perturbation).clamp_max(1).sqrt()
            )
        return perturbation

    def confine(self, direction: Tensor, hidden: Tensor | None = None) -> Tensor:
        """What the receiver may not see goes to the null space, along `hidden` if that is given."""
        direction, windows = self.project_direction(direction), self._windows
        follows_waveform = windows.framing.follows_waveform
        if self._is_capped and (hidden is not None or not self._symbols):
            # Otherwise a few peaks would limit the gain of all other samples.
            direction = limit_crest_factor(
                direction, _CAPPED_CREST_FACTOR / self.envelope.duty_cycle.sqrt()
            )
            direction = (self._mask.limit_spectrum if follows_waveform else self.project_direction)(
                direction
            )
        if hidden is not None and self._symbols:
            return self._split_at_matched_filter(
                self._symbols, self._scale_to_psr(direction), self.project_direction(hidden)
            )
        perturbation = self.scale_to_budget(direction)
        if not (self._stated_band and follows_waveform):
            return perturbation
        # A stated band may hold less of the signal than the budget would put there.
        allowed = MAX_PSD_RATIO * compute_frame_energy(
            apply_brick_wall(windows.frames, self._stated_band)
        )
        spent = compute_frame_energy(self.envelope.apply_weights(perturbation.detach())).clamp_min(
            1e-30
        )
        return apply_real_gain(perturbation, (allowed / spent).clamp_max(1).sqrt())

    def project_step(self, perturbation: Tensor) -> Tensor:
        return self.confine(limit_crest_factor(perturbation))

    def predict_sent(self, perturbation: Tensor) -> Tensor:
        return self.envelope.apply_weights(perturbation)

    def enforce_budget(self, proposal: Tensor, *, is_clipped: bool = False) -> Enforced:
        confined = self.confine(proposal)
        samples = self.to_samples(confined if is_clipped else limit_energy(confined, proposal))
        if self._keeps_envelope is None:
            return Enforced(samples)
        rotated = project_to_constant_envelope(
            self._windows, samples, self.envelope, self._channel_width
        )
        return Enforced(torch.where(self._keeps_envelope, rotated, samples))

    def to_samples(self, perturbation: Tensor) -> Tensor:
        """Convert to the form of `Windows.samples`, under the signal's envelope."""
        return self.envelope.apply_weights(self._windows.to_stream_rate(perturbation))

    def _split_at_matched_filter(
        self, symbols: SymbolSpace, perturbation: Tensor, hidden: Tensor
    ) -> Tensor:
        """Return `perturbation` under the EVM cap, plus the rest of the PSR along `hidden`."""
        spectra, hidden_spectra = torch.fft.fft(torch.stack([perturbation, hidden]))
        seen = torch.fft.ifft(symbols.project_spectra(spectra))
        unseen = torch.fft.ifft(hidden_spectra - symbols.project_spectra(hidden_spectra))
        fraction = (
            compute_frame_energy(seen) / compute_frame_energy(perturbation).clamp_min(1e-30)
        ).detach()
        fraction = (
            (fraction * self._compute_peak_headroom(seen))
            .minimum(fraction)
            .minimum(self._evm / self.psr)
        )
        return self._scale_to_psr(
            scale_to_energy(seen, fraction) + scale_to_energy(unseen, 1 - fraction)
        )

    def _compute_peak_headroom(self, seen: Tensor) -> Tensor:
        """Return the `(rows, 1)` factor by which the peak cap lets the power of `seen` grow."""
        peaks = (
            compute_peak_power(self.envelope.apply_weights(seen.detach()))
            * self.envelope.duty_cycle
        )
        return self._peak_evm / peaks.clamp_min(1e-30)


def limit_energy(values: Tensor, reference: Tensor) -> Tensor:
    """Scale each row of `values` down to at most the energy of that row of `reference`."""
    return apply_real_gain(
        values,
        (compute_frame_energy(reference) / compute_frame_energy(values).clamp_min(1e-30))
        .clamp_max(1)
        .sqrt(),
    )
