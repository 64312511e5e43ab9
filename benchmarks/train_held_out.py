"""Continue training the held-out classifiers on a GPU, from a pool of frames in its memory."""

import argparse
from pathlib import Path

import torch
from advshield.models import HELD_OUT_MODELS
from frame_pool import FineTuning, PoolRecipe, draw_batches

# The seeds are disjoint from those of the other models and of the studies.
POOL_RECIPE = PoolRecipe(("varied", "close", "impaired"), base_seed=1 << 30)
BATCH_SIZE, LEARNING_RATE = 2048, 2e-3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--shards", type=int, default=2000, help="of 4096 frames each")
    parser.add_argument("--steps", type=int, default=12000)
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    batches = draw_batches(*POOL_RECIPE.generate_pool(args.shards, args.device), BATCH_SIZE)
    command = f"python benchmarks/train_held_out.py . --shards {args.shards} --steps {args.steps}"
    for name in HELD_OUT_MODELS:
        tuning = FineTuning(name, command, args.steps, LEARNING_RATE)
        tuning.train_and_save(batches, args.device, args.output_directory / f"{name}.safetensors")


if __name__ == "__main__":
    main()
