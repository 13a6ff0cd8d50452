"""The CP_clDice loss on N×1×H×W maps. Sums cover the batch, since many crops have no road."""

import torch
from torch import Tensor
from torch.nn import functional

from foveal.tasks.roads.config import Config

# The skeleton of an untrained prediction is noise, and optimizing it collapses the output.
_ALPHA_WARMUP_FRACTION = 0.3
_SMOOTHING = 1.0
_MAX_SKELETON_STRIDE = 2


def compute_road_loss(
    logits: Tensor, target: Tensor, weights: Tensor, config: Config, progress: float | Tensor
) -> Tensor:
    """Return the weighted sum of CP_clDice and BCE. Pixels whose weight is 0 are ignored."""
    probabilities = logits.sigmoid() * weights
    target = target * weights
    alpha = config.alpha * (torch.as_tensor(progress) / _ALPHA_WARMUP_FRACTION).clamp(max=1)
    overlap_loss = (1 - alpha) * (1 - compute_soft_dice(probabilities, target))
    if config.alpha:
        stride = min(config.stride, _MAX_SKELETON_STRIDE)
        cl_dice = compute_soft_cl_dice(
            functional.avg_pool2d(probabilities, stride),
            functional.avg_pool2d(target, stride),
            config.skeleton_steps,
        )
        overlap_loss = overlap_loss + alpha * (1 - cl_dice)
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, target, weights)
    return config.dice_weight * overlap_loss + config.bce_weight * cross_entropy


def compute_soft_dice(predicted: Tensor, target: Tensor) -> Tensor:
    intersection = (predicted * target).sum()
    return (2 * intersection + _SMOOTHING) / (predicted.sum() + target.sum() + _SMOOTHING)


def compute_soft_cl_dice(predicted: Tensor, target: Tensor, steps: int) -> Tensor:
    """Return the harmonic mean of the fraction of each map's skeleton inside the other map."""
    precision = _compute_coverage(compute_soft_skeleton(predicted, steps), target)
    sensitivity = _compute_coverage(compute_soft_skeleton(target, steps), predicted)
    return 2 * precision * sensitivity / (precision + sensitivity)


def compute_soft_skeleton(mask: Tensor, steps: int) -> Tensor:
    """Return the union of the top-hat transforms of successive erosions (Shit et al. 2021)."""
    skeleton = torch.zeros_like(mask)
    for _ in range(steps + 1):
        eroded = _erode_mask(mask)
        ridge = (mask - functional.max_pool2d(eroded, 3, 1, 1)).relu()
        skeleton = skeleton + (1 - skeleton) * ridge
        mask = eroded
    return skeleton


def _compute_coverage(skeleton: Tensor, mask: Tensor) -> Tensor:
    return ((skeleton * mask).sum() + _SMOOTHING) / (skeleton.sum() + _SMOOTHING)


def _erode_mask(mask: Tensor) -> Tensor:
    """Erode with a cross-shaped kernel, which treats diagonal and axis-aligned roads alike."""
    vertical = functional.max_pool2d(-mask, (3, 1), 1, (1, 0))
    horizontal = functional.max_pool2d(-mask, (1, 3), 1, (0, 1))
    return -torch.maximum(vertical, horizontal)
