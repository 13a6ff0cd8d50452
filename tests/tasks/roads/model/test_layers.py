import pytest
import torch

from foveal.tasks.roads.model.layers import Dulr, ShiftedDulr


@pytest.mark.parametrize(("module", "radius"), [(Dulr(2, 1), 16), (ShiftedDulr(2, 1, [1, 2]), 3)])
def test_dulr_receptive_field(module, radius):
    for weight in module.parameters():
        torch.nn.init.constant_(weight, 0.5)
    impulse = torch.zeros(1, 2, 33, 33)
    impulse[..., 16, 16] = 1
    expected = torch.zeros(33, 33, dtype=torch.bool)
    expected[16 - radius : 17 + radius, 16 - radius : 17 + radius] = True
    assert torch.equal(module(impulse)[0, 0] > 0, expected)
