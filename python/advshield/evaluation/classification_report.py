"""A classifier's confusion matrix and accuracy over SNR, on a data set's test split."""

from typing import Any

import numpy as np

from ..files.datasets.dataset import TEST, Dataset
from ..models.classifier import Classifier
from .accuracy import match_labels

_FRAMES_PER_CLASS = 200


def build_classification_report(
    classifier: Classifier, dataset: Dataset, min_snr_db: float
) -> dict[str, Any]:
    """Return the JSON report of `classifier` on a sample of the test split of `dataset`.

    `confusion`, `accuracy` and `merged_accuracy` exclude frames below `min_snr_db`.
    """
    max_row_count = _FRAMES_PER_CLASS * len(dataset.classes) // 2
    rows = np.union1d(
        dataset.select_rows(TEST, max_row_count=max_row_count),
        dataset.select_rows(TEST, min_snr_db, max_row_count),
    )
    predictions = [
        name for frames in dataset.iterate_frames(rows) for name in classifier.names(frames)
    ]
    true_labels = [
        classifier.resolve_class_name(dataset.classes[label]) for label in dataset.labels[rows]
    ]
    snrs_db, is_correct = dataset.snrs_db[rows], np.array(predictions) == true_labels
    is_included = ~(snrs_db < min_snr_db)
    confusion = np.zeros((len(classifier.classes),) * 2, int)
    for true_label, predicted in np.array([true_labels, predictions]).T[is_included]:
        confusion[classifier.classes.index(true_label), classifier.classes.index(predicted)] += 1
    snr_levels_db = np.unique(snrs_db[~np.isnan(snrs_db)].round())
    return {
        "data": dataset.name,
        "min_snr_db": min_snr_db,
        "accuracy": float(is_correct[is_included].mean()),
        "merged_accuracy": float(match_labels(predictions, true_labels)[is_included].mean()),
        "classes": classifier.classes,
        "confusion": confusion.tolist(),
        "accuracy_by_snr": [
            [snr_db, float(is_correct[snrs_db.round() == snr_db].mean())]
            for snr_db in snr_levels_db
        ],
    }
