"""The MLPs that compute symbol offsets for a locked waveform."""

import torch
from torch import Tensor, nn

from .fused import apply_linear

_CPU_CHUNK_ROW_COUNT = 1 << 15  # larger chunks exceed the CPU's cache


class ConditionedMlp(nn.Module):
    """An MLP with two hidden layers, whose gains and biases are conditioned on a context (FiLM)."""

    def __init__(self, input_count: int, context_len: int, output_count: int, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(input_count, width), nn.Linear(width, width)
        self.context = nn.Sequential(
            nn.Linear(context_len, 64), nn.SiLU(), nn.Linear(64, 4 * width)
        )
        self.head = nn.Linear(width, output_count)

    def forward(
        self, features: Tensor, context: Tensor, states: tuple[Tensor, Tensor] | None = None
    ) -> Tensor:
        """Map `(..., input_count)` features to `(..., output_count)` in float32.

        All positions share the `(context_len,)` vector `context`. `states` is an embedding table of
        `(state_count, width)` and one index per position. The selected embedding is added to the
        first layer's output.
        """
        dtype = self.head.weight.dtype
        first_gain, first_bias, second_gain, second_bias = self.context(context.to(dtype)).chunk(4)
        first_weight, second_weight = (
            layer.weight * (1 + layer_gain[:, None])
            for layer, layer_gain in ((self.first, first_gain), (self.second, second_gain))
        )
        first_bias, second_bias = self.first.bias + first_bias, self.second.bias + second_bias
        rows = features.flatten(0, -2).to(dtype)
        chunk_row_count = len(rows) if rows.is_cuda else _CPU_CHUNK_ROW_COUNT
        chunks = rows.split(chunk_row_count)
        if states is None:
            hidden = (apply_linear(chunk, first_weight, first_bias, relu=True) for chunk in chunks)
        else:
            table, index_chunks = states[0] + first_bias, states[1].split(chunk_row_count)
            hidden = (
                table.index_select(0, indices).addmm_(chunk, first_weight.T).relu_()
                for indices, chunk in zip(index_chunks, chunks, strict=True)
            )
        outputs = [
            apply_linear(apply_linear(x, second_weight, second_bias, relu=True), self.head.weight)
            for x in hidden
        ]
        return (torch.cat(outputs).float() + self.head.bias.float()).unflatten(
            0, features.shape[:-1]
        )


def build_offset_networks(kind: str, width: int) -> nn.ModuleDict:
    """Return the untrained networks of one kind. protection/offsets/ defines their inputs."""
    shapes = {
        "linear": {"points": (16, 10, 2 + width, 3 * width), "neighbours": (8, 10, 2, width)},
        "psk": {"points": (16, 13, 2 + width, 3 * width), "neighbours": (8, 13, 2, width)},
        "phase": {"symbols": (16, 8, 4, width)},
        "fsk": {"symbols": (16, 8, 4, width)},
        "ofdm": {"carriers": (5, 6, 2, width), "samples": (10, 6, 2, width)},
    }
    return nn.ModuleDict({name: ConditionedMlp(*shape) for name, shape in shapes[kind].items()})
