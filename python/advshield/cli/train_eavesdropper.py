"""The `train` command's implementation for classifiers."""

import argparse
from typing import TYPE_CHECKING, Any

from ..errors import InputError, check_range, get_table_entry
from .options import Report

if TYPE_CHECKING:
    import torch

    from ..training.checkpoint import Checkpoint

_PAPER_SNR_DB = 18.0


def train_model(
    args: argparse.Namespace,
    metadata: dict[str, Any],
    device: "torch.device",
    checkpoint: "Checkpoint",
) -> Report | None:
    """Train, save and test a classifier. Only rank 0 writes files and returns a report."""
    from ..evaluation.classification_figure import draw_classification_report
    from ..evaluation.classification_report import build_classification_report
    from ..files.datasets.generated import make_synthetic_dataset
    from ..files.datasets.layouts import open_dataset
    from ..files.staging import stage_output
    from ..models.classifier import create_model, load_inference_model, load_model, save_model
    from ..signals import FRAME_LEN
    from ..signals.modulations import MODULATIONS, PAPER_CLASSES, get_canonical_name
    from ..training import distributed
    from ..training.augmentation import SIGNAL_MIXES, generate_labelled_batches
    from ..training.data_loader import DataLoader
    from ..training.eavesdropper import add_classes, train_classifier
    from ..training.paper_recipe import train_by_epochs

    if args.model or args.recording or args.modulation or args.part:
        raise InputError(
            "--model, --part, --recording and --modulation need --architecture feedforward"
        )
    check_range("--frames", 2 if args.frames is None else args.frames, 2, 1e12)
    mix, model = (
        get_table_entry(SIGNAL_MIXES, args.signals, "kind of signals"),
        args.start and load_model(args.start),
    )
    if args.add_class:
        model = add_classes(model, list(map(get_canonical_name, args.add_class)))
    frame_len = model.frame_len if model else None
    if args.dataset:
        dataset = open_dataset(args.dataset, frame_len)
    else:
        names = [
            name for name in PAPER_CLASSES if not model or model.find_class_index(name) is not None
        ]
        dataset = make_synthetic_dataset(names, frame_len or FRAME_LEN)
    uses_generated_batches = args.recipe == "quick" and not args.dataset
    classes = tuple(MODULATIONS) if uses_generated_batches else dataset.classes
    if uses_generated_batches and (
        saved_state := checkpoint.load_state()
    ):  # may predate newer classes
        classes = classes[: len([*saved_state["network"].values()][-1])]
    model = model or create_model(metadata, classes, dataset.frame_len)
    model.network.to(device)
    report: Report = {}
    if uses_generated_batches:
        for name in model.classes:
            get_table_entry(MODULATIONS, get_canonical_name(name), "modulation")

        def generate_batches(step: int) -> Any:
            seed = distributed.derive_rank_seed(args.seed, step)
            return generate_labelled_batches(
                model.classes, args.batch_size, seed, mix, model.frame_len
            )

        train_classifier(model, generate_batches, args.steps, checkpoint=checkpoint)
    else:
        loader = DataLoader(dataset, model, args.batch_size, args.min_snr, args.frames, args.seed)
        if args.recipe == "quick":
            train_classifier(model, loader.iterate_batches, args.steps, checkpoint=checkpoint)
        else:
            history = train_by_epochs(model, loader, args.epochs, args.patience, checkpoint)
            report["validation_losses"] = history
    if distributed.get_rank():
        return None
    save_model(args.out, model, metadata)
    saved_model = load_inference_model(args.out, str(device))
    report |= build_classification_report(
        saved_model, dataset, args.min_snr if args.dataset else _PAPER_SNR_DB
    )
    with stage_output(
        figure_path := args.out.with_name(f"{args.out.stem}-accuracy.png")
    ) as staged_path:
        draw_classification_report(report, staged_path)
    return {**report, "figure": str(figure_path)}


def format_report(report: Report) -> str:
    """Return the test accuracy and the figure's path as text."""
    return (
        f"Accuracy on the test part of {report['data']}, at {report['min_snr_db']:g} dB SNR or "
        f"more: {report['accuracy']:.1%}, or {report['merged_accuracy']:.1%} on merged classes.\n"
        f"Confusion matrix and accuracy over SNR: {report['figure']}"
    )
