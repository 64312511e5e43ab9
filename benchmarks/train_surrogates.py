"""Train the surrogates that tolerate impairments, as NAME-impaired.safetensors.

A classifier that has seen only clean signals mistakes any distortion for another class. These
surrogates do so less, and serve as further `--model` arguments for a feed-forward network.
"""

import argparse
from pathlib import Path

import torch
from advshield.signals import FRAME_LEN
from frame_pool import FineTuning, PoolRecipe, draw_batches

# The seeds are disjoint from those of the held-out classifiers. Half frames halve the cost.
POOL_RECIPE = PoolRecipe(("impaired", "impaired", "close"), 1 << 31, FRAME_LEN // 2)
SHARD_COUNT, BATCH_SIZE, LEARNING_RATE = 120, 96, 3e-3
STEP_COUNTS = {"resnet18": 1100, "vgg": 4500, "inception": 3000}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("names", nargs="+", choices=STEP_COUNTS)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    pool = POOL_RECIPE.generate_pool(SHARD_COUNT, args.device)
    for name in args.names:
        torch.manual_seed(0)
        command = f"python benchmarks/train_surrogates.py . {name}"
        path = args.output_directory / f"{name}-impaired.safetensors"
        tuning = FineTuning(name, command, STEP_COUNTS[name], LEARNING_RATE)
        tuning.train_and_save(draw_batches(*pool, BATCH_SIZE), args.device, path)


if __name__ == "__main__":
    main()
