"""Per-frame correctness of a classifier's predictions."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from ..signals.modulations import is_correct_label


def match_labels(
    predictions: Sequence[str], true_label: str | Sequence[str]
) -> npt.NDArray[np.bool_]:
    """Return a boolean mask of the `predictions` that match `true_label`, on merged classes.

    `true_label` is one class for all predictions, or one class per prediction.
    """
    true_labels = [true_label] * len(predictions) if isinstance(true_label, str) else true_label
    return np.array(
        [
            is_correct_label(predicted, expected)
            for predicted, expected in zip(predictions, true_labels, strict=True)
        ],
        bool,
    )
