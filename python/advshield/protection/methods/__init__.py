"""The table of methods, and the link methods, which perturb overlapping windows."""

from collections.abc import Callable
from typing import Protocol

from torch import Tensor

from ...models.classifier import Classifier
from ...signals.band import Band
from ..batch import Batch
from ..framing import Framing
from ..paper.cw import CarliniWagner
from ..paper.dc_pgd import DcPgd
from ..paper.dc_pgd_aligned import DcPgdAligned
from ..paper.fgsm import Fgsm
from ..paper.mpa import Mpa
from ..paper.pgd import Pgd
from ..settings import Settings, parse_choice
from .dc_pgd_link import DcPgdLink
from .feedforward import Feedforward
from .noise import Noise


class Method(Protocol):
    """Maps normalised frames to a perturbation. The engine applies the constraints.

    Its default budget is a PSR of -20 dB, or SNR loss if it has `defaults_to_loss` set.
    """

    @property
    def batch_samples(self) -> int:
        """The batch size at which it is fastest, on a CPU."""

    def framing(self, band: Band) -> Framing:
        """Return the frames and windows for a signal in `band`."""

    def __call__(self, batch: Batch) -> Tensor:
        """Return a perturbation shaped like `batch.frames`, usually from `batch.confine`."""


METHODS: dict[str, Callable[[Settings, Classifier], Method]] = {
    "fgsm": Fgsm,
    "pgd": Pgd,
    "cw": CarliniWagner,
    "mpa": Mpa,
    "dc-pgd": DcPgd,
    "dc-pgd-aligned": DcPgdAligned,
    "dc-pgd-link": DcPgdLink,
    "feedforward": Feedforward,
    "noise": Noise,
}
BUILT_IN = tuple(METHODS)


def resolve_method_name(name: str) -> str:
    """Return the table's key for `name`. Outside real time, `auto` is the strongest method."""
    name = parse_choice(("auto", *METHODS), "method", name)
    return "dc-pgd-link" if name == "auto" else name
