"""FFDNet (Zhang et al. 2018) and RLFN (Kong et al. 2022), with their authors' released weights."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


class FFDNet(nn.Module):
    """Maps N×3×H×W pixels in 0..1, with even H and W, to the denoised pixels."""

    def __init__(self, weights_path: Path | None = None, sigma: float = 25 / 255) -> None:
        super().__init__()
        self.sigma = sigma
        convolutions = [_create_convolution(*pair, 3) for pair in pairwise([13, *[96] * 11, 12])]
        layers = [layer for convolution in convolutions for layer in (convolution, nn.ReLU())]
        self.layers = nn.Sequential(*layers[:-1])
        if weights_path:
            states = _read_matconvnet_weights(weights_path)
            for convolution, state in zip(convolutions, states, strict=True):
                convolution.load_state_dict(state)

    def forward(self, pixels: Tensor) -> Tensor:
        planes = functional.pixel_unshuffle(pixels, 2)
        noise_map = torch.full_like(planes[:, :1], self.sigma)
        planes = self.layers(torch.cat([planes, noise_map], 1))
        return functional.pixel_shuffle(planes, 2)


class RLFN(nn.Module):
    """Maps N×3×H×W pixels in 0..1 to the upscaled pixels. Attribute names are the weights' keys."""

    def __init__(self, weights_path: Path | None = None, scale: int = 4, width: int = 52) -> None:
        super().__init__()
        self.conv_1 = _create_convolution(3, width, 3)
        self.blocks = [_ResidualLocalFeatureBlock(width) for _ in range(6)]
        for number, block in enumerate(self.blocks, 1):
            self.add_module(f"block_{number}", block)
        self.conv_2 = _create_convolution(width, width, 3)
        self.upsampler = nn.Sequential(
            _create_convolution(width, 3 * scale**2, 3), nn.PixelShuffle(scale)
        )
        if weights_path:
            self.load_state_dict(torch.load(weights_path, "cpu", weights_only=True))

    def forward(self, pixels: Tensor) -> Tensor:
        shallow = features = self.conv_1(pixels * 255)
        for block in self.blocks:
            features = block(features)
        return self.upsampler(self.conv_2(features) + shallow) / 255


class _ResidualLocalFeatureBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.c1_r, self.c2_r, self.c3_r = (_create_convolution(width, width, 3) for _ in range(3))
        self.c5 = _create_convolution(width, width, 1)
        self.esa = _EnhancedSpatialAttention(width)

    def forward(self, features: Tensor) -> Tensor:
        branch = features
        for convolution in (self.c1_r, self.c2_r, self.c3_r):
            branch = functional.leaky_relu(convolution(branch), 0.05)
        return self.esa(self.c5(branch + features))


class _EnhancedSpatialAttention(nn.Module):
    def __init__(self, width: int, hidden_width: int = 16) -> None:
        super().__init__()
        self.conv1 = _create_convolution(width, hidden_width, 1)
        self.conv_f = _create_convolution(hidden_width, hidden_width, 1)
        self.conv2 = nn.Conv2d(hidden_width, hidden_width, 3, stride=2)
        self.conv3 = _create_convolution(hidden_width, hidden_width, 3)
        self.conv4 = _create_convolution(hidden_width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.conv1(features)
        pooled = self.conv3(functional.max_pool2d(self.conv2(hidden), 7, 3))
        context = functional.interpolate(pooled, features.shape[2:], mode="bilinear")
        return features * self.conv4(context + self.conv_f(hidden)).sigmoid()


def _create_convolution(in_channels: int, out_channels: int, kernel_size: int) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2)


def _read_matconvnet_weights(path: Path) -> Iterator[dict[str, Tensor]]:
    import h5py

    with h5py.File(path) as file:
        for reference in np.ravel(file["net/layers"]):
            layer = file[reference]
            if "".join(map(chr, np.ravel(layer["type"]))) == "conv":
                weight, bias = (torch.tensor(file[part][()]) for part in np.ravel(layer["weights"]))
                yield {"weight": weight, "bias": bias.flatten()}
