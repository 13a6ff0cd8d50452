import copy

import pytest
import torch
from torch import nn

from foveal.training.cuda_graphs import GraphedStep
from foveal.training.optimizer import HybridOptimizer
from foveal.training.recipe import Recipe

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def train_network(network, wrap_step, synchronizes=False):
    """Return the weights after 16 steps of two batch shapes, and the number of eager calls."""
    recipe = Recipe("test", 1, {}, {}, 1e-3, 4e-3, max_steps=16)
    optimizer = HybridOptimizer(network, recipe, 1)
    calls = []

    def update_weights(batch):
        loss = (network(batch["pixels"]) - 1).square().mean()
        calls.append(loss.item() if synchronizes else None)
        loss.backward()
        optimizer.apply_gradients()

    run_step = wrap_step(update_weights)
    torch.manual_seed(0)
    for step in range(16):
        optimizer.set_learning_rates(1000, step / 16)
        run_step({"pixels": torch.randn(2 + step % 2, 3, 16, 16, device="cuda")})
    return torch.cat([weight.detach().flatten() for weight in network.parameters()]), len(calls)


@pytest.mark.parametrize(("synchronizes", "expected_call_count"), [(False, 8), (True, 16)])
def test_graphed_step_matches_eager_steps(synchronizes, expected_call_count):
    network = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3))
    network.to("cuda", memory_format=torch.channels_last)
    expected, _ = train_network(copy.deepcopy(network), lambda run_step: run_step)
    actual, call_count = train_network(network, GraphedStep, synchronizes)
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=0)
    assert call_count == expected_call_count
