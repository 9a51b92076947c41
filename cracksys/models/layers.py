"""Layers that the segmentation networks share."""

from collections import OrderedDict

from torch import nn

SUBPIXEL_COUNT = 4
"""The channels of a head for each output channel. Pixel shuffle arranges them as 2 x 2 cells."""

INITIAL_CRACK_LOGIT = -4  # Crack pixels are rare.


def build_conv_bn(in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> nn.Sequential:
    """Return a convolution and its batch norm, padded so that each side of the output is the input's / `stride`."""
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, (kernel_size - stride + 1) // 2, bias=False)
    return nn.Sequential(OrderedDict(conv=conv, bn=nn.BatchNorm2d(out_channels)))


def build_subpixel_head(in_channels: int, crack_class_count: int) -> nn.Conv2d:
    """Return the last layer: the crack logit, and a logit for each class if `crack_class_count` is greater than 1."""
    output_channel_count = 1 if crack_class_count == 1 else 1 + crack_class_count
    head = nn.Conv2d(in_channels, SUBPIXEL_COUNT * output_channel_count, 1)
    head.get_parameter("bias").data[:SUBPIXEL_COUNT] = INITIAL_CRACK_LOGIT
    return head
