"""FGA-Net's encoder and decoder modules. Attribute names are stored in model files."""

from itertools import pairwise

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.tasks.fetal_head.config import Config, EncoderName
from foveal.training.pretrained import train_strided_depthwise_in_float32

MAP_COUNT = 2  # the head and the pubic symphysis
TIMM_NAMES: dict[EncoderName, str] = {
    "efficientnet_b0": "efficientnet_b0.ra_in1k",
    "mobilenetv4_small": "mobilenetv4_conv_small.e2400_r224_in1k",
}
_FEATURE_INDEXES = (1, 2, 3, 4)  # strides 4, 8, 16 and 32
_LEVEL_COUNT = len(_FEATURE_INDEXES)


class HighToLowFusion(nn.Module):
    """HLF: adds the product of a deep and a shallow feature to both, and merges them."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.use_products = config.products
        self.deep = create_conv_block(config.width, config.width)
        self.shallow = create_conv_block(config.width, config.width)
        self.merge = create_conv_block(config.width, config.width)

    def forward(self, deep: Tensor, shallow: Tensor) -> Tensor:
        deep = _upsample_features(self.deep(deep), 2)
        shallow = self.shallow(shallow)
        total = deep + shallow
        merged: Tensor = self.merge(total + 2 * deep * shallow if self.use_products else total)
        return merged


class FusionChain(nn.Module):
    """Three HLF modules, from the deepest level to the shallowest."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.steps = nn.ModuleList(HighToLowFusion(config) for _ in range(_LEVEL_COUNT - 1))

    def forward(self, levels: list[Tensor]) -> Tensor:
        *shallower_levels, fused = levels
        for step, level in zip(self.steps, reversed(shallower_levels), strict=True):
            fused = step(fused, level)
        return fused


class GlobalFeatures(nn.Module):
    """GFM: concatenates the products of adjacent levels at the highest resolution."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        channels = in_channels // 2
        self.levels = nn.ModuleList(
            create_conv_block(in_channels, channels, 1) for _ in range(_LEVEL_COUNT)
        )
        self.map = nn.Sequential(
            create_conv_block((_LEVEL_COUNT - 1) * channels, channels),
            nn.Conv2d(channels, MAP_COUNT, 1),
        )

    def forward(self, levels: list[Tensor]) -> Tensor:
        upsampled = [
            _upsample_features(block(levels[index]), 2**index)
            for index, block in enumerate(self.levels)
        ]
        products = [shallow * deep for shallow, deep in pairwise(upsampled)]
        logits: Tensor = self.map(torch.cat(products, 1))
        return logits


def create_encoder(config: Config) -> tuple[nn.Module, list[int]]:
    """Return a grayscale feature extractor, and the channel count of each of its four levels."""
    encoder = timm.create_model(
        TIMM_NAMES[config.encoder], features_only=True, out_indices=_FEATURE_INDEXES, in_chans=1
    )
    train_strided_depthwise_in_float32(encoder)
    encoder.get_submodule("conv_stem").register_forward_hook(_convert_to_channels_last)
    if config.quick_training:
        _freeze_slow_layers(encoder)
    return encoder, encoder.feature_info.channels()  # type: ignore[operator, union-attr]


def create_conv_block(in_channels: int, out_channels: int, kernel_size: int = 3) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


def _convert_to_channels_last(_layer: nn.Module, _inputs: object, output: Tensor) -> Tensor:
    """PyTorch cannot infer the memory format from an input with one channel."""
    return output.contiguous(memory_format=torch.channels_last)


def _freeze_slow_layers(encoder: nn.Module) -> None:
    """Freeze the layers at strides 2 and 4, and the 5×5 depthwise convolutions.

    PyTorch has no fast CPU kernel for the gradient of the latter.
    """
    high_resolution_names = ("conv_stem", "bn1", "blocks.0", "blocks.1")
    expansion_names = ("blocks.2.0.conv_pw", "blocks.2.0.bn1")
    for name, layer in encoder.named_modules():
        is_depthwise = isinstance(layer, nn.Conv2d) and layer.groups > 1
        is_slow = is_depthwise and layer.kernel_size == (5, 5)
        if is_slow or name in (*high_resolution_names, *expansion_names):
            layer.requires_grad_(False)


def _upsample_features(features: Tensor, scale_factor: int) -> Tensor:
    if scale_factor == 1:
        return features
    return F.interpolate(features, scale_factor=scale_factor, mode="bilinear")
