"""Model files: safetensors whose metadata describe how to rebuild the network."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ..errors import InputError, check_range, check_version
from ..files.limits import MAX_MODEL_BYTES, MAX_WIDTH, check_byte_limit
from ..files.staging import stage_output
from . import SHIPPED_MODELS
from .layers import Net

FORMAT_VERSION = 3  # the newest supported version; classifiers are written as version 1


def save_network(path: Path, network: nn.Module, description: Mapping[str, Any]) -> None:
    """Write the weights to `path`, with each entry of `description` as a string or as JSON."""
    metadata = {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in {"format_version": 1, **description}.items()
    }
    # Kernels are stored in float16; batch-norm statistics need the range of float32.
    tensors = {
        name: (tensor.half() if tensor.ndim > 1 else tensor).cpu().contiguous()
        for name, tensor in network.state_dict().items()
    }
    with stage_output(path) as staged_path:
        staged_path.write_bytes(safetensors.torch.save(tensors, metadata))


def check_model_file(path: Path) -> None:
    """Raise `InputError` if the model file is missing or exceeds `MAX_MODEL_BYTES`."""
    if not path.is_file():
        raise InputError(
            f"there is no model file {path}; give a file from `advshield train`, an .onnx file, "
            f"or one of {', '.join(SHIPPED_MODELS)}"
        )
    check_byte_limit(path, path.stat().st_size, MAX_MODEL_BYTES, "a model", "use a smaller one")


@contextmanager
def _open_model_file(model: str | Path) -> Iterator[Any]:
    """Open a shipped model by name, or a file. Errors in the context are reported as a bad file."""
    check_model_file(path := SHIPPED_MODELS.get(str(model), Path(model)))
    try:
        with safetensors.safe_open(path, "pt") as file:
            check_version(model, int(file.metadata()["format_version"]), FORMAT_VERSION)
            check_range(f"the width of {model}", int(file.metadata()["width"]), 1, MAX_WIDTH)
            yield file
    except InputError:
        raise
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{model} is damaged or is not a gr-advshield model; "
            "copy it again or make one with `advshield train`"
        ) from error


def read_metadata(model: str | Path) -> dict[str, str]:
    """Return the metadata of `model` without loading its weights."""
    with _open_model_file(model) as file:
        return file.metadata()


class _SkipInitialisation(TorchFunctionMode):
    """Skips random initialisation, which on the meta device imports SymPy and takes 0.5 s."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (nn.init.uniform_, nn.init.kaiming_uniform_, torch.Tensor.uniform_):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


def load_network(
    model: str | Path, build_network: Callable[[dict[str, str]], Net]
) -> tuple[Net, dict[str, str]]:
    """Return `(network, metadata)` for a shipped model's name or a file.

    `build_network` creates the uninitialised network from the metadata, and raises `KeyError` or
    `ValueError` if the metadata are invalid.
    """
    with _open_model_file(model) as file:
        metadata = file.metadata()
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        # The meta device allocates nothing, so metadata cannot force a large allocation.
        with torch.device("meta"), _SkipInitialisation():
            network = build_network(metadata)
        network.load_state_dict(tensors, assign=True)
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise ValueError("the weights contain NaN or infinity")
    return network.float().eval(), metadata
