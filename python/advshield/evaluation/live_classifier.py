"""Streaming classification for the AMC Sink: squelch, tuning, inference and averaging."""

from collections import deque
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from ..errors import check_range
from ..models.classifier import Classifier
from ..signals import Samples
from ..signals.band_tracker import BandTracker
from ..signals.occupancy import PERIODOGRAM_LEN
from ..signals.squelch import has_gap, is_white_noise
from ..signals.tuning import Tuning
from .labels import NO_SIGNAL, UNKNOWN


@dataclass(frozen=True, kw_only=True)
class LiveSettings:
    """The AMC Sink's parameters. See docs/blocks.md."""

    squelch_db: float = -np.inf
    min_confidence: float = 0.0
    average: int = 1
    tune: bool = False
    remove_dc: bool = False

    def __post_init__(self) -> None:
        check_range("squelch_db", self.squelch_db, -np.inf, 300)
        check_range("min_confidence", self.min_confidence, 0, 1)
        check_range("average", self.average, 1, 4096)


class LiveClassifier:
    """Classifies consecutive frames of `input_frame_len` input samples."""

    def __init__(self, classifier: Classifier, settings: LiveSettings, max_span: int) -> None:
        self._classifier, self._settings, self._tracker = classifier, settings, BandTracker()
        self._recent_probabilities: deque[npt.NDArray[np.float32]] = deque(
            maxlen=int(settings.average)
        )
        self._max_span = max_span

    @property
    def input_frame_len(self) -> int:
        """Input samples per frame: the model's `frame_len` times the decimation of `tune`."""
        return self._classifier.frame_len * self._tuning.decimation

    @property
    def _tuning(self) -> Tuning:
        tuning = Tuning.from_band(self._tracker.band.add_guard_band())
        return tuning.limit_decimation(self._max_span, self._classifier.frame_len)

    @property
    def max_batch_samples(self) -> int | None:
        """The most samples to classify per band estimate, or `None` without `tune`."""
        return max(self.input_frame_len, PERIODOGRAM_LEN) if self._settings.tune else None

    def update_band(self, samples: Samples) -> None:
        """With `tune`, update the band estimate. This may change `input_frame_len`."""
        if self._settings.tune and np.isfinite(latest := samples[-PERIODOGRAM_LEN:]).all():
            self._tracker.update_psd(latest - latest.mean())  # DC would bias the band estimate

    def reset_average(self) -> None:
        """Clear the moving average of class probabilities."""
        self._recent_probabilities.clear()

    @staticmethod
    def find_valid_rows(frames: Samples) -> npt.NDArray[np.intp]:
        """Return the indices of `frames` that are finite and contain no burst edge."""
        finite_rows = np.flatnonzero(np.isfinite(frames).all(1))
        return finite_rows[~has_gap(frames[finite_rows])] if len(finite_rows) else finite_rows

    def classify_frames(self, frames: Samples) -> list[tuple[str, float]]:
        """Return `(label, confidence)` for each row of `frames`, which must all be valid."""
        if self._settings.remove_dc:
            frames = frames - frames.mean(1, keepdims=True)
        is_squelched = is_white_noise(frames)
        if self._settings.squelch_db > -np.inf:
            is_squelched |= np.mean(np.abs(frames) ** 2, 1) < 10 ** (self._settings.squelch_db / 10)
        active_frames = frames[~is_squelched]
        if self._settings.tune and len(active_frames):
            active_frames = self._tuning(active_frames)
        scores = iter(
            self._classifier.probabilities(active_frames).numpy() if len(active_frames) else ()
        )
        return [
            self._decide_label(None if is_silent else next(scores)) for is_silent in is_squelched
        ]

    def _decide_label(self, probabilities: npt.NDArray[np.float32] | None) -> tuple[str, float]:
        """Add `probabilities` to the moving average and return its label. `None` resets it."""
        if probabilities is None:
            self.reset_average()
            return NO_SIGNAL, 1.0
        self._recent_probabilities.append(probabilities)
        mean = np.add.reduce(list(self._recent_probabilities)) / len(self._recent_probabilities)
        best_index = int(mean.argmax())
        is_confident = mean[best_index] >= self._settings.min_confidence
        return self._classifier.classes[best_index] if is_confident else UNKNOWN, float(
            mean[best_index]
        )
