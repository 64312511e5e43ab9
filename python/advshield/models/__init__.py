"""The networks, their file formats, and their optimised inference forms."""

from pathlib import Path

SHIPPED_MODELS = {
    path.stem: path for path in sorted(Path(__file__).with_name("weights").glob("*.safetensors"))
}
DEFAULT_MODEL = "resnet18"
DEFAULT_NETWORK = "feedforward"
OFFSET_KINDS = ("psk", "linear", "phase", "fsk", "ofdm")  # of a feed-forward file's networks
# The link methods attack these in addition to the user's model, so that perturbations transfer.
SURROGATE_MODELS = ("vgg", "vgg-paper", "inception")
# Held out from all training and tuning of the methods, to represent an eavesdropper's own model.
HELD_OUT_MODELS = ("cldnn", "transformer")
CLASSICAL_MODEL = "cumulant"
