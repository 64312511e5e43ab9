"""The budget of SNR loss: offsets are scaled to what they may cost the intended receiver."""

from functools import cached_property

import torch
from torch import Tensor

from ...signals.band import Band
from ...signals.filters import apply_brick_wall
from ...signals.power import (
    apply_real_gain,
    compute_frame_energy,
    interpolate_rows,
    scale_to_energy,
)
from ..modems import Demodulation
from ..settings import Budget
from . import Constraint, Enforced
from .envelope import Envelope

UNUSABLE_MODEL = "the model gave no usable perturbation, so nothing was sent; check it"
_MAX_ITERATIONS = 10
_NEAR_BUDGET = 0.94  # of `max_loss_db`: a loss above it is not raised further
_SLIGHTLY_OVER = 1.15  # a loss up to this is corrected without being computed again
_LOSS_EXPONENT = 1.7  # the loss in dB grows as about this power of the offsets' size
_BINDING_FRACTION = 0.7  # of `max_loss_db`: above it, a gradient step is likely to reach the limit
_MAX_GAIN_STEP = 4.0
_NEGLIGIBLE_POWER = 3e-4  # of the error power


def estimate_gain_for_loss(loss_db: Tensor, target_db: float) -> Tensor:
    """Return about the `(rows, 1)` gain that takes offsets from `loss_db` to `target_db`."""
    gain = (target_db / loss_db.clamp_min(1e-3)) ** (1 / _LOSS_EXPONENT)
    return gain.clamp(1 / _MAX_GAIN_STEP, _MAX_GAIN_STEP)[:, None]


def scale_to_loss(
    demodulation: Demodulation, clipped: Tensor, max_loss_db: float, may_enlarge: bool
) -> tuple[Tensor, Tensor]:
    """Return the `clipped` offsets at a loss of at most `max_loss_db`, and that `(rows,)` loss."""
    offsets, loss_db = clipped, demodulation.compute_loss_db(clipped, max_loss_db)
    gain, low = torch.ones_like(loss_db), torch.zeros_like(loss_db)
    high = gain * (_MAX_GAIN_STEP**2 if may_enlarge else 1)
    for remaining in reversed(range(_MAX_ITERATIONS)):
        is_over = loss_db > max_loss_db * _SLIGHTLY_OVER
        is_under = (loss_db < _NEAR_BUDGET * max_loss_db) & (gain < 0.9 * high) & (loss_db != 0)
        if not (is_wrong := is_over | is_under & (remaining > 2)).any():
            break
        low, high = torch.where(is_under, gain, low), torch.where(is_over, gain, high)
        guess = gain * estimate_gain_for_loss(loss_db, max_loss_db)[:, 0]
        guess = torch.where((low < guess) & (guess < high), guess, (low + high) / 2)
        gain = torch.where(is_wrong, guess if remaining else low, gain)  # `low` is known to be safe
        offsets = apply_real_gain(clipped, gain[:, None])
        if may_enlarge:
            offsets = torch.where(gain[:, None] > 1, demodulation.clip_offsets(offsets), offsets)
        loss_db = demodulation.compute_loss_db(offsets, max_loss_db)
    # The loss is convex in the offsets' size, so this last correction cannot fall short.
    last_gain = max_loss_db / loss_db.clamp_min(max_loss_db)
    return apply_real_gain(offsets, last_gain[:, None]), loss_db * last_gain**_LOSS_EXPONENT


