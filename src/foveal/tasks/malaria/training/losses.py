"""The losses of the mask, the center map, the queries and the classifier.

Shapes are static and nothing synchronizes with the host, so that a CUDA graph can capture a step.
"""

from math import inf

import torch
from torch import Tensor
from torch.nn import functional

from foveal.tasks.malaria.config import Config
from foveal.tasks.malaria.data.labels import NO_STAGE
from foveal.tasks.malaria.data.scene import (
    CENTER,
    HAS_SIZE,
    INFECTED,
    IS_LABELLED,
    MASK,
    MASK_WEIGHT,
    SIZE,
)
from foveal.tasks.malaria.inference.detection import (
    QUERY_INFECTION,
    QUERY_LOG_SIZE,
    QUERY_OFFSET,
    QUERY_PRESENCE,
    QUERY_SEED,
)

_MAX_SEED_DISTANCE = 0.5  # cell diameters between a seeded query and a cell that it may match
_CENTER_SIGMA = 0.2  # cell diameters
_POINT_LABEL_WEIGHT = 0.3
_INFECTION_WEIGHT = 3.0
_STAGE_WEIGHT = 0.5
_LABEL_NOISE_RATES = (0.02, 0.003)  # of infected and of uninfected labels
_MATCHING_ROUNDS = 3


def compute_mask_loss(logits: Tensor, maps: Tensor) -> Tensor:
    """Return binary cross-entropy plus the soft Dice loss."""
    logits = logits[:, 0].float()
    target = maps[:, MASK]
    weight = maps[:, MASK_WEIGHT]
    probability = logits.sigmoid() * weight
    total = probability.sum() + (target * weight).sum()
    dice = (2 * (probability * target).sum() + 1) / (total + 1)
    return functional.binary_cross_entropy_with_logits(logits, target, weight) + 1 - dice


