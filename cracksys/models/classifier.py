"""The window classifier of the `paper` and `cifar` architectures.

The attribute names of these modules are keys in `weights.safetensors` and in `cpu.onnx`, so they must not change.
"""

from collections import OrderedDict
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F

# Each block lists its input channel count, and then the output channel count of each of its convolutions.
VGG16_BLOCKS = ((3, 64, 64), (64, 128, 128), (128, 256, 256, 256), (256, 512, 512, 512), (512, 512, 512, 512))
CIFAR_BLOCKS = ((3, 32), (32, 64), (64, 64))


class WindowClassifier(nn.Module):
    """Convolution blocks with `block_channels`, one dense layer of `head_units`, and `class_count` logits.

    The input is normalized RGB of shape (batch, 3, `input_px`, `input_px`). With `use_batch_norm`, batch norm follows
    the last convolution of each block.
    """

    def __init__(
        self,
        block_channels: Sequence[Sequence[int]],
        input_px: int,
        head_units: int,
        class_count: int,
        *,
        use_batch_norm: bool,
    ) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(_build_block(channels, use_batch_norm) for channels in block_channels))
        feature_map_px = input_px >> len(block_channels)  # Each block halves the resolution.
        self.dense = nn.Linear(block_channels[-1][-1] * feature_map_px**2, head_units)
        self.head = nn.Linear(head_units, class_count)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(F.relu(self.dense(self.blocks(x).flatten(1))))


def _build_block(channels: Sequence[int], use_batch_norm: bool) -> nn.Sequential:
    """Return a 3 x 3 convolution and a ReLU for each consecutive pair of `channels`, followed by max pooling."""
    layers: list[nn.Module] = []
    for in_channels, out_channels in pairwise(channels):
        conv = nn.Conv2d(in_channels, out_channels, 3, padding=1)
        nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
        nn.init.zeros_(conv.get_parameter("bias"))
        layers += [conv, nn.ReLU(inplace=True)]
    if use_batch_norm:
        layers[-2] = nn.Sequential(OrderedDict(conv=layers[-2], bn=nn.BatchNorm2d(channels[-1])))
    return nn.Sequential(*layers, nn.MaxPool2d(2))
