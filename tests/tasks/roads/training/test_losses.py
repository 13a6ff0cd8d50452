import pytest
import torch

from foveal.tasks.roads.config import Config
from foveal.tasks.roads.training.losses import (
    compute_road_loss,
    compute_soft_cl_dice,
    compute_soft_skeleton,
)


def create_stripe(rows, columns=slice(None)):
    mask = torch.zeros(1, 1, 32, 32)
    mask[..., rows, columns] = 1
    return mask


TARGET = create_stripe(slice(10, 17))
THIN = create_stripe(slice(12, 15))


def test_compute_soft_skeleton_gives_the_centerline():
    assert torch.equal(compute_soft_skeleton(TARGET, 5), create_stripe(13))


def test_compute_soft_cl_dice_penalizes_a_gap_but_not_a_thin_road():
    assert compute_soft_cl_dice(THIN, TARGET, 5) == pytest.approx(1)
    assert compute_soft_cl_dice(create_stripe(slice(10, 17), slice(24)), TARGET, 5) < 0.9


def test_compute_road_loss_warms_up_alpha():
    def compute_loss(alpha, progress):
        weights = torch.ones_like(TARGET)
        return compute_road_loss(4 * THIN - 2, TARGET, weights, Config(alpha=alpha), progress)

    assert compute_loss(0.3, 0) == compute_loss(0, 1)
    assert compute_loss(0.3, 1) != compute_loss(0, 1)


def test_compute_road_loss_has_no_gradient_at_zero_weight():
    logits = (4 * THIN - 2).requires_grad_()
    weights = 1 - create_stripe(slice(5, 10))
    compute_road_loss(logits, TARGET, weights, Config(bce_weight=1), 1).backward()
    assert torch.equal(logits.grad != 0, weights > 0)