def compute_center_loss(logits: Tensor, cells: Tensor, maps: Tensor, stride: int) -> Tensor:
    """Return the focal cross-entropy against a Gaussian at each cell's center."""
    logits = logits[:, 0].float()
    sigma = _CENTER_SIGMA * cells[..., SIZE].mean(-1, keepdim=True)
    y, x = (
        (torch.arange(length, device=cells.device) + 0.5) * stride for length in logits.shape[1:]
    )
    y_terms = ((y - cells[..., 1, None]) / sigma).square()
    x_terms = ((x - cells[..., 0, None]) / sigma).square()
    target = (-(y_terms[..., None] + x_terms[..., None, :]).nan_to_num(99).amin(1) / 2).exp()
    weight = functional.avg_pool2d(maps[:, IS_LABELLED], stride // 2).maximum(target > 0.4)
    errors = functional.binary_cross_entropy_with_logits(logits, target, weight, reduction="none")
    return (errors * (logits.sigmoid() - target).abs()).sum() / _count_cells(cells)


def compute_set_loss(queries: Tensor, cells: Tensor, maps: Tensor, config: Config) -> Tensor:
    """Return DETR's set loss. An unmatched query is a negative, except in unlabelled areas."""
    queries = queries.float()
    stride = config.get_stride(config.detr_level)
    centers = (queries[..., QUERY_SEED] + 0.5 + queries[..., QUERY_OFFSET]) * stride
    sizes = queries[..., QUERY_LOG_SIZE].clamp(-3, 3).exp() * config.cell_diameter
    presence_logits = queries[..., QUERY_PRESENCE]
    max_distance = inf if config.queries else _MAX_SEED_DISTANCE
    assignment = _match_queries(centers, sizes, presence_logits, cells, max_distance)
    is_matched, cell_indexes = assignment.max(2)
    targets = cells.gather(1, cell_indexes[..., None].expand(-1, -1, cells.shape[2]))

    grid = (centers.detach() / maps.shape[-1] - 1)[:, None]
    is_labelled = functional.grid_sample(
        maps[:, IS_LABELLED, None], grid, "nearest", "border", align_corners=False
    )[:, 0, 0]
    presence_loss = functional.binary_cross_entropy_with_logits(
        presence_logits, is_matched, is_labelled.maximum(is_matched), reduction="sum"
    )
    # An unmatched query has a weight of 0, but its target must be finite.
    box_losses = _compute_box_losses(centers, sizes, targets.nan_to_num(1))
    infection_losses = _compute_infection_losses(
        queries[..., QUERY_INFECTION], targets[..., INFECTED]
    )
    matched_loss = (is_matched * (box_losses + _INFECTION_WEIGHT * infection_losses)).sum()
    return (presence_loss + matched_loss) / _count_cells(cells)


def compute_classifier_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the infection loss plus the stage loss. `labels` has rows of (infected, stage)."""
    logits = logits.float()
    stage_losses = functional.cross_entropy(
        logits[:, 1:],
        labels[:, 1].long(),
        ignore_index=NO_STAGE,
        reduction="none",
        label_smoothing=0.05,
    )
    infection_losses = _compute_infection_losses(logits[:, 0], labels[:, 0])
    return (infection_losses + _STAGE_WEIGHT * stage_losses).mean()


@torch.no_grad()
def _match_queries(
    centers: Tensor, sizes: Tensor, presence_logits: Tensor, cells: Tensor, max_distance: float
) -> Tensor:
    """Return the N×queries×cells assignment, from rounds of mutually cheapest pairs.

    It equals the Hungarian assignment unless two cells compete for a query, so always for the one
    cell of the paper's examples.
    """
    diameters = cells[:, None, :, SIZE].mean(-1)
    distances = (centers[:, :, None] - cells[:, None, :, CENTER]).norm(dim=-1) / diameters
    size_errors = (sizes[:, :, None] - cells[:, None, :, SIZE]).abs().mean(-1) / diameters
    costs = 2 * distances + size_errors * cells[:, None, :, HAS_SIZE]
    costs -= presence_logits.sigmoid()[..., None]
    is_available = distances < max_distance
    assignment = torch.zeros_like(is_available)
    query_indexes = torch.arange(costs.shape[1], device=costs.device)[:, None]
    cell_indexes = torch.arange(costs.shape[2], device=costs.device)
    for _ in range(_MATCHING_ROUNDS):
        costs = costs.masked_fill(~is_available, inf)
        is_best_query = costs.argmin(1, keepdim=True) == query_indexes
        is_best_cell = costs.argmin(2, keepdim=True) == cell_indexes
        assignment |= is_available & is_best_query & is_best_cell
        is_available &= ~(assignment.any(1, keepdim=True) | assignment.any(2, keepdim=True))
    return assignment.float()


def _compute_box_losses(centers: Tensor, sizes: Tensor, targets: Tensor) -> Tensor:
    """Return L1 plus generalized IoU. A point or a loose box supervises only the center."""
    target_sizes = targets[..., SIZE]
    has_size = targets[..., HAS_SIZE]
    diameters = target_sizes.mean(-1)
    offsets = (centers - targets[..., CENTER]).abs()
    center_errors = offsets.sum(-1) / diameters
    size_errors = (sizes - target_sizes).abs().sum(-1) / diameters
    # torchvision's generalized IoU indexes by a mask, which synchronizes with the host.
    hull_sizes = ((sizes + target_sizes) / 2 + offsets).maximum(sizes).maximum(target_sizes)
    intersection = _compute_area((sizes + target_sizes - hull_sizes).clamp(min=0))
    union = _compute_area(sizes) + _compute_area(target_sizes) - intersection
    iou_losses = 2 - intersection / union - union / _compute_area(hull_sizes)
    center_weights = has_size.clamp(min=_POINT_LABEL_WEIGHT)
    return center_errors * center_weights + (size_errors + 0.5 * iou_losses) * has_size


def _compute_area(sizes: Tensor) -> Tensor:
    """The gradient of `prod` synchronizes with the host."""
    return sizes[..., 0] * sizes[..., 1]


def _compute_infection_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Return a cross-entropy that is bounded for wrong labels, and 0 for NaN labels."""
    infected_losses, uninfected_losses = (
        -(noise_rate + (1 - noise_rate) * (sign * logits).sigmoid()).log()
        for noise_rate, sign in zip(_LABEL_NOISE_RATES, (1, -1), strict=True)
    )
    return infected_losses * (labels == 1) + uninfected_losses * (labels == 0)


def _count_cells(cells: Tensor) -> Tensor:
    return cells[..., 0].isfinite().sum().clamp(min=len(cells))
