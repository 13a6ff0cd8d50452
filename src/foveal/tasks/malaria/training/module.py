"""What the cell counter supplies to the trainer."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from foveal.runtime.model import Model
from foveal.runtime.tiling import Tiling, round_up
from foveal.tasks.malaria.config import Config
from foveal.tasks.malaria.evaluation.plots import draw_sample
from foveal.tasks.malaria.model.classifier import ENCODER_NAME
from foveal.tasks.malaria.model.detr import MAX_LEARNED_QUERY_WINDOW
from foveal.tasks.malaria.model.network import RBCFrameNet
from foveal.tasks.malaria.training import losses
from foveal.tasks.malaria.training.sampler import Sampler, Settings
from foveal.training.recipe import Recipe, parse_settings

INT8_TOLERANCE = 0.0  # The network has no layers that run in int8.


def build_network(configuration: dict[str, Any]) -> RBCFrameNet:
    return RBCFrameNet(parse_settings(Config, configuration))


def load_pretrained(network: RBCFrameNet) -> list[dict[str, Any]]:
    if network.classifier is None or not network.config.pretrained:
        return []
    from foveal.training.pretrained import load_imagenet_weights

    source = load_imagenet_weights(network.classifier.encoder, ENCODER_NAME)
    network.classifier.normalize_weights()
    return [source]


def get_card_fields(network: RBCFrameNet) -> dict[str, Any]:
    config = network.config
    multiple = config.size_multiple
    halo, max_size = (48, MAX_LEARNED_QUERY_WINDOW) if config.queries else (80, 1024)
    return {
        "method": "RBC_Frame_Net",
        "configuration": asdict(config),
        "preprocessing": {
            "channels": 3,
            "input": "2 ln(light / background + 0.08) + 0.3",
            "cell_diameter": config.cell_diameter,
            "stride": config.get_stride(config.detr_level),
            **({"main_outputs": [0, 1]} if config.classifier else {}),
        },
        "native_scale": f"cells of {config.cell_diameter} pixels",
        "bfloat16": True,
        "tiling": Tiling(
            "overlap", round_up(halo, multiple), multiple, round_up(64, multiple), max_size
        ),
    }


def create_sampler(directories: Sequence[Path], recipe: Recipe, network: RBCFrameNet) -> Sampler:
    return Sampler(directories, parse_settings(Settings, recipe.data), network.config, recipe.fold)


def draw_samples(batch: dict[str, np.ndarray]) -> list[np.ndarray]:
    return list(map(draw_sample, batch["pixels"], batch["cells"], strict=True))


def compute_loss(network: RBCFrameNet, batch: dict[str, Tensor], progress: Tensor) -> Tensor:
    config = network.config
    cells = batch["cells"]
    maps = batch["maps"]
    mask_logits, queries, center_logits = network.run_detector(batch["pixels"])
    crop_logits = None
    if network.classifier is not None and "crops" in batch:
        crop_logits = network.classifier(batch["crops"])
    with torch.autocast(queries.device.type, enabled=False):
        loss = losses.compute_set_loss(queries, cells, maps, config)
        if config.segment:
            loss = loss + losses.compute_mask_loss(mask_logits, maps)
        if center_logits is not None:
            stride = config.get_stride(config.detr_level)
            loss = loss + losses.compute_center_loss(center_logits, cells, maps, stride)
        if crop_logits is not None:
            loss = loss + losses.compute_classifier_loss(crop_logits, batch["crop_labels"])
    return loss


def calibrate_model(model: Model, sampler: Sampler) -> dict[str, float]:
    return sampler.validation_set.calibrate_model(model)


def compute_validation_scores(model: Model, sampler: Sampler) -> dict[str, float]:
    return sampler.validation_set.compute_scores(model)
