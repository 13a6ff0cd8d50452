"""The second-stage classifier: infection and stage logits from one cell's crop."""

import torch
from torch import Tensor, nn

from foveal.tasks.malaria.inference.classification import STAGES

ENCODER_NAME = "resnet18.a1_in1k"
_ENCODER_LAYERS = ("conv1", "bn1", "act1", "maxpool", "layer1", "layer2", "layer3")
_FEATURE_COUNT = 256
_WEIGHT_STD = 0.05


class CellClassifier(nn.Module):
    """Maps N×3×H×W crops to N×5 logits: infected, then each stage."""

    def __init__(self) -> None:
        super().__init__()
        import timm

        resnet = timm.create_model(ENCODER_NAME, zero_init_last=False)
        self.encoder = nn.Sequential()
        for name in _ENCODER_LAYERS:
            self.encoder.add_module(name, resnet.get_submodule(name))
        self.head = nn.Linear(2 * _FEATURE_COUNT, 1 + len(STAGES))

    def forward(self, crops: Tensor) -> Tensor:
        # The outer positions cover neighboring cells.
        features = self.encoder(crops)[:, :, 1:-1, 1:-1]
        logits: Tensor = self.head(
            torch.cat([features.mean((2, 3)), 0.25 * features.amax((2, 3))], 1)
        )
        return logits

    @torch.no_grad()
    def normalize_weights(self) -> None:
        """Rescale each convolution and its batch normalization, which preserves the function.

        The pretrained kernels are so large that Muon's fixed-size updates would barely move them.
        """
        layers = list(self.encoder.modules())
        convolutions = [layer for layer in layers if isinstance(layer, nn.Conv2d)]
        norms = [layer for layer in layers if isinstance(layer, nn.BatchNorm2d)]
        for convolution, norm in zip(convolutions, norms, strict=True):
            factor = _WEIGHT_STD / convolution.weight.std()
            convolution.weight.mul_(factor)
            norm.get_buffer("running_mean").mul_(factor)
            norm.get_buffer("running_var").mul_(factor**2)
