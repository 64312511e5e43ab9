"""Rewrites of an exported ONNX graph into an equivalent graph that onnx2pytorch supports."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper

from ..errors import InputError

_DEFAULT_ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"]}
_INITIAL_STATE_INDEX = 5  # index of the initial state among a recurrent node's inputs


def drop_default_activations(path: Path, model: onnx.ModelProto) -> None:
    """Remove default `activations` attributes from recurrent nodes, and reject all other values.

    Torch does not support other activations, and ONNX's evaluator would silently ignore them.
    """
    for node in model.graph.node:
        if not (default := _DEFAULT_ACTIVATIONS.get(node.op_type)):
            continue
        for attribute in [a for a in node.attribute if a.name == "activations"]:
            activations = [name.decode(errors="replace").lower() for name in attribute.strings]
            if activations not in (default, 2 * default):  # one set for each direction
                raise InputError(
                    f"{path} has {node.op_type} layers with the activations {activations}, "
                    f"which torch lacks; use {default}, or in Keras `unroll=True`"
                )
            node.attribute.remove(attribute)


def _needs_constant_node(node: onnx.NodeProto, input_index: int, value: Any) -> bool:
    """Return whether a constant input must be a Constant node instead of an initializer.

    onnx2pytorch rejects initial states in initializers, and treats every MatMul initializer as the
    weights of a linear layer.
    """
    if node.op_type == "MatMul":
        return input_index == 0 or value.ndim != 2
    return node.op_type in ("LSTM", "GRU", "RNN") and input_index in (
        _INITIAL_STATE_INDEX,
        _INITIAL_STATE_INDEX + 1,
    )


def fold_constants(model: onnx.ModelProto, constants: Mapping[str, Any]) -> onnx.ModelProto:
    """Return a model with `constants` as initializers, where onnx2pytorch expects all weights.

    The constants come from Constant nodes, or from a Cast, Transpose or Identity of other weights.
    """
    graph = model.graph
    output_names = {value.name for value in graph.output}
    constant_names = {name for name, value in constants.items() if not isinstance(value, list)}
    constant_names -= output_names | {""}  # "" names an omitted optional input or output
    live_nodes, required_names = [], set(output_names)
    for node in reversed(graph.node):
        if required_names.intersection(node.output) - constant_names:
            live_nodes.append(node)
            required_names.update(filter(None, node.input))
    nodes: list[onnx.NodeProto] = []
    initializers = {}
    for original in reversed(live_nodes):
        (node := onnx.NodeProto()).CopyFrom(original)
        for input_index, name in enumerate(original.input):
            if name in constant_names and _needs_constant_node(node, input_index, constants[name]):
                node.input[input_index] = f"{name}:{len(nodes)}"
                value = numpy_helper.from_array(constants[name])
                nodes.append(
                    helper.make_node("Constant", [], [node.input[input_index]], value=value)
                )
            elif name in constant_names:
                initializers[name] = numpy_helper.from_array(constants[name], name)
        nodes.append(node)
    inputs = [value for value in graph.input if value.name not in constants]
    folded_graph = helper.make_graph(
        nodes, graph.name, inputs, graph.output, list(initializers.values())
    )
    return helper.make_model(folded_graph, opset_imports=model.opset_import)
