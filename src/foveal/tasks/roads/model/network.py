"""CP_SDUNet, which maps N×3×H×W pixels in 0..1 to N×1×H×W road logits."""

from torch import Tensor, nn
from torch.nn import functional

from foveal.tasks.roads.config import Config
from foveal.tasks.roads.model.layers import (
    DenseBlock,
    DenseEncoder,
    Dulr,
    EfficientEncoder,
    ShiftedDulr,
)

_INPUT_MEAN = 0.4  # of a stretched scene
_INPUT_STD = 0.22
_PRIOR_LOGIT = -2.5  # few pixels are road


class SDUNet(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.encoder = EfficientEncoder(config) if config.encoder else DenseEncoder(config)
        self.levels = nn.ModuleList()
        channels = 0
        for index, skip_channels in reversed(list(enumerate(self.encoder.widths))):
            level = _DecoderLevel(config, index, channels, skip_channels)
            self.levels.append(level)
            channels = level.block.out_channels
        classifier = nn.Conv2d(channels, config.stride**2 if config.first_level else 1, 1)
        classifier.weight.data[1:] = classifier.weight.data[0]  # avoids checkerboard artifacts
        assert classifier.bias is not None
        nn.init.constant_(classifier.bias, _PRIOR_LOGIT)
        self.head = nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(), classifier)

    def forward(self, pixels: Tensor) -> Tensor:
        features = None
        skips = self.encoder((pixels - _INPUT_MEAN) / _INPUT_STD)
        for level, skip in zip(self.levels, reversed(skips), strict=True):
            features = level(features, skip)
        logits: Tensor = self.head(features).float()
        if self.config.first_level:
            return functional.pixel_shuffle(logits, self.config.stride)
        if self.config.stride == 1:
            return logits
        return functional.interpolate(logits, scale_factor=self.config.stride, mode="bilinear")


class _DecoderLevel(nn.Module):
    """A transposed convolution (except at the bottleneck), a dense block, and optionally DULR."""

    def __init__(self, config: Config, level: int, in_channels: int, skip_channels: int) -> None:
        super().__init__()
        up_channels = min(in_channels, skip_channels)
        self.up = nn.ConvTranspose2d(in_channels, up_channels, 2, 2) if up_channels else None
        self.block = DenseBlock(up_channels + skip_channels, config, level)
        self.dulr: nn.Module = nn.Identity()
        if level >= len(config.layers) - config.dulr_levels:
            sizes = self.block.out_channels, config.dulr_kernel
            self.dulr = ShiftedDulr(*sizes, config.leaps) if config.leaps else Dulr(*sizes)

    def forward(self, coarser: Tensor | None, skip: Tensor) -> Tensor:
        inputs = (self.up(coarser), skip) if self.up else (skip,)
        features: Tensor = self.dulr(self.block(*inputs))
        return features
