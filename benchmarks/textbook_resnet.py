"""Train the textbook ResNet18 by the paper's recipe, and run the paper's Table I on it.

It needs neither GNU Radio nor a build. `.ci/gpu paper` runs it.
"""

import argparse

import torch
from advshield import Settings
from advshield.evaluation.paper.study import PAPER_METHODS, PaperStudy, ReceivedFrames
from advshield.evaluation.paper.tables import format_accuracy_table, format_method_table
from advshield.files.datasets.generated import make_synthetic_dataset
from advshield.models.classifier import create_model
from advshield.models.device import select_device
from advshield.training.data_loader import DataLoader
from advshield.training.paper_recipe import train_by_epochs

ARCHITECTURE, MIN_SNR_DB, TEST_SNR_DB, EARLY_STOP_EPOCHS = "resnet18-textbook", 10, 18, 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--tiny", action="store_true", help="a small model on few frames")
    args = parser.parse_args()
    width, train_count, test_count = (4, 52, 26) if args.tiny else (64, None, 1040)

    torch.manual_seed(0)
    dataset = make_synthetic_dataset()
    metadata = {"architecture": ARCHITECTURE, "width": width}
    model = create_model(metadata, dataset.classes, dataset.frame_len)
    model.network.to(select_device(args.device))
    loader = DataLoader(dataset, model, 256, MIN_SNR_DB, train_count, 0)
    losses = train_by_epochs(model, loader, 1 if args.tiny else args.epochs, EARLY_STOP_EPOCHS)
    print(f"{len(losses)} epochs; the best was epoch {losses.index(min(losses)) + 1}.\n")

    model = model.tuned(args.device)
    received = ReceivedFrames.sample_dataset(dataset, model, TEST_SNR_DB, test_count, 0)
    settings = Settings(
        model=model, device=args.device, samp_rate=200e3, bandwidth=135e3, psr_db=-20, max_evm_db=0
    )
    study = PaperStudy(received, settings)
    print(format_accuracy_table(study.measure_clean_accuracies({ARCHITECTURE: model})), end="\n\n")
    study.compute_perturbations(PAPER_METHODS)
    rows = [study.measure_method(model, name) for name in PAPER_METHODS]
    print(format_method_table(rows, show_published=True))


if __name__ == "__main__":
    main()
