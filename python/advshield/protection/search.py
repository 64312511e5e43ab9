"""The search for the profile of a burst, as a sequence of candidates for the tracker to verify."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace

from ..signals import FRAME_LEN, Samples
from ..signals.band import Band
from ..signals.band_tracker import measure_band
from .acquisition import MIN_RESIDUAL_DB, Link
from .estimation import Prior, normalise_peak
from .estimation.ofdm_layout import MAX_OBSERVATION_LEN, resembles_ofdm
from .estimation.payload import is_idle_signal
from .families import FAMILIES, build_observation, estimate_profile
from .framing import Framing
from .framing.buffer import Rows, SampleBuffer
from .modems.undetected import UndetectedWaveform, select_framing
from .profile import Profile
from .profile_file import StatedProfile
from .settings import Budget
from .standards import apply_matching_preset

LONG_OBSERVATION_LEN = 32 * FRAME_LEN  # for OFDM whose symbols are longer than a window
_OBSERVATION_GROWTH = 4
_MIN_GAIN_FROM_WAITING = 1.5  # a profile whose window is this much longer is estimated again


class ProfileSearch:
    """For the first of `rows`. `undetected` describes the signal in case no candidate verifies.

    `undetected_since` is the offset from which earlier searches in this signal have failed.
    """

    def __init__(
        self,
        buffer: SampleBuffer,
        rows: Rows,
        stated: StatedProfile,
        budget: Budget,
        recent: Iterable[Link],
        undetected_since: int | None,
    ) -> None:
        self._buffer, self._framing, self._stated, self._budget = (
            buffer,
            rows.framing,
            stated,
            budget,
        )
        self._burst, self.start = rows.runs[0].burst, rows.runs[0].start
        self._undetected_since = undetected_since
        self.prior: Prior = stated.build_prior(
            self._burst.modulation, budget.pulse and budget.pulse[0]
        )
        self.undetected, self.sample_count = UndetectedWaveform(), 0
        self.candidates = self._iterate_candidates(list(recent))

    def _wait_for_samples(self, start: int, count: int) -> Generator[None, None, Samples]:
        """Return `count` samples from `start`, or those up to the burst's end.

        The paper's frames must not wait, so for them the samples end where the first frame does.
        """
        burst, stop = self._burst, start + count
        if not self._framing.follows_waveform:
            stop = min(self.start + self._framing.latency, burst.stop)
            start = max(stop - count, burst.start)
        while burst.stop < stop and not burst.is_closed:
            yield None
        return normalise_peak(self._buffer.read_samples(start, min(stop, burst.stop)))

    def _build_link(self, profile: Profile) -> Link:
        modulation, profile = self.prior.modulation, replace(profile, **self._stated.receiver)
        if "pulse" in self.prior.fields and profile.residual_db is None:
            # A measured residual would hide the ISI of a wrong pulse.
            profile = replace(profile, residual_db=MIN_RESIDUAL_DB)
        stated = dict(self.prior.fields) | (profile.convert_modulation(modulation or "") or {})
        is_stated = any(
            stated.get(n, ...) == getattr(profile, n, None) for n in ("constellations", "order")
        )
        return Link(profile, profile.carrier, is_stated=is_stated, modulation=modulation)

    def _iterate_candidates(self, recent: list[Link]) -> Iterator[Link | None]:
        """Yield links from the cheapest to find to the dearest, and `None` to wait for samples."""
        modulation = self._burst.modulation
        yield from (link for link in recent if link.modulation == modulation)
        for link in recent[:1] if modulation and not self._stated.fields else ():
            if modulation != link.modulation and (
                fields := link.profile.convert_modulation(str(modulation))
            ):
                profile = replace(link.profile, carrier=link.frequency, **fields)
                yield self._build_link(profile)
        complete = list(self._stated.iterate_profiles(with_defaults=False))
        yield from map(self._build_link, complete)
        samples, band, count = yield from self._estimate_band()
        if not complete and (found := (yield from self._estimate_profile(samples, band, count))):
            if not self._stated.fields:
                latest = self._buffer.read_samples(self.start, self.start + found.framing.latency)
                found = apply_matching_preset(found, normalise_peak(latest), self._stated.receiver)
            yield self._build_link(found)
        yield from map(self._build_link, self._stated.iterate_profiles(with_defaults=True))
        is_whole = self._burst.is_closed and len(samples) == self._burst.stop - self._burst.start
        self.undetected = UndetectedWaveform.from_samples(
            samples, self._budget.band or band, self.prior.sps, is_whole
        )
        if self._budget.disguise:  # the frame is sent or refused as a whole, so it is kept short
            framing = Framing.from_ratio(1)
            stop = min(self.start + framing.latency, self._burst.stop)
            recent_samples = self._buffer.read_samples(
                max(stop - framing.latency, self._burst.start), stop
            )
            self.undetected = UndetectedWaveform(
                band, framing, is_idle=is_idle_signal(normalise_peak(recent_samples))
            )

    def _estimate_band(self) -> Generator[None, None, tuple[Samples, Band, int]]:
        """Return samples, their band, and the count asked for. A narrow band needs more samples."""
        count = self.undetected.framing.latency
        while True:
            samples = yield from self._wait_for_samples(self.start, count)
            band, self.sample_count = measure_band(samples), len(samples)
            framing = select_framing(samples, band, self.prior.sps)
            if len(samples) < count or count >= framing.latency:
                return samples, band, count
            self.undetected, count = (
                UndetectedWaveform(band, framing),
                min(framing.latency, 4 * count),
            )

    def _estimate_profile(
        self, samples: Samples, band: Band, count: int
    ) -> Generator[None, None, Profile | None]:
        families, has_more = self._stated.families, len(samples) == count
        found = estimate_profile(build_observation(samples, band), self.prior, families)
        while has_more and not found and self._expects_long_symbols(samples, band):
            long_count = min(_OBSERVATION_GROWTH * len(samples), MAX_OBSERVATION_LEN)
            self.undetected = UndetectedWaveform(band, Framing(long_count, follows_waveform=True))
            samples = yield from self._wait_for_samples(self.start, long_count)
            observation = build_observation(samples, measure_band(samples))
            found = estimate_profile(observation, self.prior, [FAMILIES["ofdm"]])
            if len(samples) < long_count:
                break
        if found and has_more and len(samples) < found.framing.latency / _MIN_GAIN_FROM_WAITING:
            self.undetected = UndetectedWaveform(band, found.framing)
            samples = yield from self._wait_for_samples(self.start, found.framing.latency)
            found = (
                estimate_profile(build_observation(samples, band), self.prior, families) or found
            )
        if not found and has_more and self._budget.disguise:
            # Data may begin late in this frame, which would otherwise not be sent.
            later = yield from self._wait_for_samples(self.start + FRAME_LEN * 3 // 4, count)
            found = estimate_profile(
                build_observation(later, measure_band(later)), self.prior, families
            )
        return found or self._estimate_long_symbols(band, count)

    def _expects_long_symbols(self, samples: Samples, band: Band) -> bool:
        """Return whether to wait for more than `samples`. Only a signal's first search does."""
        families, ofdm = self._stated.families, FAMILIES["ofdm"]
        can_wait = self._framing.follows_waveform and self._undetected_since is None
        if not can_wait or ofdm not in families or len(samples) >= MAX_OBSERVATION_LEN:
            return False
        return families == [ofdm] or resembles_ofdm(samples, band)

    def _estimate_long_symbols(self, band: Band, count: int) -> Profile | None:
        if self._undetected_since is None or FAMILIES["ofdm"] not in self._stated.families:
            return None
        first = max(self._undetected_since, self._burst.start, self.start - LONG_OBSERVATION_LEN)
        if self.start - first < 2 * count:
            return None
        samples = self._buffer.read_samples(first, min(self.start + FRAME_LEN, self._burst.stop))
        observation = build_observation(samples, band)
        return estimate_profile(observation, self.prior, [FAMILIES["ofdm"]])
