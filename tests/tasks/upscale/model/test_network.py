import numpy as np
import pytest
import torch
from support import get_photo
from support.samples.upscale import write_data

from foveal.tasks import TASKS
from foveal.tasks.upscale.config import Config
from foveal.tasks.upscale.inference.preprocess import FEATURE_COUNT, upsample_bilinear
from foveal.tasks.upscale.model.controller import Controller
from foveal.tasks.upscale.model.network import LPFN, upsample_base
from foveal.tasks.upscale.training.losses import compute_total_loss
from foveal.tasks.upscale.training.module import build_network
from foveal.tasks.upscale.training.sampler import Sampler, Settings, Stage
from foveal.training.recipe import read_recipe

SMALL_CONFIG = {"groups": 1, "width": 32, "shallow_width": 8, "edge_widths": (8, 8, 8)}


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def read_network_table(recipe_name):
    return read_recipe(recipe_name, TASKS["upscale"].recipe_directory).network


def test_lpfn_has_published_parameter_count():
    parameters = build_network(read_network_table("paper")).named_parameters()
    count = sum(weight.numel() for name, weight in parameters if "reducers" not in name)
    assert count == pytest.approx(649_000, rel=0.01)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"scales": (2,)},
        {"scales": (2, 3, 4), "deconvolution": False, "error": "psnr"},
        {"attention_window": 4, "coarse_width": 32, "differences": True},
        {"edge_widths": (), "theta": 0, "controller": False, "spatial_attention": False},
    ],
)
def test_compute_total_loss_gives_every_weight_a_nonzero_gradient(overrides, tmp_path):
    network = LPFN(Config(**SMALL_CONFIG | overrides))
    stage = Stage(patch=16, kinds={"clean": 1, "jpeg": 1}, artefact_weight=0.1)
    sampler = Sampler([write_data(tmp_path)], Settings([stage]), network.config)
    batch = {
        name: torch.tensor(np.moveaxis(array, 3, 1) if array.ndim == 4 else array)
        for name, array in sampler.sample_batch(np.random.default_rng(0), 6, 0).items()
    }
    # EdgeNet's fusion starts at zero, so its other layers get a gradient from the second step.
    optimizer = torch.optim.SGD(network.parameters(), 0.01)
    for _ in range(2):
        optimizer.zero_grad()
        compute_total_loss(network, batch).backward()
        optimizer.step()
    norms = {name: weight.grad.abs().sum() for name, weight in network.named_parameters()}
    assert [name for name, norm in norms.items() if not 0 < norm < np.inf] == []


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"channel_attention": True, "attention_window": 2, "spatial_attention": True, "groups": 1},
    ],
)
def test_receptive_radius_bounds_input_gradient(overrides):
    network = build_network(read_network_table("default") | overrides)
    features = torch.randn(1, FEATURE_COUNT, 8, 160, requires_grad=True)
    network(features)[-1][..., 80:82].sum().backward()
    columns = features.grad.abs().sum((0, 1, 2)).nonzero()
    assert columns.min() >= 80 - network.receptive_radius
    assert columns.max() <= 81 + network.receptive_radius


def test_controller_policy_follows_reward():
    controller = Controller()
    score = torch.zeros(())
    for step in range(3000):
        controller.advance_episode(step, score.clone)
        score += controller.get_factors().log() @ torch.tensor([1.0, -1.0])
    assert controller.policy[0] > 1
    assert controller.policy[1] < -1


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_upsample_base_matches_inference(scale):
    pixels = get_photo(96, 120) / np.float32(255)
    base = upsample_base(torch.tensor(pixels).permute(2, 0, 1)[None], scale)[0].permute(1, 2, 0)
    np.testing.assert_allclose(upsample_bilinear(pixels, scale), base, atol=1e-4)
