"""Training of the offset networks for locked waveforms, under an SNR loss budget."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from ..models.classifier import Classifier
from ..protection.constraints.loss import estimate_gain_for_loss
from ..protection.families import select_offset_kind
from ..protection.modems import Demodulation
from ..protection.modems.linear import LinearDemodulation
from ..protection.modems.linear_receivers import compute_phase_detector_gain, has_coherent_detector
from ..protection.offsets.linear import has_shared_offsets
from ..protection.settings import DEFAULT_MAX_LOSS_DB
from ..signals.channels import make_torch_rng
from ..signals.power import apply_real_gain, compute_frame_energy, compute_sample_power
from . import distributed
from .augmentation import SignalMix
from .checkpoint import Checkpoint
from .loop import TrainingLoop, build_trapezoid_schedule
from .profiled_signals import GROUP_ROW_COUNT, EavesdropperLink, ProfiledSignal, draw_random_bytes
from .retraining_eavesdropper import RetrainingEavesdropper
from .surrogates import SurrogateEnsemble

LEARNING_RATE = 5e-3
_SNR_LOSS_WEIGHT = 0.05  # penalty per dB of SNR loss, so that no more is used than needed
_TARGET_LOSS_FRACTION = 0.98  # of `max_loss_db`, so that the engine seldom scales down
_CONFUSION_WEIGHT = 4.5  # of the retrained classifier's negative entropy
_POOL_SIZE = 96  # transmissions that each step samples from
_STEPS_PER_TRANSMISSION = 5  # estimating a profile takes about as long as half a step
_MAX_SHRINKAGE = 0.008
_REPETITION_WEIGHT = 20.0
# Between the offsets of two random draws for the same data, for under 64 points and for 64 or more.
# FSK and OFDM have no limit, because a limit of 0.7 removes much of their protection.
_MAX_CORRELATION, _MAX_DENSE_CORRELATION = 0.75, 0.85
_MIN_DETECTOR_GAIN = {2: 0.45, 4: 0.5}  # by Costas loop order; the loop cannot lock below it
_MAX_PAPR_GROWTH_DB = 1.5, 2.3  # for most signals, and for BPSK and FSK


def _draw_budget_db(rng: np.random.Generator) -> float:
    return DEFAULT_MAX_LOSS_DB if rng.random() < 0.65 else float(rng.uniform(0.6, 2.83) ** 2)


def _compute_soft_papr_db(frames: Tensor) -> Tensor:
    """Return a smooth approximation of the PAPR in dB: the 8-norm of the relative power."""
    power = compute_sample_power(frames)
    return 10 / 8 * torch.log10(((power / power.mean()) ** 8).mean())


def compute_budget_penalty(demodulation: Demodulation, loss_db: Tensor, target_db: float) -> Tensor:
    """Return the penalty for offsets that cost `loss_db` before they are scaled to `target_db`.

    Offsets that several constellations share may exceed it: reducing them for the most sensitive
    constellation would expose the others.
    """
    if isinstance(demodulation, LinearDemodulation) and has_shared_offsets(
        demodulation.parts[0].slicer.constellation
    ):
        loss_db = loss_db.clamp_max(target_db)
    return _SNR_LOSS_WEIGHT * loss_db + 3 * (loss_db / target_db - 1).relu().log1p()


def _constrain_offsets(
    demodulation: Demodulation, offsets: Tensor, max_loss_db: float
) -> tuple[Tensor, Tensor]:
    """Return the perturbation scaled to `max_loss_db` as in the engine, and its penalty."""
    loss_db = demodulation.compute_loss_db(offsets, max_loss_db).mean()
    target_db = _TARGET_LOSS_FRACTION * max_loss_db
    gain = estimate_gain_for_loss(loss_db[None], target_db).clamp_max(1)
    perturbation = demodulation.synthesise_frames(offsets := apply_real_gain(offsets, gain))
    frames = demodulation.windows.frames
    penalty = compute_budget_penalty(demodulation, loss_db, target_db)
    max_growth_db = _MAX_PAPR_GROWTH_DB[
        demodulation.ignores_gain or demodulation.modem.profile.name == "BPSK"
    ]
    penalty += (
        2
        * (
            _compute_soft_papr_db(frames + perturbation)
            - _compute_soft_papr_db(frames)
            - max_growth_db
        ).relu()
    )
    # Clipping must not shrink the constellation.
    shrinkage = (
        -(perturbation * frames.conj_physical()).real.sum() / compute_frame_energy(frames).sum()
    )
    penalty += 40 * (shrinkage - _MAX_SHRINKAGE).relu() * (not demodulation.ignores_gain)
    if (
        isinstance(demodulation, LinearDemodulation)
        and (points := demodulation.parts[0].slicer.constellation).is_psk
        and has_coherent_detector(demodulation.modem.profile, points)
    ):
        detector_gain = compute_phase_detector_gain(demodulation.parts[0], offsets).mean()
        penalty += 20 * (_MIN_DETECTOR_GAIN.get(points.line_order, -1) - detector_gain).relu()
    return perturbation, penalty


def _compute_repetition_penalty(offsets: Tensor, redrawn: Tensor, max_correlation: float) -> Tensor:
    """Penalise offsets that ignore the random bits, since equal packets would then repeat."""
    random_fraction = (compute_frame_energy(offsets - redrawn).sum() + 1e-9) / (
        compute_frame_energy(offsets) + compute_frame_energy(redrawn) + 1e-6
    ).sum()
    return _REPETITION_WEIGHT * ((1 - max_correlation) ** 0.5 - random_fraction.sqrt()).relu()


class _OffsetProposer(nn.Module):
    """Computes all offsets of a step in one forward call, as DistributedDataParallel requires."""

    def __init__(
        self, kind: str, networks: nn.ModuleDict, torch_rng: torch.Generator, uses_all_classes: bool
    ) -> None:
        super().__init__()
        device, uses_retraining = (
            next(networks.parameters()).device,
            uses_all_classes and kind == "linear",
        )
        self._eavesdropper = RetrainingEavesdropper(device, torch_rng) if uses_retraining else None
        self.networks, self._torch_rng = networks, torch_rng

    def _propose_offsets(
        self, demodulation: Demodulation, max_loss_db: float
    ) -> tuple[Tensor, Tensor]:
        kind = select_offset_kind(demodulation.modem.profile)
        assert kind
        model, shape = (
            kind.model(self.networks, demodulation.modem.profile, max_loss_db),
            (GROUP_ROW_COUNT, demodulation.modem.symbol_count),
        )
        offsets = model.propose_offsets(
            demodulation, draw_random_bytes(model, *shape, self._torch_rng)
        )
        if not isinstance(demodulation, LinearDemodulation):
            return offsets, offsets.real.new_zeros(())
        redrawn = model.propose_offsets(
            demodulation, draw_random_bytes(model, *shape, self._torch_rng)
        )
        is_dense = len(demodulation.parts[0].slicer.points) >= 64
        max_correlation = _MAX_DENSE_CORRELATION if is_dense else _MAX_CORRELATION
        return offsets, _compute_repetition_penalty(offsets, redrawn, max_correlation)

    def forward(
        self, demodulations: Sequence[Demodulation], budgets_db: Sequence[float]
    ) -> tuple[Sequence[Tensor], Tensor]:
        offsets, penalties = zip(
            *map(self._propose_offsets, demodulations, budgets_db), strict=True
        )
        penalty, first = torch.stack(penalties).mean(), demodulations[0]
        if self._eavesdropper and isinstance(first, LinearDemodulation):
            penalty = penalty + _CONFUSION_WEIGHT * self._eavesdropper.compute_negative_entropy(
                self.networks, first.modem.profile, budgets_db[0]
            )
        return offsets, penalty


def train_offsets(
    kind: str,
    networks: nn.ModuleDict,
    surrogates: Sequence[Classifier],
    generate_transmissions: Callable[[int], Iterator[ProfiledSignal]],
    mix: SignalMix,
    *,
    step_count: int,
    batch_size: int,
    seed: int,
    uses_all_classes: bool = True,
    checkpoint: Checkpoint | None = None,
) -> float:
    """Train the `networks` of `kind` in place, and return the surrogates' final accuracy.

    `generate_transmissions(seed)` yields the training data. With `uses_all_classes`, the `linear`
    kind also trains against a `RetrainingEavesdropper`.
    """
    loop, device = TrainingLoop(networks, checkpoint=checkpoint), surrogates[0].device
    seed = distributed.derive_rank_seed(seed, loop.step)
    rng, torch_rng = np.random.default_rng(seed), make_torch_rng(seed)
    ensemble = SurrogateEnsemble(surrogates, rng)
    proposer = distributed.wrap_data_parallel(
        _OffsetProposer(kind, networks, torch_rng, uses_all_classes)
    )
    group_size, transmissions = -(-batch_size // GROUP_ROW_COUNT), generate_transmissions(seed)
    pool = deque(islice(transmissions, group_size), _POOL_SIZE)

    def compute_loss(step: int) -> Tensor:
        if len(pool) < _POOL_SIZE or not step % _STEPS_PER_TRANSMISSION:
            pool.append(next(transmissions))
        group = [pool[index] for index in rng.choice(len(pool), group_size, replace=False)]
        demodulations, budgets_db = (
            [transmission.demodulate_windows(kind, rng, device) for transmission in group],
            [_draw_budget_db(rng) for _ in group],
        )
        links = [
            EavesdropperLink(transmission, demodulation.windows, mix, rng)
            for transmission, demodulation in zip(group, demodulations, strict=True)
        ]
        offsets, penalty = proposer(demodulations, budgets_db)
        perturbations, penalties = zip(
            *map(_constrain_offsets, demodulations, offsets, budgets_db), strict=True
        )

        def receive_frames(perturbations: Sequence[Tensor | float]) -> Tensor:
            return torch.cat(
                [
                    link(perturbation, torch_rng)
                    for link, perturbation in zip(links, perturbations, strict=True)
                ]
            )

        received, modulations = (
            receive_frames(perturbations),
            [transmission.modulation for transmission in group for _ in range(GROUP_ROW_COUNT)],
        )
        classifier_loss = ensemble.compute_loss(
            received, modulations, lambda: receive_frames([0.0] * group_size)
        )
        return classifier_loss + penalty + torch.stack(penalties).mean()

    loop.run_steps(
        map(compute_loss, range(step_count)),
        step_count,
        build_trapezoid_schedule(LEARNING_RATE, step_count),
    )
    return ensemble.accuracy