class LossConstraint(Constraint):
    """For a locked waveform. `stated_band` is at the working rate.

    `is_steady` is `(rows,)`: whether the window holds that waveform and nothing else.
    """

    demodulation: Demodulation

    def __init__(
        self,
        demodulation: Demodulation,
        budget: Budget,
        stated_band: Band | None,
        is_steady: Tensor,
    ) -> None:
        assert budget.max_loss_db is not None
        self.demodulation, self._max_loss_db = demodulation, budget.max_loss_db
        self._band, self._is_steady, self._has_power_limit = (
            stated_band,
            is_steady,
            bool(budget.power_limit_db),
        )
        self._error_power = demodulation.modem.profile.error_power or 1.0
        self.psr = torch.full_like(demodulation.windows.level, 10 ** (budget.power_limit_db / 10))
        # FSK's receiver prefers a lower level to a clipped signal.
        self.clipping_round_count = 0 if demodulation.ignores_gain else 4

    @cached_property
    def envelope(self) -> Envelope:  # type: ignore[override]
        return Envelope(self.demodulation.windows)

    @property
    def min_power(self) -> Tensor:
        return self.psr.clamp_max(self._error_power) * _NEGLIGIBLE_POWER

    def _scale_to_typical(self, direction: Tensor) -> Tensor:
        """Return `direction` at the power of the noise that costs about the default loss."""
        signal_energy = compute_frame_energy(self.demodulation.windows.spectra) * direction.shape[1]
        return scale_to_energy(direction, self._error_power / 12 * signal_energy)

    def _to_clipped_offsets(self, perturbation: Tensor, is_direction: bool = False) -> Tensor:
        found = self.demodulation
        banded = apply_brick_wall(perturbation, self._band) if self._band else perturbation
        offsets = found.project_perturbation(banded)
        return found.clip_offsets(found.shape_direction(offsets) if is_direction else offsets)

    def _limit_offsets(
        self, perturbation: Tensor, is_direction: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return the offsets for `perturbation` within the loss and the power, and their loss.

        One that `is_direction` has an arbitrary norm, and may be scaled up.
        """
        found, offsets = self.demodulation, self._to_clipped_offsets(perturbation, is_direction)
        offsets, loss_db = scale_to_loss(found, offsets, self._max_loss_db, is_direction)
        if not self._has_power_limit:
            return offsets, loss_db
        frame = found.windows.framing.working_frame
        allowed = self.psr * compute_frame_energy(found.windows.frames[:, frame])
        gain = (
            (allowed / compute_frame_energy(self._synthesise_frames(offsets)[:, frame]))
            .nan_to_num(1)
            .clamp_max(1)
        )
        offsets = apply_real_gain(offsets, gain.sqrt())
        return offsets, found.compute_loss_db(offsets, self._max_loss_db).minimum(loss_db)

    def _synthesise_frames(self, offsets: Tensor) -> Tensor:
        frames = self.demodulation.synthesise_frames(offsets)
        return apply_brick_wall(frames, self._band) if self._band else frames

    def project_direction(self, direction: Tensor) -> Tensor:
        found = self.demodulation
        offsets = found.project_perturbation(self._scale_to_typical(direction))
        return found.synthesise_frames(found.shape_direction(offsets))

    def confine(self, direction: Tensor) -> Tensor:
        return self._synthesise_frames(
            self._limit_offsets(self._scale_to_typical(direction), is_direction=True)[0]
        )

    def project_step(self, perturbation: Tensor) -> Tensor:
        return self._synthesise_frames(self._limit_offsets(perturbation)[0])

    def predict_sent(self, perturbation: Tensor) -> Tensor:
        """At the limit, an offset that raises the loss shrinks all the others."""
        found, offsets = self.demodulation, self._to_clipped_offsets(perturbation)
        loss_db = found.compute_loss_db(offsets, self._max_loss_db)
        loss_db = loss_db.clamp_min(_BINDING_FRACTION * self._max_loss_db)
        gain = (loss_db.detach() / loss_db) ** (1 / _LOSS_EXPONENT)
        return found.synthesise_frames(apply_real_gain(offsets, gain[:, None]))

    def enforce_budget(self, proposal: Tensor, *, is_clipped: bool = False) -> Enforced:
        found, (offsets, loss_db) = self.demodulation, self._limit_offsets(proposal)
        if self._band:
            samples = found.windows.to_stream_rate(self._synthesise_frames(offsets))
        else:
            samples = found.synthesise_samples(offsets)
        if not self._is_steady.all():
            # An invalid segment may be far weaker than the offsets' tails.
            samples = self.envelope.suppress_ringing(samples)
            support = interpolate_rows(found.support, samples.shape[1])
            samples = apply_real_gain(samples, torch.where(self._is_steady[:, None], 1, support))
        return Enforced(samples, loss_db)
