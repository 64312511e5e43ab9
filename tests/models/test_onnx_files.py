"""Tests of loading typical exported ONNX graphs, and of the errors for unsupported ones."""

import json

import numpy as np
import onnx
import pytest
import torch
from gnuradio.advshield import InputError
from gnuradio.advshield.models.onnx_files import load_onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator
from torch import nn

INTERFACE = {"classes": ["a", "b"], "layout": "NCL", "normalisation": "power", "output": "logits"}
MEAN = make_node("ReduceMean", ["x"], ["y"], axes=[2], keepdims=0)


def make_constant(name, value):
    return make_node("Constant", [], [name], value=numpy_helper.from_array(np.asarray(value)))


def make_weights(name, *shape, dtype=np.float32):
    return make_constant(
        name, np.random.default_rng(len(name)).standard_normal(shape).astype(dtype)
    )


@pytest.fixture
def save_graph(tmp_path):
    def write_files(nodes, frames="n", element_type=TensorProto.FLOAT, **interface_fields):
        x = helper.make_tensor_value_info("x", element_type, [frames, 2, 32])
        y = helper.make_tensor_value_info("y", element_type, [frames, 2])
        graph = helper.make_graph(nodes, "m", [x], [y])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 15)])
        onnx.save(model, tmp_path / "m.onnx")
        (tmp_path / "m.json").write_text(json.dumps(INTERFACE | interface_fields))
        return tmp_path / "m.onnx"

    return write_files


def make_recurrent_nodes(op, activations, directions=1):
    """Return nodes as Keras 3 exports an LSTM: explicit activations, input-sized zero states."""
    gates, states = (4, 2) if op == "LSTM" else (3, 1)
    return [
        make_weights("W", directions, gates * 2, 2),
        make_weights("RR", directions, gates * 2, 2),
        make_node("Transpose", ["x"], ["steps"], perm=[2, 0, 1]),
        make_node("Shape", ["x"], ["shape"], end=2),
        make_constant("zero", np.zeros((directions, 1, 1), np.float32)),
        make_node("Expand", ["zero", "shape"], ["state"]),
        make_node(
            op,
            ["steps", "W", "RR", "", "", *["state"] * states],
            ["all", "last"],
            hidden_size=2,
            activations=activations * directions,
            direction="forward" if directions == 1 else "bidirectional",
        ),
        make_node("ReduceMean", ["last"], ["y"], axes=[0], keepdims=0),
    ]


CONV = [
    make_node("Conv", ["x", "w"], ["h"]),
    make_node("ReduceMean", ["h"], ["y"], axes=[2], keepdims=0),
]
SUPPORTED_GRAPHS = {
    "weights in a Constant": [make_weights("w", 2, 2, 3), *CONV],
    "weights that are cast and transposed": [
        make_weights("half", 3, 2, 2, dtype=np.float16),
        make_node("Cast", ["half"], ["full"], to=TensorProto.FLOAT),
        make_node("Transpose", ["full"], ["w"], perm=[2, 1, 0]),
        *CONV,
    ],
    "batch norm and Gemm from Constants": [
        make_weights("a", 2),
        make_node("Abs", ["a"], ["variance"]),
        make_node("BatchNormalization", ["x", "a", "a", "a", "variance"], ["h"]),
        make_node("Flatten", ["h"], ["flat"]),
        make_weights("w", 64, 2),
        make_node("Gemm", ["flat", "w", "a"], ["y"]),
    ],
    "a constant left factor": [
        make_weights("w", 2, 2),
        make_node("MatMul", ["w", "x"], ["h"]),
        CONV[1],
    ],
    "a sequence": [
        make_node("SplitToSequence", ["x"], ["parts"], axis=2, keepdims=0),
        make_constant("at", 3),
        make_node("SequenceAt", ["parts", "at"], ["y"]),
    ],
    "LSTM": make_recurrent_nodes("LSTM", ["Sigmoid", "Tanh", "Tanh"]),
    "bidirectional LSTM": make_recurrent_nodes("LSTM", ["Sigmoid", "Tanh", "Tanh"], 2),
    "GRU": make_recurrent_nodes("GRU", ["Sigmoid", "Tanh"]),
}


@pytest.mark.parametrize("name", SUPPORTED_GRAPHS)
def test_supported_graph_matches_evaluator_and_has_gradient(save_graph, name):
    network = load_onnx(path := save_graph(SUPPORTED_GRAPHS[name]))
    planes = torch.randn(5, 2, 1, 32, generator=torch.Generator().manual_seed(1))
    (expected,) = ReferenceEvaluator(str(path)).run(None, {"x": planes[:, :, 0].numpy()})
    scores = network(planes.requires_grad_())
    np.testing.assert_allclose(scores.detach(), expected, atol=1e-4)
    assert torch.autograd.grad(scores.sum(), planes)[0].abs().max() > 0


