"""The AMC Sink block: an eavesdropper's automatic modulation classifier."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pmt

from ..errors import check_positive
from ..evaluation.labels import LabelCounter
from ..evaluation.live_classifier import LiveClassifier, LiveSettings
from ..files.label_log import LabelLog, open_label_log
from ..models import DEFAULT_MODEL
from ..models.classifier import MAX_BATCH_SAMPLES, Classifier, load_labelling_model
from ..signals import PAPER_SAMP_RATE, Samples
from .base import STREAM, Batching
from .display.rows import Rows, format_label_rows
from .recent_accuracy import RecentAccuracy, format_state_accuracies
from .runtime.torch_threads import ComputingBlock
from .stream_tags.frame_metadata import FrameMetadataTracker

_LABELS_PORT = "labels"
_LABELS_PORT_SYMBOL = pmt.intern(_LABELS_PORT)
# With `keep_up`: the samples classified per call, and the input buffer that fills meanwhile.
_KEEP_UP_MAX_SAMPLES, _KEEP_UP_BUFFER_LEN = 1 << 15, 1 << 22


class _AmcSinkCore(ComputingBlock):
    """Splits the input into frames, classifies them and publishes the labels."""

    def __init__(
        self,
        classifier: LiveClassifier,
        metadata_tracker: FrameMetadataTracker,
        label_log: LabelLog | None,
        keep_up: bool,
    ) -> None:
        super().__init__("amc_sink", STREAM, None)
        self.message_port_register_out(_LABELS_PORT_SYMBOL)
        self.tally, self.skipped, self.label = LabelCounter(), 0, ""
        self.tally_by_shield_state: defaultdict[bool | None, LabelCounter] = defaultdict(
            LabelCounter
        )
        self.recent_accuracy, self.latest_entry = RecentAccuracy(), dict[str, Any]()
        self._classifier, self._metadata_tracker = classifier, metadata_tracker
        self._label_log, self._keep_up = label_log, keep_up

    def forecast(self, output_count: int, input_port_count: int) -> list[int]:
        return [self._classifier.input_frame_len]

    def process(self, samples: Samples) -> int:
        if not self._keep_up:
            samples = samples[: self._classifier.max_batch_samples or 2 * MAX_BATCH_SAMPLES]
        self._classifier.update_band(samples)
        frame_span, start_offset = self._classifier.input_frame_len, self.consumed_count
        tags = self.get_next_tags(len(samples))
        # After an overflow, the framing restarts at the radio's rx_time tag.
        overflow_indices = [tag.offset - start_offset for tag in tags if str(tag.key) == "rx_time"]
        overflow_index = min((offset for offset in overflow_indices if offset), default=None)
        frame_count = (overflow_index or len(samples)) // frame_span
        used_sample_count = overflow_index or frame_count * frame_span
        entries = self._metadata_tracker.describe_frames(
            tags,
            range(start_offset, start_offset + frame_count * frame_span, frame_span),
            start_offset + used_sample_count,
        )
        skipped_frame_count = (
            max(frame_count - max(_KEEP_UP_MAX_SAMPLES // frame_span, 1), 0) if self._keep_up else 0
        )
        self.skipped += skipped_frame_count
        frames = samples[: frame_count * frame_span].reshape(-1, frame_span)
        self._classify_frames(frames[skipped_frame_count:], entries[skipped_frame_count:])
        if overflow_index:
            self._classifier.reset_average()
        self.take(used_sample_count)
        return 0

    def _classify_frames(self, frames: Samples, entries: list[dict[str, Any]]) -> None:
        """Label each valid row of `frames`, then count, publish and log its dict in `entries`."""
        valid_indices = self._classifier.find_valid_rows(frames)
        if not len(valid_indices):
            return
        entries, frames = (
            [entries[index] for index in valid_indices],
            frames[valid_indices] if len(valid_indices) < len(frames) else frames,
        )
        has_subscribers = not pmt.is_null(self.message_subscribers(_LABELS_PORT_SYMBOL))
        for entry, prediction in zip(
            entries, self._classifier.classify_frames(frames), strict=True
        ):
            self.label, entry["confidence"] = prediction
            entry["label"], tally = self.label, self.tally_by_shield_state[entry.get("shield")]
            for target_tally in (self.tally, tally):
                target_tally.add_label(self.label, entry.get("truth"))
            if "truth" in entry and tally.accuracy is not None:
                entry["accuracy"] = tally.accuracy
            self.recent_accuracy.add_entry(entry)
            if has_subscribers:
                self.message_port_pub(_LABELS_PORT_SYMBOL, pmt.to_pmt(entry))
        self.latest_entry = entries[-1]
        if self._label_log:
            self._label_log.add_entries(entries)

    def stop(self) -> bool:
        if self.tally.pair_counts:
            self.log.info(self.tally.format_summary())
        try:
            if self._label_log:
                self._label_log.save_entries(self._metadata_tracker.samp_rate)
        except (OSError, ValueError) as error:
            self.error = error
            self.log.error(f"could not write the log: {error}")
        return super().stop()


class amc_sink(Batching):
    """Classifies each complete frame and publishes a dictionary on the message port `labels`.

    Frames that contain a run of zeros or non-finite samples are skipped. `tally` counts the labels.
    With `keep_up`, a backlog is dropped except for its newest frames, so that a radio does not
    overflow. The other parameters are those of `LiveSettings`.
    """

    def __init__(
        self,
        model: str | Path | Classifier = DEFAULT_MODEL,
        device: str = "auto",
        *,
        modulation: str | None = None,
        keep_up: bool = False,
        log: str | Path = "",
        samp_rate: float = PAPER_SAMP_RATE,
        **settings: Any,
    ) -> None:
        check_positive("samp_rate", samp_rate)
        live_settings = LiveSettings(**settings)
        classifier = load_labelling_model(model, device)
        classifier.probabilities(np.ones((1, classifier.frame_len), np.complex64))  # warm-up
        core = _AmcSinkCore(
            LiveClassifier(classifier, live_settings, MAX_BATCH_SAMPLES),
            FrameMetadataTracker(
                classifier.resolve_class_name(modulation) if modulation else None, samp_rate
            ),
            open_label_log(Path(log)) if log else None,
            keep_up,
        )
        super().__init__(
            core, _KEEP_UP_BUFFER_LEN if keep_up else 5 * MAX_BATCH_SAMPLES, _LABELS_PORT
        )
        self.tally = core.tally

    @property
    def skipped(self) -> int:
        """The number of frames dropped because of `keep_up`."""
        return self.core.skipped

    def label(self) -> str:
        """Return the most recent label."""
        return self.core.label

    def accuracy(self, shield: bool | None = None) -> float | None:
        """Return the accuracy over all frames, or over those whose `shield` tag equals `shield`."""
        return (self.tally if shield is None else self.core.tally_by_shield_state[shield]).accuracy

    def scores(self) -> str:
        """Format the accuracy with the Shield off and on, for a GUI label."""
        return format_state_accuracies({state: self.accuracy(state) for state in (False, True)})

    def create_display(self, title: str = "AMC Sink") -> Any:
        """Return a Qt widget with the latest label, its confidence and the recent accuracy."""
        from .display.panel import Panel

        return Panel(title, self._format_rows)

    def _format_rows(self) -> Rows:
        core, frame_count = self.core, self.tally.labels.total()
        return format_label_rows(core.latest_entry, frame_count, core.recent_accuracy, core.error)
