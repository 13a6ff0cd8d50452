"""RBC_Frame_Net (Shameem and Balakrishnan 2026): a U-Net with attention, and a DETR head."""

from torch import Tensor, nn

from foveal.tasks.malaria.config import Config
from foveal.tasks.malaria.inference.classification import CROP_SIZE
from foveal.tasks.malaria.model.classifier import CellClassifier
from foveal.tasks.malaria.model.detr import LearnedDETR, SeededDETR
from foveal.tasks.malaria.model.layers import UNet


class RBCFrameNet(nn.Module):
    """Maps N×3×H×W features to the mask's logits at half resolution, and the cell queries.

    With a classifier, a third output treats the input's top left corner as one cell's crop. The
    engine computes only the requested outputs, so one model file serves both stages.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.unet = UNet(config)
        detr_type = LearnedDETR if config.queries else SeededDETR
        self.detr = detr_type(config.widths[config.detr_level], config)
        self.classifier = CellClassifier() if config.classifier else None

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        mask_logits, queries, _ = self.run_detector(pixels)
        if self.classifier is None:
            return mask_logits, queries
        return mask_logits, queries, self.classifier(pixels[..., :CROP_SIZE, :CROP_SIZE])

    def run_detector(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the mask's logits, the queries, and any center map that seeds them."""
        mask_logits, features = self.unet(pixels)
        return mask_logits, *self.detr(features)
