"""The TrainingModule of the upscaler."""

from collections.abc import Sequence
from dataclasses import asdict
from math import lcm
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from torch import Tensor

from foveal.imaging.color import to_uint8
from foveal.runtime.model import Model
from foveal.runtime.tiling import Tiling, round_up
from foveal.tasks.upscale.config import Config
from foveal.tasks.upscale.evaluation.metrics import compute_luma_psnr
from foveal.tasks.upscale.inference.jpeg_grid import BLOCK_SIZE
from foveal.tasks.upscale.inference.predict import upscale_to_array
from foveal.tasks.upscale.inference.preprocess import DIFFERENCE_GAIN, FEATURE_COUNT
from foveal.tasks.upscale.model.network import LPFN
from foveal.tasks.upscale.training.losses import compute_reward_score, compute_total_loss
from foveal.tasks.upscale.training.sampler import Sampler, Settings
from foveal.training.recipe import Recipe, parse_settings

INT8_TOLERANCE = 1e-5  # about 0.004 dB
_MAX_PSNR = 46.0  # gains above it are invisible, and must not outweigh visible ones


def build_network(configuration: dict[str, Any]) -> LPFN:
    return LPFN(parse_settings(Config, configuration))


def load_pretrained(network: LPFN) -> list[dict[str, Any]]:
    return []


def get_card_fields(network: LPFN) -> dict[str, Any]:
    config = network.config
    multiple = lcm(config.size_multiple, BLOCK_SIZE)  # aligns every tile with the JPEG grid
    if config.is_exactly_tileable:
        halo = round_up(network.receptive_radius, multiple)
        tiling = Tiling("exact", halo, multiple, min_size=2 * multiple, max_size=max(896, 4 * halo))
    else:
        tiling = Tiling(
            "overlap", 3 * multiple, multiple, min_size=2 * multiple, max_size=24 * multiple
        )
    return {
        "method": "LPFN",
        "configuration": asdict(config),
        "preprocessing": {
            "channels": FEATURE_COUNT,
            "input": f"RGB in 0..1, {DIFFERENCE_GAIN:g} times its differences, and the JPEG grid",
            "output": "for each scale, sub-pixel corrections to add to the bilinear upsampling",
        },
        "native_scale": "any",
        "bfloat16": True,
        "tiling": tiling,
    }


def create_sampler(directories: Sequence[Path], recipe: Recipe, network: LPFN) -> Sampler:
    return Sampler(directories, parse_settings(Settings, recipe.data), network.config, recipe.fold)


def draw_samples(batch: dict[str, np.ndarray]) -> list[np.ndarray]:
    targets = (patches for name, patches in batch.items() if name.startswith("high"))
    return [to_uint8(patch) for patches in targets for patch in patches]


def before_step(network: LPFN, batch: dict[str, Tensor], step: int) -> None:
    if network.controller:
        network.controller.advance_episode(step, lambda: compute_reward_score(network, batch))


def compute_loss(network: LPFN, batch: dict[str, Tensor], progress: Tensor) -> Tensor:
    return compute_total_loss(network, batch)


def compute_validation_scores(model: Model, sampler: Sampler) -> dict[str, float]:
    scores = {
        f"{condition} x{scale}": fmean(
            min(compute_luma_psnr(upscale_to_array(low, model, scale), high, scale), _MAX_PSNR)
            for low, high in pairs
        )
        for (condition, scale), pairs in sampler.validation_pairs.items()
    }
    # Bicubic downsampling has the most weight, and each scale has its weight in training.
    weights = [
        sampler.scale_weights[scale] * (1 if condition == "bicubic" else 0.2)
        for condition, scale in sampler.validation_pairs
    ]
    return {"psnr": fmean(scores.values(), weights)} | scores
