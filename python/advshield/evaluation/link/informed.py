"""An informed eavesdropper: a binary detector of shielded signals against their cover class.

A front end recovers the symbols, and their features are pooled over many frames. It is trained on
shielded signals and on unshielded signals of the class that they imitate. 50% accuracy is chance.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...protection.constellation import Constellation, get_constellation
from ...protection.engine import Engine
from ...protection.settings import Settings
from ...signals import FRAME_LEN, Samples
from ...signals.channels import make_torch_rng
from ...signals.link import WINDOW_MARGIN_LEN, InterceptLink
from ...signals.modulations import MODULATIONS, Waveform
from ...signals.power import compute_sample_power
from ..scores import VOTE_FRAMES, compute_wilson_interval
from ..transmissions import AMPLITUDE
from .front_ends import LINEAR_FRONT_END, FrontEnd, ReadSamples, decide_points
from .study import Row

_GROUPS_PER_BATCH = 12
_HISTOGRAM_BINS, _HISTOGRAM_LIMIT, _LAGS = 8, 1.6, (1, 2, 3, 4)
_WEIGHT_DECAY = 0.03


def _extract_features(symbols: Tensor, cover: Constellation) -> Tensor:
    """Return `(frames, features)`: I/Q histogram, error and power moments, and lag products."""
    folded = torch.view_as_real(symbols).abs()
    bins = (folded * (_HISTOGRAM_BINS / _HISTOGRAM_LIMIT)).long().clamp_max(
        _HISTOGRAM_BINS - 1
    ) @ torch.tensor([_HISTOGRAM_BINS, 1])
    counts = torch.zeros(len(symbols), _HISTOGRAM_BINS**2).scatter_add_(
        1, bins, torch.ones(bins.shape)
    )
    points = decide_points(symbols, cover)
    squared_errors, power = compute_sample_power(symbols - points), compute_sample_power(symbols)
    radial_errors = ((symbols - points) * points.conj()).real
    values = [
        squared_errors,
        squared_errors.square(),
        squared_errors * power,
        radial_errors * power,
        power,
        power.square(),
    ]
    for lag in _LAGS:
        lag_products = symbols * symbols.roll(lag, 1).conj()
        values += [
            lag_products.real,
            lag_products.imag,
            (lag_products * lag_products).real,
            power * power.roll(lag, 1),
        ]
        values += [folded[..., axis] * folded[..., axis].roll(lag, 1) for axis in (0, 1)]
    return torch.cat([counts, torch.stack([value.mean(1) for value in values], 1)], 1)


def _run_cross_validation(unshielded: Tensor, shielded: Tensor) -> Tensor:
    """Return whether each group is classified correctly by 4-fold logistic regression.

    `unshielded` and `shielded` are `(groups, features)`.
    """
    # In float32 the line search can overflow near the optimum.
    features, targets = (
        torch.cat([unshielded, shielded]).double(),
        torch.arange(2.0).repeat_interleave(len(unshielded)),
    )
    features, folds = (
        (features - features.mean(0)) / features.std(0).clamp_min(1e-9),
        torch.arange(len(features)) % len(unshielded) % 4,
    )
    weights = features.new_zeros(features.shape[1], 4, requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=60, line_search_fn="strong_wolfe")
    is_training = folds[:, None] != torch.arange(4)

    def compute_loss() -> Tensor:
        optimiser.zero_grad()
        losses = functional.softplus((features @ weights) * (1 - 2 * targets[:, None]))
        total = (losses * is_training).mean() + _WEIGHT_DECAY * weights.square().sum() / 4
        total.backward()
        return total

    with torch.enable_grad():
        optimiser.step(compute_loss)
    return ((features @ weights.detach()).gather(1, folds[:, None])[:, 0] > 0) == targets.bool()


def measure_detection_accuracy(
    read_shielded: ReadSamples,
    cover: Waveform,
    snr_db: float,
    group_count: int,
    seed: int,
    front_end: FrontEnd = LINEAR_FRONT_END,
) -> Row:
    """Return the detector's accuracy and 95% interval, on `group_count` frame groups per class.

    `read_shielded(count)` returns the next `count` samples, of the waveform that `front_end`
    generates for `cover`.
    """
    torch_rng = make_torch_rng(seed)
    points = get_constellation(cover.modulation) or get_constellation("16QAM")
    assert points
    window_len = FRAME_LEN + WINDOW_MARGIN_LEN

    def compute_group_features(read_samples: ReadSamples) -> Tensor:
        stream = torch.from_numpy(read_samples(_GROUPS_PER_BATCH * VOTE_FRAMES * window_len))
        frames = InterceptLink(snr_db=snr_db, filter=None)(
            stream.view(-1, window_len), FRAME_LEN, torch_rng
        )
        features = _extract_features(front_end.recover_symbols(frames, cover, points), points)
        return features.unflatten(0, (-1, VOTE_FRAMES)).mean(1)

    batches = range(-(-group_count // _GROUPS_PER_BATCH))
    sources = front_end.create_source(cover, seed), read_shielded
    is_correct = _run_cross_validation(
        *(
            torch.cat([compute_group_features(read_samples) for _ in batches])
            for read_samples in sources
        )
    )
    correct_count = int(is_correct.sum())
    return {
        "accuracy": correct_count / len(is_correct),
        "interval": compute_wilson_interval(correct_count, len(is_correct)),
    }


def measure_informed_detection(
    waveform: Waveform,
    cover: str,
    settings: Settings,
    snr_db: float,
    group_count: int,
    seed: int,
    front_end: FrontEnd = LINEAR_FRONT_END,
) -> Row | None:
    """Return the detector's row for random data on `waveform`, shielded to imitate `cover`.

    For OFDM, both name the carriers' modulation. Return `None` if `cover` cannot be generated.
    """
    if cover not in MODULATIONS:
        return None
    unhinted = replace(settings, profile=None, modulation=None, sps=None, transparent=False)
    engine = Engine(replace(unhinted, bandwidth=None, offset=0.0))
    read_clean = front_end.create_source(waveform := replace(waveform, sps=2), seed + 1)
    buffered = np.empty(0, np.complex64)

    def read_shielded(count: int) -> Samples:
        nonlocal buffered
        while len(buffered) < count:
            clean = read_clean(count - len(buffered) + 2 * FRAME_LEN) * np.float32(AMPLITUDE)
            buffered = np.concatenate([buffered, engine.push(clean)])
        samples, buffered = buffered[:count], buffered[count:]
        return samples

    result = measure_detection_accuracy(
        read_shielded, replace(waveform, modulation=cover), snr_db, group_count, seed, front_end
    )
    header = {
        "sent": front_end.label_format.format(waveform.modulation),
        "passes_for": front_end.label_format.format(cover),
        "method": engine.method,
        "snr_db": snr_db,
    }
    return header | result | {"loss_db": engine.meter.totals.loss_db}
