"""The U-Net that predicts the guide of the guided filter."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from foveal.training.layers import Residual, conv3x3


class GuideNet(nn.Module):
    def __init__(self, band_count: int, widths: Sequence[int], block_counts: Sequence[int]) -> None:
        super().__init__()
        self.stem = conv3x3(band_count, widths[0])
        self.encoders = nn.ModuleList(map(_build_stage, widths, block_counts, strict=False))
        self.decoders = nn.ModuleList(
            map(_build_stage, widths[:-1], reversed(block_counts), strict=False)
        )
        self.downs = nn.ModuleList(
            nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in pairwise(widths)
        )
        self.ups = nn.ModuleList(
            nn.ConvTranspose2d(coarse, fine, 2, stride=2) for fine, coarse in pairwise(widths)
        )
        self.head = conv3x3(widths[0], band_count, gain=0.1)

        # Receptive field radii, in band samples.
        stage_radii = [
            2 * count << min(index, len(block_counts) - 1 - index)
            for index, count in enumerate(block_counts)
        ]
        self.encoder_radius = 1 + sum(stage_radii[: len(widths)])
        self.decoder_radius = 1 + sum(stage_radii[len(widths) :])

    def forward(self, bands: Tensor) -> tuple[Tensor, Tensor]:
        """Return the guide minus the bands, and the coarsest features."""
        levels = [self.encoders[0](self.stem(bands))]
        for index, downsample in enumerate(self.downs):
            levels.append(self.encoders[index + 1](downsample(levels[index])))
        features = levels[-1]
        for index in reversed(range(len(self.ups))):
            features = self.decoders[index](levels[index] + self.ups[index](features))
        return self.head(features), levels[-1]


def _build_stage(width: int, block_count: int) -> nn.Sequential:
    return nn.Sequential(*(Residual(width) for _ in range(block_count)))