@pytest.mark.filterwarnings("ignore")  # the exporter's
@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_single_frame_recurrent_export_matches_torch(tmp_path, layer):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = layer(2, 2)

        def forward(self, x):
            return self.layer(x.permute(2, 0, 1))[0][-1]

    net, planes = Net().eval(), torch.randn(4, 2, 1, 32)
    torch.onnx.export(net, (planes[:1, :, 0],), tmp_path / "m.onnx", dynamo=False, opset_version=17)
    (tmp_path / "m.json").write_text(json.dumps(INTERFACE))
    torch.testing.assert_close(load_onnx(tmp_path / "m.onnx")(planes), net(planes[:, :, 0]))


def make_fill_nodes(count_nodes):
    """Return `count_nodes`, and nodes that create a zero tensor of length `count`."""
    return [
        *count_nodes,
        make_node("Cast", ["count"], ["length"], to=TensorProto.INT64),
        make_node("ConstantOfShape", ["length"], ["filled"]),
        MEAN,
    ]


PEAK = [make_node("ReduceMax", ["x"], ["top"], axes=[0, 2], keepdims=0)]
BODY = helper.make_graph([], "body", [], [])
UNSUPPORTED_GRAPHS = {
    "'Loop'.*Keras.*GRU.*unroll": [make_node("Loop", ["", ""], ["z"], body=BODY), MEAN],
    "'Erfc'.*approximate": [make_node("Erfc", ["x"], ["z"]), MEAN],
    "activations .'sigmoid', 'relu'": make_recurrent_nodes("LSTM", ["Sigmoid", "Relu", "Relu"]),
    "cannot convert the Conv": [
        make_node("ReduceMean", ["x"], ["one"], axes=[0]),
        make_node("Concat", ["one", "one"], ["w"], axis=0),
        *CONV,
    ],
    "runs on one frame but not on 3": [
        make_constant("shape", [1, 2, 32]),
        make_node("Reshape", ["x", "shape"], ["h"]),
        CONV[1],
    ],
    # Small for the test input, but unbounded for other frames.
    "ConstantOfShape whose output shape depends on the input's values": make_fill_nodes(
        [*PEAK, make_node("Abs", ["top"], ["count"])]
    ),
    "NonZero whose output shape depends": [make_node("NonZero", ["x"], ["z"]), MEAN],
    "ConstantOfShape whose output shape depends": make_fill_nodes(
        [make_node("RandomUniform", [], ["count"], shape=[1])]
    ),
    # Shape inference cannot follow these two sizes through float operators.
    "1024 MiB": make_fill_nodes(
        [make_constant("e", np.float32([30])), make_node("Exp", ["e"], ["count"])]
    ),
    "limit of 1024 MiB": make_fill_nodes(
        [
            make_node("Shape", ["x"], ["frames"], end=1),
            make_node("Cast", ["frames"], ["real"], to=TensorProto.FLOAT),
            make_constant("power", np.float32([30])),
            make_node("Pow", ["real", "power"], ["count"]),
        ]
    ),
}


@pytest.mark.parametrize("cause", UNSUPPORTED_GRAPHS)
def test_unsupported_graph_error_names_cause(save_graph, cause):
    with pytest.raises(InputError, match=cause):
        load_onnx(save_graph(UNSUPPORTED_GRAPHS[cause]))


def test_operator_failing_in_forward_pass_is_named(save_graph, monkeypatch):
    def raise_error(*_):
        raise RuntimeError("unsupported input")

    relu, conv = make_node("Relu", ["x"], ["positive"]), make_node("Conv", ["positive", "w"], ["h"])
    nodes = [make_weights("w", 2, 2, 3), relu, conv, CONV[1]]
    monkeypatch.setattr(nn.Conv1d, "forward", raise_error)
    with pytest.raises(InputError, match=r"cannot convert the Conv in .*unsupported input"):
        load_onnx(save_graph(nodes))


def test_float64_input_is_rejected(save_graph):
    with pytest.raises(InputError, match="takes double input"):
        load_onnx(
            save_graph(
                [make_weights("w", 2, 2, 3, dtype=float), *CONV], element_type=TensorProto.DOUBLE
            )
        )


@pytest.mark.parametrize("key", ["format_version", "frame_len", "scale"])
def test_numeric_field_as_string_is_rejected(save_graph, key):
    with pytest.raises(InputError, match=f"{key} must be .* not '32'"):
        load_onnx(save_graph([MEAN], **{key: "32"}))
