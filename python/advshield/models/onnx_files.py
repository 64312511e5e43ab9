"""Loading of a classifier from an ONNX file and the JSON file that describes its interface."""

import json
import math
import warnings
from bisect import bisect_left
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError
from onnx import helper
from onnx2pytorch import ConvertModel
from torch import Tensor

from ..errors import InputError, check_positive, check_version, get_first_line
from ..files.limits import MAX_INTERFACE_BYTES, check_byte_limit
from .external import ExternalNet, Interface
from .onnx_rewriting import drop_default_activations, fold_constants
from .onnx_trace import Trace, check_model_size, trace_graph
from .store import check_model_file

warnings.filterwarnings("ignore", module="onnx2pytorch")  # the converted output is verified

FORMAT_VERSION = 1
_REQUIRED_KEYS = ("classes", "layout", "normalisation", "output")
_EXAMPLE_INTERFACE = (
    '{"classes": ["BPSK", "FM"], "layout": "NCL", "normalisation": "power", "output": "logits"}'
)
_KERAS_FIXES = {
    "Loop": "Keras writes one for a GRU or SimpleRNN, so give that `unroll=True`, or use an LSTM",
    "Erfc": "Keras writes it for the exact gelu, so use gelu with `approximate=True`",
}


def _check_operators(path: Path, model: onnx.ModelProto) -> None:
    for node in model.graph.node:
        # onnx2pytorch resolves unknown operators as torch functions, and `torch.load` runs code.
        if node.domain not in ("", "ai.onnx") or not onnx.defs.has(node.op_type):
            cause, fix = "is not a standard ONNX operator", "export it with standard operators"
        elif any(a.type in (a.GRAPH, a.GRAPHS) for a in node.attribute):
            cause, fix = "is a loop or branch", "export it without control flow"
        else:
            continue
        fix = _KERAS_FIXES.get(node.op_type, fix)
        raise InputError(f"{path} uses the operator {node.op_type!r}, which {cause}; {fix}")


def _load_graph(path: Path) -> onnx.ModelProto:
    """Load and validate the ONNX model, and check its size before reading external weights."""
    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
        _check_operators(path, model)
        attribute_tensors = (
            t for n in model.graph.node for a in n.attribute for t in (a.t, *a.tensors)
        )
        weights = [*model.graph.initializer, *attribute_tensors]
        external_files = [e.value for t in weights for e in t.external_data if e.key == "location"]
        check_model_size(
            path, sum((path.parent / name).stat().st_size for name in set(external_files))
        )
        check_model_size(path, 4 * sum(math.prod(tensor.dims) for tensor in weights))
        onnx.load_external_data_for_model(model, str(path.parent))
        onnx.checker.check_model(model)
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{path} keeps its weights in {error.filename}; copy that too") from error
    except (DecodeError, onnx.checker.ValidationError, ValueError) as error:
        cause = get_first_line(error)
        raise InputError(f"{path} is not a valid ONNX model ({cause}); export it again") from error
    drop_default_activations(path, model)
    return model


def _check_precision(path: Path, model: onnx.ModelProto, graph_input: onnx.ValueInfoProto) -> None:
    element_type = graph_input.type.tensor_type.elem_type
    consumer_types = {node.op_type for node in model.graph.node if graph_input.name in node.input}
    if element_type != onnx.TensorProto.FLOAT and consumer_types != {"Cast"}:
        name = onnx.TensorProto.DataType.Name(element_type).lower()
        raise InputError(f"{path} takes {name} input; export it in float32")


def _read_interface(path: Path, input_shape: list[int]) -> Interface:
    """Read the interface from the JSON file `path`, and check it against `input_shape`."""
    if not path.is_file():
        raise InputError(f"state the model's interface in {path}, like this: {_EXAMPLE_INTERFACE}")
    check_byte_limit(
        path, path.stat().st_size, MAX_INTERFACE_BYTES, "an interface", "check the file"
    )
    try:
        fields: dict[str, Any] = dict(json.loads(path.read_bytes()))
        check_positive("format_version", version := fields.pop("format_version", 1))
        check_version("it", version, FORMAT_VERSION)
        if missing := [key for key in _REQUIRED_KEYS if key not in fields]:
            raise InputError(
                f"it does not state {', '.join(missing)}; write it like {_EXAMPLE_INTERFACE}"
            )
        axes = list(zip(fields["layout"], input_shape, strict=False))  # length 0 is a dynamic axis
        has_matching_axes = all(n in (0, {"C": 2, "1": 1}.get(axis, n)) for axis, n in axes)
        if len(fields["layout"]) != len(input_shape) or not has_matching_axes:
            raise InputError(f"its layout does not fit the model's input, of shape {input_shape}")
        fields.setdefault("frame_len", dict(axes).get("L", 0))
        return Interface(**fields)
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not usable: {error}") from error


