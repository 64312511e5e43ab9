"""Node-by-node ONNX evaluation that checks each tensor's size before it is allocated."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from ..errors import InputError
from ..files.limits import MAX_MODEL_BYTES, check_byte_limit

_SHAPE_OPERATORS = ("Shape", "Size")
_RANDOM_PREFIXES = ("Random", "Bernoulli", "Multinomial")  # operator name prefixes
_SELECTION_OPERATORS = ("NonZero", "Compress", "Unique")  # output size depends on input values
_MAX_SHAPE_ELEMENTS = 1024  # a larger tensor holds weights or activations, not a shape


@dataclass(frozen=True)
class Trace:
    """The graph's `output`, and its input-independent tensors, `constants`, by name."""

    output: Any
    constants: dict[str, Any]


def check_model_size(path: Path, byte_count: int) -> None:
    """Raise `InputError` if `byte_count` exceeds `MAX_MODEL_BYTES`."""
    check_byte_limit(
        path, byte_count, MAX_MODEL_BYTES, "a model and its tensors", "use a smaller one"
    )


def _make_value_info(name: str, value: Any) -> onnx.ValueInfoProto:
    if isinstance(value, list):
        element_type = (
            helper.np_dtype_to_tensor_dtype(value[0].dtype) if value else onnx.TensorProto.FLOAT
        )
        return helper.make_tensor_sequence_value_info(name, element_type, None)
    element_type = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, element_type, value.shape)


def _infer_output_bytes(
    model: onnx.ModelProto, node: onnx.NodeProto, inputs: Mapping[str, Any], varying_names: set[str]
) -> int | None:
    """Return the node's output size in bytes, or `None` if shape inference cannot determine it.

    The values of the inputs in `varying_names` are withheld from shape inference.
    """
    initializers = [
        numpy_helper.from_array(value, name)
        for name, value in inputs.items()
        if name not in varying_names
        and not isinstance(value, list)
        and value.size <= _MAX_SHAPE_ELEMENTS
    ]
    value_infos = [_make_value_info(name, value) for name, value in inputs.items()]
    graph = helper.make_graph([node], "node", value_infos, [], initializers)
    single_node_model = helper.make_model(graph, opset_imports=model.opset_import)
    inferred = onnx.shape_inference.infer_shapes(
        single_node_model, strict_mode=True
    ).graph.value_info
    types = {value.name: value.type.tensor_type for value in inferred}
    sizes = []
    for name in filter(None, node.output):
        if name not in types or not types[name].HasField("shape"):
            return None
        if not all(axis.HasField("dim_value") for axis in types[name].shape.dim):
            return None
        itemsize = helper.tensor_dtype_to_np_dtype(types[name].elem_type).itemsize
        sizes.append(itemsize * math.prod(abs(axis.dim_value) for axis in types[name].shape.dim))
    return sum(sizes)


def _list_tensors(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _compute_output_bound(
    node: onnx.NodeProto, inputs: Mapping[str, Any], varying_names: set[str]
) -> int | None:
    """Return an upper bound in bytes on outputs that shape inference cannot size.

    Return `None` unless the output shape is the same for every frame.
    """
    tensors = [tensor for name in node.input if name for tensor in _list_tensors(inputs[name])]
    if node.op_type in _SELECTION_OPERATORS and not varying_names:
        return sum(8 * (tensor.ndim + 3) * tensor.size for tensor in tensors)  # values and indices
    has_varying_indices = any(
        t.dtype.kind == "i" for name in varying_names for t in _list_tensors(inputs[name])
    )
    if "Sequence" not in node.op_type or has_varying_indices:
        return None
    sizes = [tensor.nbytes for tensor in tensors]
    return max(sizes) if node.op_type == "SequenceAt" else sum(sizes)


def trace_graph(path: Path, model: onnx.ModelProto, input_name: str, frames: Any) -> Trace:
    """Evaluate the graph with `frames` as its input `input_name`.

    A small graph can allocate huge tensors, so each tensor's shape must follow from the shape of
    `frames`. A shape that depends on their values could be small here and huge for another frame.
    """
    values: dict[str, Any] = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
    constant_names, varying_names, total_bytes = set(values), {input_name}, 0
    values[input_name] = frames
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    for node in model.graph.node:
        inputs = {name: values[name] for name in node.input if name}
        varying_inputs = varying_names & inputs.keys()
        output_bytes = _infer_output_bytes(model, node, inputs, varying_inputs)
        if (
            output_bytes is None
            and (output_bytes := _compute_output_bound(node, inputs, varying_inputs)) is None
        ):
            cause = "depends on the input's values" if varying_inputs else "cannot be inferred"
            raise InputError(
                f"{path} has a {node.op_type} whose output shape {cause}, so its size has no "
                "limit; export it with fixed shapes"
            )
        check_model_size(path, (total_bytes := total_bytes + output_bytes) // len(frames))
        results = ReferenceEvaluator(node, opsets=opsets).run(None, inputs)
        for name, value in zip(node.output, results, strict=True):
            values[name] = value if isinstance(value, list) else np.asarray(value)
        if node.op_type.startswith(_RANDOM_PREFIXES) or (
            varying_inputs and node.op_type not in _SHAPE_OPERATORS
        ):
            varying_names.update(node.output)
        elif constant_names.issuperset(inputs):
            constant_names.update(node.output)
    return Trace(
        values[model.graph.output[0].name], {name: values[name] for name in constant_names}
    )
