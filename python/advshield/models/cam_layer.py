"""Selection of the layer that gives an external network's class activation map (CAM)."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

# The largest fraction of the input gradient's norm that may bypass a layer on the main path.
_MAX_BYPASS_FRACTION = 1e-3
_MIN_OUTPUT_LEN = 4  # a shorter output has no useful time resolution


def find_convolutions(network: nn.Module) -> dict[str, nn.Module]:
    """Return the 1-D and 2-D convolution layers of `network`, by module name."""
    return {n: m for n, m in network.named_modules() if isinstance(m, nn.Conv1d | nn.Conv2d)}


@contextmanager
def capture_layer_outputs(
    layer: nn.Module, on_output: Callable[[], None] = lambda: None
) -> Iterator[list[Tensor]]:
    """Yield a list that collects the output activations of `layer`.

    `on_output` is called for each one. The forward pass continues with a clone, so that later
    in-place operations cannot change the collected tensors.
    """
    outputs: list[Tensor] = []

    def record_output(module: nn.Module, inputs: object, output: object) -> Tensor | None:
        if not (isinstance(output, Tensor) and output.is_floating_point() and output.ndim > 2):
            return None
        on_output()
        outputs.append(output if output.requires_grad else output.detach().requires_grad_())
        return outputs[-1].clone()

    with layer.register_forward_hook(record_output):
        yield outputs


@torch.inference_mode(False)
@torch.enable_grad()
def find_cam_layer(
    network: nn.Module, compute_scores: Callable[[Tensor], Tensor], frame: Tensor
) -> str | None:
    """Return the name of the last convolution that the whole input gradient passes through.

    `frame` is a batch of one, and `compute_scores` maps it to class scores. A convolution in a side
    branch does not show which samples decide the class. If the branch rejoins the main path before
    any pooling over time, as in a residual block, the joining layer is returned. Return `None` if
    no layer qualifies.
    """
    frame, call_order = frame.clone().requires_grad_(), list[str]()
    with ExitStack() as stack:
        captured_outputs = {
            name: stack.enter_context(
                capture_layer_outputs(layer, partial(call_order.append, name))
            )
            for name, layer in network.named_modules()
        }
        score = compute_scores(frame).log_softmax(1)[0, 0]
    outputs = {
        name: captured_outputs[name][0] for name in call_order if len(captured_outputs[name]) == 1
    }
    names = [name for name, output in outputs.items() if output.grad_fn]
    (total_gradient,) = torch.autograd.grad(score, frame, retain_graph=True, materialize_grads=True)

    def is_on_main_path(output: Tensor) -> bool:
        output_gradient = torch.autograd.grad(
            score, output, retain_graph=True, materialize_grads=True
        )
        (path_gradient,) = torch.autograd.grad(
            output, frame, output_gradient, retain_graph=True, materialize_grads=True
        )
        return bool(
            (path_gradient - total_gradient).norm() <= _MAX_BYPASS_FRACTION * total_gradient.norm()
        )

    for convolution_name in reversed(
        [name for name in names if name in find_convolutions(network)]
    ):
        if max(spatial_shape := outputs[convolution_name].shape[2:]) >= _MIN_OUTPUT_LEN:
            for name in names[names.index(convolution_name) :]:
                if outputs[name].shape[2:] == spatial_shape and is_on_main_path(outputs[name]):
                    return name
    return None
