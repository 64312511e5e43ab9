"""An adversarial loss that keeps similar modulations indistinguishable.

Offsets that depend on the constellation could leak its identity. A retrained classifier would then
separate 64QAM from 256QAM better than without a Shield. To penalise that, a classifier is trained
concurrently with the offset networks.
"""

from dataclasses import replace
from itertools import cycle

import numpy as np
import torch
from torch import Tensor, nn

from ..models.classifier import load_model
from ..protection.constellation import ScaledConstellation, get_constellation
from ..protection.modems.linear import LinearProfile
from ..protection.modems.points import Decisions, get_slicer, remove_mean_gain
from ..protection.offsets.linear import LinearOffsetModel
from ..signals.band import Band
from ..signals.link import WINDOW_MARGIN_LEN, InterceptLink
from .eavesdropper import compute_autocast_logits
from .loop import build_muon_and_adamw
from .profiled_signals import draw_random_bytes

_QAM_CLASSES = ("16QAM", "32QAM", "64QAM", "128QAM", "256QAM")
_CLASS_GROUPS = (
    _QAM_CLASSES,
    ("4PAM", "8PAM", "16PAM"),
    _QAM_CLASSES,
    ("8PSK", "16PSK", "32PSK", "64PSK"),
)
_INITIAL_MODEL, _LEARNING_RATE = "vgg", 1.5e-3  # of the classifier
_FRAME_COUNT, _FRAME_LEN = 30, 768  # per class group, at 2 samples per symbol
_SNR_DB = 20.0
_TEMPERATURE = 2.0  # softens the softmax, so that confident predictions have a gradient


class RetrainingEavesdropper:
    """A classifier trained on perturbed signals to separate the classes of each class group."""

    def __init__(self, device: torch.device, torch_rng: torch.Generator) -> None:
        self._model, self._torch_rng, self._class_groups = (
            load_model(_INITIAL_MODEL),
            torch_rng,
            cycle(_CLASS_GROUPS),
        )
        self._model.network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self._optimisers = build_muon_and_adamw(self._model.network)
        for optimiser in self._optimisers:
            optimiser.param_groups[0]["lr"] = _LEARNING_RATE
        self._gradients: tuple[Tensor, ...] = ()

    def compute_negative_entropy(
        self, networks: nn.ModuleDict, template: LinearProfile, max_loss_db: float
    ) -> Tensor:
        """Return the mean negative entropy of the predictions for the next class group.

        The signals use the pulse of `template` and the offsets of `networks`. The result is
        differentiable with respect to `networks`. Each call also trains the classifier by one step.
        """
        self._apply_gradients()
        names = next(self._class_groups)
        row_count = _FRAME_COUNT // len(names)
        symbols = torch.cat(
            [
                self._generate_symbols(networks, template, name, max_loss_db, row_count)
                for name in names
            ]
        )
        response = template.pulse_shape.compute_response(np.fft.fftfreq(2 * symbols.shape[1], 0.5))
        pulse = torch.from_numpy(response).to(symbols.device, torch.float32)
        transmitted = torch.fft.ifft(torch.fft.fft(symbols).tile(2) * pulse)
        link = InterceptLink(
            snr_db=_SNR_DB, band=Band(min(0.5 + template.pulse_shape.shape / 2, 1))
        )
        logits = compute_autocast_logits(
            self._model, link(transmitted, _FRAME_LEN, self._torch_rng)
        )
        logits = logits[:, [self._model.classes.index(name) for name in names]]
        labels = torch.arange(len(names), device=logits.device).repeat_interleave(row_count)
        self._gradients = torch.autograd.grad(
            nn.functional.cross_entropy(logits, labels),
            list(self._model.network.parameters()),
            retain_graph=True,
        )
        log_probabilities = (logits / _TEMPERATURE).log_softmax(1)
        return (log_probabilities.exp() * log_probabilities).sum(1).mean()

    def _apply_gradients(self) -> None:
        """Apply the previous call's gradients.

        The update is deferred because the offset networks' backward pass needs the old weights.
        """
        for weight, gradient in zip(
            self._model.network.parameters(), self._gradients, strict=False
        ):
            weight.grad = gradient
        for optimiser in self._optimisers if self._gradients else ():
            optimiser.step()

    def _generate_symbols(
        self,
        networks: nn.ModuleDict,
        template: LinearProfile,
        name: str,
        max_loss_db: float,
        row_count: int,
    ) -> Tensor:
        """Return `(row_count, symbols)` random points of modulation `name`, with offsets."""
        constellation, device = get_constellation(name), self._model.device
        assert constellation
        entry, shape = (
            ScaledConstellation(constellation),
            (row_count, (_FRAME_LEN + WINDOW_MARGIN_LEN) // 2),
        )
        indices = torch.randint(len(constellation), shape, generator=self._torch_rng).to(
            device, torch.int32
        )
        slicer = get_slicer(entry, device)
        decisions = Decisions(slicer, indices, slicer.points[indices])
        model = LinearOffsetModel(networks, replace(template, constellations=(entry,)), max_loss_db)
        random_bytes = draw_random_bytes(model, *shape, self._torch_rng)
        offsets = model.evaluate_keys(model.compute_keys(indices, random_bytes))
        return decisions.points + decisions.clip_to_regions(
            remove_mean_gain(offsets, decisions.points)
        )
