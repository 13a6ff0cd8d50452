"""The TrainingModule of the denoiser."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from foveal.evaluation.metrics import compute_psnr
from foveal.imaging.color import to_uint8
from foveal.imaging.normalization import NORMALIZED_RANGE
from foveal.runtime.card import ModelCard
from foveal.runtime.model import Model
from foveal.runtime.tiling import Tiling, round_up
from foveal.runtime.torch_engine import TorchEngine
from foveal.tasks.denoise.config import Config
from foveal.tasks.denoise.inference.predict import denoise_to_array
from foveal.tasks.denoise.model.network import EFAGF
from foveal.tasks.denoise.training.losses import compute_log_mse, compute_noisy_target_loss
from foveal.tasks.denoise.training.sampler import Sampler, Settings
from foveal.tasks.denoise.training.self_supervised import SelfSupervisedSampler
from foveal.training.recipe import Recipe, parse_settings

INT8_TOLERANCE = 0.0009  # about 0.004 dB
_MAX_PSNR = 46.0  # gains above it are invisible, and must not outweigh visible ones

type AnySampler = Sampler | SelfSupervisedSampler


def build_network(configuration: dict[str, Any]) -> EFAGF:
    return EFAGF(parse_settings(Config, configuration))


def load_pretrained(network: EFAGF) -> list[dict[str, Any]]:
    return []


def get_card_fields(network: EFAGF) -> dict[str, Any]:
    multiple = network.config.size_multiple
    halo = round_up(network.receptive_radius, multiple)
    return {
        "method": "E-FAGF",
        "configuration": asdict(network.config),
        "preprocessing": {"channels": 3, "range": [0, 1], "output": "correction to add"},
        "native_scale": "any",
        # Without a guide, the variance is a difference of large numbers, which cancels.
        "bfloat16": bool(network.guide),
        "tiling": Tiling(
            "exact",
            halo,
            multiple,
            min_size=32,
            max_size=1536 if network.config.joint_colour else 512,
        ),
    }


def create_sampler(directories: Sequence[Path], recipe: Recipe, network: EFAGF) -> AnySampler:
    settings = parse_settings(Settings, recipe.data)
    if not settings.self_supervised:
        return Sampler(directories, settings, recipe.fold)
    card = ModelCard(
        task="denoise", name="initial", parameters=0, data=[], recipe={}, scores={}, int8={},
        **get_card_fields(network),
    )  # fmt: skip
    engine = TorchEngine(deepcopy(network).eval(), torch.device("cpu"))
    return SelfSupervisedSampler(directories, Model(card, {}, engine))


def draw_samples(batch: dict[str, np.ndarray]) -> list[np.ndarray]:
    return list(to_uint8(np.concatenate(list(batch.values()), 2)))


def compute_loss(network: nn.Module, batch: dict[str, Tensor], progress: Tensor) -> Tensor:
    noisy = batch["noisy"]
    denoised = noisy + network(noisy.clamp(*NORMALIZED_RANGE)).float()
    if "target" in batch:
        return compute_noisy_target_loss(denoised, noisy, batch["target"])
    return compute_log_mse(denoised, noisy, batch["clean"])


def compute_validation_scores(model: Model, sampler: AnySampler) -> dict[str, float]:
    if isinstance(sampler, SelfSupervisedSampler):
        return sampler.compute_scores(model)
    scores = {
        noise: [compute_psnr(denoise_to_array(noisy, model), clean) for noisy, clean in pairs]
        for noise, pairs in sampler.validation_pairs.items()
    }
    overall = fmean(min(psnr, _MAX_PSNR) for psnrs in scores.values() for psnr in psnrs)
    return {"psnr": overall} | {noise: fmean(psnrs) for noise, psnrs in scores.items()}
