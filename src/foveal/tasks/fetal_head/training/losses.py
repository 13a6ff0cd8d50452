"""The segmentation and classification losses. Each returns one value per example."""

import torch
from torch import Tensor
from torch.nn import functional as F

_EDGE_WEIGHT = 5
_EDGE_POOL_SIZE = 4
_VIEW_SMOOTHING = 0.03
_PLANE_SMOOTHING = 0.1
_MASKED_LOGIT = -1e4  # masking, unlike indexing, keeps shapes static for CUDA graphs


def compute_map_loss(logits: Tensor, targets: Tensor, use_dice: bool) -> Tensor:
    """Return the cross-entropy, weighted towards edges, plus soft Dice if `use_dice`."""
    size = targets.shape[2:]
    logits = F.interpolate(logits.float(), size, mode="bilinear")
    local_mean = F.interpolate(F.avg_pool2d(targets, _EDGE_POOL_SIZE), size, mode="bilinear")
    weights = 1 + _EDGE_WEIGHT * 4 * local_mean * (1 - local_mean)
    entropy = F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="none")
    losses = entropy.sum((2, 3)) / weights.sum((2, 3))
    if use_dice:
        probabilities = logits.sigmoid()
        intersection = (probabilities * targets).sum((2, 3))
        dice = 2 * intersection / ((probabilities**2 + targets**2).sum((2, 3)) + 1e-6)
        losses = losses + (1 - dice) * (targets.sum((2, 3)) > 0)
    return losses.sum(1)


def compute_view_loss(logits: Tensor, views: Tensor, active_views: Tensor) -> Tensor:
    """Return the smoothed cross-entropy over the boolean mask `active_views`.

    The other logits get no gradient, so that fine-tuning on heads alone preserves them.
    """
    one_hot = views[:, None] == torch.arange(len(active_views), device=views.device)
    targets = one_hot * (1 - _VIEW_SMOOTHING) + _VIEW_SMOOTHING / active_views.sum()
    masked_logits = logits.float().masked_fill(~active_views, _MASKED_LOGIT)
    return -(targets * active_views * torch.log_softmax(masked_logits, 1)).sum(1)


def compute_plane_loss(logits: Tensor, candidate_planes: Tensor) -> Tensor:
    """Return the smoothed partial-label cross-entropy. `candidate_planes` is an N×4 mask."""
    log_probabilities = torch.log_softmax(logits.float(), 1)
    log_likelihood = log_probabilities.masked_fill(~candidate_planes, _MASKED_LOGIT).logsumexp(1)
    return -(1 - _PLANE_SMOOTHING) * log_likelihood - _PLANE_SMOOTHING * log_probabilities.mean(1)
