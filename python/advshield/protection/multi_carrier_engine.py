"""The engine for a stream with several carriers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from scipy import ndimage

from ..errors import InputError
from ..signals import Samples
from ..signals.band import Band
from .carriers import Channeliser
from .constellation import Array
from .constraints.full_scale import clip_components, compute_peak_limit
from .engine import Engine
from .framing.bursts import Mark
from .output_sampler import OutputSampler
from .profile import WaveformModel
from .profile_file import load_stated_profile
from .settings import Settings

_PEAK_WINDOW_LEN = 1025  # odd; an overload suspends the clipping for so many samples


@contextmanager
def _prefix_carrier_errors(index: int) -> Iterator[None]:
    """Add the carrier's `index` to the message of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"carriers[{index}]: {error}") from error


class MultiCarrierEngine(Engine):
    """Gives each of a profile's carriers an engine, and adds their perturbations to the stream.

    The stream itself is never filtered, so whatever lies outside the channels passes unchanged.
    """

    def __init__(self, settings: Settings, *, real_time: bool = False) -> None:
        super().__init__(settings, real_time=real_time)
        self._engines: list[Engine] = []
        for index, own in enumerate(self._derive_settings(settings)):
            with _prefix_carrier_errors(index):
                if load_stated_profile(own, None).carriers:
                    raise InputError("its profile must not list carriers; list them all here")
                self._engines.append(engine := Engine(own, real_time=real_time))
            engine.meter, engine.disguiser.nestings = self.meter, self.disguiser.nestings
        self.pacer, self._released_offset = self._engines[0].pacer, 0
        self._earlier_peaks = np.zeros(_PEAK_WINDOW_LEN - 1, np.float32)
        self._reset_queues()

    def _derive_settings(self, settings: Settings) -> Iterator[Settings]:
        if settings.bandwidth:
            raise InputError("the profile's carriers have their own width; leave bandwidth out")
        carriers = self._stated.carriers
        for index, carrier in enumerate(carriers):
            seed = None if settings.seed is None else (int(settings.seed) + index) % 2**63
            # The engines take turns, so each must keep up with a multiple of the sample rate.
            samp_rate = settings.samp_rate and settings.samp_rate * len(carriers)
            with _prefix_carrier_errors(index):
                own = carrier.derive_settings(replace(settings, seed=seed, samp_rate=samp_rate))
            yield own

    def _reset_queues(self) -> None:
        bands = [carrier.band for carrier in self._stated.carriers]
        self._channeliser = Channeliser(bands, self._released_offset)
        # What each engine has taken in and given out, from the first sample that is still held.
        self._held = np.empty(0, np.complex64)
        self._inputs, self._outputs = (
            np.empty((len(bands), 0), np.complex64),
            [self._held] * len(bands),
        )

    def start_sampling(self) -> list[OutputSampler]:
        """Each carrier is sampled in its own channel."""
        return [sampler for engine in self._engines for sampler in engine.start_sampling()]

    def change_settings(self, **changes: Any) -> None:
        """A carrier that states its own budget keeps it."""
        previous = self._plan, [engine._plan for engine in self._engines]
        try:
            super().change_settings(**changes)
            for index, own in enumerate(self._derive_settings(self.settings)):
                with _prefix_carrier_errors(index):
                    self._engines[index].change_settings(**{n: getattr(own, n) for n in changes})
        except InputError:
            self._plan = previous[0]
            for engine, plan in zip(self._engines, previous[1], strict=True):
                engine._plan = plan
            raise

    def check_disguise(self, settings: Settings) -> None:
        for index, own in enumerate(self._derive_settings(settings)):
            with _prefix_carrier_errors(index):
                self._engines[index].check_disguise(own)

    @property
    def _end_offset(self) -> int:
        return self._released_offset + self.held

    @property
    def held(self) -> int:
        return len(self._held)

    @property
    def delay(self) -> int:
        return self._channeliser.delay + max(engine.delay for engine in self._engines)

    @property
    def waveform(self) -> WaveformModel:
        """That of the first carrier, relative to the centre of its channel."""
        return self._engines[0].waveform

    @property
    def profile(self) -> None:
        """No single waveform describes the stream."""

    @property
    def band(self) -> Band:
        """From the lowest channel to the highest."""
        bands = [carrier.band for carrier in self._stated.carriers]
        low = min(band.centre - band.width / 2 for band in bands)
        high = max(band.centre + band.width / 2 for band in bands)
        return Band(min(high - low, 1), (low + high) / 2)

    def push(self, samples: npt.ArrayLike, marks: Sequence[Mark] = ()) -> Samples:
        """A mark's `modulation` is ignored, since it names no carrier."""
        stream, first = self._check_samples(samples, marks), self._end_offset
        self._nonfinite_offsets = self._nonfinite_offsets[:0]  # zeros get no perturbation
        edges = {mark.offset - first for mark in marks if mark.starts_burst}
        edges |= {mark.offset - first + 1 for mark in marks if mark.ends_burst}
        *bursts, rest = np.split(stream, sorted(edges))
        outputs = [self._shield_carriers(burst, ends_burst=True) for burst in bursts]
        return np.concatenate([*outputs, self._shield_carriers(rest, ends_burst=False)])

    def flush(self) -> Samples:
        return self._shield_carriers(self._held[:0], ends_burst=True)

    def _discard_samples(self) -> None:
        if self.held:
            self._released_offset += self.held
            self._reset_queues()
            for engine in self._engines:
                engine._discard_samples()

    def _shield_carriers(self, samples: Samples, ends_burst: bool) -> Samples:
        """Run every engine, and release the samples that all of them have finished."""
        channels = self._channeliser.split_samples(samples, ends_burst)
        self._held, self._inputs = np.r_[self._held, samples], np.c_[self._inputs, channels]
        for index, engine in enumerate(self._engines):
            engine.enabled = self.enabled
            with _prefix_carrier_errors(index):
                outputs = [engine.push(channels[index]), *([engine.flush()] if ends_burst else [])]
            self._outputs[index] = np.concatenate([self._outputs[index], *outputs])
            self.refusal, engine.refusal = engine.refusal or self.refusal, ""
        if not (count := min(map(len, self._outputs))):
            return self._held[:0]
        added = np.stack([output[:count] for output in self._outputs]) - self._inputs[:, :count]
        added *= self._channeliser.generate_oscillators(self._released_offset, count)
        clean, self._held = np.split(self._held, [count])
        self._inputs, self._outputs = self._inputs[:, count:], [x[count:] for x in self._outputs]
        self._released_offset += count
        sent = torch.from_numpy(clean + added.sum(0) * (clean != 0))[None]
        limits = compute_peak_limit(torch.from_numpy(self._track_peaks(clean)))
        return clip_components(sent, limits[None, :, None])[0].numpy()

    def _track_peaks(self, clean: Samples) -> Array:
        """Return the peak of I and Q over the `_PEAK_WINDOW_LEN` samples up to each of `clean`."""
        peaks = np.maximum(np.abs(clean.real), np.abs(clean.imag))
        self.meter.input_peak = max(self.meter.input_peak, float(peaks.max()))
        peaks = np.concatenate([self._earlier_peaks, peaks])
        self._earlier_peaks = peaks[len(clean) :].copy()
        maxima = ndimage.maximum_filter1d(peaks, _PEAK_WINDOW_LEN, origin=_PEAK_WINDOW_LEN // 2)
        return maxima[-len(clean) :]
