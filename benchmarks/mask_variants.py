"""DC-PGD's fool rate for each variant of its mask. An optional argument names a ResNet18 file."""

import sys

import torch
from gnuradio.advshield import Settings, load_model
from gnuradio.advshield.evaluation.markdown import format_table
from gnuradio.advshield.evaluation.paper.study import (
    ABLATIONS,
    WIDER_MASK,
    PaperStudy,
    ReceivedFrames,
)
from gnuradio.advshield.files.datasets.generated import make_synthetic_dataset
from gnuradio.advshield.protection.gradients.gradcam import compute_heat_map
from gnuradio.advshield.protection.gradients.loss import get_declared_labels
from gnuradio.advshield.protection.paper.dc_pgd import compute_time_mask
from gnuradio.advshield.signals.filters import apply_brick_wall
from gnuradio.advshield.signals.power import compute_frame_energy, scale_to_energy
from torch import Tensor

MODEL, UNMASKED = load_model(*sys.argv[1:]), ABLATIONS[0]
RECEIVED, PSRS_DB = (
    ReceivedFrames.sample_dataset(make_synthetic_dataset(), MODEL, 18, 260, 0),
    (-20, -10),
)


def compute_stage_heat_map(
    frames: Tensor, stages_from_end: int = 0, use_predicted_class: bool = False
) -> Tensor:
    """Return the Grad-CAM map of the stage that is `stages_from_end` before the last one."""
    stages = MODEL.network.features
    split_index = len(stages) - stages_from_end
    features = stages[:split_index](MODEL.prepare_input(frames).requires_grad_())
    logits = MODEL.network.classify_features(stages[split_index:](features))
    labels = (
        logits.argmax(1)
        if use_predicted_class
        else get_declared_labels(MODEL, RECEIVED.true_labels)
    )
    return compute_heat_map([features], logits, labels, frames.shape[1])


def measure_fool_rates(psr_db: float) -> dict[str, float]:
    settings = Settings(model=MODEL, samp_rate=200e3, bandwidth=135e3, psr_db=psr_db, max_evm_db=0)
    study = PaperStudy(RECEIVED, settings)
    study.compute_perturbations(["pgd", UNMASKED, WIDER_MASK])
    filtered, delta = apply_brick_wall(RECEIVED.frames, study.band), study.perturbations[UNMASKED]
    default_map = compute_stage_heat_map(filtered)
    minimum = default_map.amin(1, keepdim=True)
    heat_maps = {
        "over its maximum": default_map,
        "from its minimum to its maximum": (default_map - minimum) / (1 - minimum).clamp_min(1e-9),
        "one stage earlier": compute_stage_heat_map(filtered, 1),
        "two stages earlier": compute_stage_heat_map(filtered, 2),
        "of the perturbed frame": compute_stage_heat_map(filtered + delta),
        "of the perturbed frame, for its predicted class": compute_stage_heat_map(
            filtered + delta, use_predicted_class=True
        ),
    }
    for name, heat_map in heat_maps.items():
        study.perturbations[name] = scale_to_energy(
            delta * compute_time_mask(heat_map, settings), compute_frame_energy(delta)
        )
    study.perturbations["not scaled up after the mask"] = delta * compute_time_mask(
        default_map, settings
    )
    with torch.no_grad():
        rates = {
            name: study.measure_fool_rate(MODEL, name, "fft", study.band)
            for name in study.perturbations
        }
    return {name: rate["rate"] for name, rate in rates.items() if rate}


if __name__ == "__main__":
    columns = [measure_fool_rates(psr_db) for psr_db in PSRS_DB]
    body = [[name, *(f"{100 * column[name]:.0f}" for column in columns)] for name in columns[0]]
    print(format_table(["the map", *(f"{psr_db} dB" for psr_db in PSRS_DB)], body))
