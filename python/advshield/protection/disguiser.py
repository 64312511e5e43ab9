"""What a disguise does on the host: it chooses the tables, and refuses what it cannot send."""

import numpy as np

from ..errors import InputError
from .constellation import Array
from .constraints.full_scale import FITTED_PEAK
from .modems import Modem
from .modems.undetected import UndetectedWaveform
from .nesting import Nesting, require_nesting
from .offsets.disguise import DisguiseOffsets
from .profile import Profile
from .segment import SECOND_CARRIER_FRACTION, Segment
from .settings import Budget

_SAME_LEVEL, _MAX_LEVEL_RATIO = 1.01, 1.45  # in amplitude; a larger step is the user's own
_TRANSIENT_LEN = 8  # samples of a burst that holds no whole symbol
_UNDETECTED = (
    "waveform detection failed for a segment of the signal; a disguise needs one clean carrier of "
    "shaped symbols or OFDM, on known points, that starts with some hundred symbols of data; "
    "otherwise set profile or modulation"
)
_UNCOVERED = (
    "some symbols are of no known constellation; send one clean carrier, and keep each modulation "
    "for 100 symbols or more"
)
_SECOND_CARRIER = (
    "a second carrier would leave undisguised; give each carrier a Shield of its own, before they "
    "are added"
)


def require_nestings(profile: Profile, budget: Budget) -> list[Nesting]:
    """Return each constellation's nesting in the disguise of `budget`, or raise `InputError`."""
    disguise, name = str(budget.disguise), profile.to_report()["modulation"]
    if not profile.get_constellations() or "/" in name:
        require_nesting(name, disguise)
    if profile.has_side_lobes:
        raise InputError("a disguise needs a shaped pulse; use a root-raised cosine")
    limits = budget.max_loss_db, profile.code_rate, profile.detector
    return [require_nesting(c, disguise, *limits) for c, _ in profile.get_constellations()]


class Disguiser:
    """`nestings` holds those that have been sent, by the name of the sparser constellation."""

    def __init__(self) -> None:
        self.nestings: dict[str, Nesting] = {}
        self._level_gains: dict[str, float] = {}
        self._level = 0.0

    def select_level_gains(self, profile: Profile, level: float) -> tuple[float, ...]:
        """Return the gain that brings each constellation to the mean power of the one before.

        A step in power would reveal a change of modulation. `level` is the amplitude of gain 1.
        A payload must keep its level beside pilots or a preamble.
        """
        if profile.has_gain_reference:
            return (1.0,) * len(profile.get_constellations())
        for constellation, gain in profile.get_constellations()[::-1]:
            own_level = level * abs(gain)
            if constellation.name not in self._level_gains:
                ratio = max(self._level / own_level, own_level / (self._level or 1e-30))
                is_evened = _SAME_LEVEL < ratio < _MAX_LEVEL_RATIO
                self._level_gains[constellation.name] = (
                    self._level / own_level if is_evened else 1.0
                )
            self._level = own_level * self._level_gains[constellation.name]
        return tuple(self._level_gains[c.name] for c, _ in profile.get_constellations())

    def build_offsets(
        self, modem: Modem, budget: Budget, level_gains: tuple[float, ...]
    ) -> DisguiseOffsets | None:
        """Return the tables for the profile of `modem`, or `None` if it has no such disguise."""
        try:
            nestings = require_nestings(modem.profile, budget)
        except InputError:
            return None
        return DisguiseOffsets(nestings, level_gains, modem.points_per_symbol)

    def find_refusals(
        self, segment: Segment, budget: Budget, peaks: Array, limits: Array
    ) -> tuple[Array, str]:
        """Return the `(rows,)` frames that must not be sent, and the reason.

        `peaks` are the frames' with their disguise, and `limits` what they may reach.
        """
        waveform, everything = segment.waveform, np.ones(len(segment.rows), bool)
        if not (segment.lock and isinstance(waveform, Profile)):
            is_idle = isinstance(waveform, UndetectedWaveform) and waveform.is_idle
            is_transient = np.diff(segment.rows.burst_bounds)[:, 0] < _TRANSIENT_LEN
            return ~(is_transient | is_idle), _UNDETECTED
        try:
            self.nestings |= {each.sent.name: each for each in require_nestings(waveform, budget)}
        except InputError as error:
            return everything, str(error)
        measured, peak = segment.lock.result.measurements, float(peaks.max())
        causes = {
            _SECOND_CARRIER: measured.out_of_band_fraction > SECOND_CARRIER_FRACTION,
            _UNCOVERED: ~measured.is_covered,
            f"the disguise's peaks reach {peak:.3g}, past a radio's ±1.0; scale the signal by "
            f"{FITTED_PEAK / peak:.2g} before it is shielded": peaks > limits,
        }
        return np.any(list(causes.values()), 0), next(
            (text for text, rows in causes.items() if rows.any()), ""
        )
