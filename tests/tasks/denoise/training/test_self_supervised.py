import cv2
import numpy as np
import pytest
import tifffile
from support import add_noise, compute_psnr, get_photo, save_image

import foveal

CLEAN = get_photo(256, 256)
UNSEEN = get_photo(440, 256)[280:]


def add_streaks(clean, seed):
    """Add noise that is correlated over several pixels of a row, which no model trained on."""
    noise = np.random.default_rng(seed).normal(0, 60, clean.shape)
    return (clean + cv2.GaussianBlur(noise, (15, 1), 2.5)).clip(0, 255).astype(np.uint8)


def adapt_model(cli):
    options = ["--max-steps", 60, "-o", "adapted.onnx"]
    result = cli("train", "denoise", "--self-supervised", "noisy", *options)
    assert result.code == 0, result.err
    return "adapted.onnx"


@pytest.mark.slow
@pytest.mark.parametrize("is_stack", [False, True])
def test_self_supervised_training_learns_unseen_noise(is_stack, cli):
    path = save_image("noisy/a.tif", add_streaks(CLEAN, 0))
    if is_stack:
        frames = np.stack([add_streaks(CLEAN, seed) for seed in range(3)])
        tifffile.imwrite(path, frames, imagej=True, metadata={"axes": "TYXS"})
    streaked = add_streaks(UNSEEN, 9)
    initial_psnr = compute_psnr(foveal.denoise(streaked), UNSEEN)
    assert (
        compute_psnr(foveal.denoise(streaked, model=adapt_model(cli)), UNSEEN) > initial_psnr + 0.5
    )


@pytest.mark.slow
def test_self_supervised_training_keeps_initial_model_for_known_noise(cli):
    save_image("noisy/a.png", add_noise(CLEAN))
    expected = foveal.denoise(add_noise(UNSEEN))
    np.testing.assert_array_equal(
        foveal.denoise(add_noise(UNSEEN), model=adapt_model(cli)), expected
    )


def test_self_supervised_training_rejects_small_image(cli):
    save_image("noisy/a.png")
    result = cli("train", "denoise", "--self-supervised", "noisy", "-o", "adapted.onnx")
    assert "width and height must be at least 64, got 32" in result.err
