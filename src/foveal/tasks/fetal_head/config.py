"""The configuration of an FGA-Net network."""

from dataclasses import dataclass
from typing import Literal

type EncoderName = Literal["efficientnet_b0", "mobilenetv4_small"]


@dataclass(frozen=True)
class Config:
    """The defaults are the published network. The field names are recipe and card keys."""

    size: int = 256  # of the square input
    close_up: bool = False  # whether inference adds passes on a region of interest
    pretrained: bool = True  # whether the encoder starts from ImageNet weights
    quick_training: bool = False  # freezes the encoder layers that train slowest on a CPU
    width: int = 64  # the decoder's channel count
    products: bool = True  # whether HLF multiplies its inputs as well as adding them
    feedback: bool = True
    global_features: bool = True  # GFM
    learned_fusion: bool = True  # AFFM; otherwise both maps have the weight 0.5
    dice_loss: bool = False  # added to the weighted cross-entropy
    encoder: EncoderName = "efficientnet_b0"
    planes: bool = False  # whether the network classifies the brain plane

    def __post_init__(self) -> None:
        if self.size < 64 or self.size % 32:
            raise ValueError(f"size must be a multiple of 32 and at least 64, got {self.size}")
        if self.width < 2:
            raise ValueError(f"width must be at least 2, got {self.width}")
