"""An adapter that gives a user's network the input layout and scale that it was trained with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from ..errors import InputError, check_positive, check_range, get_first_line, get_table_entry
from ..files.limits import check_classes
from ..signals import MAX_FRAME_LEN
from .cam_layer import find_cam_layer, find_convolutions

# Each maps unit-power `(frames, 2, samples)` I/Q to the `(frames,)` divisor that normalises it.
NORMALISATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "power": lambda iq: torch.ones_like(iq[:, 0, 0]),
    "energy": lambda iq: iq.flatten(1).norm(dim=1),
    "magnitude-sum": lambda iq: iq.norm(dim=1).sum(1),
    "peak": lambda iq: iq.norm(dim=1).amax(1),
    "rail-peak": lambda iq: iq.abs().amax((1, 2)),
}
LOGIT_CONVERTERS: dict[str, Callable[[Tensor], Tensor]] = {
    "logits": lambda scores: scores,
    "probabilities": lambda scores: (scores + torch.finfo(torch.float32).tiny).log(),
}


@dataclass(frozen=True, kw_only=True)
class Interface:
    """The input and output conventions of an external network.

    `layout` names the input axes: N for frames, C for I and Q, L for samples, and 1 for a singleton
    axis. Each frame is divided by its `normalisation` measure and multiplied by `scale`.
    `cam_layer` names the layer that gives the class activation map.
    """

    classes: Sequence[str]
    frame_len: int
    layout: str = "NCL"
    normalisation: str = "power"
    scale: float = 1.0
    output: str = "logits"
    cam_layer: str | None = None

    def __post_init__(self) -> None:
        names = self.classes
        if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
            raise InputError("classes must be a list of names, in the order of the model's outputs")
        check_classes("the model", names)
        if not 2 <= len(names) == len(set(names)):
            raise InputError("classes must hold two or more names, without duplicates")
        if self.layout.replace("1", "") not in ("NCL", "NLC") or self.layout[0] != "N":
            raise InputError(f"unknown layout {self.layout!r}; use one like NCL, NLC, N1CL or NCL1")
        if not isinstance(self.cam_layer, str | None):
            raise InputError(f"cam_layer must be a layer's name, not {self.cam_layer!r}")
        check_range("frame_len", self.frame_len, 32, MAX_FRAME_LEN)
        check_positive("scale", self.scale)
        get_table_entry(NORMALISATIONS, self.normalisation, "normalisation")
        get_table_entry(LOGIT_CONVERTERS, self.output, "output")

    def format_input(self, planes: Tensor) -> Tensor:
        """Convert unit-power `(frames, 2, 1, samples)` planes to the network's layout and scale."""
        iq = planes[:, :, 0]
        divisor = NORMALISATIONS[self.normalisation.lower()](iq).clamp_min(1e-12)
        iq = iq * (self.scale / divisor)[:, None, None]
        if self.layout.index("L") < self.layout.index("C"):
            iq = iq.transpose(1, 2)
        lengths = {"N": len(iq), "C": 2, "L": planes.shape[3], "1": 1}
        return iq.reshape([lengths[axis] for axis in self.layout]).contiguous()

    def generate_test_input(self) -> Tensor:
        """Return three frames of unit-power noise, with the shape `(3, 2, 1, frame_len)`."""
        generator = torch.Generator().manual_seed(0)
        return torch.randn(3, 2, 1, int(self.frame_len), generator=generator) / 2**0.5

    def create_input_error(self, name: str, error: Exception) -> InputError:
        """Return the `InputError` for the network `name`, which raised `error` on test input."""
        shape = ("frames", *self.format_input(self.generate_test_input()).shape[1:])
        cause = get_first_line(error)
        return InputError(
            f"{name} fails on input of shape {shape} ({cause}); check layout and frame_len"
        )


class ExternalNet(nn.Module):
    """An external network with the interface of the built-in ones: planes in, logits out."""

    def __init__(self, network: nn.Module, interface: Interface) -> None:
        super().__init__()
        self.network, self.interface = network, interface
        # Identifies the device even if the network stores all its weights in buffers.
        self.anchor = nn.Parameter(torch.zeros(()), requires_grad=False)
        self.is_single_frame = False

    def compute_scores(self, planes: Tensor) -> Tensor:
        """Return the external network's raw output: logits or probabilities."""
        batch_size = 1 if self.is_single_frame else max(len(planes), 1)
        batches = self.interface.format_input(planes).split(batch_size)
        return torch.cat([self.network(batch) for batch in batches])

    def forward(self, planes: Tensor) -> Tensor:
        return LOGIT_CONVERTERS[self.interface.output.lower()](self.compute_scores(planes))

    @cached_property
    def cam_layer(self) -> str | None:
        """The name of the layer for the class activation map, or `None` if no layer qualifies."""
        test_input = self.interface.generate_test_input()[:1].to(self.anchor.device)
        return self.interface.cam_layer or find_cam_layer(self.network, self, test_input)

    @torch.no_grad()
    def check_interface(self, name: str) -> None:
        """Raise `InputError` if the network does not match its interface. `name` labels it."""
        interface, planes = self.interface, self.interface.generate_test_input()
        if (layer := interface.cam_layer) and layer not in dict(self.network.named_modules()):
            names = ", ".join(find_convolutions(self.network)) or "none"
            raise InputError(f"{name} has no cam_layer {layer!r}; its convolutions are {names}")
        try:
            scores = self.compute_scores(planes)
        except Exception as error:  # an external network may raise any exception
            raise interface.create_input_error(name, error) from error
        if scores.shape != (len(planes), len(interface.classes)):
            raise InputError(
                f"{name} gives {tuple(scores.shape)} scores for {len(planes)} frames and "
                f"{len(interface.classes)} classes; check classes and layout"
            )
        is_distribution = bool(scores.min() >= 0 and (scores.sum(1) - 1).abs().max() < 1e-3)
        if is_distribution != (interface.output.lower() == "probabilities"):
            output_kind = "probabilities" if is_distribution else "logits"
            raise InputError(
                f"{name} gives {output_kind}, not {interface.output}; correct `output`"
            )
