"""Measurement of one link study case: one method, one signal set and one channel."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...models.classifier import Classifier
from ...protection.settings import Settings
from ...signals.band import Band
from ...signals.channels import make_torch_rng
from ...signals.link import InterceptLink
from ...signals.modulations import Waveform
from ...signals.pulses import HALF_SPAN_SYMBOLS
from ...signals.symbol_space import SymbolSpace
from ..costs import Costs, measure_costs
from ..receiver import (
    SimulatedLink,
    apply_matched_filter,
    measure_bit_error_rate,
    measure_receiver_costs,
)
from ..scores import Predictions, find_majority_label, score_predictions
from ..transmissions import Transmission

Row = dict[str, Any]
_MIN_FRAME_COUNT = 32


@dataclass(frozen=True, eq=False)
class SignalSet:
    """The `transmissions` to classify, and the `reference` on which costs are measured.

    `waveform` is set if the reference is the study's generated 16QAM, and `receiver` if the
    reference belongs to a link. `sps` and `rolloff` are the true values, which the Shield is not
    given.
    """

    name: str
    transmissions: Sequence[Transmission]
    reference: Transmission
    waveform: Waveform | None = None
    receiver: SimulatedLink | None = None
    sps: int = 0
    rolloff: float = 0.0  # 0 unless all are linear, with root-raised-cosine pulses


@dataclass(frozen=True)
class StudyCase:
    """One measurement's parameters. `sweep` names its table. The fields become report keys."""

    sweep: str
    signals: SignalSet
    method: str
    max_loss_db: float | None = None
    psr_db: float | None = None
    disguise: str | None = None
    channel: str = "awgn"
    snr_db: float = 18.0
    transparent: bool = False
    packet_symbols: int | None = None
    matched_filter: bool = False  # the eavesdropper knows the pulse
    symbol_timing: bool = False  # it also recovers timing, and projects onto the symbols

    @property
    def link(self) -> InterceptLink:
        """The eavesdropper's link. Each transmission supplies the brick-wall filter's band."""
        return InterceptLink(self.channel, self.snr_db)


def _measure_transmission_costs(
    clean: Transmission, shielded: Transmission, settings: Settings
) -> Costs:
    return measure_costs(clean.samples, shielded.samples, settings)


class LinkStudy:
    """Measures cases under the base `settings`, and caches shielded signals, labels and costs."""

    def __init__(self, settings: Settings, max_frame_count: int) -> None:
        self._settings, self._max_frame_count = settings, max_frame_count
        self._apply_shield = cache(Transmission.apply_shield)
        self._measure_costs = cache(_measure_transmission_costs)
        self._label_cache: dict[tuple[object, ...], list[str]] = {}
        self._receiver_cost_cache: dict[Transmission, Row] = {}
        self._case_cost_cache: dict[StudyCase, Row] = {}

    def get_settings(self, case: StudyCase) -> Settings:
        """Return the base settings with the method and budget of `case`."""
        overrides = {
            name: vars(case)[name] for name in ("method", "max_loss_db", "psr_db", "disguise")
        }
        settings = replace(self._settings, **overrides, seed=self._settings.repeatable_seed)
        if not case.transparent:
            return settings
        return replace(settings, transparent=True, sps=case.signals.sps)

    def measure_case(
        self, case: StudyCase, name: str, clean_model: Classifier, shielded_model: Classifier
    ) -> Row:
        """Return the report row of `case` for the eavesdropper `name`.

        `clean_model` classifies the clean signals and `shielded_model` the shielded ones.
        """
        clean, shielded = [], []
        # A model may support only some of the classes.
        supported = [
            entry
            for entry in case.signals.transmissions
            if clean_model.find_class_index(entry.modulation) is not None
        ]
        for transmission in supported or case.signals.transmissions:
            clean_labels = self._classify_transmission(clean_model, transmission, case)
            true_label = transmission.modulation or find_majority_label(clean_labels)
            clean.append(Predictions(true_label, clean_labels))
            shielded_labels = self._classify_transmission(
                shielded_model, self._get_shielded(transmission, case), case
            )
            shielded.append(Predictions(true_label, shielded_labels))
        if case not in self._case_cost_cache:
            self._case_cost_cache[case] = self._measure_case_costs(case)
        header = {**vars(case), "signals": case.signals.name, "eavesdropper": name}
        header["says"] = find_majority_label(
            [label for predictions in shielded for label in predictions.labels]
        )
        return {**header, **score_predictions(clean, shielded), "cost": self._case_cost_cache[case]}

    def _get_shielded(self, transmission: Transmission, case: StudyCase) -> Transmission:
        packet_len = case.packet_symbols and case.packet_symbols * case.signals.sps
        return self._apply_shield(transmission, self.get_settings(case), packet_len)

    def _classify_transmission(
        self, model: Classifier, transmission: Transmission, case: StudyCase
    ) -> list[str]:
        key = model, transmission, case.link, case.matched_filter, case.symbol_timing
        if key not in self._label_cache:
            self._label_cache[key] = model.names(
                self._get_classifier_input(transmission, case, model.frame_len)
            )
        return self._label_cache[key]

    def _get_classifier_input(
        self, transmission: Transmission, case: StudyCase, frame_len: int
    ) -> Tensor:
        """Return the classifier's input. Clean and shielded share offsets, fading and noise."""
        seed = self._settings.repeatable_seed + sum((transmission.modulation or "").encode()) * 1000
        sps, rolloff = case.signals.sps, case.signals.rolloff

        def sample_frames(length: int) -> Tensor:
            # A short recording is sampled repeatedly, at other offsets and with other noise.
            frame_count = min(
                max(transmission.frame_count, _MIN_FRAME_COUNT), self._max_frame_count
            )
            return transmission.intercept_frames(
                case.link, frame_count, length, make_torch_rng(seed)
            )

        if case.symbol_timing:
            symbols = SymbolSpace(frames := sample_frames(frame_len), sps, rolloff, Band())
            return torch.fft.ifft(symbols.project_spectra(torch.fft.fft(frames)))
        if case.matched_filter:
            padded_frames = sample_frames(frame_len + 2 * HALF_SPAN_SYMBOLS * sps).numpy()
            return torch.from_numpy(
                apply_matched_filter(padded_frames, sps, rolloff).astype(np.complex64)
            )
        return sample_frames(frame_len)

    def _measure_case_costs(self, case: StudyCase) -> Row:
        """Return the reference's costs, and the mean predicted loss over all transmissions."""
        signals, settings = case.signals, self.get_settings(case)
        clean, shielded = signals.reference, self._get_shielded(signals.reference, case)
        costs = asdict(self._measure_costs(clean, shielded, settings))
        losses_by_modulation = [
            (
                transmission.modulation,
                self._measure_costs(
                    transmission, self._get_shielded(transmission, case), settings
                ).loss_db,
            )
            for transmission in signals.transmissions
        ]
        losses_db = [loss_db for _, loss_db in losses_by_modulation if loss_db is not None]
        costs["mean_loss_db"] = fmean(losses_db) if losses_db else None
        costs["unread"] = [
            name or signals.name for name, loss_db in losses_by_modulation if loss_db is None
        ]
        for name, transmission in (("clean_bit_error_rate", clean), ("bit_error_rate", shielded)):
            costs[name] = signals.waveform and measure_bit_error_rate(
                clean.samples, transmission.samples, signals.waveform, case.snr_db
            )
        if signals.receiver and shielded not in self._receiver_cost_cache:
            self._receiver_cost_cache[shielded] = measure_receiver_costs(
                signals.receiver, shielded.samples
            )
        return costs | self._receiver_cost_cache.get(shielded, {})
