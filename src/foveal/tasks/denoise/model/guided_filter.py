"""Steps 2 to 5 of E-FAGF: edge attention, regularization maps, guided filters and fusion."""

from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.tasks.denoise.config import Config
from foveal.tasks.denoise.model.wavelet import BAND_COUNT
from foveal.training.layers import conv3x3

_STABILITY_OFFSET = 1e-4  # keeps square roots and logarithms differentiable at zero
_MIN_EPSILON = 1e-6
_NOISELESS_VARIANCE = 1e-5  # half that of 8-bit rounding; smoother regions are not filtered
_LOGIT_GAIN = 3.0  # ε must span orders of magnitude


class AdaptiveGuidedFilter(nn.Module):
    """Guided filters at several window sizes, with a predicted regularization ε.

    Each keeps the fraction variance / (variance + ε) of a band, and takes the remainder from a
    smooth estimate: the window's mean, or the predicted guide.
    """

    low_from_details: Tensor

    def __init__(self, channel_count: int, config: Config) -> None:
        super().__init__()
        self.config = config
        self.channel_count = channel_count
        self.gradient = GradientMagnitude(channel_count)
        self.attention = _build_edge_attention(config.width) if config.edge_attention else None
        self.param_net = FastParamNet(1 + BAND_COUNT * channel_count, config)
        self.fusion = (
            nn.Conv2d(config.width, len(config.windows), 1) if config.learned_fusion else None
        )
        mixing = torch.eye(BAND_COUNT)
        mixing[0] = (1 - mixing[0]) / (BAND_COUNT - 1)
        kernel = torch.kron(torch.eye(channel_count), mixing)[..., None, None]
        self.register_buffer("low_from_details", kernel, persistent=False)

    def forward(
        self, bands: Tensor, guide_residual: Tensor | None = None, context: Tensor | None = None
    ) -> Tensor:
        """Return the correction to `bands`. The other arguments are the outputs of GuideNet."""
        windows = self.config.windows
        if guide_residual is None:
            variance = _compute_local_moments(bands, 3)[1]
            epsilon, weights = self._predict_parameters(bands, variance, None)
            corrections = [compute_self_guided_correction(bands, size, epsilon) for size in windows]
            return _fuse_windows(corrections, weights)

        cell_size = self.config.cell_size
        # Detail bands have zero mean. Subtracting the approximation band's mean would cancel in
        # bfloat16, so that band uses their variance.
        variance = F.conv2d(F.avg_pool2d(bands * bands, cell_size), self.low_from_details)
        pooled = F.avg_pool2d(bands, cell_size)
        epsilon, weights = self._predict_parameters(pooled, variance, context)
        variances = [_apply_box_filter(variance, size) for size in windows]
        gain = _fuse_windows([epsilon / (value + epsilon) for value in variances], weights)
        gain = gain * variances[0] / (variances[0] + _NOISELESS_VARIANCE)
        gain = gain.to(guide_residual.dtype, memory_format=torch.channels_last)
        return F.interpolate(gain, scale_factor=cell_size, mode="bilinear") * guide_residual

    def _predict_parameters(
        self, bands: Tensor, variance: Tensor, context: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Return each band's ε, which is lower at edges, and the windows' fusion weights."""
        gradient = self.gradient(bands[:, ::BAND_COUNT])
        statistics = torch.cat([gradient, (variance + _STABILITY_OFFSET).log() / 4], dim=1)
        maps, features = self.param_net(statistics, context)
        if self.attention:
            maps = maps * (1 - self.attention(gradient))
        low, detail = (maps + _MIN_EPSILON).chunk(2, dim=1)
        epsilon = torch.cat([low, detail, detail, detail] * self.channel_count, dim=1)
        return epsilon, self.fusion(features).softmax(dim=1) if self.fusion else None


class GradientMagnitude(nn.Module):
    """The kernel is learned, and initialized to Sobel's."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        sobel = torch.outer(torch.tensor([1.0, 2, 1]), torch.tensor([-1.0, 0, 1]))
        kernels = torch.stack([sobel, sobel.T])[:, None] / (8 * channel_count)
        self.kernel = nn.Parameter(kernels.repeat(1, channel_count, 1, 1))

    def forward(self, planes: Tensor) -> Tensor:
        gradients = F.conv2d(F.pad(planes, [1] * 4, mode="replicate"), self.kernel)
        x_squared, y_squared = (gradients * gradients).chunk(2, dim=1)
        return (x_squared + y_squared + _STABILITY_OFFSET).sqrt()


class FastParamNet(nn.Module):
    """Returns ε for the approximation band and for the detail bands, and its hidden features."""

    def __init__(self, in_channels: int, config: Config) -> None:
        super().__init__()
        width = config.width
        has_guide = bool(config.guide_widths)
        self.first = conv3x3(in_channels, width)
        self.second = conv3x3(width, width)
        self.context = nn.Conv2d(config.guide_widths[-1], width, 1) if has_guide else None
        self.third = conv3x3(width, 2, gain=0.3) if config.adaptive_regularisation else None
        # A predicted guide is more accurate than a window's mean, so ε starts higher.
        self.offset = nn.Parameter(torch.full((1, 2, 1, 1), 1.0 if has_guide else -1.0))

    def forward(self, statistics: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
        features = self.second(self.first(statistics).relu())
        features = (features + self.context(context) if self.context else features).relu()
        logits = self.offset + self.third(features) if self.third else self.offset
        return F.softplus(_LOGIT_GAIN * logits), features


def compute_self_guided_correction(bands: Tensor, window_size: int, epsilon: Tensor) -> Tensor:
    """Return the guided filter of He et al. 2013, with `bands` as the guide, minus `bands`."""
    mean, variance = _compute_local_moments(bands, window_size)
    gain = epsilon / (variance + epsilon)
    offset = _apply_box_filter(gain * mean, window_size)
    return offset - _apply_box_filter(gain, window_size) * bands


def _build_edge_attention(width: int) -> nn.Sequential:
    return nn.Sequential(conv3x3(1, width), nn.ReLU(), conv3x3(width, 1), nn.Sigmoid())


def _fuse_windows(results: list[Tensor], weights: Tensor | None) -> Tensor:
    if weights is None:
        return reduce(torch.add, results) / len(results)
    return reduce(
        torch.add, map(torch.mul, results, weights.chunk(len(results), dim=1), strict=True)
    )


def _compute_local_moments(planes: Tensor, window_size: int) -> tuple[Tensor, Tensor]:
    """Return the mean and the variance in each window."""
    mean = _apply_box_filter(planes, window_size)
    return mean, (_apply_box_filter(planes * planes, window_size) - mean * mean).relu()


def _apply_box_filter(planes: Tensor, size: int) -> Tensor:
    if size == 1:
        return planes
    for height, width in ((size, 1), (1, size)):
        padding = (height // 2, width // 2)
        planes = F.avg_pool2d(planes, (height, width), 1, padding, count_include_pad=False)
    return planes
