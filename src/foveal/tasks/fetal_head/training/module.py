"""The fetal head task's implementation of `TrainingModule`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from foveal.evaluation.plots import draw_mask_outlines
from foveal.imaging.color import to_float32
from foveal.runtime.model import Model
from foveal.runtime.tiling import Tiling
from foveal.tasks.fetal_head.config import Config
from foveal.tasks.fetal_head.inference.views import Plane, View
from foveal.tasks.fetal_head.model.layers import TIMM_NAMES
from foveal.tasks.fetal_head.model.network import FGANet
from foveal.tasks.fetal_head.training import losses
from foveal.tasks.fetal_head.training.sampler import Sampler, Settings
from foveal.tasks.fetal_head.training.validation import score_scans
from foveal.training.pretrained import load_imagenet_weights
from foveal.training.recipe import Recipe, parse_settings

INT8_TOLERANCE = 0.0  # no layer supports int8
_VIEW_LOSS_WEIGHT = 0.15
_PLANE_LOSS_WEIGHT = 0.2


def build_network(configuration: dict[str, Any]) -> FGANet:
    return FGANet(parse_settings(Config, configuration))


def load_pretrained(network: FGANet) -> list[dict[str, Any]]:
    if not network.config.pretrained:
        return []
    return [load_imagenet_weights(network.encoder, TIMM_NAMES[network.config.encoder], channels=1)]


def get_card_fields(network: FGANet) -> dict[str, Any]:
    config = network.config
    return {
        "method": "FGA-Net",
        "configuration": asdict(config),
        "preprocessing": {
            "channels": 1,
            "range": "min-max to 0..1",
            "size": config.size,
            "close_up": config.close_up,
            "views": [view.name.lower() for view in View],
            "planes": [plane.name.lower() for plane in Plane] if config.planes else [],
        },
        "native_scale": "any",
        "bfloat16": True,
        "tiling": Tiling("whole", 0, config.size, config.size, config.size),
    }


def create_sampler(directories: Sequence[Path], recipe: Recipe, network: FGANet) -> Sampler:
    return Sampler(directories, parse_settings(Settings, recipe.data), network.config, recipe.fold)


def draw_samples(batch: dict[str, np.ndarray]) -> list[np.ndarray]:
    pixels = to_float32(batch["pixels"])
    return list(map(draw_mask_outlines, pixels, to_float32(batch["maps"]), strict=True))


def compute_loss(network: FGANet, batch: dict[str, Tensor], progress: Tensor) -> Tensor:
    maps, view_logits, *plane_logits = network(batch["pixels"] / 255)
    map_losses = losses.compute_map_loss(maps, batch["maps"] / 255, network.config.dice_loss)
    view_losses = losses.compute_view_loss(view_logits, batch["view"], batch["active_views"])
    total = batch["map_weight"] * map_losses + _VIEW_LOSS_WEIGHT * view_losses
    if plane_logits:
        plane_losses = losses.compute_plane_loss(plane_logits[0], batch["candidate_planes"])
        total = total + _PLANE_LOSS_WEIGHT * batch["plane_weight"] * plane_losses
    return total.mean()


def compute_validation_scores(model: Model, sampler: Sampler) -> dict[str, float]:
    return score_scans(model, sampler.validation)
