"""The architecture of an RBC_Frame_Net."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Gt

type AttentionType = Literal["cbam", "se", "eca", "bam", "none"]
type _Positive = Annotated[int, Gt(0)]
type _Count = Annotated[int, Ge(0)]


@dataclass(frozen=True)
class Config:
    """The published network by default. Recipes override these fields."""

    cell_diameter: _Positive = 96  # images are resampled so that cells have this size
    stem: bool = False  # start the U-Net at a quarter of the input resolution
    widths: Sequence[_Positive] = (16, 32, 64, 128, 256)
    depths: Sequence[_Count] = (1, 1, 1, 1, 1)  # encoder blocks at each level
    residual: bool = False  # residual blocks, and skip connections that add
    attention: AttentionType = "cbam"
    attention_window: _Count = 0  # the pooling size of channel attention; 0 is global
    segment: bool = True  # False removes the decoder and the mask head, which leaves DETR alone
    detr_level: _Count = 4  # the U-Net level whose features the DETR reads
    detr_width: _Positive = 128
    encoder_layers: _Count = 2
    decoder_layers: _Count = 2
    queries: _Count = 8  # learned queries; 0 seeds them from a dense center map
    classifier: bool = False  # add a second-stage classifier of infection and stage
    pretrained: bool = True  # initialize the classifier from ImageNet weights

    def __post_init__(self) -> None:
        if len(self.depths) != len(self.widths) or self.detr_level >= len(self.widths):
            raise ValueError("depths and detr_level must match the number of levels in widths")
        if self.encoder_layers and not self.queries:
            raise ValueError("encoder_layers must be 0 when queries is 0")

    def get_stride(self, level: int) -> int:
        return (4 if self.stem else 1) << level

    @property
    def size_multiple(self) -> int:
        return self.get_stride(len(self.widths) - 1)
