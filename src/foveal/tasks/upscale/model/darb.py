"""The dispersion-aware attention residual block (DARB)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.tasks.upscale.config import Config
from foveal.training.layers import Residual, conv3x3

_MIN_VARIANCE = 1e-6  # the derivative of a square root is infinite at 0


def build_residual_block(width: int, config: Config) -> nn.Module:
    """Return a DARB, or without attention and PReLU a plain block, which can run in int8."""
    if config.prelu or config.channel_attention or config.spatial_attention:
        return DARB(width, config)
    return Residual(width, config.bias)


def build_activation(width: int, config: Config) -> nn.Module:
    return nn.PReLU(width) if config.prelu else nn.ReLU()


class DARB(nn.Module):
    def __init__(self, width: int, config: Config) -> None:
        super().__init__()
        first, second = (conv3x3(width, width, bias=config.bias) for _ in range(2))
        self.branch = nn.Sequential(first, build_activation(width, config), second)
        if config.channel_attention:
            self.branch.append(ChannelAttention(width, config.attention_window))
        if config.spatial_attention:
            self.branch.append(SpatialAttention())

    def forward(self, features: Tensor) -> Tensor:
        return torch.add(features, self.branch(features))


class ChannelAttention(nn.Module):
    """DACA: gates each channel by its mean, maximum and standard deviation, global or windowed."""

    def __init__(self, width: int, window_size: int) -> None:
        super().__init__()
        self.window_size = window_size
        hidden_width = max(width // 8, 1)
        self.mlp = nn.Sequential(
            nn.Conv2d(3 * width, hidden_width, 1), nn.ReLU(), nn.Conv2d(hidden_width, width, 1)
        )

    def forward(self, features: Tensor) -> Tensor:
        if not (size := self.window_size):
            return features * torch.sigmoid(self.mlp(_compute_statistics(features, (2, 3))))
        mean = F.avg_pool2d(features, size)
        variance = F.avg_pool2d(features.square(), size) - mean.square()
        std = variance.clamp(min=_MIN_VARIANCE).sqrt()
        gate = torch.sigmoid(self.mlp(torch.cat([mean, F.max_pool2d(features, size), std], 1)))
        return features * F.interpolate(gate, scale_factor=size, mode="bilinear")


class SpatialAttention(nn.Module):
    """DASA: gates each pixel by the mean, maximum and standard deviation of its channels."""

    def __init__(self) -> None:
        super().__init__()
        self.gate = nn.Conv2d(3, 1, 7, padding=3)

    def forward(self, features: Tensor) -> Tensor:
        return features * torch.sigmoid(self.gate(_compute_statistics(features, (1,))))


def _compute_statistics(features: Tensor, dims: tuple[int, ...]) -> Tensor:
    mean = features.mean(dims, keepdim=True)
    variance = (features - mean).square().mean(dims, keepdim=True)
    std = (variance + _MIN_VARIANCE).sqrt()
    return torch.cat([mean, features.amax(dims, keepdim=True), std], 1)
