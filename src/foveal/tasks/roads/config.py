"""The configuration of CP_SDUNet. The defaults are the paper's, and cards store the field names."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Config:
    resolution: float = 2.0  # meters per pixel; the paper resizes 512 pixels of 0.5 m to 128
    window: int = 128  # the fixed input size; 0 allows any size, and requires `leaps`
    encoder: str = ""  # a timm EfficientNetV2, instead of the dense encoder

    # With `encoder`:
    pretrained: bool = True
    first_level: int = 0  # the decoder stops at this encoder level, and predicts sub-pixels
    last_stage_blocks: int = 0  # the blocks retained in the encoder's last stage; 0 retains all
    drop_path: float = 0.0  # the stochastic depth rate of the last block

    # Per level, from the finest to the bottleneck:
    layers: tuple[int, ...] = (4, 4, 4, 4, 4)
    growths: tuple[int, ...] = (16, 16, 16, 16, 16)
    skip_widths: tuple[int, ...] = ()  # the channels of the lateral convolutions on `encoder`

    stem_width: int = 48
    dropout: float = 0.2
    dulr_levels: int = 2  # how many of the coarsest levels have a DULR module
    dulr_kernel: int = 9
    leaps: tuple[int, ...] = ()  # the shift offsets of `ShiftedDulr`; empty selects `Dulr`

    # The loss:
    alpha: float = 0.2
    dice_weight: float = 1.0  # the weight of (1 − α)(1 − soft Dice) + α(1 − clDice)
    bce_weight: float = 0.0
    skeleton_steps: int = 5

    def __post_init__(self) -> None:
        if self.resolution <= 0:
            raise ValueError(f"resolution must be above 0, got {self.resolution}")
        if self.dulr_levels and not (self.window or self.leaps):
            raise ValueError("window must be above 0 when leaps is empty")
        if self.window % self.multiple:
            raise ValueError(f"window must be a multiple of {self.multiple}, got {self.window}")
        if 0 < self.window < (min_window := 3 * self.multiple):  # a halo on each side of a cell
            raise ValueError(f"window must be 0 or at least {min_window}, got {self.window}")

    @property
    def stride(self) -> int:
        """The stride of the decoder's finest level."""
        return 2 << self.first_level if self.encoder else 1

    @property
    def multiple(self) -> int:
        """The stride of the bottleneck, which must divide the input size."""
        return self.stride << (len(self.layers) - 1)
