"""The `train_model` command for the feed-forward method's networks."""

import argparse
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ..errors import InputError, get_table_entry
from ..models import DEFAULT_MODEL, OFFSET_KINDS, SURROGATE_MODELS
from .options import Report

if TYPE_CHECKING:
    import torch

    from ..training.checkpoint import Checkpoint


def train_model(
    args: argparse.Namespace,
    metadata: dict[str, Any],
    device: "torch.device",
    checkpoint: "Checkpoint",
) -> Report | None:
    """Train each selected part in sequence. Rank 0 saves and returns the report; others `None`."""
    import torch

    from ..files.excerpts import read_burst_samples
    from ..files.formats import open_recording
    from ..models.classifier import load_inference_model
    from ..models.feedforward import FeedforwardNet, load_feedforward, save_feedforward
    from ..models.offset_networks import build_offset_networks
    from ..signals.modulations import get_canonical_name, resolve_modulation_name
    from ..training import distributed, link_batches, profiled_signals
    from ..training.augmentation import SIGNAL_MIXES
    from ..training.feedforward import train_feedforward
    from ..training.offsets import train_offsets

    if args.dataset or args.recipe != "quick":
        raise InputError("--dataset and --recipe are for eavesdroppers; use --recording instead")
    if args.add_class:
        raise InputError("--add-class is for eavesdroppers; a feed-forward network has no classes")
    model_names = args.model or (DEFAULT_MODEL, *SURROGATE_MODELS)
    surrogates = [load_inference_model(name, str(device)) for name in model_names]
    mix = get_table_entry(SIGNAL_MIXES, args.signals, "kind of signals")
    modulation = args.modulation and surrogates[0].resolve_class_name(
        resolve_modulation_name(args.modulation, surrogates[0].classes)
    )
    samples = (
        read_burst_samples(open_recording(args.recording, args.format)) if args.recording else None
    )
    recorded = (
        None if samples is None else profiled_signals.analyse_transmission(samples, modulation)
    )
    if samples is None:
        kinds = [
            kind
            for kind in OFFSET_KINDS
            if not modulation
            or get_canonical_name(modulation) in profiled_signals.list_classes(kind)
        ]
    else:
        kinds = profiled_signals.list_kind_names(recorded.profile) if recorded else []
    if unsupported_parts := set(args.part or ()) - {"psr", *kinds}:
        raise InputError(
            f"the signal to train on is not detected as {unsupported_parts.pop()}; leave --part out"
        )

    network = load_feedforward(args.start) if args.start else FeedforwardNet(metadata["width"])
    offset_networks, network.moves = (
        network.moves,
        torch.nn.ModuleDict(),
    )  # each part has its own optimiser
    run_options = {"step_count": args.steps, "batch_size": args.batch_size, "seed": args.seed}
    accuracies, checkpoints = {}, []
    for part in dict.fromkeys(args.part or ("psr", *kinds)):
        if part == "psr":
            if samples is None:
                generate_batches = partial(
                    link_batches.generate_synthetic_batches, modulation, mix, device=device
                )
            else:
                generate_batches = partial(
                    link_batches.generate_recorded_batches, samples, modulation, device=device
                )
            accuracies[part] = train_feedforward(
                network.to(device),
                surrogates,
                generate_batches,
                **run_options,
                checkpoint=checkpoint,
            )
            continue
        if part not in offset_networks:
            offset_networks[part] = build_offset_networks(part, metadata["width"])
        checkpoints.append(replace(checkpoint, path=args.out.with_suffix(f".{part}.checkpoint")))
        generate_transmissions = partial(
            profiled_signals.generate_transmissions, part, recorded or modulation, mix
        )
        accuracies[part] = train_offsets(
            part,
            offset_networks[part].to(device),
            surrogates,
            generate_transmissions,
            mix,
            **run_options,
            uses_all_classes=not (recorded or modulation),
            checkpoint=checkpoints[-1],
        )
    if distributed.get_rank():
        return None
    network.moves = offset_networks
    save_feedforward(args.out, network, metadata)
    for part_checkpoint in checkpoints:
        part_checkpoint.path.unlink(missing_ok=True)
    return {"accuracy_in_training": sum(accuracies.values()) / len(accuracies), "parts": accuracies}


def format_report(report: Report) -> str:
    """Return the summary line with the surrogates' accuracy for each part."""
    parts = ", ".join(f"{accuracy:.1%} ({part})" for part, accuracy in report["parts"].items())
    return f"Surrogate accuracy in the last training steps: {parts}."
