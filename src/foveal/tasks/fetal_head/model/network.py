"""FGA-Net: Nagabotu, Sana, Bhavani and Srikanth 2026, doi:10.11591/ijai.v15.i1.pp841-851."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.tasks.fetal_head.config import Config
from foveal.tasks.fetal_head.inference.views import Plane, View
from foveal.tasks.fetal_head.model.layers import (
    MAP_COUNT,
    FusionChain,
    GlobalFeatures,
    create_conv_block,
    create_encoder,
)

_INPUT_MEAN = 0.3  # of a min-max normalized scan
_INPUT_STD = 0.25
_MAP_PRIORS = (-1.0, -5.0)
_LOGIT_GAIN = 4.0  # sharp edges need large logits, which small learning rates reach slowly
_VIEW_CHANNELS = 128


class FGANet(nn.Module):
    """Returns head and symphysis logits at stride 4, View logits and, optionally, Plane logits.

    Attribute names are stored in model files.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.encoder, channels = create_encoder(config)
        self.narrow = nn.ModuleList(create_conv_block(count, config.width, 1) for count in channels)
        self.correction = FusionChain(config) if config.feedback else None
        self.refinement = FusionChain(config)
        self.refined_map = nn.Conv2d(config.width, MAP_COUNT, 1)
        self.global_map = GlobalFeatures(config.width) if config.global_features else None
        self.fusion = nn.Parameter(torch.full((2,), 0.5), config.learned_fusion)
        self.priors = nn.Parameter(torch.tensor(_MAP_PRIORS).view(1, -1, 1, 1))
        # The paper has no classifiers. They let one model serve both views, and reject others.
        self.view_features = create_conv_block(channels[-1], _VIEW_CHANNELS, 1)
        self.views = nn.Sequential(nn.Dropout(0.2), nn.Linear(_VIEW_CHANNELS, len(View)))
        self.planes = None
        if config.planes:
            self.planes = nn.Sequential(nn.Dropout(0.3), nn.Linear(channels[-1], len(Plane)))

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        features = self.encoder((pixels - _INPUT_MEAN) / _INPUT_STD)
        levels = [lateral(level) for lateral, level in zip(self.narrow, features, strict=True)]
        maps = self.refined_map(self.refinement(self._apply_feedback(levels)))
        if self.global_map:  # AFFM
            maps = self.fusion[0] * self.global_map(levels) + self.fusion[1] * maps
        view_logits = self.views(self.view_features(features[-1]).mean((2, 3)))
        outputs = (_LOGIT_GAIN * maps + self.priors, view_logits)
        return (*outputs, self.planes(features[-1].mean((2, 3)))) if self.planes else outputs

    def _apply_feedback(self, levels: list[Tensor]) -> list[Tensor]:
        """Return MSFF's corrected levels, S_i = F_i + downsample(SF)."""
        if not self.correction:
            return levels
        corrections = [self.correction(levels)]
        for _ in levels[1:]:
            corrections.append(F.avg_pool2d(corrections[-1], 2))
        return [level + correction for level, correction in zip(levels, corrections, strict=True)]
