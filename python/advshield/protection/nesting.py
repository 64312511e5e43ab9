"""Denser constellations whose points fall evenly into the decision regions of a sparser one."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from ..errors import InputError
from ..signals.constellations import Points
from ..signals.modulations import MODULATIONS, get_canonical_name
from .constellation import Constellation, get_constellation, list_constellation_names

_MIN_CLEARANCE = 0.35  # from a boundary, over the denser constellation's half distance
_NARROW_LOOP_BW = 0.005  # measured on `costas_loop_cc`, which errs at any SNR with 0.03
_MAX_CHOICE_COUNT = 256  # one random byte selects a point


@dataclass(frozen=True, eq=False)
class Nesting:
    """`choices` is `(points of sent, choices)`: the points of `shown` in each decision region.

    Each row has the same order relative to its own point, so a symbol gets the same choice at any
    of the equivalent carrier phases. Both constellations have unit power.
    """

    sent: Constellation
    shown: Constellation
    choices: Points
    code_rate: float | None = None

    @cached_property
    def loss_db(self) -> float:
        """The loss of a receiver with ideal timing, phase and gain, at `code_rate`."""
        points = self.sent.points[:, None]
        gain = np.mean(self.choices * points.conj()).real  # which the receiver's AGC removes
        loss_db = self.sent.compute_loss_db(self.choices / gain - points, self.code_rate)
        return max(loss_db - 20 * float(np.log10(gain)), 0.0)

    @property
    def max_loop_bw(self) -> float | None:
        """The widest carrier loop that stays locked, in radians per symbol; `None` for any."""
        quadrature = np.abs((self.choices * self.sent.points[:, None].conj()).imag).max()
        return _NARROW_LOOP_BW if quadrature > 1e-6 else None


def _partition_points(sent: Constellation, shown: Constellation) -> Iterator[tuple[float, Points]]:
    """Yield `(clearance, choices)` for each rotation of `shown` that fills the regions evenly."""
    first_angle, half_step = np.angle(sent.points[0]), np.pi / len(shown)
    for angle in (0, np.pi / 4, first_angle, half_step, first_angle + half_step):
        points = shown.points * np.exp(1j * angle)
        owners, runners_up = sent.find_nearest(points, 2)[1].T
        near, far = sent.points[owners], sent.points[runners_up]
        clearances = (np.abs(points - far) ** 2 - np.abs(points - near) ** 2) / np.abs(far - near)
        is_even = not np.ptp(np.bincount(owners, minlength=len(sent)))
        if is_even and (clearance := clearances.min() / 2) >= _MIN_CLEARANCE * shown.half_distance:
            relative = np.round(points * near.conj(), 6)
            order = np.lexsort((relative.imag, relative.real, owners))
            yield round(clearance, 6), points[order].reshape(len(sent), -1)


@lru_cache(maxsize=512)
def find_nesting(
    sent: Constellation, shown: Constellation, code_rate: float | None = None
) -> Nesting | None:
    """Return the nesting with the largest clearance from the boundaries, if there is one."""
    choice_count, remainder = divmod(len(shown), len(sent))
    if remainder or choice_count > _MAX_CHOICE_COUNT or (choice_count == 1 and shown != sent):
        return None
    if not sent.is_complete or abs(sent.points.mean()) > 0.01:
        return None
    if shown.symmetry_order % sent.symmetry_order:
        return None
    if not (partitions := list(_partition_points(sent, shown))):
        return None
    return Nesting(sent, shown, max(partitions, key=lambda partition: partition[0])[1], code_rate)


def iterate_named_constellations() -> Iterator[Constellation]:
    """Yield the constellations that have a name, the sparsest first."""
    return filter(None, map(get_constellation, list_constellation_names()[:-1]))


def _build_nesting_error(name: str, disguise: str) -> InputError:
    sent = get_constellation(name) if "/" not in name else None
    if possible := [each.shown.name for each in (list_nestings(sent) if sent else ())]:
        remedy = f"it can be disguised as {', '.join(possible)}"
    else:
        remedy = (
            "the pairs that do include BPSK as 4PAM or 8PAM, QPSK as 16QAM or 64QAM, "
            "16QAM as 64QAM, and 64QAM as 256QAM"
        )
    return InputError(f"{disguise} does not nest in the decision regions of {name}; {remedy}")


def list_nestings(sent: Constellation) -> list[Nesting]:
    """Return the nestings of `sent` in all named, denser constellations, the sparsest first."""
    denser = (shown for shown in iterate_named_constellations() if len(shown) > len(sent))
    return list(filter(None, (find_nesting(sent, shown) for shown in denser)))


def get_disguise(name: str) -> Constellation:
    """Return the constellation `name`. Raise `InputError` if no sparser one nests in it."""
    shown = get_constellation(name)
    if get_canonical_name(name) not in MODULATIONS and not shown:
        raise InputError(f"unknown disguise {name!r}; give a constellation such as 16QAM or 4PAM")
    if not shown or not any(
        len(c) < len(shown) and find_nesting(c, shown) for c in iterate_named_constellations()
    ):
        raise _build_nesting_error("any sparser constellation", name)
    return shown


def require_nesting(
    sent: Constellation | str,
    disguise: str,
    max_loss_db: float | None = None,
    code_rate: float | None = None,
    detector: str = "any",
) -> Nesting:
    """Return how `sent` becomes `disguise`. Raise `InputError` if it cannot within `max_loss_db`.

    `sent` may be a modulation's name. One that rotates from symbol to symbol has no disguise.
    """
    shown = get_disguise(disguise)
    name = sent if isinstance(sent, str) else sent.name
    points = get_constellation(sent) if isinstance(sent, str) else sent
    if "/" in name or not points or not (nesting := find_nesting(points, shown, code_rate)):
        raise _build_nesting_error(name, shown.name)
    if detector == "noncoherent" and nesting.max_loop_bw:
        raise InputError(
            f"{points.name} as {shown.name} needs a coherent receiver, but detector is noncoherent"
        )
    if max_loss_db is not None and nesting.loss_db > max_loss_db:
        raise InputError(
            f"{points.name} as {shown.name} costs {nesting.loss_db:.1f} dB, more than the "
            f"max_loss_db of {max_loss_db:g}; raise that, or leave it out"
        )
    return nesting
