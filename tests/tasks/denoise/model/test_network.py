"""The network's parts against independent references."""

import numpy as np
import pytest
import pywt
import torch
from scipy.ndimage import uniform_filter

from foveal.tasks import TASKS
from foveal.tasks.denoise.model.guided_filter import compute_self_guided_correction
from foveal.tasks.denoise.model.wavelet import Wavelet
from foveal.tasks.denoise.training.module import build_network
from foveal.training.recipe import read_recipe


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", ["bior6.8", "haar"])
def test_wavelet_matches_pywavelets_and_is_invertible(name):
    pixels = torch.rand(1, 1, 48, 64)
    wavelet = Wavelet(name, 1)
    bands = wavelet(pixels)
    low, (horizontal, vertical, diagonal) = pywt.dwt2(
        pixels[0, 0].numpy(), name, mode="periodization"
    )
    expected = np.stack([low, vertical, horizontal, diagonal])
    np.testing.assert_allclose(bands[0, :, 5:-5, 5:-5], expected[:, 5:-5, 5:-5], atol=1e-5)
    torch.testing.assert_close(wavelet.reconstruct_pixels(bands), pixels)


def test_compute_self_guided_correction_matches_he_et_al():
    band = np.random.default_rng(0).random((40, 40))
    epsilon = 0.05
    mean = uniform_filter(band, 7)
    variance = uniform_filter(band * band, 7) - mean * mean
    gain = variance / (variance + epsilon)
    expected = uniform_filter(gain, 7) * band + uniform_filter((1 - gain) * mean, 7)
    correction = compute_self_guided_correction(
        torch.tensor(band)[None, None], 7, torch.tensor(epsilon)
    )
    np.testing.assert_allclose((band + correction[0, 0].numpy())[6:-6, 6:-6], expected[6:-6, 6:-6])


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"edge_attention": False},
        {"adaptive_regularisation": False},
        {"learned_fusion": False},
        {"wavelet": "bior6.8", "joint_colour": False, "windows": [15, 3]},
    ],
)
def test_efagf_has_nonzero_gradients_within_receptive_radius(recipe, overrides):
    configuration = read_recipe(recipe, TASKS["denoise"].recipe_directory).network | overrides
    network = build_network(configuration)
    pixels = torch.rand(1, 3, 192, 192, requires_grad=True)
    cell = slice(96, 96 + network.config.size_multiple)
    network(pixels)[..., cell, cell].square().sum().backward()
    assert all(weight.grad.abs().sum() > 0 for weight in network.parameters())
    columns = pixels.grad.abs().sum((0, 1, 2)).nonzero()
    assert cell.start - network.receptive_radius <= columns.min()
    assert columns.max() < cell.stop + network.receptive_radius
