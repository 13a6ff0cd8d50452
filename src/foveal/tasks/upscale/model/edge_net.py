"""EdgeNet: RCF (Liu et al. 2017) with three stages of depthwise-separable convolutions."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_STAGE_DEPTHS = (2, 2, 3)
_SIDE_OUTPUT_WIDTH = 21


class EdgeNet(nn.Module):
    """Detects an image's edges and fuses them with it, returning the residual to add."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        shapes = zip([3, *widths], widths, _STAGE_DEPTHS, strict=False)
        self.stages = nn.ModuleList(_Stage(*shape, 2**level) for level, shape in enumerate(shapes))
        self.edges = nn.Conv2d(len(self.stages), 3, 1)
        self.fusion = nn.Conv2d(6, 3, 1, bias=False)
        nn.init.zeros_(self.fusion.weight)

    def forward(self, image: Tensor) -> Tensor:
        features = image
        side_outputs = []
        for stage in self.stages:
            features, side_output = stage(features)
            side_outputs.append(side_output)
        edges = self.edges(torch.cat(side_outputs, 1))
        residual: Tensor = self.fusion(torch.cat([image, edges], 1))
        return residual


class _Stage(nn.Module):
    def __init__(self, in_channels: int, width: int, depth: int, stride: int) -> None:
        super().__init__()
        self.has_pooling = stride > 1
        self.layers = nn.ModuleList(
            _build_separable_conv(width if index else in_channels, width) for index in range(depth)
        )
        self.sides = nn.ModuleList(nn.Conv2d(width, _SIDE_OUTPUT_WIDTH, 1) for _ in range(depth))
        self.score = nn.Sequential(nn.Conv2d(_SIDE_OUTPUT_WIDTH, 1, 1))
        if self.has_pooling:
            self.score.append(nn.ConvTranspose2d(1, 1, 2 * stride, stride, stride // 2))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features, and the side output at the resolution of the image."""
        if self.has_pooling:
            features = F.max_pool2d(features, 2)
        side_features = []
        for layer, side_conv in zip(self.layers, self.sides, strict=True):
            features = layer(features)
            side_features.append(side_conv(features))
        return features, self.score(sum(side_features))


def _build_separable_conv(in_channels: int, out_channels: int) -> nn.Module:
    depthwise = nn.Conv2d(in_channels, in_channels, 3, padding=1, groups=in_channels)
    return nn.Sequential(depthwise, nn.Conv2d(in_channels, out_channels, 1), nn.ReLU())
