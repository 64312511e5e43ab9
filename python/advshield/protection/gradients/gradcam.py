"""Class activation maps: each sample's contribution to a classifier's prediction."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...errors import get_table_entry
from ...models.cam_layer import capture_layer_outputs
from ...models.classifier import Classifier
from ...models.external import ExternalNet
from ...models.layers import StagedNet, freeze_weights
from ..settings import CAMS
from .loss import complete_labels, compute_wrong_log_odds


def _normalise_map(heat: Tensor) -> Tensor:
    """Divide by the maximum. An empty map becomes all ones."""
    high = heat.amax(1, keepdim=True)
    return torch.where(high > 0, heat / high, torch.ones_like(heat))


def compute_heat_map(
    features: Sequence[Tensor], logits: Tensor, labels: Tensor, frame_len: int
) -> Tensor:
    """Return Grad-CAM from a forward pass that is needed anyway.

    `features` is a layer's output, `(frames, channels, ...)`, whole or in parts. `logits` is
    `(frames, classes)` and `labels` `(frames,)`. The map is `(frames, frame_len)`, from 0 to 1.
    """
    score = logits.gather(1, labels[:, None]).sum()
    gradients = torch.autograd.grad(score, features, retain_graph=True, materialize_grads=True)
    gradient, active = (
        _to_picture(torch.cat(list(x))[-len(logits) :]) for x in (gradients, features)
    )
    heat = (
        (gradient.mean((2, 3), keepdim=True) * active.detach()).sum(1).relu().mean(1, keepdim=True)
    )
    return _normalise_map(functional.interpolate(heat, frame_len, mode="linear")[:, 0])


def _to_picture(activations: Tensor) -> Tensor:
    """Reshape to the picture that pytorch-grad-cam expects. Time is the longer axis."""
    picture = activations.float().reshape(*activations.shape[:3], -1)
    return picture.transpose(2, 3) if picture.shape[2] > picture.shape[3] else picture


def get_cam_layer_name(classifier: Classifier) -> str | None:
    """Return the name of the layer that gives the map, if there is one."""
    network = classifier.network
    return network.cam_layer if isinstance(network, ExternalNet) else "the last stage"


def _get_cam_layer(network: nn.Module) -> nn.Module:
    if isinstance(network, ExternalNet):
        return network.network.get_submodule(str(network.cam_layer))
    return cast(StagedNet, network).features


def compute_library_heat_map(
    classifier: Classifier, frames: Tensor, labels: Tensor, cam: str
) -> Tensor:
    """Return any other kind of map, from pytorch-grad-cam. It needs a separate pass.

    `frames` and the map are `(frames, samples)`, and `labels` is `(frames,)`.
    """
    import pytorch_grad_cam  # slow to import, and not needed by default
    from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

    network = classifier.network
    if isinstance(network, StagedNet):
        # Blocks share a shipped network, and the library's hooks would catch their passes too.
        network = copy.deepcopy(network)
    planes = classifier.prepare_input(frames.detach())
    if getattr(network, "is_single_frame", False) and len(frames) > 1:
        pairs = zip(frames.split(1), labels.split(1), strict=True)
        return torch.cat([compute_library_heat_map(classifier, *pair, cam) for pair in pairs])
    kind = getattr(pytorch_grad_cam, get_table_entry(CAMS, cam, "cam"))
    with kind(network, [_get_cam_layer(network)], reshape_transform=_to_picture) as mapper:
        freeze_weights(network)  # the library has just reset its mode
        targets = [ClassifierOutputTarget(label) for label in labels.tolist()]
        heat = mapper(planes.requires_grad_(), targets)
    return _normalise_map(torch.from_numpy(heat[:, 0]).to(frames.device))


def is_built_in(classifier: Classifier, cam: str) -> bool:
    """Whether the map needs neither hooks nor the library, so that nothing leaves the device."""
    return cam.lower() == "gradcam" and isinstance(classifier.network, StagedNet)


@torch.enable_grad()
def compute_logits_and_cam(
    classifier: Classifier, frames: Tensor, label: Callable[[Tensor], Tensor], cam: str
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the logits, the labels that `label` takes from them, and the map for those.

    For `(frames, samples)`, they are `(frames, classes)`, `(frames,)` and `(frames, samples)`.
    """
    network, length = classifier.network, frames.shape[1]
    if not get_cam_layer_name(classifier):
        labels = label(logits := classifier.compute_logits(frames))
        return logits, labels, torch.ones_like(frames.real)
    if cam.lower() != "gradcam":
        labels = label(logits := classifier.compute_logits(frames))
        return logits, labels, compute_library_heat_map(classifier, frames, labels, cam)
    if isinstance(network, StagedNet):  # blocks share it, so it must get no hook
        features = [network.features(classifier.prepare_input(frames)).requires_grad_()]
        logits = network.classify_features(features[0]).float()
    else:
        with capture_layer_outputs(_get_cam_layer(network)) as features:
            logits = classifier.compute_logits(frames)
    return logits, (labels := label(logits)), compute_heat_map(features, logits, labels, length)


class CamLoss:
    """A classifier's loss. Its first pass fixes the labels, and gives the map if `cam` is set.

    The later passes use `approximation` if it is given: a faster, quantised form of `classifier`.
    """

    def __init__(
        self,
        classifier: Classifier,
        declared: Tensor,
        cam: str | None = None,
        approximation: Classifier | None = None,
    ) -> None:
        self._classifier, self._declared, self._cam = classifier, declared, cam
        self._approximation = approximation or classifier
        self.right = self.heat = torch.empty(0)

    def __call__(self, frames: Tensor) -> Tensor:
        """`(frames,)` losses for `(frames, samples)`."""
        classifier = self._classifier
        if len(self.right):
            return compute_wrong_log_odds(self._approximation.compute_logits(frames), self.right)
        label = partial(complete_labels, self._declared)
        if self._cam:
            logits, labels, self.heat = compute_logits_and_cam(classifier, frames, label, self._cam)
        else:
            labels = label(logits := classifier.compute_logits(frames))
        self.right = classifier.get_equivalence_mask(labels)
        return compute_wrong_log_odds(logits, self.right)
