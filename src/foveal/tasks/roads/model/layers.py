"""The layers of CP_SDUNet: dense blocks, two encoders, and two forms of DULR.

Model files store the attribute names of these modules, so they must not change.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import timm
import torch
from timm.layers import DropPath  # type: ignore[attr-defined]
from torch import Tensor, nn
from torch.nn import functional

from foveal.tasks.roads.config import Config
from foveal.training.layers import conv3x3
from foveal.training.pretrained import train_strided_depthwise_in_float32

_SQUEEZE_KERNEL_SIZE = 7
_DULR_DIRECTIONS = ((2, 1), (2, -1), (3, -1), (3, 1))  # the sliced axis, and the step along it
_DULR_INITIAL_GAIN = 0.3  # messages accumulate over many slices


class DenseBlock(nn.Module):
    """Returns the concatenated outputs of its layers, without its input."""

    def __init__(self, in_channels: int, config: Config, level: int) -> None:
        super().__init__()
        growth = config.growths[level]
        self.out_channels = config.layers[level] * growth
        self.layers = nn.ModuleList(
            nn.Sequential(
                nn.BatchNorm2d(channels),
                nn.ReLU(inplace=True),
                conv3x3(channels, growth),
                nn.Dropout2d(config.dropout) if config.dropout else nn.Identity(),
            )
            for channels in range(in_channels, in_channels + self.out_channels, growth)
        )

    def forward(self, *inputs: Tensor) -> Tensor:
        outputs: list[Tensor] = []
        for layer in self.layers:
            outputs.append(layer(torch.cat([*inputs, *outputs], 1)))
        return torch.cat(outputs, 1) if len(outputs) > 1 else outputs[0]


class DenseEncoder(nn.Module):
    """The published encoder. Returns the features of each level, finest first."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.stem = conv3x3(3, config.stem_width)
        self.blocks = nn.ModuleList()
        widths = [config.stem_width]
        for level in range(len(config.layers) - 1):
            block = DenseBlock(widths[-1], config, level)
            self.blocks.append(block)
            widths.append(widths[-1] + block.out_channels)
        self.widths = [*widths[1:], widths[-1]]
        self.transitions = nn.ModuleList(
            nn.Sequential(nn.BatchNorm2d(width), nn.Conv2d(width, width, 1), nn.MaxPool2d(2))
            for _, width in pairwise(widths)
        )

    def forward(self, pixels: Tensor) -> list[Tensor]:
        features = self.stem(pixels)
        levels = []
        for block, transition in zip(self.blocks, self.transitions, strict=True):
            levels.append(torch.cat([features, block(features)], 1))
            features = transition(levels[-1])
        return [*levels, features]


class EfficientEncoder(nn.Module):
    """The first stages of an EfficientNetV2, with a 1×1 lateral convolution on each level."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.widths = list(config.skip_widths)
        backbone: Any = timm.create_model(config.encoder, pad_type="")
        levels = backbone.feature_info[config.first_level :][: len(self.widths)]
        self._stage_indexes = [level["stage"] for level in levels]
        stages = backbone.blocks[: self._stage_indexes[-1]]
        if config.last_stage_blocks:
            del stages[-1][config.last_stage_blocks :]
        if config.drop_path:
            blocks = [block for stage in stages for block in stage]
            for number, block in enumerate(blocks, 1):
                block.drop_path = DropPath(config.drop_path * number / len(blocks))
        self.trunk = nn.ModuleDict(
            {"conv_stem": backbone.conv_stem, "bn1": backbone.bn1, "blocks": stages}
        )
        for name, layer in list(self.trunk.named_modules()):
            if name.endswith(".se") and not isinstance(layer, nn.Identity):
                self.trunk.set_submodule(name, _LocalSqueezeExcite(layer))
        train_strided_depthwise_in_float32(self.trunk)
        self.narrowings = nn.ModuleList(
            nn.Conv2d(level["num_chs"], width, 1)
            for level, width in zip(levels, self.widths, strict=True)
        )

    def forward(self, pixels: Tensor) -> list[Tensor]:
        features = [self.trunk["bn1"](self.trunk["conv_stem"](pixels))]
        for stage in self.trunk["blocks"].children():
            features.append(stage(features[-1]))
        laterals = zip(self.narrowings, self._stage_indexes, strict=True)
        return [lateral_conv(features[index]) for lateral_conv, index in laterals]


class _LocalSqueezeExcite(nn.Module):
    """Squeeze-and-excitation over a neighborhood, because global pooling leaves tile seams."""

    def __init__(self, global_layer: nn.Module) -> None:
        super().__init__()
        self.conv_reduce = global_layer.get_submodule("conv_reduce")
        self.conv_expand = global_layer.get_submodule("conv_expand")
        padding = _SQUEEZE_KERNEL_SIZE // 2
        self.pool = nn.AvgPool2d(_SQUEEZE_KERNEL_SIZE, 1, padding, count_include_pad=False)

    def forward(self, features: Tensor) -> Tensor:
        # The CUDA kernel for the gradient of a channels-last average pool ignores the padding.
        squeezed = functional.silu(self.pool(self.conv_reduce(features).contiguous()))
        return features * torch.sigmoid(self.conv_expand(squeezed))


class Dulr(nn.Module):
    """The published down-up-left-right module: each slice adds a message from the previous one."""

    def __init__(self, channels: int, kernel_size: int) -> None:
        super().__init__()
        self.passes = nn.ModuleList(
            _create_message_conv(channels, kernel_size, axis) for axis, _ in _DULR_DIRECTIONS
        )

    def forward(self, features: Tensor) -> Tensor:
        for message_conv, (axis, step) in zip(self.passes, _DULR_DIRECTIONS, strict=True):
            slices = list(features.split(1, axis))[::step]
            for index in range(1, len(slices)):
                slices[index] = slices[index] + message_conv(slices[index - 1]).relu()
            features = torch.cat(slices[::step], axis)
        return features


class ShiftedDulr(nn.Module):
    """DULR in which all slices pass messages in parallel, once for each of `offsets`.

    It accepts any input size, and its receptive field is bounded, so that it can be tiled.
    """

    def __init__(self, channels: int, kernel_size: int, offsets: Sequence[int]) -> None:
        super().__init__()
        self._shifts = [(axis, step * size) for size in offsets for axis, step in _DULR_DIRECTIONS]
        self.passes = nn.ModuleList(
            _create_message_conv(channels, kernel_size, axis) for axis, _ in self._shifts
        )

    def forward(self, features: Tensor) -> Tensor:
        for message_conv, (axis, shift) in zip(self.passes, self._shifts, strict=True):
            padding = (0, 0, shift, -shift) if axis == 2 else (shift, -shift, 0, 0)
            features = features + message_conv(functional.pad(features, padding)).relu()
        return features


def _create_message_conv(channels: int, kernel_size: int, axis: int) -> nn.Conv2d:
    size = (1, kernel_size) if axis == 2 else (kernel_size, 1)
    conv = nn.Conv2d(channels, channels, size, padding=(size[0] // 2, size[1] // 2), bias=False)
    conv.weight.data *= _DULR_INITIAL_GAIN
    return conv
