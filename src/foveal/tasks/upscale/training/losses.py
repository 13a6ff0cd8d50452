"""The pixel loss, the global feedback loss, and the curriculum's additional terms."""

import torch
from torch import Tensor
from torch.nn import functional as F

from foveal.tasks.upscale.model.network import LPFN, shuffle_sub_pixels, upsample_base

_LUMA_WEIGHTS = (0.299, 0.587, 0.114)
_COLOR_WEIGHT = 0.2  # perception and the standard metric depend mostly on luma
_ERROR_FLOOR = 1e-4  # 40 dB; without it, flat patches would dominate the gradient
_INTERMEDIATE_WEIGHT = 0.1


def compute_total_loss(network: LPFN, batch: dict[str, Tensor]) -> Tensor:
    """Return the mean loss. `low` has the inputs by scale, and `high2` to `high4` the targets."""
    config = network.config
    scales = [scale for scale in config.scales if f"high{scale}" in batch]
    counts = [len(batch[f"high{scale}"]) for scale in scales]
    feedback_factor, artifact_factor = (
        network.controller.get_factors().unbind() if network.controller else (1.0, 1.0)
    )
    inputs = torch.split(batch["low"], counts)
    deep_splits = torch.split(network.extract_features(batch["low"]), counts)
    losses = []
    for scale, features, deep_features in zip(scales, inputs, deep_splits, strict=True):
        high = batch[f"high{scale}"]
        output = _predict_image(network, features, deep_features, scale)
        loss = _compute_error(output - high, config.error)
        if config.theta:
            downsampled = network.reducers[config.scales.index(scale)](output - 0.5) + 0.5
            feedback_loss = _compute_error(downsampled - features[:, :3], "l1")
            loss = loss + config.theta * feedback_factor * feedback_loss
        if "artifact_weight" in batch:
            artifact_loss = _compute_error(_compute_excess_detail(output, high), "l1")
            loss = loss + batch["artifact_weight"] * artifact_factor * artifact_loss
        for iteration in range(1, config.iterations):
            masked = _mask_later_passes(deep_features, iteration / config.iterations)
            intermediate = _predict_image(network, features, masked, scale, use_edge_net=False)
            target = _apply_box_blur(high, config.iterations - iteration)
            loss = loss + _INTERMEDIATE_WEIGHT * _compute_error(intermediate - target, config.error)
        losses.append(loss)
    return torch.cat(losses).mean()


def _predict_image(
    network: LPFN, features: Tensor, deep_features: Tensor, scale: int, use_edge_net: bool = True
) -> Tensor:
    correction = network.predict_correction(features, deep_features, scale, use_edge_net)
    return upsample_base(features, scale) + shuffle_sub_pixels(correction, scale)


def _compute_error(difference: Tensor, error_type: str) -> Tensor:
    """Return one value per example."""
    if error_type == "l1":
        return difference.abs().mean((1, 2, 3))
    red, green, blue = map(torch.mul, difference.unbind(1), _LUMA_WEIGHTS, strict=True)
    luma_power = (red + green + blue).square().mean((1, 2))
    power = luma_power + _COLOR_WEIGHT * difference.square().mean((1, 2, 3))
    # This is like negative PSNR, scaled to about the gradient magnitude of L1.
    return 0.01 * (power + _ERROR_FLOOR).log()


def _compute_excess_detail(output: Tensor, high: Tensor) -> Tensor:
    """Return the high-frequency magnitude above the target's: ringing, blocking and noise."""
    predicted, expected = ((image - _apply_box_blur(image, 1)).abs() for image in (output, high))
    return (predicted - expected).relu()


def _apply_box_blur(image: Tensor, radius: int) -> Tensor:
    # CUDA can misplace the gradient of padded pooling in the channels-last layout.
    return F.avg_pool2d(image.contiguous(), 2 * radius + 1, 1, radius, count_include_pad=False)


def _mask_later_passes(deep_features: Tensor, fraction: float) -> Tensor:
    """Zero all but the first `fraction` of the channels, as if later iterations had not run."""
    channel_count = deep_features.shape[1]
    mask = torch.arange(channel_count, device=deep_features.device) < fraction * channel_count
    return deep_features * mask[:, None, None]


def compute_reward_score(network: LPFN, batch: dict[str, Tensor]) -> Tensor:
    """Return PSNR for pixel accuracy, plus high-frequency PSNR for perceptual quality."""
    low = batch["reward_low"]
    high = batch["reward_high"]
    scale = high.shape[2] // low.shape[2]
    difference = _predict_image(network, low, network.extract_features(low), scale) - high
    errors = (difference, difference - _apply_box_blur(difference, 1))
    return -10 * torch.stack([error.square().mean().log10() for error in errors]).sum()
