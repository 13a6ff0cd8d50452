"""The architecture of an E-FAGF network."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import PositiveInt


@dataclass(frozen=True)
class Config:
    """The defaults are the published network. The field names are recipe and card keys."""

    wavelet: str = "bior6.8"
    joint_colour: bool = False  # filter the three channels together
    guide_widths: Sequence[PositiveInt] = ()  # channels per U-Net level; empty for no guide
    guide_blocks: Sequence[int] = ()  # residual blocks per encoder level, then per decoder level
    width: PositiveInt = 16  # of edge attention and FastParamNet
    edge_attention: bool = True
    adaptive_regularisation: bool = True
    windows: Sequence[PositiveInt] = (15, 11, 7)  # in cells; if empty, the guide is the result
    learned_fusion: bool = True

    def __post_init__(self) -> None:
        if not (self.windows or self.guide_widths):
            raise ValueError("windows and guide_widths cannot both be empty")
        if len(self.guide_blocks) != (level_count := max(2 * len(self.guide_widths) - 1, 0)):
            raise ValueError(
                f"guide_blocks must have {level_count} entries, one per encoder and decoder "
                f"level, got {len(self.guide_blocks)}"
            )

    @property
    def cell_size(self) -> int:
        """The stride of the guide's coarsest level, at which the filter runs, in band samples."""
        return 1 << max(len(self.guide_widths) - 1, 0)

    @property
    def size_multiple(self) -> int:
        return 2 * self.cell_size
