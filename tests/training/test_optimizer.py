import copy

import pytest
import torch
from torch import nn

from foveal.training.optimizer import HybridOptimizer
from foveal.training.recipe import Recipe

RECIPE = Recipe("test", 1, {}, {}, 1e-3, 4e-3, 0.1, max_steps=9, schedule="constant")


def build_network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 16, 3), nn.Conv2d(16, 16, 3), nn.Conv2d(16, 16, 3), nn.Conv2d(16, 64, 1)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def run_step(network, optimizer, pixels):
    (network(pixels) - 1).square().mean().backward()
    optimizer.set_learning_rates(1000, 0.5)
    optimizer.apply_gradients()


def have_equal_weights(first, second):
    return all(map(torch.equal, first.parameters(), second.parameters(), strict=True))


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_batched_muon_matches_pytorch_for_each_matrix(shape):
    torch.manual_seed(0)
    network = nn.ParameterList([torch.randn(shape), torch.randn(shape), torch.zeros(1)])
    initial, reference = copy.deepcopy(network), copy.deepcopy(network)
    optimizer = HybridOptimizer(network, RECIPE, 1)
    muon = torch.optim.Muon(reference[:2], RECIPE.muon_rate, RECIPE.weight_decay)
    for _ in range(4):
        for index, scale in enumerate([1e-2, 1e-4]):  # below the clipping threshold
            reference[index].grad = scale * torch.randn(shape)
            network[index].grad = reference[index].grad.clone()
        optimizer.set_learning_rates(1000, 0.5)
        optimizer.apply_gradients()
        muon.step()
    for actual, expected, start in zip(network[:2], reference, initial, strict=False):
        assert (actual - expected).norm() < 0.03 * (expected - start).norm()


def test_non_finite_gradients_change_no_weight_and_training_continues():
    network = build_network()
    optimizer = HybridOptimizer(network, RECIPE, 1)
    run_step(network, optimizer, torch.randn(2, 3, 9, 9))
    previous = copy.deepcopy(network)
    run_step(network, optimizer, torch.full((2, 3, 9, 9), torch.nan))
    assert have_equal_weights(network, previous)
    run_step(network, optimizer, torch.randn(2, 3, 9, 9))
    assert not have_equal_weights(network, previous)
    assert all(parameter.isfinite().all() for parameter in network.parameters())


def test_restored_optimizer_continues_identically_with_a_new_learning_rate():
    network, pixels = build_network(), torch.randn(2, 3, 9, 9)
    optimizer = HybridOptimizer(network, RECIPE, 1)
    network(pixels).sum().backward()
    optimizer.set_learning_rates(0, 0)
    optimizer.apply_gradients()
    restored_network = copy.deepcopy(network)
    restored = HybridOptimizer(restored_network, RECIPE, 1)
    restored.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    run_step(network, optimizer, pixels)
    run_step(restored_network, restored, pixels)
    assert have_equal_weights(network, restored_network)
