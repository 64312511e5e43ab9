"""Measurement of a whole recording: a survey of its kinds of segment, then a trial of each."""

from dataclasses import dataclass, field

from ...errors import InputError
from ...files.excerpts import iterate_recording_segments, make_no_signal_error
from ...files.recording import Recording
from ...protection.meter import Totals
from ...protection.settings import Settings
from ...signals import FRAME_LEN
from .excerpt_reader import MIN_BURST_LEN
from .kind_study import Eavesdroppers, KindStudy, Trial
from .remedies import Remedies, find_remedies
from .segment_kinds import OTHER_WAVEFORMS, TRANSITIONS, UNEXAMINED, SegmentKind
from .survey import Survey, survey_recording
from .verdicts import EXPOSED_VERDICTS, HIDDEN, combine_verdicts

# Once a kind is known not to be hidden, no more kinds than this are measured.
MAX_MEASURED_KIND_COUNT = 4
_MAX_REMEDY_KIND_COUNT = 2
_TOTAL_FRAME_COUNT, _MIN_KIND_FRAME_COUNT = 64, 16  # of samples to shield
_UNDETECTED_FRAME_COUNT = 24  # each of these excerpts costs waveform searches


@dataclass
class KindResult:
    """A kind's `study`, and its `trial` with the user's settings. `remedies` may not be sought."""

    study: KindStudy
    trial: Trial
    remedies: Remedies | None = None


@dataclass
class RecordingStudy:
    """The `survey`, and the `results` of the measured kinds by descending airtime."""

    survey: Survey
    results: dict[SegmentKind, KindResult] = field(default_factory=dict)

    @property
    def judged_kinds(self) -> list[SegmentKind]:
        """The kinds that the verdict depends on: all but the transitions."""
        return [kind for kind in self.survey.kinds if TRANSITIONS not in kind.conditions]

    @property
    def verdict(self) -> str:
        """The verdict on the whole recording."""
        kinds = self.judged_kinds
        return combine_verdicts(list(map(self.get_verdict, kinds)), [k.airtime for k in kinds])

    def get_verdict(self, kind: SegmentKind) -> str | None:
        """Return the verdict on `kind`, or `None` if it was not measured."""
        return self.results[kind].trial.verdict if kind in self.results else None

    def estimate_totals(self) -> Totals:
        """Return the meter's totals for the whole recording, extrapolated from the excerpts."""
        kinds, sums = self.survey.kinds, vars(Totals())
        measured_airtime = sum(kind.airtime for kind in self.results)
        for kind, result in self.results.items():
            totals = result.trial.totals
            weight = kind.airtime / measured_airtime * self.survey.airtime / (totals.airtime or 1)
            sums = {name: value + weight * vars(totals)[name] for name, value in sums.items()}
        undetected_airtime = sum(kind.airtime for kind in kinds if kind.is_undetected)
        return Totals(**sums | {"undetected_airtime": undetected_airtime})


def _has_signal(recording: Recording, survey: Survey, settings: Settings) -> bool:
    """Return whether `recording` holds more than noise, which the survey may take for a signal."""
    if any(kind.profile for kind in survey.kinds):
        return True
    if 0 < survey.airtime < recording.header.length / 2 or recording.header.row_len < FRAME_LEN:
        return bool(survey.kinds)  # noise is continuous
    segments = iterate_recording_segments(recording, band=settings.band)
    return bool(survey.kinds) and any(segment.bursts for segment in segments)


def _measure_kinds(
    survey: Survey, eavesdroppers: Eavesdroppers, is_exhaustive: bool
) -> RecordingStudy:
    study = RecordingStudy(survey)
    kinds = [k for k in study.judged_kinds if not {OTHER_WAVEFORMS, UNEXAMINED} & {*k.conditions}]
    frame_count = max(_TOTAL_FRAME_COUNT // max(len(kinds), 1), _MIN_KIND_FRAME_COUNT)
    for index, kind in enumerate(kinds):
        is_hidden = all(result.trial.verdict == HIDDEN for result in study.results.values())
        if index < MAX_MEASURED_KIND_COUNT or is_exhaustive or is_hidden or kind.is_undetected:
            count = frame_count if kind.profile else min(frame_count, _UNDETECTED_FRAME_COUNT)
            kind_study = KindStudy(kind, eavesdroppers, count)
            study.results[kind] = KindResult(kind_study, kind_study.run_trial())
    return study


def study_recording(
    recording: Recording, settings: Settings, eavesdroppers: Eavesdroppers, *, is_exhaustive: bool
) -> RecordingStudy:
    """Measure the kinds of segment in `recording`, and seek remedies for the largest exposed ones.

    If none is exposed, the remedies are those of the largest detected kind. With `is_exhaustive`,
    no sample is skipped and every kind is measured.
    """
    if recording.header.length < MIN_BURST_LEN:
        raise InputError(
            f"{recording.files[0]} holds {recording.header.length} samples, and a classifier needs "
            f"at least {MIN_BURST_LEN}; use a longer recording"
        )
    for may_skip in (not is_exhaustive, False):  # "hidden" needs evidence from every sample
        survey = survey_recording(recording, settings, may_skip=may_skip)
        study = _measure_kinds(survey, eavesdroppers, is_exhaustive)
        verdicts = {result.trial.verdict for result in study.results.values()}
        if survey.tracked_fraction == 1 or not survey.kinds or verdicts - {HIDDEN}:
            break
    if not (study.results and _has_signal(recording, survey, settings)):
        raise make_no_signal_error(recording.files[0])
    detected = [r for kind, r in study.results.items() if kind.profile and r.trial.accuracies]
    exposed = [result for result in detected if result.trial.verdict in EXPOSED_VERDICTS]
    for index, result in enumerate(exposed[:_MAX_REMEDY_KIND_COUNT] or detected[:1]):
        result.remedies = find_remedies(result.study, result.trial, is_plotted=not index)
    return study
