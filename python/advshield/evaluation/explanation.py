"""The Grad-CAM heat map of one frame, and DC-PGD's mask and perturbation for it."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import numpy.typing as npt
import torch

from ..protection.engine import Engine
from ..protection.gradients.gradcam import compute_logits_and_cam, get_cam_layer_name
from ..protection.gradients.loss import complete_labels, get_declared_labels
from ..protection.paper.dc_pgd import compute_time_mask
from ..protection.settings import Settings
from ..signals import Samples
from ..signals.filters import apply_brick_wall
from ..signals.modulations import get_scoring_class
from ..signals.power import scale_to_unit_peak


@dataclass(frozen=True)
class Explanation:
    """`heat_map` is the `(samples,)` Grad-CAM map for the class `target`.

    `clean_label` and `shielded_label` are the model's predictions.
    All three class names are merged classes.
    """

    frame: Samples
    perturbation: Samples
    heat_map: npt.NDArray[np.float32]
    mask: npt.NDArray[np.bool_]
    target: str
    clean_label: str
    shielded_label: str
    layer: str | None  # the layer that Grad-CAM used


def explain_frame(frame: Samples, settings: Settings) -> Explanation:
    """Run DC-PGD on `frame`. As in DC-PGD, the heat map is computed after the brick-wall filter."""
    engine = Engine(replace(settings, method="dc-pgd"))
    model, shielded = engine.classifier, engine.shield(frame)
    filtered = apply_brick_wall(
        scale_to_unit_peak(torch.tensor(np.stack([frame, shielded])))[0], engine.band
    )
    select_labels = partial(complete_labels, get_declared_labels(model, [engine.modulation]))
    _, target, heat_map = compute_logits_and_cam(
        model, filtered[:1].to(model.device), select_labels, settings.cam
    )
    mask = compute_time_mask(heat_map, settings).bool()
    heat_map_and_mask = heat_map[0].cpu().numpy(), mask[0].cpu().numpy()
    clean_label, shielded_label = map(get_scoring_class, model.names(filtered))
    target_name, layer = get_scoring_class(model.classes[target[0]]), get_cam_layer_name(model)
    return Explanation(
        frame, shielded - frame, *heat_map_and_mask, target_name, clean_label, shielded_label, layer
    )
