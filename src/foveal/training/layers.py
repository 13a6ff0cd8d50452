"""Layers that tasks share."""

from torch import Tensor, nn


def conv3x3(in_channels: int, out_channels: int, gain: float = 1.0, bias: bool = True) -> nn.Conv2d:
    """Return a padded 3×3 convolution. `gain` scales its initial weights."""
    layer = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=bias)
    for weight in layer.parameters():
        weight.data *= gain
    return layer


class Residual(nn.Module):
    """The engine fuses the ReLU and the sum into the two convolutions."""

    def __init__(self, width: int, bias: bool = True) -> None:
        super().__init__()
        self.first = conv3x3(width, width, bias=bias)
        self.second = conv3x3(width, width, bias=bias)

    def forward(self, features: Tensor) -> Tensor:
        residual: Tensor = self.second(self.first(features).relu())
        return features + residual
