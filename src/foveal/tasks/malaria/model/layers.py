"""The U-Net, and the attention modules that the paper compares at its bottleneck."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from foveal.tasks.malaria.config import Config

_STEM_WIDTH = 24
_REDUCTION = 8


class UNet(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        widths = config.widths if config.segment else config.widths[: config.detr_level + 1]
        self.encoders = nn.ModuleList(_build_encoder(level, config) for level in range(len(widths)))
        self.attention = _build_attention(config.attention, widths[-1], config.attention_window)
        width_pairs = list(pairwise(widths)) if config.segment else []
        self.ups = nn.ModuleList(
            nn.ConvTranspose2d(in_channels, out_channels, 2, 2)
            for out_channels, in_channels in width_pairs
        )
        self.decoders = nn.ModuleList(
            _build_decoder(level, config) for level in range(len(width_pairs))
        )
        self.mask = _build_mask_head(config) if config.segment else None

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mask's logits at half resolution, and the features at the DETR's level."""
        levels = []
        features = pixels
        for encoder in self.encoders:
            features = encoder(features)
            levels.append(features)
        levels[-1] = self.attention(features)
        for level in reversed(range(len(self.ups))):
            skip = levels[level]
            upsampled = self.ups[level](levels[level + 1])
            merged = skip + upsampled if self.config.residual else torch.cat([skip, upsampled], 1)
            levels[level] = self.decoders[level](merged)
        # Without a mask head, all but black is foreground, and the boxes determine the outlines.
        mask = (
            self.mask(levels[0]) if self.mask else functional.avg_pool2d(pixels[:, :1], 2) * 4 + 12
        )
        return mask, levels[self.config.detr_level]


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            *_build_conv_layers(width, width), *_build_conv_layers(width, width)[:2]
        )
        nn.init.constant_(self.branch.get_parameter("4.weight"), 0.3)

    def forward(self, features: Tensor) -> Tensor:
        return torch.relu(features + self.branch(features))


def _build_conv_layers(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
) -> list[nn.Module]:
    convolution = nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, (kernel_size - 1) // 2, bias=False
    )
    return [convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]


def _build_block(in_channels: int, width: int, config: Config) -> nn.Module:
    if config.residual:
        return _ResidualBlock(width)
    return nn.Sequential(*_build_conv_layers(in_channels, width), *_build_conv_layers(width, width))


def _build_encoder(level: int, config: Config) -> nn.Module:
    in_channels = config.widths[level - 1] if level else 3
    width = config.widths[level]
    entry: list[nn.Module] = [nn.MaxPool2d(2)] if level else []
    if config.stem and not level:
        entry = [
            *_build_conv_layers(3, _STEM_WIDTH, 4, 2),
            *_build_conv_layers(_STEM_WIDTH, width, 4, 2),
        ]
        in_channels = width
    elif config.residual:
        entry = (
            _build_conv_layers(in_channels, width, 2, 2)
            if level
            else _build_conv_layers(in_channels, width)
        )
    blocks = (
        _build_block(width if index else in_channels, width, config)
        for index in range(config.depths[level])
    )
    return nn.Sequential(*entry, *blocks)


def _build_decoder(level: int, config: Config) -> nn.Module:
    width = config.widths[level]
    if config.residual and level < config.detr_level:  # only the mask head reads this level
        return nn.ReLU()
    return _build_block(2 * width, width, config)


def _build_mask_head(config: Config) -> nn.Module:
    if config.stem:
        return nn.Sequential(nn.Conv2d(config.widths[0], 4, 3, padding=1), nn.PixelShuffle(2))
    return nn.Conv2d(config.widths[0], 1, 2, 2)


def _build_attention(attention_type: str, width: int, window: int) -> nn.Module:
    module_types: dict[str, type[nn.Module]] = {
        "cbam": CBAM,
        "se": SE,
        "eca": ECA,
        "bam": BAM,
        "none": nn.Identity,
    }
    return module_types[attention_type](width, window)


class SE(nn.Module):
    """Squeeze and excitation (Hu et al. 2018). Its pooling and MLP serve CBAM and BAM too."""

    def __init__(self, width: int, window: int) -> None:
        super().__init__()
        self.window = window
        hidden_channels = max(width // _REDUCTION, 1)
        self.mlp = nn.Sequential(
            nn.Conv2d(width, hidden_channels, 1), nn.ReLU(), nn.Conv2d(hidden_channels, width, 1)
        )

    def forward(self, features: Tensor) -> Tensor:
        return features * torch.sigmoid(self.mlp(_pool_mean(features, self.window)))


class CBAM(SE):
    """Channel attention, then spatial attention (Woo et al. 2018)."""

    def __init__(self, width: int, window: int) -> None:
        super().__init__(width, window)
        self.spatial = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, features: Tensor) -> Tensor:
        mean = _pool_mean(features, self.window)
        maximum = _pool_max(features, self.window)
        features = features * (self.mlp(mean) + self.mlp(maximum)).sigmoid()
        channel_statistics = torch.cat(
            [features.mean(1, keepdim=True), features.amax(1, keepdim=True)], 1
        )
        gate: Tensor = self.spatial(channel_statistics)
        return torch.mul(features, gate.sigmoid())


class BAM(SE):
    """Channel and dilated spatial attention, in parallel (Park et al. 2018)."""

    def __init__(self, width: int, window: int) -> None:
        super().__init__(width, window)
        hidden_channels = max(width // _REDUCTION, 1)
        self.spatial = nn.Sequential(nn.Conv2d(width, hidden_channels, 1))
        for _ in range(2):
            self.spatial.extend(
                [nn.ReLU(), nn.Conv2d(hidden_channels, hidden_channels, 3, padding=4, dilation=4)]
            )
        self.spatial.append(nn.Conv2d(hidden_channels, 1, 1))

    def forward(self, features: Tensor) -> Tensor:
        gate = self.mlp(_pool_mean(features, self.window)) + self.spatial(features)
        return features * (1 + torch.sigmoid(gate))


class ECA(nn.Module):
    """A convolution along the channels, instead of the MLP (Wang et al. 2020)."""

    def __init__(self, width: int, window: int) -> None:
        super().__init__()
        self.window = window
        self.along = nn.Conv2d(1, 1, (5, 1), padding=(2, 0), bias=False)

    def forward(self, features: Tensor) -> Tensor:
        mean = _pool_mean(features, self.window)
        return features * torch.sigmoid(self.along(mean.flatten(2)[:, None]).reshape(mean.shape))


def _pool_mean(features: Tensor, window: int) -> Tensor:
    if not window:
        return features.mean((2, 3), keepdim=True)
    # CUDA's padded pooling may misplace the gradient of a channels-last tensor.
    features = features.contiguous() if features.is_cuda else features
    return functional.avg_pool2d(features, window, 1, window // 2, count_include_pad=False)


def _pool_max(features: Tensor, window: int) -> Tensor:
    if not window:
        return features.amax((2, 3), keepdim=True)
    return functional.max_pool2d(features, window, 1, window // 2)
