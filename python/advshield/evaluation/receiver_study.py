"""The receiver study: predicted and measured loss, with default and with stated settings."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ..models.classifier import Classifier
from ..protection.engine import Engine
from ..protection.settings import Settings
from ..signals.channels import make_torch_rng
from ..signals.link import InterceptLink
from .out_of_band import measure_out_of_band_growth_db
from .receiver import SimulatedLink, measure_receiver_costs
from .scores import Predictions, score_predictions
from .transmissions import Transmission

Row = dict[str, Any]

_FRAME_COUNT = 96


class ReceiverCase(NamedTuple):
    """One receiver under test. `stated` holds the Shield settings that describe it."""

    receiver: str
    modulation: str
    link: SimulatedLink
    stated: Mapping[str, Any]

    @property
    def label(self) -> str:
        """The receiver, the modulation and the samples per symbol, as a row heading."""
        sps = vars(self.link)["sps"]
        return self.receiver + (f", {self.modulation} at {sps} sps" if sps > 1 else "")


def _compute_relative_accuracy(
    model: Classifier, clean: Transmission, shielded: Transmission
) -> float | None:
    """Return shielded over clean accuracy, or `None` if the clean accuracy is below 50%."""
    frames = (
        x.intercept_frames(InterceptLink(), _FRAME_COUNT, model.frame_len, make_torch_rng(0))
        for x in (clean, shielded)
    )
    clean_predictions, shielded_predictions = (
        [Predictions(str(clean.modulation), model.names(x))] for x in frames
    )
    return score_predictions(clean_predictions, shielded_predictions)["accuracy"]["left"]


def measure_receiver(
    case: ReceiverCase, settings: Settings, eavesdroppers: Mapping[str, Classifier]
) -> Row:
    """Return the losses under `settings`, and each eavesdropper's relative accuracy."""
    engine = Engine(replace(settings, seed=settings.repeatable_seed))
    clean = Transmission.from_samples(case.link.clean, case.modulation)
    shielded = replace(clean, samples=engine.shield(clean.samples))
    accuracies = {
        name: _compute_relative_accuracy(model, clean, shielded)
        for name, model in eavesdroppers.items()
    }
    row = {
        "predicted_loss_db": engine.meter.totals.loss_db,
        "relative_accuracy": accuracies,
        "out_of_band_growth_db": measure_out_of_band_growth_db(clean.samples, shielded.samples),
    }
    return row | measure_receiver_costs(case.link, shielded.samples)


def compare_receiver_settings(
    case: ReceiverCase, settings: Settings, eavesdroppers: Mapping[str, Classifier]
) -> Row:
    """Return one row: the results under `settings`, and with `case.stated` applied as well."""
    default = measure_receiver(case, settings, eavesdroppers)
    stated = case.stated and measure_receiver(case, replace(settings, **case.stated), eavesdroppers)
    header = {"link": case.label, "settings": dict(case.stated)}
    return header | {"default": default, "stated": stated or default}
