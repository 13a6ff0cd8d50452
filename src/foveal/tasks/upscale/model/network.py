"""LPFN (Manimala and Kavitha 2026): a feedback network with dispersion-aware attention."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.tasks.upscale.config import Config
from foveal.tasks.upscale.inference.preprocess import DIFFERENCE_GAIN, FEATURE_COUNT
from foveal.tasks.upscale.model.controller import Controller
from foveal.tasks.upscale.model.darb import build_activation
from foveal.tasks.upscale.model.edge_net import EdgeNet
from foveal.tasks.upscale.model.feedback import FeedbackBlock, compute_block_radius
from foveal.training.layers import conv3x3


class LPFN(nn.Module):
    """Maps N×12×H×W features to each scale's correction of the bilinear upsampling.

    A correction is N×(scale·scale·3)×H×W: each pixel's sub-pixels by row, column and color.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        width = config.width
        pass_count = config.iterations * config.blocks
        self.shallow = _build_stem(config)
        self.block = FeedbackBlock(config)
        self.merges = nn.ModuleList(
            nn.Conv2d((1 + index) * width, width, 1, bias=config.bias)
            for index in range(1, pass_count)
        )
        self.heads = nn.ModuleList(
            _build_head(pass_count * width, scale, config) for scale in config.scales
        )
        self.edge_net = EdgeNet(config.edge_widths) if config.edge_widths else None
        # Only the loss uses these two.
        self.reducers = nn.ModuleList(
            map(_build_downsampler, config.scales if config.theta else ())
        )
        self.controller = Controller() if config.controller else None

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        deep_features = self.extract_features(features)
        scales = self.config.scales
        return tuple(self.predict_correction(features, deep_features, scale) for scale in scales)

    def extract_features(self, features: Tensor) -> Tensor:
        """Return the concatenated outputs of all passes through the feedback block."""
        inputs = features[:, 3:] if self.config.differences else 2 * features[:, :3] - 1
        shallow = self.shallow(inputs)
        outputs: list[Tensor] = [self.block(shallow)]
        for merge in self.merges:
            outputs.append(self.block(merge(torch.cat([shallow, *outputs], 1))))
        return torch.cat(outputs, 1) if self.merges else outputs[0]

    def predict_correction(
        self, features: Tensor, deep_features: Tensor, scale: int, use_edge_net: bool = True
    ) -> Tensor:
        head = self.heads[self.config.scales.index(scale)]
        correction: Tensor = head(deep_features) / DIFFERENCE_GAIN
        is_shuffled = self.config.deconvolution
        if not (self.edge_net and use_edge_net):
            return _unshuffle_sub_pixels(correction, scale) if is_shuffled else correction
        correction = correction if is_shuffled else shuffle_sub_pixels(correction, scale)
        image = upsample_base(features, scale) + correction
        return _unshuffle_sub_pixels(correction + self.edge_net(image - 0.5), scale)

    @property
    def receptive_radius(self) -> int:
        """In input pixels. It is a bound only if `config.is_exactly_tileable`."""
        config = self.config
        return 5 + config.iterations * config.blocks * compute_block_radius(config)


def upsample_base(features: Tensor, scale: int) -> Tensor:
    """Return the bilinear upsampling of the RGB channels of `features`."""
    return F.interpolate(features[:, :3], scale_factor=scale, mode="bilinear")


def shuffle_sub_pixels(correction: Tensor, scale: int) -> Tensor:
    """Convert N×(scale·scale·3)×H×W to N×3×(H·scale)×(W·scale)."""
    blocks = torch.unflatten(correction.permute(0, 2, 3, 1), 3, (scale, scale, 3))
    return blocks.transpose(2, 3).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)


def _unshuffle_sub_pixels(image: Tensor, scale: int) -> Tensor:
    columns = torch.unflatten(image.permute(0, 2, 3, 1), 2, (-1, scale))
    blocks = torch.unflatten(columns, 1, (-1, scale))
    return blocks.transpose(2, 3).flatten(3).permute(0, 3, 1, 2)


def _build_stem(config: Config) -> nn.Module:
    in_channels = FEATURE_COUNT - 3 if config.differences else 3
    if not (hidden_width := config.shallow_width):
        return conv3x3(in_channels, config.width, bias=config.bias)
    return nn.Sequential(
        conv3x3(in_channels, hidden_width, bias=config.bias),
        build_activation(hidden_width, config),
        conv3x3(hidden_width, config.width, bias=config.bias),
        build_activation(config.width, config),
    )


def _build_head(in_channels: int, scale: int, config: Config) -> nn.Module:
    if not config.deconvolution:
        return conv3x3(in_channels, 3 * scale**2, gain=0.1, bias=config.bias)
    return nn.Sequential(
        nn.ConvTranspose2d(in_channels, config.width, scale + 4, scale, 2, bias=config.bias),
        build_activation(config.width, config),
        conv3x3(config.width, 3, gain=0.1, bias=config.bias),
    )


def _build_downsampler(scale: int) -> nn.Module:
    """Return the learned map from the output to the input, for the global feedback loss."""
    return nn.Sequential(nn.Conv2d(3, 16, 3 * scale, scale, scale), nn.PReLU(16), conv3x3(16, 3))
