"""E-FAGF (Elawady et al. 2026): edge-aware adaptive guided filtering of wavelet bands."""

import torch
from torch import Tensor, nn

from foveal.runtime.tiling import round_up
from foveal.tasks.denoise.config import Config
from foveal.tasks.denoise.model.guide import GuideNet
from foveal.tasks.denoise.model.guided_filter import AdaptiveGuidedFilter
from foveal.tasks.denoise.model.wavelet import BAND_COUNT, Wavelet

_INPUT_GAIN = 4.0  # gives centered pixels about unit variance
_PARAMETER_RADIUS = 4  # in cells: the gradient, then three convolutions


class EFAGF(nn.Module):
    """Maps N×3×H×W pixels in 0..1 to the additive correction that denoises them."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        channel_count = 3 if config.joint_colour else 1
        self.wavelet = Wavelet(config.wavelet, channel_count)
        self.guide = (
            GuideNet(BAND_COUNT * channel_count, config.guide_widths, config.guide_blocks)
            if config.guide_widths
            else None
        )
        self.filter = AdaptiveGuidedFilter(channel_count, config) if config.windows else None

    def forward(self, pixels: Tensor) -> Tensor:
        # The engine is ten times faster along flattened rows than along three channels.
        rows = (pixels.permute(0, 2, 3, 1).flatten(2) - 0.5) * _INPUT_GAIN
        centered = torch.unflatten(rows, 2, (-1, 3)).permute(0, 3, 1, 2)
        is_joint = self.config.joint_colour
        bands = self.wavelet(centered if is_joint else centered.flatten(0, 1)[:, None])
        guide_outputs: tuple[Tensor, ...] = self.guide(bands) if self.guide else ()
        band_correction = self.filter(bands, *guide_outputs) if self.filter else guide_outputs[0]
        correction = self.wavelet.reconstruct_pixels(band_correction / _INPUT_GAIN)
        return correction if is_joint else correction.reshape(pixels.shape)

    @property
    def receptive_radius(self) -> int:
        """The number of pixels outside its cell on which an output can depend."""
        cell_size = self.config.cell_size
        window_radius = max(self.config.windows, default=1) // 2
        filter_radius = max(window_radius, _PARAMETER_RADIUS)
        if self.guide:
            encoder_radius = round_up(self.guide.encoder_radius, cell_size)
            # FastParamNet's last convolution and the interpolation each add one cell.
            band_radius = max(
                encoder_radius + self.guide.decoder_radius,
                encoder_radius + 2 * cell_size,
                (filter_radius + 1) * cell_size,
            )
        else:
            band_radius = filter_radius + window_radius
        return 2 * band_radius + 2 * self.wavelet.padding
