"""The table of classifier architectures."""

from collections.abc import Callable

from .convolutional import build_inception, build_vgg
from .cumulants import build_cumulant_net
from .layers import StagedNet
from .representations import build_polar_net, build_spectrogram_net
from .resnet import build_resnet18, build_textbook_resnet18
from .sequential import Cldnn, Transformer

# Each builder takes `(class_count, width)`, where `width` is the base channel count.
ARCHITECTURES: dict[str, Callable[[int, int], StagedNet]] = {
    "resnet18": build_resnet18,
    "resnet18-textbook": build_textbook_resnet18,
    "vgg": build_vgg,
    "inception": build_inception,
    "cldnn": Cldnn,
    "transformer": Transformer,
    "cumulant": build_cumulant_net,
    "polar": build_polar_net,
    "spectrogram": build_spectrogram_net,
}
