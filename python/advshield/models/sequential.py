"""Held-out sequence classifiers (LSTM and transformer). No method is trained or tuned on them."""

from torch import Tensor, nn

from .layers import ConvNorm, StagedNet, build_conv_relu


class Cldnn(StagedNet):
    """Convolutions, an LSTM and dense layers, after West and O'Shea, 2017."""

    def __init__(self, class_count: int, width: int) -> None:
        super().__init__()
        hidden_size = 2 * width
        self.features = nn.Sequential(
            build_conv_relu(2, width, 9),
            build_conv_relu(width, hidden_size, 4, stride=2),
            nn.MaxPool2d((1, 4)),
            build_conv_relu(hidden_size, hidden_size, 8, stride=4),
        )
        self.memory = nn.LSTM(hidden_size, hidden_size, batch_first=True)
        self.head = nn.Sequential(
            nn.Linear(hidden_size, 2 * hidden_size),
            nn.ReLU(),
            nn.Linear(2 * hidden_size, class_count),
        )

    def classify_features(self, features: Tensor) -> Tensor:
        states, _ = self.memory(features.flatten(2).transpose(1, 2))
        return self.head(states.mean(1))


class Transformer(StagedNet):
    """A convolutional embedding and self-attention, after MCformer (Hamidi-Rad and Jain, 2021)."""

    def __init__(self, class_count: int, width: int) -> None:
        super().__init__()
        hidden_size = 2 * width
        self.features = nn.Sequential(
            ConvNorm(2, hidden_size, 8, stride=2),
            nn.GELU(),
            ConvNorm(hidden_size, width, 3),
            nn.GELU(),
            ConvNorm(width, hidden_size, 16, stride=16),
        )
        self.encoder = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(
                    hidden_size, 2, 2 * hidden_size, 0.0, "gelu", batch_first=True, norm_first=True
                )
                for _ in range(2)
            ),
            nn.LayerNorm(hidden_size),
        )
        self.head = nn.Linear(hidden_size, class_count)

    def classify_features(self, features: Tensor) -> Tensor:
        return self.head(self.encoder(features.flatten(2).transpose(1, 2)).mean(1))
