"""The Shield's parameters, and the budget that they resolve to."""

import math
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError, check_flag, check_positive, check_range, get_table_entry
from ..models import DEFAULT_MODEL, DEFAULT_NETWORK, HELD_OUT_MODELS, SHIPPED_MODELS
from ..signals.band import Band

if TYPE_CHECKING:
    from ..models.classifier import Classifier

MAX_SPS = 128
DEFAULT_MAX_LOSS_DB = 3.0
DEFAULT_PSR_DB = -20.0
DEFAULT_ROLLOFF = 0.35
LOSS_RANGE_DB = 0.1, 20
DEFAULT_LOOP_BW = 2 * math.pi / 100  # that of GNU Radio's loops
LOOP_BW_RANGE, CODE_RATE_RANGE = (1e-5, 0.5), (0.1, 1)
DETECTORS, AMPLIFIERS = ("any", "coherent", "noncoherent"), ("any", "linear")
RECEIVER_FIELDS = ("detector", "loop_bw", "code_rate", "amplifier")  # of settings and profiles
# The kinds of class activation map, and pytorch-grad-cam's names for them.
CAMS = {
    "gradcam": "GradCAM",
    "gradcam++": "GradCAMPlusPlus",
    "layercam": "LayerCAM",
    "xgradcam": "XGradCAM",
    "hirescam": "HiResCAM",
    "eigengradcam": "EigenGradCAM",
}


