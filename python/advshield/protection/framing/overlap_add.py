"""Overlap-add of the windows' perturbations into one stream."""

import torch
from torch import Tensor

from . import Framing
from .windows import compute_ramp


def _compute_fade_in(length: int) -> Tensor:
    return compute_ramp((torch.arange(length) + 0.5) / length)


class OverlapAdd:
    """Cross-fades each window's perturbation into the next, on the host.

    The weights sum to 1, so the result is in band, within full scale and clear of the receiver's
    decision boundaries if both inputs are.
    """

    def __init__(self) -> None:
        self._tail = torch.empty(0, dtype=torch.complex64)

    def join_rows(
        self, perturbations: Tensor, framing: Framing, continues: Tensor, handover: Tensor | None
    ) -> Tensor:
        """Return `(rows, frame_len)` from `(rows, frame_len + fade)`, which is overwritten.

        `continues` is `(rows, 1)`: whether the row continues a burst. With a `(rows, 1)` `handover`
        each row takes over at that sample index, without a ramp.
        """
        frames, tails = perturbations[:, : framing.frame_len], perturbations[:, framing.frame_len :]
        # The previous batch's tail has the length of its own framing, which may differ.
        previous, self._tail = self._tail[: framing.frame_len], tails[-1].clone()
        if not framing.fade:
            return frames
        step = None if handover is None else torch.arange(framing.fade) >= handover
        weights = torch.where(
            continues, _compute_fade_in(framing.fade) if step is None else step, 1.0
        )
        heads = frames[1:, : framing.fade]
        heads.copy_(tails[:-1] * (1 - weights[1:]) + heads * weights[1:])
        first = weights[0]
        if len(previous) != framing.fade:
            first = torch.where(continues[0], _compute_fade_in(len(previous)), 1)
        frames[0, : len(previous)] = previous * (1 - first) + frames[0, : len(previous)] * first
        return frames
