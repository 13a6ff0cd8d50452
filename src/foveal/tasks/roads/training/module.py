"""The `TrainingModule` of road extraction."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from torch import Tensor

from foveal.evaluation.plots import draw_mask_outlines
from foveal.imaging.color import to_float32
from foveal.runtime.model import Model
from foveal.runtime.tiling import Tiling, round_up
from foveal.tasks.roads.config import Config
from foveal.tasks.roads.evaluation.metrics import OverlapCounts
from foveal.tasks.roads.inference.probabilities import DEFAULT_LEVEL, UINT8_MAX, ProbabilityMap
from foveal.tasks.roads.inference.windows import ResampledImage, read_full
from foveal.tasks.roads.model.layers import EfficientEncoder
from foveal.tasks.roads.model.network import SDUNet
from foveal.tasks.roads.training.losses import compute_road_loss
from foveal.tasks.roads.training.sampler import Sampler, Settings
from foveal.training.pretrained import load_imagenet_weights
from foveal.training.recipe import Recipe, parse_settings

INT8_TOLERANCE = 0.0  # the network has no quantizable layers
_MAX_TILE_SIZE = 1536
_MIN_TILE_SIZE = 96
_HALO_CELLS = 5  # at the bottleneck


def build_network(configuration: dict[str, Any]) -> SDUNet:
    return SDUNet(parse_settings(Config, configuration))


def load_pretrained(network: SDUNet) -> list[dict[str, Any]]:
    if not (isinstance(network.encoder, EfficientEncoder) and network.config.pretrained):
        return []
    return [load_imagenet_weights(network.encoder.trunk, network.config.encoder)]


def get_card_fields(network: SDUNet) -> dict[str, Any]:
    config = network.config
    halo = round_up(config.window / 8, config.multiple) or max(
        _HALO_CELLS * config.multiple, _MIN_TILE_SIZE
    )
    size_limits = config.window or _MIN_TILE_SIZE, config.window or _MAX_TILE_SIZE
    return {
        "method": "CP_SDUNet",
        "configuration": asdict(config),
        "preprocessing": {
            "channels": 3,
            "range": "each band's percentiles over the scene to 0..1",
            "resolution": config.resolution,
        },
        "native_scale": f"{config.resolution:g} m per pixel",
        "bfloat16": True,
        "tiling": Tiling("overlap", halo, config.multiple, *size_limits),
    }


def create_sampler(directories: Sequence[Path], recipe: Recipe, network: SDUNet) -> Sampler:
    return Sampler(directories, parse_settings(Settings, recipe.data), network.config, recipe.fold)


def draw_samples(batch: dict[str, np.ndarray]) -> list[np.ndarray]:
    return [
        draw_mask_outlines(to_float32(pixels), to_float32(mask))
        for pixels, mask in zip(batch["pixels"], batch["masks"], strict=True)
    ]


def compute_loss(network: SDUNet, batch: dict[str, Tensor], progress: float | Tensor) -> Tensor:
    logits = network(batch["pixels"] / UINT8_MAX)
    target = batch["masks"] / UINT8_MAX
    return compute_road_loss(logits, target, batch["weights"].float(), network.config, progress)


def compute_validation_scores(model: Model, sampler: Sampler) -> dict[str, float]:
    """Return percentages, with datasets weighted as in training. `score` averages the next two."""
    counts: dict[str, OverlapCounts] = defaultdict(OverlapCounts)
    for tile in sampler.validation:
        scale_factor = tile.resolution / model.card.preprocessing["resolution"]
        shape = [max(round(length * scale_factor), 1) for length in tile.mask.shape]
        probabilities = ProbabilityMap(ResampledImage(tile.rgba, (*shape, 4)), model)
        predicted = read_full(ResampledImage(probabilities, tile.mask.shape)) >= DEFAULT_LEVEL
        counts[tile.dataset_name] += OverlapCounts.from_masks(predicted, tile.mask >= DEFAULT_LEVEL)
    weights = [sampler.dataset_weights[name] for name in counts]
    means = {
        metric: 100 * fmean([getattr(overlap, metric) for overlap in counts.values()], weights)
        for metric in ("dice", "cl_dice", "iou")
    }
    return {"score": (means["dice"] + means["cl_dice"]) / 2} | means
