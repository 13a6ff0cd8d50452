"""The architecture of an LPFN network, and the terms of its loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import PositiveInt

from foveal.tasks.upscale.options import SCALES


@dataclass(frozen=True)
class Config:
    """The defaults are the published network. The field names are recipe and card keys."""

    scales: Sequence[int] = (4,)  # one head per scale
    differences: bool = False  # input finite differences and the JPEG grid instead of pixels
    bias: bool = True
    shallow_width: int = 128  # 0 extracts the shallow features with one convolution
    width: PositiveInt = 32
    iterations: PositiveInt = 2
    blocks: PositiveInt = 2  # feedback blocks per iteration, which all share their weights
    groups: int = 4
    coarse_width: int = 0  # channels of groups at half resolution; 0 for the published groups
    prelu: bool = True
    channel_attention: bool = True
    spatial_attention: bool = True
    attention_window: int = 0  # the pooling size of channel attention; 0 for global pooling
    deconvolution: bool = True  # if false, one convolution predicts each pixel's sub-pixels
    edge_widths: Sequence[PositiveInt] = (38, 76, 152)  # of EdgeNet's stages; empty for none

    error: Literal["l1", "psnr"] = "l1"
    theta: float = 0.1  # the weight of the global feedback loss
    controller: bool = True  # learn the loss weights by policy gradient

    def __post_init__(self) -> None:
        if not self.scales or not set(self.scales) <= set(SCALES):
            raise ValueError(f"scales must be a subset of [2, 3, 4], got {list(self.scales)}")
        if self.controller and not self.theta:
            raise ValueError("controller=true requires theta above 0")

    @property
    def size_multiple(self) -> int:
        window_size = self.attention_window if self.channel_attention else 0
        return max(window_size, 1) * (2 if self.coarse_width else 1)

    @property
    def is_exactly_tileable(self) -> bool:
        has_global_pooling = self.channel_attention and not self.attention_window
        return not (has_global_pooling or self.edge_widths)
