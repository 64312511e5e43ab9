"""Keeping a shielded signal within the converter's range."""

from collections.abc import Callable

import torch
from torch import Tensor

from ...signals.power import apply_real_gain, compute_frame_energy, compute_frame_peak

_HEADROOM = 0.15  # of the perturbation's RMS, for the overshoot that filtering restores
FITTED_PEAK = 0.9
_NEARLY_FULL_SCALE = 1.01  # rounding can take a full-scale signal this far; it must grow no more


def describe_overload(input_peak: float) -> str:
    """Return the message for a user whose signal does not fit a radio."""
    return (
        f"the input reaches {input_peak:.3g}, past a radio's ±1.0; "
        f"scale it by {FITTED_PEAK / input_peak:.3g} before it is shielded"
    )


def compute_peak_limit(frame_peak: Tensor) -> Tensor:
    """Return the `(rows, 1)` peak limits for these peaks. One past full scale has no limit."""
    unlimited = torch.finfo(torch.float32).max
    return torch.where(frame_peak <= _NEARLY_FULL_SCALE, frame_peak.clamp_min(1), unlimited)


def clip_components(frames: Tensor, limit: Tensor) -> Tensor:
    """Clip I and Q to ±`limit`, which is `(rows, 1)` or `(rows, samples, 2)`."""
    limit = limit[..., None] if limit.ndim == 2 else limit
    return torch.view_as_complex(torch.view_as_real(frames).clamp(-limit, limit))


def clip_and_restore(
    signal: Tensor,
    perturbation: Tensor,
    limit: Tensor,
    restore: Callable[[Tensor], Tensor],
    round_count: int,
) -> tuple[Tensor, Tensor | None]:
    """Bring `signal + perturbation` towards the `(rows, 1)` `limit`.

    Scaling the perturbation down would leave a full-scale signal unprotected, and clipping it would
    leak out of band. So clipping alternates with `restore`, which applies the budget again. Return
    the new perturbation, and the `(rows, 1)` factor by which the sum still exceeds the limit, or
    `None` if it never did.
    """
    if not (compute_frame_peak(signal + perturbation) > limit).any():
        return perturbation, None
    headroom = _HEADROOM * (compute_frame_energy(perturbation) / signal.shape[1]).sqrt()
    # The margins around a frame may exceed the limit when the frame does not.
    bounds = torch.view_as_real(signal).abs().maximum(limit[..., None])
    inner_bounds = (bounds - headroom[..., None]).clamp_min(0)
    for remaining in reversed(range(round_count + 1)):
        total = signal + perturbation
        excess = (torch.view_as_real(total).abs() / bounds).flatten(1).amax(1, keepdim=True)
        if not remaining or not (excess > 1).any():
            break
        restored = restore(clip_components(total, inner_bounds) - signal)
        perturbation = torch.where(excess > 1, restored, perturbation)
    return perturbation, excess


def compute_backoff_perturbation(
    signal: Tensor, perturbation: Tensor, excess: Tensor, max_energy: Tensor | None, frame: slice
) -> Tensor:
    """Return the perturbation that divides the whole sum by `excess`, which leaks nothing.

    That change of level counts towards the `(rows, 1)` `max_energy` in `frame`, if one is given.
    """
    lowered = apply_real_gain(signal + perturbation, 1 / excess) - signal
    if max_energy is not None:
        lowered = apply_real_gain(
            lowered,
            (max_energy / compute_frame_energy(lowered[:, frame]))
            .nan_to_num(1)
            .clamp_max(1)
            .sqrt(),
        )
    return torch.where(excess > 1, lowered, perturbation)
