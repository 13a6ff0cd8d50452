"""Step 1 of E-FAGF: a one-level wavelet transform and its inverse, as fixed convolutions."""

import numpy as np
import pywt
import torch
from torch import Tensor, nn
from torch.nn import functional as F

BAND_COUNT = 4  # per channel: the approximation band, then three detail bands


class Wavelet(nn.Module):
    """Splits C channels into 4·C half-size bands. Reflection padding keeps the inverse exact."""

    analysis: Tensor
    synthesis: Tensor

    def __init__(self, name: str, channel_count: int) -> None:
        super().__init__()
        self.padding: int = (pywt.Wavelet(name).dec_len - 2) // 2
        analysis, synthesis = _compute_filter_pairs(name, self.padding)
        self.register_buffer("analysis", _build_kernel(analysis, channel_count), persistent=False)
        synthesis_kernel = F.pixel_unshuffle(_build_kernel(synthesis, channel_count), 2)
        self.register_buffer("synthesis", synthesis_kernel, persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return F.conv2d(self._pad_reflect(pixels), self.analysis, stride=2)

    def reconstruct_pixels(self, bands: Tensor) -> Tensor:
        if self.padding:  # when interleaved, the four bands have the symmetry of the padded image
            bands = F.pixel_unshuffle(self._pad_reflect(F.pixel_shuffle(bands, 2)), 2)
        return F.pixel_shuffle(F.conv2d(bands, self.synthesis), 2)

    def _pad_reflect(self, pixels: Tensor) -> Tensor:
        return F.pad(pixels, [self.padding] * 4, mode="reflect") if self.padding else pixels


def _compute_filter_pairs(name: str, padding: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the analysis and synthesis filters, from PyWavelets' transform of an identity."""
    size = 2 * padding + 2
    low, high = pywt.dwt(np.eye(size), name, mode="periodization", axis=0)
    transform = np.stack([low, high], axis=1).reshape(size, size)
    center = slice(padding, padding + 2)
    return transform[center], np.linalg.inv(transform)[center]


def _build_kernel(filter_pair: np.ndarray, channel_count: int) -> Tensor:
    size = filter_pair.shape[1]
    kernel = np.einsum("cd,ay,bx->cabdyx", np.eye(channel_count), filter_pair, filter_pair)
    shape = (channel_count * BAND_COUNT, channel_count, size, size)
    return torch.tensor(kernel.reshape(shape), dtype=torch.float32)
