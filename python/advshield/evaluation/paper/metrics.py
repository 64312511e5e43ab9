"""The paper's metrics. Frames are `(frames, samples)`."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
from torch import Tensor

from ...signals.band import Band
from ...signals.filters import apply_circular_filter
from ...signals.power import compute_frame_energy, compute_ratio_db
from ..accuracy import match_labels


def compute_psr_db(clean: Tensor, perturbation: Tensor) -> float:
    """Return the perturbation-to-signal power ratio in dB."""
    return compute_ratio_db(
        float(compute_frame_energy(perturbation).sum()), float(compute_frame_energy(clean).sum())
    )


def compute_nb_psr_db(clean: Tensor, perturbation: Tensor, band: Band, kind: str = "fft") -> float:
    """Return the PSR after the eavesdropper's filter (Equation 6)."""
    return compute_psr_db(
        *(apply_circular_filter(frames, kind, band) for frames in (clean, perturbation))
    )


def compute_delta_psr_db(
    clean: Tensor, perturbation: Tensor, band: Band, kind: str = "fft"
) -> float:
    """Return the NB-PSR minus the PSR."""
    return compute_nb_psr_db(clean, perturbation, band, kind) - compute_psr_db(clean, perturbation)


def compute_fooled_mask(
    true_labels: Sequence[str], clean_labels: Sequence[str], perturbed_labels: Sequence[str]
) -> npt.NDArray[np.bool_]:
    """Return Equation 7's indicator for each frame that is classified correctly when clean.

    Its mean is the fool rate.
    """
    return ~match_labels(perturbed_labels, true_labels)[match_labels(clean_labels, true_labels)]


def compute_delta_fool_rate(unfiltered: float, filtered: float) -> float:
    """Return the change in fool rate that the filter causes."""
    return filtered - unfiltered
