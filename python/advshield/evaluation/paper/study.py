"""The paper's protocol: a received frame is perturbed, filtered and classified, all aligned."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor
from tqdm import tqdm

from ...errors import InputError
from ...files.datasets.dataset import TEST, Dataset, sample_rows
from ...models.classifier import Classifier
from ...protection.engine import Engine
from ...protection.settings import Settings
from ...signals.band import Band
from ...signals.filter_design import FILTERS
from ...signals.filters import apply_circular_filter
from ...signals.power import scale_to_energy, scale_to_unit_peak, scale_to_unit_power
from ..accuracy import match_labels
from ..labels import is_measurable
from ..scores import compute_wilson_interval
from . import metrics

Row = dict[str, Any]
PAPER_METHODS = ("fgsm", "pgd", "cw", "mpa", "dc-pgd")
ADDITIONAL_METHODS = ("noise", "feedforward", "dc-pgd-link", "dc-pgd-aligned")
BANDWIDTH_FACTORS = (1, 145 / 135, 155 / 135)
MIN_MASK_FRACTION = 0.75  # the smallest that brings the fool rate within 10 points of PGD's
WIDER_MASK = f"dc-pgd, min_mask_share {MIN_MASK_FRACTION}"
ABLATIONS = ("frequency constraint alone", "mask alone")
PSRS_DB, QUICK_PSRS_DB = (-30, -25, -20, -15, -10), (-10,)
_SWEPT_FRAMES = 260
CAUSAL_SUFFIX = ", causal"  # on a filter kind; without it, filtering is zero-phase


@dataclass(frozen=True)
class ReceivedFrames:
    """Unit-power `(frames, samples)` frames, and the true class of each."""

    frames: Tensor
    true_labels: Sequence[str]

    @classmethod
    def sample_dataset(
        cls, dataset: Dataset, model: Classifier, snr_db: float, frame_count: int, seed: int
    ) -> "ReceivedFrames":
        """Sample `frame_count` test frames at `snr_db`, from the classes that `model` supports."""
        if dataset.frame_len < model.frame_len:
            raise InputError(
                f"{dataset.name} has frames of {dataset.frame_len} samples, and the model takes "
                f"{model.frame_len}; train one with `advshield train --dataset`"
            )
        is_known_class = np.array(
            [model.find_class_index(name) is not None for name in dataset.classes]
        )
        rows = dataset.select_rows(TEST)
        rows = rows[
            is_known_class[dataset.labels[rows]] & ~(np.abs(dataset.snrs_db[rows] - snr_db) > 0.5)
        ]
        if not len(rows):
            raise InputError(
                f"{dataset.name} has no test frame at {snr_db:g} dB SNR of a class that the model "
                "has; check --snr and the class names"
            )
        rows = sample_rows(rows, frame_count, seed)
        frames = np.concatenate(
            [batch[:, : model.frame_len] for batch in dataset.iterate_frames(rows)]
        )
        true_labels = [
            model.resolve_class_name(dataset.classes[label]) for label in dataset.labels[rows]
        ]
        return cls(
            scale_to_unit_power(scale_to_unit_peak(torch.from_numpy(frames))[0]), true_labels
        )


def _summarise_rate(flags: npt.NDArray[np.bool_], is_scorable: bool = True) -> Row | None:
    """Return the mean of `flags` with its 95% interval, or `None` if it cannot be scored."""
    if not (is_scorable and len(flags)):
        return None
    return {
        "rate": float(flags.mean()),
        "interval": compute_wilson_interval(int(flags.sum()), len(flags)),
    }


class PaperStudy:
    """The paper's experiments. `settings` gives the attacked model, the PSR and the filter band."""

    def __init__(self, received: ReceivedFrames, settings: Settings) -> None:
        self.received, self.settings = received, settings
        self.band = settings.band or Band()
        self.perturbations: dict[str, Tensor] = {}
        self._clean_labels: dict[tuple[object, ...], list[str]] = {}

    def compute_perturbations(self, names: Sequence[str]) -> None:
        """Run each method or ablation in `names`, and scale its result to the PSR per frame."""
        clean, settings = self.received.frames, self.settings
        frequency_only, mask_only = ABLATIONS
        variants = {
            frequency_only: replace(settings, method="dc-pgd", mask_threshold=0),
            WIDER_MASK: replace(settings, method="dc-pgd", min_mask_share=MIN_MASK_FRACTION),
            mask_only: replace(settings, method="dc-pgd", bandwidth=settings.samp_rate, offset=0),
        }
        for name in (progress := tqdm(names, unit="method", leave=False)):
            progress.set_description(name)
            engine = Engine(variants.get(name) or replace(settings, method=name))
            # At a power of 100 every frame exceeds full scale, which disables the peak limit.
            shielded = torch.from_numpy(
                engine.shield(10 * clean.numpy(), self.received.true_labels)
            )
            frame_energy = clean.shape[1] * 10 ** (cast(float, settings.psr_db) / 10)
            self.perturbations[name] = scale_to_energy(shielded - 10 * clean, frame_energy)

    def _classify_filtered(
        self, model: Classifier, frames: Tensor, filter_kind: str | None, band: Band
    ) -> list[str]:
        if filter_kind:
            name = filter_kind.removesuffix(CAUSAL_SUFFIX)
            frames = apply_circular_filter(frames, name, band, zero_phase=name == filter_kind)
        return model.names(frames[:, : model.frame_len])

    def _get_clean_labels(
        self, model: Classifier, filter_kind: str | None, band: Band
    ) -> list[str]:
        if (key := (model, filter_kind, band)) not in self._clean_labels:
            self._clean_labels[key] = self._classify_filtered(
                model, self.received.frames, filter_kind, band
            )
        return self._clean_labels[key]

    def match_clean_labels(
        self, model: Classifier, filter_kind: str | None, band: Band
    ) -> npt.NDArray[np.bool_]:
        """Return whether each clean frame is classified correctly, for classes `model` supports."""
        true_labels = self.received.true_labels
        is_known_class = [model.find_class_index(label) is not None for label in true_labels]
        return match_labels(self._get_clean_labels(model, filter_kind, band), true_labels)[
            is_known_class
        ]

    def measure_fool_rate(
        self, model: Classifier, name: str, filter_kind: str | None, band: Band
    ) -> Row | None:
        """Return the fool rate of method `name`, or `None` if the clean accuracy is below 50%."""
        clean_labels = self._get_clean_labels(model, filter_kind, band)
        perturbed_labels = self._classify_filtered(
            model, self.received.frames + self.perturbations[name], filter_kind, band
        )
        is_correct = self.match_clean_labels(model, filter_kind, band)
        is_scorable = bool(len(is_correct)) and is_measurable(float(is_correct.mean()))
        return _summarise_rate(
            metrics.compute_fooled_mask(self.received.true_labels, clean_labels, perturbed_labels),
            is_scorable,
        )

    def measure_method(self, model: Classifier, name: str) -> Row:
        """Return the row of Table I for method `name`."""
        clean, perturbation = self.received.frames, self.perturbations[name]
        unfiltered, filtered = (
            self.measure_fool_rate(model, name, filter_kind, self.band)
            for filter_kind in (None, "fft")
        )
        return {
            "method": name,
            "fool_rate": unfiltered,
            "filtered_fool_rate": filtered,
            "delta_fool_rate": unfiltered
            and filtered
            and metrics.compute_delta_fool_rate(unfiltered["rate"], filtered["rate"]),
            "psr_db": metrics.compute_psr_db(clean, perturbation),
            "nb_psr_db": metrics.compute_nb_psr_db(clean, perturbation, self.band),
            "delta_psr_db": metrics.compute_delta_psr_db(clean, perturbation, self.band),
        }

    def measure_clean_accuracies(self, models: Mapping[str, Classifier]) -> list[Row]:
        """Return each model's accuracy on the clean frames, unfiltered and filtered."""
        return [
            {
                "model": name,
                "accuracy": _summarise_rate(self.match_clean_labels(model, None, self.band)),
                "filtered_accuracy": _summarise_rate(
                    self.match_clean_labels(model, "fft", self.band)
                ),
            }
            for name, model in models.items()
        ]

    def sweep_psr(
        self, model: Classifier, names: Sequence[str], psrs_db: Sequence[float]
    ) -> list[Row]:
        """Return the fool rate after the brick-wall filter at each PSR, on a subset of frames."""
        subset = slice(None, None, -(-len(self.received.true_labels) // _SWEPT_FRAMES))
        received, rows = (
            ReceivedFrames(self.received.frames[subset], self.received.true_labels[subset]),
            [],
        )
        for psr_db in sorted({*psrs_db, cast(float, self.settings.psr_db)}):
            study = PaperStudy(received, replace(self.settings, psr_db=psr_db))
            if psr_db == self.settings.psr_db:
                study.perturbations = {name: self.perturbations[name][subset] for name in names}
            else:
                study.compute_perturbations(names)
            for name in names:
                rate = study.measure_fool_rate(model, name, "fft", self.band)
                rows.append({"method": name, "psr_db": psr_db, "fool_rate": rate})
        return rows

    def _sweep_filters(self, model: Classifier) -> list[Row]:
        """Return the rows of Table II: DC-PGD's fool rate for each filter kind and bandwidth."""
        bands = [
            Band(min(self.band.width * factor, 0.99), self.band.centre)
            for factor in BANDWIDTH_FACTORS
        ]
        return [
            {
                "filter": filter_kind,
                "bandwidth": round(band.width * (self.settings.samp_rate or 1), 6),
                "fool_rate": self.measure_fool_rate(model, "dc-pgd", filter_kind, band),
            }
            for filter_kind in (
                *FILTERS,
                *(filter_kind + CAUSAL_SUFFIX for filter_kind in FILTERS if filter_kind != "fft"),
            )
            for band in bands
        ]

    def measure_tables(
        self, models: Mapping[str, Classifier], methods: Sequence[str], psrs_db: Sequence[float]
    ) -> Row:
        """Run the whole study and return its tables. The first of `models` is the attacked one."""
        (_, target), *transfer_models = models.items()
        has_dc_pgd = "dc-pgd" in methods
        ablations = (*ABLATIONS, "dc-pgd", WIDER_MASK) if has_dc_pgd else ()
        self.compute_perturbations(list(dict.fromkeys([*methods, *ablations])))
        return {
            "table_1": [self.measure_method(target, name) for name in methods],
            "table_2": self._sweep_filters(target) if has_dc_pgd else [],
            "ablation": [self.measure_method(target, name) for name in ablations],
            "over_psr": self.sweep_psr(target, [*methods, *ablations[-1:]], psrs_db),
            "transfer": {
                name: [self.measure_method(model, method) for method in methods]
                for name, model in transfer_models
            },
        }
