"""Operations on `(rows, steps)` masks of 0.0 and 1.0. Each `span` is odd."""

from collections.abc import Callable, Sequence
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

_MAX_POOLING_SPAN = 17  # above it a running sum is faster


def add_tensors(tensors: Sequence[Tensor]) -> Tensor:
    """Return the sum of one or more tensors."""
    return sum(tensors[1:], tensors[0])


def reduce_runs(
    values: Tensor, run_len: int, combine: Callable[[Tensor, Tensor], Tensor], axis: int
) -> Tensor:
    """Reduce each `run_len` consecutive `values` along `axis`, in about log2(`run_len`) passes.

    `combine` is associative. Its passes are vectorised, unlike a cumulative sum.
    """
    count, parts = values.shape[axis] - run_len + 1, []
    for width in (1 << bit for bit in range(run_len.bit_length())):
        if width > 1:
            length = values.shape[axis] - width // 2
            values = combine(values.narrow(axis, 0, length), values.narrow(axis, -length, length))
        if run_len & width:
            parts.append(values.narrow(axis, run_len % width, count))
    return reduce(combine, parts)


def compute_moving_average(values: Tensor, span: int) -> Tensor:
    """Return the centred mean over `span` steps. Steps beyond the ends count as zero."""
    sums = functional.pad(values, (span // 2 + 1, span // 2)).cumsum(1)
    return (sums[:, span:] - sums[:, :-span]) / span


def dilate_mask(mask: Tensor, span: int) -> Tensor:
    """Return 1 where any of the `span` surrounding steps is 1."""
    if span > _MAX_POOLING_SPAN:
        return compute_moving_average(mask, span).sign()
    return functional.max_pool1d(mask, span, 1, span // 2)


def erode_mask(mask: Tensor, span: int) -> Tensor:
    """Return 1 where all of the `span` surrounding steps are 1. Steps beyond the ends are."""
    return 1 - dilate_mask(1 - mask, span)


def mask_interior(count: int, margin: int, device: torch.device) -> Tensor:
    """Return a `(count,)` mask that is 0 for `margin` steps at each end."""
    steps = torch.arange(count, device=device)
    return ((steps >= margin) & (steps < count - margin)).float()


def mask_below(values: Tensor, limit: Tensor | float) -> Tensor:
    """Return 1 where `values` is less than `limit`, and 0 elsewhere, NaN included."""
    return values.detach().clone().lt_(limit)
