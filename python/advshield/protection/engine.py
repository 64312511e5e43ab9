"""The engine: a stream goes in, and the same stream comes out with its perturbation."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor, nn

from ..errors import InputError, get_table_entry
from ..models.classifier import GPU_BATCH_FACTOR, load_inference_model
from ..signals import Samples
from ..signals.band import Band
from ..signals.modulations import resolve_modulation_name
from ..signals.power import compute_frame_norm, compute_frame_peak
from .constraints.evm import limit_frame_psr
from .constraints.full_scale import clip_components, compute_peak_limit
from .disguise_checks import RecentFrames, check_stated_waveform, check_unknown_waveform
from .disguiser import Disguiser
from .framing.buffer import SampleBuffer
from .framing.bursts import Mark
from .framing.overlap_add import OverlapAdd
from .meter import Meter
from .methods import METHODS, Method, resolve_method_name
from .methods.dc_pgd_link import DcPgdLink
from .methods.feedforward import Feedforward
from .methods.pacing import Pacer
from .output_sampler import OutputSampler, Protection
from .paper.program import PaperMethod
from .perturber import Perturber
from .profile import Profile, WaveformModel
from .profile_file import load_stated_profile
from .segment import Segment
from .settings import Budget, Settings
from .tracker import Request, WaveformTracker

_LIVE_SETTINGS = ("max_loss_db", "psr_db", "method", "bandwidth", "offset", "disguise")
_STEP_SECONDS = {"cpu": 8e-4, "cuda": 5e-5}  # a first guess at one refining step for one window


class Engine:
    """Shields one stream. A file or a burst is any number of pushes, then a flush.

    `enabled` and `change_settings` apply to the frames that have not been released. In `real_time`,
    `auto` takes only the refining steps that keep up with `samp_rate`.

    Frames that cannot be given their `disguise` raise `InputError`. In `real_time` they are sent as
    zeros instead, and `refusal` has the reason.
    """

    def __new__(cls, settings: Settings | None = None, *, real_time: bool = False) -> "Engine":
        """A profile that lists `carriers` gives a `MultiCarrierEngine`."""
        from .multi_carrier_engine import (
            MultiCarrierEngine,  # a subclass, so it imports this module
        )

        has_carriers = settings and load_stated_profile(settings, None).carriers
        return super().__new__(MultiCarrierEngine if has_carriers else cls)

    @torch.inference_mode(False)  # a caller's would forbid the methods' gradients
    def __init__(self, settings: Settings | None = None, *, real_time: bool = False) -> None:
        settings = settings or Settings()
        resolve_method_name(settings.method)
        self.classifier = load_inference_model(settings.model, settings.device)
        self.modulation = settings.modulation and resolve_modulation_name(
            settings.modulation, self.classifier.classes
        )
        self._stated = load_stated_profile(settings, self.modulation)
        self.enabled, self.refusal, self.nonfinite_count = True, "", 0
        self.meter, self.disguiser = Meter(), Disguiser()
        self._sampler: OutputSampler | None = None
        self._batch_factor = GPU_BATCH_FACTOR if self.classifier.device.type == "cuda" else 1
        self._is_real_time, self.pacer = real_time, None
        if real_time and settings.samp_rate:
            self.pacer = Pacer(settings.samp_rate, _STEP_SECONDS[self.classifier.device.type])
        self._rng = np.random.default_rng([settings.draw_seed(), 1])
        # One attribute, so that another thread can swap both at once.
        self._plan = self._build_plan(settings, self._create_method(settings))
        self._buffer = SampleBuffer(self.modulation or None)
        self._tracker = WaveformTracker(self._buffer, self._stated, settings.seed)
        self._overlap_add, self._recent_frames = OverlapAdd(), RecentFrames()
        self._nonfinite_offsets = np.empty(0, np.int64)

    def _create_method(self, settings: Settings) -> Method:
        if settings.method.lower() == "auto":
            return DcPgdLink(settings, self.classifier, self.pacer)
        return METHODS[resolve_method_name(settings.method)](settings, self.classifier)

    def _build_plan(self, settings: Settings, method: Method) -> tuple[Settings, Perturber]:
        if settings.disguise:
            check_stated_waveform(self._stated, self.modulation, Budget.from_settings(settings))
        defaults_to_loss, needs_psr = (
            getattr(method, "defaults_to_loss", False),
            isinstance(method, PaperMethod),
        )
        budget = Budget.from_settings(
            replace(settings, **self._stated.receiver),
            defaults_to_loss=defaults_to_loss,
            needs_psr=needs_psr,
        )
        return settings, Perturber(
            method, budget, self.classifier.device, self.disguiser, self._rng
        )

    def create_warmup_engine(self, settings: Settings) -> "Engine":
        """Return another engine. The CUDA graphs it records for a paper's method serve both."""
        engine = Engine(settings)
        if isinstance(method := self._plan[1].method, PaperMethod):
            engine._plan = engine._build_plan(settings, method)
        return engine

    def start_sampling(self) -> list[OutputSampler]:
        """Sample the input and the output from now on, and return each carrier's sampler."""
        self._sampler = OutputSampler(self.classifier.frame_len)
        return [self._sampler]

    def change_settings(self, **changes: Any) -> None:
        """Set a new `max_loss_db`, `psr_db`, `method`, `bandwidth`, `offset` or `disguise`."""
        for name in changes:
            get_table_entry(dict.fromkeys(_LIVE_SETTINGS), name, "live setting")
        settings, method = replace(self.settings, **changes), self._plan[1].method
        is_tighter = (settings.max_loss_db or np.inf) < (self.settings.max_loss_db or np.inf)
        if is_tighter or settings.disguise != self.settings.disguise:
            self.check_disguise(settings)
        if settings.method.lower() != self.settings.method.lower():
            method = self._create_method(settings)
        if any(getattr(settings, name) != getattr(self.settings, name) for name in changes):
            self._plan = self._build_plan(settings, method)

    def check_disguise(self, settings: Settings) -> None:
        """Raise `InputError` if the disguise of `settings` would zero the current signal."""
        if settings.disguise:
            self._recent_frames.check_disguise(budget := Budget.from_settings(settings))
            if not (self.is_stated or self.profile):
                check_unknown_waveform(self._stated, budget)

    @property
    def settings(self) -> Settings:
        """With all changes so far."""
        return self._plan[0]

    @property
    def budget(self) -> Budget:
        """The limits in force, with the method's defaults."""
        return self._plan[1].budget

    @property
    def method(self) -> str:
        """The method's name. In real time, `auto` is whichever the last frames got."""
        if self.settings.disguise:
            return "disguise"
        is_unrefined = (
            self.settings.method.lower() == "auto" and self.pacer and not self.pacer.step_count
        )
        return "feedforward" if is_unrefined else resolve_method_name(self.settings.method)

    @property
    def offset_networks(self) -> nn.ModuleDict | None:
        """The feed-forward file's offset networks, if the method and the budget use them."""
        method, budget = self._plan[1].method, self.budget
        are_used = budget.uses_symbol_offsets and not budget.disguise
        return method.offset_networks if isinstance(method, Feedforward) and are_used else None

    @property
    def is_stated(self) -> bool:
        """Whether the user has given a profile or a modulation."""
        return bool(self.settings.profile or self.modulation)

    @property
    def _end_offset(self) -> int:
        return self._buffer.end_offset

    @property
    def held(self) -> int:
        """The number of samples that have been pushed and not yet released."""
        return self._buffer.end_offset - self._buffer.released_offset

    @property
    def delay(self) -> int:
        """The most samples that a sample waits for, with the present waveform."""
        return self._tracker.get_framing(self._plan[1].method.framing).latency

    @property
    def batch_samples(self) -> int:
        """The size of push at which it is fastest."""
        method = Feedforward if self.settings.disguise else self._plan[1].method
        return method.batch_samples * self._batch_factor

    @property
    def waveform(self) -> WaveformModel:
        """That of the last frames."""
        return self._tracker.waveform

    @property
    def main_waveform(self) -> WaveformModel:
        """That of most of the airtime so far."""
        leaders = self.meter.airtime_by_waveform.most_common(1)
        return leaders[0][0] if leaders else self.waveform

    @property
    def profile(self) -> Profile | None:
        """The main detected profile so far, with every constellation seen on it."""
        detected = (
            each
            for each, _ in self.meter.airtime_by_waveform.most_common()
            if isinstance(each, Profile)
        )
        main = next(detected, None)
        return main and self._tracker.complete_profile(main)

    @property
    def band(self) -> Band:
        """The stated band, else that of the last frames."""
        return self.budget.band or self._tracker.band

    def push(self, samples: npt.ArrayLike, marks: Sequence[Mark] = ()) -> Samples:
        """Take in samples and their marks, and return all shielded samples that are ready."""
        self._buffer.add_samples(self._check_samples(samples, marks), marks)
        return self._release_samples()

    def _check_marks(self, marks: Sequence[Mark], pushed_count: int) -> None:
        """Raise `InputError` unless all `marks` lie on the next `pushed_count` samples."""
        first = self._end_offset
        for mark in marks:
            if not first <= mark.offset < first + pushed_count:
                raise InputError(
                    f"Mark.offset={mark.offset} is outside the pushed sample range "
                    f"[{first}, {first + pushed_count})"
                )

    def _check_samples(self, samples: npt.ArrayLike, marks: Sequence[Mark]) -> Samples:
        """Return the next `samples` of the stream, with zeros for those that are not finite."""
        stream, first = np.asarray(samples, np.complex64, "C"), self._end_offset
        if stream.ndim != 1:
            raise InputError(f"a stream has one dimension, not the shape {stream.shape}")
        self._check_marks(marks, len(stream))
        # A sum is several times faster than a test of each sample.
        if not np.isfinite(np.einsum("i->", stream.view(np.float32))):
            is_finite = np.isfinite(stream)
            self._nonfinite_offsets = np.r_[
                self._nonfinite_offsets, first + np.flatnonzero(~is_finite)
            ]
            self.nonfinite_count += int(np.count_nonzero(~is_finite))
            stream = np.where(is_finite, stream, np.complex64(0))
        return stream

    def flush(self) -> Samples:
        """End the burst here, and return all samples that are still held."""
        self._buffer.detector.close_burst()
        return self._release_samples()

    def shield(self, samples: Samples, modulations: Sequence[str] | None = None) -> Samples:
        """Shield a whole stream, or rows that are bursts with one of `modulations` each."""
        if not samples.size:
            return samples.copy()
        stream, burst_len = self._join_bursts(samples)
        starts = range(0, len(stream), burst_len)
        return self.shield_bursts(stream, starts, modulations).reshape(samples.shape)

    def shield_bursts(
        self, stream: Samples, starts: Sequence[int], modulations: Sequence[str] | None = None
    ) -> Samples:
        """Shield whole, non-empty bursts that begin at the indices `starts` of `stream`.

        After an error, none of their samples remain to spoil the next call.
        """
        names: Sequence[str | None] = modulations or [None] * len(starts)
        first = self._end_offset
        marks = [
            Mark(first + start, name, starts_burst=True)
            for start, name in zip(starts, names, strict=True)
        ]
        marks.append(Mark(first + len(stream) - 1, ends_burst=True))
        try:
            return self.push(stream, marks)
        finally:
            self._discard_samples()

    def _join_bursts(self, samples: Samples) -> tuple[Samples, int]:
        """Return the argument of `shield` as a stream, and the length of its bursts."""
        return samples.ravel(), samples.shape[-1]

    def _discard_samples(self) -> None:
        self._buffer.detector.close_burst()
        self._buffer.release_until(self._buffer.end_offset)
        self._tracker.cancel_search()
        self._nonfinite_offsets = self._nonfinite_offsets[:0]

    @torch.inference_mode(False)
    @torch.no_grad()
    def _release_samples(self) -> Samples:
        """Return all samples whose windows are complete. What no frame covers is silence."""
        first, output = self._buffer.released_offset, np.empty(self.held, np.complex64)
        perturber, is_enabled, start_time = self._plan[1], self.enabled, time.perf_counter()
        request = Request(
            perturber.method.framing, perturber.budget, self.batch_samples, perturber.get_program
        )
        filled_len = 0
        while segment := self._tracker.take_segment(request):
            rows, runs = segment.rows, segment.rows.runs
            start, duration = runs[0].start - first, runs[-1].stop - runs[0].start
            if self.pacer:
                self.pacer.start_batch(duration, len(rows))
            shape = len(rows), rows.framing.frame_len
            is_contiguous = len(runs) == 1 and duration == shape[0] * shape[1]
            span = output[start : start + duration]
            frames = span.reshape(shape) if is_contiguous else np.empty(shape, np.complex64)
            self._shield_segment(
                segment, perturber if is_enabled else None, torch.from_numpy(frames)
            )
            output[filled_len:start], filled_len = 0, start + duration
            if not is_contiguous:
                rows.scatter_frames(frames, span)
            if self._sampler:
                clean = self._buffer.read_samples(runs[0].start, runs[-1].stop)
                protection = Protection(perturber.budget, type(perturber.method))
                self._sampler.add_segment(segment, clean, span, protection if is_enabled else None)
            if self.pacer:
                now = time.perf_counter()
                self.pacer.record_batch_duration(duration, now - start_time)
                start_time = now
        output[filled_len : self._buffer.released_offset - first] = 0
        released_count = self._nonfinite_offsets.searchsorted(self._buffer.released_offset)
        output[self._nonfinite_offsets[:released_count] - first] = 0
        self._nonfinite_offsets = self._nonfinite_offsets[released_count:]
        return output[: self._buffer.released_offset - first]

    def _shield_segment(
        self, segment: Segment, perturber: Perturber | None, frames: Tensor
    ) -> None:
        """Write the samples to send into the `(rows, frame_len)` `frames`."""
        rows, clean = segment.rows, segment.frames
        self._recent_frames.add_segment(segment)
        clean_peak, clean_norm = compute_frame_peak(clean), compute_frame_norm(clean)
        energies = clean_norm[:, 0].square().numpy()
        self.meter.add_input(segment.waveform, rows.lengths, energies, float(clean_peak.max()))
        if not perturber:
            self._overlap_add = OverlapAdd()
            frames.copy_(clean)
            return
        limit = compute_peak_limit(clean_peak)
        result = perturber.perturb_segment(segment, clean_peak, limit)
        is_refused = result.flags.get("refused")
        if is_refused is not None and is_refused.any():
            if not self._is_real_time:
                raise InputError(result.refusal)
            self.refusal = result.refusal
        continues = torch.from_numpy(~rows.starts_burst)[:, None]
        added = self._overlap_add.join_rows(
            result.samples, rows.framing, continues, segment.handover
        )
        if perturber.budget.psr_db is not None:
            added = limit_frame_psr(added, clean_norm, perturber.budget.psr_db)
        spent = compute_frame_norm(added)[:, 0].square().numpy()
        self.meter.add_output(rows.lengths, spent, result.loss_db, result.flags)
        torch.add(clean, added, out=frames)
        if is_refused is not None:
            frames[is_refused] = 0
        # A row also holds the tail of the one before, which for the first had a limit of its own.
        may_exceed = np.broadcast_to(result.may_exceed_limit, len(rows))
        checked = np.flatnonzero(may_exceed | np.append(True, may_exceed[:-1]))
        frames[checked] = clip_components(frames[checked], limit[checked])