def parse_choice(choices: tuple[str, ...], name: str, value: Any) -> str:
    """Return `value` as it is spelled in `choices`. `name` is the setting's, for the error."""
    return get_table_entry({choice: choice for choice in choices}, value, name)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The Shield's parameters, the same for the block, `protect` and Python.

    docs/blocks.md describes them. With neither `max_loss_db` nor `psr_db`, the method's own default
    budget holds. Each of RECEIVER_FIELDS that is `None` is the profile's, or else its default.
    """

    samp_rate: float | None = None
    method: str = "auto"
    max_loss_db: float | None = None
    psr_db: float | None = None
    bandwidth: float | None = None
    offset: float = 0.0
    profile: str | Path | Mapping[str, Any] | None = None
    modulation: str | None = None
    disguise: str | None = None
    detector: str | None = None
    loop_bw: float | None = None
    code_rate: float | None = None
    amplifier: str | None = None
    max_evm_db: float | None = None
    transparent: bool = False
    sps: float | None = None
    rolloff: float | None = None
    model: "str | Path | Classifier" = DEFAULT_MODEL
    network: str | Path = DEFAULT_NETWORK
    device: str = "auto"
    steps: int | None = None
    step_size: float | None = None
    cam: str = "gradcam"
    mask_threshold: float = 0.6
    min_mask_share: float = 0.0
    cam_weight: float = 0.0
    seed: int | None = None

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "Settings":
        """Build the settings. An unknown keyword raises `InputError` with the nearest name."""
        names = [field.name for field in fields(cls)]
        for unknown in keywords.keys() - names:
            (nearest,) = get_close_matches(unknown, names, 1, 0)
            raise InputError(f"there is no setting {unknown!r}; did you mean {nearest}?")
        return cls(**keywords)

    def __post_init__(self) -> None:
        if self.max_loss_db is not None:
            check_range("max_loss_db", self.max_loss_db, *LOSS_RANGE_DB)
        if self.psr_db is not None:
            check_range("psr_db", self.psr_db, -80, 0)
        if not isinstance(self.modulation, str | None):
            raise InputError(f"modulation must be a name such as '16QAM', not {self.modulation!r}")
        check_flag("transparent", self.transparent)
        if not isinstance(self.profile, str | Path | Mapping | None):
            raise InputError(
                f"profile must be a preset or a JSON file's path, not {self.profile!r}"
            )
        if self.rolloff is not None:
            check_range("rolloff", self.rolloff, 0.05, 1)
        for name, limits in (("loop_bw", LOOP_BW_RANGE), ("code_rate", CODE_RATE_RANGE)):
            if getattr(self, name) is not None:
                check_range(name, getattr(self, name), *limits)
        for name, choices in (("detector", DETECTORS), ("amplifier", AMPLIFIERS)):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, parse_choice(choices, name, getattr(self, name)))
        check_range("cam_weight", self.cam_weight, 0, 1)
        check_range("mask_threshold", self.mask_threshold, 0, 1)
        check_range("min_mask_share", self.min_mask_share, 0, 1)
        get_table_entry(CAMS, self.cam, "cam")
        if self.step_size is not None:
            check_range("step_size", self.step_size, 1e-4, 100)
        if self.seed is not None:
            check_range("seed", self.seed, 0, 2**63)
            if self.seed % 1:
                raise InputError(f"seed must be a whole number, not {self.seed:g}")
        if self.disguise:
            self._check_disguise()
        if self.samp_rate is not None:
            check_positive("samp_rate", self.samp_rate)
        if self.steps is not None:
            check_range("steps", self.steps, 1, 1000)
            object.__setattr__(self, "steps", int(self.steps))
        if self.max_evm_db is not None:
            check_range("max_evm_db", self.max_evm_db, -80, 0)
        band = self.band
        if self.sps:
            check_range("sps", self.sps, 2, MAX_SPS)
            if band and band.width * self.sps < 1.04:
                raise InputError(
                    "with sps given, the bandwidth must exceed the symbol rate by the roll-off; "
                    "raise it, or leave it out"
                )
        elif self.transparent:
            raise InputError("transparent needs the samples per symbol; give sps and rolloff")

    def _check_disguise(self) -> None:
        if not isinstance(self.disguise, str):
            raise InputError(f"disguise must be a name such as '16QAM', not {self.disguise!r}")
        given = {
            "psr_db": self.psr_db is not None,
            "max_evm_db": self.max_evm_db,
            "transparent": self.transparent,
            "method": str(self.method).lower() not in ("auto", "feedforward", "dc-pgd-link"),
        }
        for name in filter(given.__getitem__, given):
            raise InputError(f"a disguise fixes the offsets and the loss; leave {name} out")

    @property
    def repeatable_seed(self) -> int:
        """The seed of a study, whose figures must repeat: `seed`, or 0."""
        return int(self.seed or 0)

    def draw_seed(self) -> int:
        """Return the seed for a transmission: `seed`, or a new one from the system's entropy."""
        return secrets.randbits(63) if self.seed is None else int(self.seed)

    @property
    def has_own_model(self) -> bool:
        """Whether `model` is one that the shipped network was not trained against."""
        return not (
            isinstance(self.model, str)
            and self.model in SHIPPED_MODELS
            and self.model not in HELD_OUT_MODELS
        )

    @property
    def pulse(self) -> tuple[float, float] | None:
        """The stated `(sps, rolloff)` of a root-raised-cosine pulse, if `sps` is set."""
        return (self.sps, self.rolloff or DEFAULT_ROLLOFF) if self.sps else None

    @property
    def band(self) -> Band | None:
        """The stated band, if `bandwidth` is set."""
        return Band.from_optional_hz(self.samp_rate, self.bandwidth, self.offset)


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The limits on a perturbation, with all defaults resolved. Constraints read nothing else."""

    max_loss_db: float | None = None
    psr_db: float | None = None
    max_evm_db: float | None = None
    transparent: bool = False
    disguise: str | None = None
    band: Band | None = None
    pulse: tuple[float, float] | None = None
    amplifier: str | None = None

    @classmethod
    def from_settings(
        cls, settings: Settings, *, defaults_to_loss: bool = False, needs_psr: bool = False
    ) -> "Budget":
        """Resolve `settings` for a method.

        With no limit stated, a method that `defaults_to_loss` gets DEFAULT_MAX_LOSS_DB, and any
        other DEFAULT_PSR_DB. One that `needs_psr` gets that PSR beside a stated `max_loss_db` too.
        """
        limits = {field.name: getattr(settings, field.name) for field in fields(cls)}
        if settings.psr_db is None and not settings.disguise:
            if settings.transparent or needs_psr or not (defaults_to_loss or settings.max_loss_db):
                limits["psr_db"] = DEFAULT_PSR_DB
            else:
                limits["max_loss_db"] = settings.max_loss_db or DEFAULT_MAX_LOSS_DB
        return cls(**limits)

    @property
    def uses_symbol_offsets(self) -> bool:
        """Whether a detected waveform is perturbed through its symbols, not through its samples."""
        return bool(self.disguise) or (self.max_loss_db is not None and not self.transparent)

    @property
    def power_limit_db(self) -> float:
        """The lower of `psr_db` and `max_evm_db`; 0 dB if neither is set."""
        return min(self.psr_db or 0, self.max_evm_db or 0)