def _trace_test_input(
    path: Path, model: onnx.ModelProto, interface: Interface, input_name: str, frame_count: int
) -> Trace:
    """Evaluate `frame_count` test frames in ONNX's evaluator; raise `InputError` on failure."""
    try:
        return trace_graph(
            path,
            model,
            input_name,
            interface.format_input(interface.generate_test_input()[:frame_count]).numpy(),
        )
    except InputError:
        raise
    except NotImplementedError as error:
        raise InputError(
            f"{path} cannot be checked, as it uses a feature that ONNX's evaluator lacks "
            f"({get_first_line(error)}); replace that layer"
        ) from error
    except Exception as error:  # an external network may raise any exception
        if frame_count > 1:
            raise InputError(
                f"{path} runs on one frame but not on {frame_count} ({get_first_line(error)}); "
                "export it with a batch size of 1, or with a dynamic batch size"
            ) from error
        raise interface.create_input_error(str(path), error) from error


def _find_failing_operator(model: onnx.ModelProto, expected: Trace, batch: Tensor) -> str:
    """Return the type of the first node that onnx2pytorch cannot convert, or run on `batch`.

    Its messages seldom name the operator, so this bisects over prefixes of the graph. Return
    "graph" if the failure belongs to no single node.
    """
    try:
        graph = fold_constants(model, expected.constants).graph
    except Exception:  # the caller reports this error
        return "graph"

    def has_failure_through(node_index: int) -> bool:
        nodes = graph.node[: node_index + 1]
        prefix = helper.make_graph(nodes, graph.name, graph.input, [], graph.initializer)
        try:
            ConvertModel(helper.make_model(prefix, opset_imports=model.opset_import)).eval()(batch)
        except Exception:  # onnx2pytorch may raise any exception
            return True
        return False

    node_index = bisect_left(range(len(graph.node)), True, key=has_failure_through)
    return graph.node[node_index].op_type if node_index < len(graph.node) else "graph"


@torch.no_grad()
def _convert_to_torch(
    path: Path, model: onnx.ModelProto, interface: Interface, expected: Trace, is_single_frame: bool
) -> ExternalNet:
    """Convert `model` to torch, and check its scores for the test input against `expected`."""
    test_input = interface.generate_test_input()
    try:
        network = ExternalNet(ConvertModel(fold_constants(model, expected.constants)), interface)
        network.eval().is_single_frame = is_single_frame
        scores = network.compute_scores(test_input)[:1]
        is_close = np.allclose(scores, expected.output, atol=1e-3 * np.abs(expected.output).max())
    except Exception as error:  # onnx2pytorch may raise any exception
        batch = interface.format_input(test_input[:1] if is_single_frame else test_input)
        operator = _find_failing_operator(model, expected, batch)
        raise InputError(
            f"onnx2pytorch cannot convert the {operator} in {path} "
            f"({get_first_line(error)}); replace that layer, or export it in another opset"
        ) from error
    if not is_close:
        raise InputError(
            f"{path} gives different scores in torch and in ONNX's evaluator; "
            "export it in evaluation mode, or in another opset"
        )
    return network


def load_onnx(path: Path) -> ExternalNet:
    """Convert an ONNX file to a differentiable torch network, verified against ONNX's evaluator."""
    check_model_file(path)
    model = _load_graph(path)
    initializer_names = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in initializer_names]
    if len(inputs) != 1 or len(model.graph.output) != 1:
        raise InputError(
            f"{path} has {len(inputs)} input(s) and {len(model.graph.output)} output(s); "
            "export it with one input and one output"
        )
    _check_precision(path, model, inputs[0])
    input_shape = [axis.dim_value for axis in inputs[0].type.tensor_type.shape.dim]
    interface = _read_interface(path.with_suffix(".json"), input_shape)
    if input_shape[0] > 1:
        raise InputError(
            f"{path} takes only {input_shape[0]} frames at once; "
            "export it with a dynamic batch size"
        )
    expected = _trace_test_input(path, model, interface, inputs[0].name, 1)
    if input_shape[0] != 1:  # tensor sizes may grow faster than linearly with the batch size
        _trace_test_input(
            path, model, interface, inputs[0].name, len(interface.generate_test_input())
        )
    network = _convert_to_torch(path, model, interface, expected, input_shape[0] == 1)
    network.check_interface(str(path))
    return network
