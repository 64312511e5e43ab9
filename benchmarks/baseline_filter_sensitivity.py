"""Find training data on which filtering defeats the baseline attacks, as it does in the paper.

For each data variant, train a small classifier, attack it with PGD and DC-PGD, and print a table
row. It takes about seven minutes on one core.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from gnuradio.advshield import Settings
from gnuradio.advshield.evaluation.markdown import format_table
from gnuradio.advshield.evaluation.paper.study import PaperStudy, ReceivedFrames
from gnuradio.advshield.files.datasets.dataset import TRAIN
from gnuradio.advshield.files.datasets.generated import make_synthetic_dataset
from gnuradio.advshield.models.classifier import create_model
from gnuradio.advshield.signals.band import Band
from gnuradio.advshield.signals.channels import compute_phasor
from gnuradio.advshield.signals.filters import apply_brick_wall
from gnuradio.advshield.signals.power import scale_to_unit_power
from gnuradio.advshield.training.eavesdropper import train_classifier
from torch import Tensor

BAND, STEP_COUNT, DATASET = Band(0.675), 1200, make_synthetic_dataset()
Transform = Callable[[Tensor, Tensor], Tensor]


def apply_identity(frames: Tensor, labels: Tensor) -> Tensor:
    return frames


def limit_band(frames: Tensor, labels: Tensor) -> Tensor:
    return apply_brick_wall(frames, BAND)


def add_spur(frames: Tensor, labels: Tensor, amplitude: float = 0.1) -> Tensor:
    """Add an out-of-band tone whose frequency encodes the class."""
    frequency = 0.36 + 0.28 * labels[:, None] / len(DATASET.classes)
    cycles = frequency * torch.arange(frames.shape[1]) + torch.rand(len(frames), 1)
    return frames + amplitude * compute_phasor(cycles)


def add_spur_after_filter(frames: Tensor, labels: Tensor) -> Tensor:
    """Remove the out-of-band noise, then add a -26 dB tone that encodes the class."""
    return add_spur(limit_band(frames, labels), labels, 0.05)


# name: (transform of all frames, fraction of the training frames that are filtered)
CASES: dict[str, tuple[Transform, float]] = {
    "plain data, trained unfiltered": (apply_identity, 0),
    "plain data, trained only filtered": (apply_identity, 1),
    "data with nothing out of band": (limit_band, 0),
    "a -20 dB spur for each class, trained unfiltered": (add_spur, 0),
    "a -20 dB spur for each class, half filtered": (add_spur, 0.5),
    "a -26 dB spur on a clean floor, half filtered": (add_spur_after_filter, 0.5),
    "a -10 dB spur for each class, half filtered": (partial(add_spur, amplitude=0.316), 0.5),
}


def measure_case(
    transform: Transform, filtered_fraction: float, training_frames: Tensor, labels: Tensor
) -> list[str]:
    """Train on one data variant, and return the table cells of its accuracy and fool rates."""

    def iterate_batches(step: int) -> Iterator[tuple[Tensor, Tensor]]:
        while True:
            rows = torch.randint(len(training_frames), (64,))
            frames = transform(
                training_frames[rows] * compute_phasor(torch.rand(64, 1)), labels[rows]
            )
            is_filtered = torch.rand(64, 1) < filtered_fraction
            yield torch.where(is_filtered, apply_brick_wall(frames, BAND), frames), labels[rows]

    torch.manual_seed(0)
    model = create_model({"architecture": "vgg", "width": 32}, DATASET.classes, DATASET.frame_len)
    train_classifier(model, iterate_batches, STEP_COUNT)
    model = model.tuned()
    original = ReceivedFrames.sample_dataset(DATASET, model, snr_db=18, frame_count=520, seed=0)
    targets = torch.tensor([DATASET.classes.index(name) for name in original.true_labels])
    received = ReceivedFrames(
        scale_to_unit_power(transform(original.frames, targets)), original.true_labels
    )
    study = PaperStudy(
        received, Settings(samp_rate=1, bandwidth=BAND.width, model=model, psr_db=-20, max_evm_db=0)
    )
    study.compute_perturbations(["pgd", "dc-pgd"])
    (clean,), pgd, dc_pgd = (
        study.measure_clean_accuracies({"": model}),
        study.measure_method(model, "pgd"),
        study.measure_method(model, "dc-pgd"),
    )
    pairs = [(clean["accuracy"], clean["filtered_accuracy"])]
    pairs += [(row["fool_rate"], row["filtered_fool_rate"]) for row in (pgd, dc_pgd)]
    cells = [
        " → ".join(f"{result['rate']:.0%}" if result else "not measurable" for result in pair)
        for pair in pairs
    ]
    return [*cells, f"{pgd['delta_psr_db']:.2f}"]


def main() -> None:
    rows = DATASET.select_rows(TRAIN, min_snr_db=10, max_row_count=30000)
    training_frames = scale_to_unit_power(
        torch.from_numpy(np.concatenate(list(DATASET.iterate_frames(rows))))
    )
    labels = torch.from_numpy(DATASET.labels[rows])
    header = [
        "unfiltered → filtered",
        "clean accuracy",
        "PGD fool rate",
        "DC-PGD fool rate",
        "PGD's ΔPSR (dB)",
    ]
    print(
        format_table(
            header,
            [[name, *measure_case(*case, training_frames, labels)] for name, case in CASES.items()],
        )
    )


if __name__ == "__main__":
    main()
