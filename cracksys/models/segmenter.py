"""The fully convolutional network of the `fast` architecture.

The attribute names of these modules are keys in `weights.safetensors` and in `cpu.onnx`, so they must not change.
"""

from torch import Tensor, nn
from torch.nn import functional as F

from cracksys.models.layers import build_conv_bn, build_subpixel_head


class _ResidualBlock(nn.Module):
    """ResNet's basic block. It halves the resolution when `out_channels` is twice `in_channels`."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        stride = out_channels // in_channels
        self.first = build_conv_bn(in_channels, out_channels, 3, stride)
        self.second = build_conv_bn(out_channels, out_channels, 3)
        self.shortcut = build_conv_bn(in_channels, out_channels, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.second(F.relu(self.first(x))) + self.shortcut(x))


class CrackSegmenter(nn.Module):
    """The first three stages of ResNet-18, and a small decoder that upsamples their features to a fine grid.

    The input is normalized RGB of shape (batch, 3, height, width), with height and width multiples of 16. The
    output has shape (batch, channels, height / 2, width / 2). Channel 0 is the crack logit. If `crack_class_count`
    is greater than 1, one channel for each crack class follows.
    """

    def __init__(self, crack_class_count: int) -> None:
        super().__init__()
        self.stem = build_conv_bn(3, 64, 7, 2)
        self.layer1 = nn.Sequential(_ResidualBlock(64, 64), _ResidualBlock(64, 64))
        self.layer2 = nn.Sequential(_ResidualBlock(64, 128), _ResidualBlock(128, 128))
        self.layer3 = nn.Sequential(_ResidualBlock(128, 256), _ResidualBlock(256, 256))
        # `fromN` projects the output of `layerN`, and `mixN` convolves the sum at that layer's resolution.
        self.from3 = build_conv_bn(256, 64, 1)
        self.from2 = build_conv_bn(128, 64, 1)
        self.from1 = build_conv_bn(64, 32, 1)
        self.mix2 = build_conv_bn(64, 32, 3)
        self.mix1 = build_conv_bn(32, 32, 3)
        self.head = build_subpixel_head(32, crack_class_count)

    def forward(self, x: Tensor) -> Tensor:
        stride_4_features = self.layer1(F.max_pool2d(F.relu(self.stem(x)), 3, 2, 1))
        stride_8_features = self.layer2(stride_4_features)
        x = F.interpolate(self.from3(self.layer3(stride_8_features)), scale_factor=2.0)
        x = F.interpolate(self.mix2(F.relu(x + self.from2(stride_8_features))), scale_factor=2.0)
        x = F.relu(self.mix1(F.relu(x + self.from1(stride_4_features))))
        return F.pixel_shuffle(self.head(x), 2)
