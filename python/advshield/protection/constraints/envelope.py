"""The envelope of a perturbation: zero outside the burst, and following the signal's level."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from ...signals.power import (
    apply_real_gain,
    compute_block_means,
    compute_sample_power,
    interpolate_rows,
    scale_to_unit_power,
)
from ...signals.psd_limits import limit_psd_to_reference
from ..framing.windows import Windows

_BLOCKS_PER_FADE = 8  # a block has one level, and about 4 symbols
_EDGE_FADES = 0.45  # the weights rise over this much of a cross-fade at a burst's edges
_STEP_POWER = 0.2  # a segment with less than this fraction of the strongest one's power is a step
_CHANCE_DIP = 8.0  # two blocks may be this many times weaker than their surroundings by chance
_DEEP_STEP = 3e5  # in power; a deeper step gets a wider guard interval
_RINGING_STEP = 100.0  # in amplitude; beside a larger step, a filter's ringing is not signal
_MAX_NOISE_AMPLITUDE = 0.3  # over the signal's lowest level
_MAX_RAMP_COMPENSATION = 2.5
_MAX_FLATTENING_GAIN = 1e3  # in power, at any frequency: a noise floor must not open the mask
_STEP_COMPENSATION = 1.7  # in amplitude; it restores some of what the weights take beside a step
_MEAN_BLOCKS, _REACH_BLOCKS = 11, 3


def _compute_local_max(values: Tensor, reach: int = _REACH_BLOCKS) -> Tensor:
    return functional.max_pool1d(values, 2 * reach + 1, 1, reach)


def _compute_local_mean(values: Tensor, span: int = _MEAN_BLOCKS) -> Tensor:
    return functional.avg_pool1d(values, span, 1, span // 2, count_include_pad=False)


def _measure_levels(windows: Windows) -> Tensor | None:
    """Return `(2, rows, blocks)`: the lowest and highest nearby amplitude; `None` without steps."""
    framing = windows.framing
    count = round(_BLOCKS_PER_FADE * framing.window_len / framing.smoothing_len)
    power = compute_block_means(compute_sample_power(windows.samples), count)
    inside = torch.ones_like(power, dtype=torch.bool)
    if windows.edges is not None:
        bounds = torch.linspace(0, framing.window_len, count + 1, device=power.device)
        inside = (bounds[:-1] >= windows.edges[:, :1]) & (bounds[1:] <= windows.edges[:, 1:])
    sums, counts = functional.avg_pool1d(
        torch.stack([power * inside, inside.float()]), _MEAN_BLOCKS, 1, _MEAN_BLOCKS // 2
    )
    means = sums / counts.clamp_min(1e-6)
    loudest = means.amax(1, keepdim=True).clamp_min(1e-30)
    means, power = (
        torch.where(counts > 0, means / loudest, 1),
        torch.where(inside, power / loudest, 1),
    )
    pairs = torch.cat([power[:, :-1] + power[:, 1:], 2 * power[:, -1:]], 1) / 2
    low = means.minimum(_CHANCE_DIP * pairs)
    if not (has_step := low.amin(1, keepdim=True) < _STEP_POWER).any():
        return None
    # Beside a deep step, leakage from the strong side would dominate the weak side.
    deep = -_compute_local_max(-power, _REACH_BLOCKS + 1) * _DEEP_STEP
    levels = torch.stack(
        [deep.pow(1.4).minimum(-_compute_local_max(-low)), _compute_local_max(means)]
    ).sqrt()
    for _ in range(_REACH_BLOCKS - 1):  # no further than the lowest level was taken from
        levels = _compute_local_mean(levels, 3)
    # A short burst loses much to its ramps, and gets some of that back in its middle.
    lost = _compute_local_mean(power * inside) / _compute_local_mean(
        levels[0].square() * inside
    ).clamp_min(1e-36)
    levels[0] *= _compute_local_mean(lost.clamp(1, _MAX_RAMP_COMPENSATION)).sqrt()
    return torch.where(has_step, levels.clamp_min(1e-18), 1)


class Envelope:
    """`weights` is shaped like `windows.frames`, or `None` if all would be 1.

    `duty_cycle` is `(rows, 1)`: each window's mean power over that of its strongest segment.
    """

    def __init__(self, windows: Windows) -> None:
        self._windows = windows
        self._levels = _measure_levels(windows) if windows.framing.smoothing_len else None
        self.weights = self._sample_weights(windows.framing.working_len)
        self.duty_cycle = torch.ones_like(windows.level)
        if self.weights is not None:
            loudness = windows.compute_burst_gate(self.weights.shape[1])
            if self._levels is not None:
                loudness = loudness * interpolate_rows(self._levels[1], loudness.shape[1])
            self.duty_cycle = loudness.square().mean(1, keepdim=True).clamp(1e-6, 1)

    def apply_weights(self, samples: Tensor) -> Tensor:
        """Multiply `(rows, samples)` by the weights, at the working rate or at any other."""
        weights = self.weights
        if weights is not None and weights.shape != samples.shape:
            weights = self._sample_weights(samples.shape[1])
        return samples if weights is None else apply_real_gain(samples, weights)

    def suppress_ringing(self, samples: Tensor) -> Tensor:
        """Attenuate `(rows, samples)` where the signal is far below its window's maximum."""
        if self._levels is None:
            return samples
        return apply_real_gain(
            samples,
            interpolate_rows((self._levels[0] * _RINGING_STEP).clamp_max(1), samples.shape[1]),
        )

    def limit_to_level(self, noise: Tensor) -> Tensor:
        """Attenuate `(rows, samples)` `noise` wherever it comes near the signal's lowest level."""
        if self._levels is None:
            return noise
        lowest = self._levels[0] * self.duty_cycle.rsqrt()  # in the units of `windows.samples`
        amplitude = _compute_local_max(
            compute_block_means(compute_sample_power(noise), lowest.shape[1])
        ).sqrt()
        gains = (_MAX_NOISE_AMPLITUDE * lowest / amplitude.clamp_min(1e-18)).clamp_max(1)
        return apply_real_gain(
            noise,
            interpolate_rows(_compute_local_mean(-_compute_local_max(-gains), 3), noise.shape[1]),
        )

    @cached_property
    def has_step(self) -> Tensor:
        """`(rows,)`: whether the window holds a step in level, or a gap."""
        if self._levels is None:
            return torch.zeros_like(self.duty_cycle[:, 0], dtype=torch.bool)
        return (self._levels[0] < 1).any(1)

    @cached_property
    def flat_frames(self) -> Tensor:
        """`windows.frames` at unit power throughout their bursts, as networks are trained."""
        frames = self._windows.frames
        if self.weights is None:
            return frames
        if self._levels is not None:
            lowest, highest = self._levels
            levels = lowest.maximum(highest / _STEP_COMPENSATION).minimum(highest).clamp_min(1e-3)
            spectra = torch.fft.fft(
                frames / interpolate_rows(levels, frames.shape[1]), norm="forward"
            )
            spectra = limit_psd_to_reference(spectra, self._windows.spectra, _MAX_FLATTENING_GAIN)
            frames = torch.where(
                self.has_step[:, None],
                scale_to_unit_power(torch.fft.ifft(spectra, norm="forward")),
                frames,
            )
        return apply_real_gain(frames, (self.weights > 0).float().mean(1, keepdim=True).sqrt())

    def _sample_weights(self, length: int) -> Tensor | None:
        """Return the weights as `(rows, length)`. Each row's largest is 1."""
        windows = self._windows
        if windows.edges is None and self._levels is None:
            return None
        weights = windows.compute_burst_gate(length, _EDGE_FADES * windows.framing.smoothing_len)
        if self._levels is not None:  # a weak segment must not get its strong neighbour's budget
            weights = weights * interpolate_rows(self._levels[0], length)
        return weights / weights.amax(1, keepdim=True).clamp_min(1e-30)
