"""The table of waveform families, and the modems, offset tables and estimates built from it."""

from collections.abc import Callable, Container
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any, NamedTuple, cast

import torch
from torch import nn

from ..signals import Samples
from ..signals.band import Band
from ..signals.band_tracker import measure_band
from ..signals.occupancy import PERIODOGRAM_LEN
from ..signals.schemes import FrequencyShift, Linear, Ofdm
from .constellation import ScaledConstellation
from .estimation import Observation, Prior, normalise_peak
from .estimation.fsk import estimate_fsk
from .estimation.linear import estimate_linear
from .estimation.ofdm import estimate_ofdm
from .framing import Framing
from .framing.buffer import MIN_BURST_LEN
from .modems import Modem
from .modems.fsk import FskModem, FskProfile
from .modems.linear import LinearModem, LinearProfile
from .modems.ofdm import OfdmModem
from .modems.ofdm_profile import OfdmProfile
from .modems.undetected import find_strongest_carrier
from .offsets import OffsetModel
from .offsets.fsk import (
    AdditiveOffsetModel,
    AdditiveOffsetTable,
    PhaseOffsetModel,
    PhaseOffsetTable,
)
from .offsets.linear import (
    LinearOffsetModel,
    LinearOffsetTable,
    PskOffsetModel,
    has_sensitive_psk_receiver,
)
from .offsets.ofdm import OfdmOffsetModel
from .offsets.table import NetworkOffsets, OffsetTable
from .profile import Profile

CPU = torch.device("cpu")


class OffsetKind(NamedTuple):
    """A feed-forward file's networks of that `name`, for the profiles that they `suit`."""

    name: str
    model: Callable[[nn.ModuleDict, Any, float], OffsetModel]
    table: type[OffsetTable] = OffsetTable
    suits: Callable[[Any], bool] = lambda profile: True


@dataclass(frozen=True)
class Family:
    """One kind of waveform. Without `offset_kinds`, the sample-domain network serves it."""

    profile: type[Profile]
    modem: Callable[[Any, Framing, torch.device], Modem]
    estimate: Callable[[Observation, Prior], Profile | None]
    offset_kinds: tuple[OffsetKind, ...] = ()  # the first that suits a profile is used
    scheme: type | None = None  # of the generated modulations that its networks are trained on

    @property
    def field_names(self) -> set[str]:
        """The fields of its profile."""
        return {each.name for each in fields(self.profile)}


# Estimation tries them in this order. FSK comes first, since samples of it can pass for PSK.
FAMILIES: dict[str, Family] = {
    "fsk": Family(
        FskProfile,
        FskModem,
        estimate_fsk,
        (
            OffsetKind("fsk", AdditiveOffsetModel, AdditiveOffsetTable, lambda x: x.is_additive),
            OffsetKind("phase", PhaseOffsetModel, PhaseOffsetTable, lambda x: not x.is_additive),
        ),
        FrequencyShift,
    ),
    "ofdm": Family(
        OfdmProfile, OfdmModem, estimate_ofdm, (OffsetKind("ofdm", OfdmOffsetModel),), Ofdm
    ),
    "linear": Family(
        LinearProfile,
        LinearModem,
        estimate_linear,
        (
            OffsetKind("psk", PskOffsetModel, LinearOffsetTable, has_sensitive_psk_receiver),
            OffsetKind("linear", LinearOffsetModel, LinearOffsetTable),
        ),
        Linear,
    ),
}


@lru_cache(maxsize=64)
def _build_modem(profile: Profile, framing: Framing, device: torch.device) -> Modem:
    return FAMILIES[profile.family].modem(profile, framing, device)


def get_modem(profile: Profile, framing: Framing, device: torch.device = CPU) -> Modem:
    """Return a shared modem. It works at 0 Hz, so all carriers of a profile have the same one."""
    return _build_modem(
        replace(profile, carrier=0.0) if profile.carrier else profile, framing, device
    )


def select_offset_kind(profile: Profile, names: Container[str] | None = None) -> OffsetKind | None:
    """Return the first kind that suits `profile`, among `names` if those are given."""
    kinds = (kind for kind in FAMILIES[profile.family].offset_kinds if kind.suits(profile))
    return next((kind for kind in kinds if names is None or kind.name in names), None)


@lru_cache(maxsize=24)
@torch.inference_mode(False)
@torch.no_grad()
def _build_table(
    networks: nn.ModuleDict, profile: Profile, max_loss_db: float, device: torch.device
) -> OffsetTable | None:
    if not (kind := select_offset_kind(profile, list(networks))):
        return None
    model = kind.model(cast(nn.ModuleDict, networks[kind.name]), profile, max_loss_db)
    return kind.table(model, get_modem(profile, profile.framing), max_loss_db).to(device)


def get_network_offsets(
    networks: nn.ModuleDict, profile: Profile, max_loss_db: float, device: torch.device
) -> NetworkOffsets | None:
    """Return the tables, if `networks` has their kinds. Similar profiles share them."""
    changes: dict[str, Any] = {"carrier": 0.0, "residual_db": None, "pilot_tones": ()}
    if sps := getattr(profile, "sps", None):  # calibration needs whole samples in a window
        changes["sps"] = round(4 * sps) / 4
    if getattr(profile, "pilot_gain", None):  # calibration has random data in their place
        changes["pilot_gain"] = None
    variants: list[dict[str, Any]] = [
        {"constellations": (ScaledConstellation(c),)} for c, _ in profile.get_constellations()
    ]
    profiles = [replace(profile, **changes, **variant) for variant in variants or [{}]]
    tables = [_build_table(networks, each, max_loss_db, device) for each in profiles]
    return NetworkOffsets(list(filter(None, tables))) if all(tables) else None


def build_observation(samples: Samples, band: Band) -> Observation:
    """Prepare `samples` of any amplitude in `band` for estimation."""
    samples = normalise_peak(samples)
    return Observation(samples, band, find_strongest_carrier(samples, band))


def estimate_profile(
    observation: Observation, prior: Prior, families: list[Family] | None = None
) -> Profile | None:
    """Return the first of `families` that explains `observation`, with the stated fields set."""
    if len(observation.samples) < MIN_BURST_LEN or not observation.samples.any():
        return None
    estimates = (family.estimate(observation, prior) for family in families or FAMILIES.values())
    found = next(filter(None, estimates), None)
    return replace(found, **prior.fields) if found else None


def estimate_first_profile(samples: Samples) -> Profile | None:
    """Return the profile with which a stream of any length starts."""
    band = measure_band(samples[: 4 * PERIODOGRAM_LEN])
    return estimate_profile(
        build_observation(samples[: 2 * Framing.for_link(band).latency], band), Prior()
    )
