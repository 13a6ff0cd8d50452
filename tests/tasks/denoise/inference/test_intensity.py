"""Measured intensities survive denoising."""

import cv2
import numpy as np
import pytest
import tifffile
from support import compute_psnr, get_photo
from support.samples.denoise import render_beads

import foveal

SCENE = cv2.GaussianBlur(get_photo(160, 160)[..., 1] / np.float32(255), (0, 0), 2) ** 2
PRESETS = ["default", "fast"]


def sample_counts(expected):
    return np.random.default_rng(0).poisson(expected)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("mean_count", [0.05, 0.35, 2, 15])
def test_denoise_preserves_mean_photon_count(mean_count, dtype, preset):
    counts = sample_counts(SCENE / SCENE.mean() * mean_count).astype(dtype)
    denoised = foveal.denoise(counts, preset=preset)
    assert denoised.mean() == pytest.approx(counts.mean(), rel=0.01, abs=0.001)
    assert denoised.min() >= 0


def test_denoise_preserves_mean_of_each_region_in_integers():
    expected = np.repeat([0.3, 2.4, 5.4], 128) * np.ones((128, 1))
    counts = sample_counts(expected).astype(np.uint16)
    denoised = foveal.denoise(counts)
    for left in (16, 160, 300):
        region = np.s_[:, left : left + 64]
        assert denoised[region].mean() == pytest.approx(counts[region].mean(), rel=0.03)


@pytest.mark.parametrize("mean_count", [2, 5])
def test_denoise_fast_exceeds_best_gaussian_blur_at_low_counts(mean_count):
    expected = SCENE / SCENE.mean() * mean_count
    counts = sample_counts(expected).astype(np.float32)
    blur_psnrs = [
        compute_psnr(cv2.GaussianBlur(counts, (0, 0), sigma), expected) for sigma in (1, 2, 3, 5)
    ]
    assert compute_psnr(foveal.denoise(counts, preset="fast"), expected) > max(blur_psnrs)


def test_denoise_keeps_subtracted_background_at_zero():
    beads, _ = render_beads(36)
    noisy = np.random.default_rng(0).normal(100 * beads, 15).astype(np.float32)
    denoised = foveal.denoise(noisy)
    assert denoised.mean() == pytest.approx(noisy.mean(), rel=0.01)
    assert denoised[beads < 1e-6].mean() == pytest.approx(0, abs=0.3)
    assert denoised[beads < 1e-6].std() < 2


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("count", [4, 36])
@pytest.mark.parametrize(("background", "peak"), [(5, 60), (100, 200), (100, 3000), (100, 40000)])
def test_denoise_preserves_spot_flux(background, peak, count, preset):
    beads, apertures = render_beads(count)
    counts = sample_counts(background + peak * beads).astype(np.uint16)
    flux = (foveal.denoise(counts, preset=preset)[apertures] - float(background)).sum()
    assert flux == pytest.approx((counts[apertures] - float(background)).sum(), rel=0.05)


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_denoise_removes_hot_and_dead_pixels(dtype):
    expected = 3000 + 400 * SCENE
    counts = sample_counts(expected).astype(dtype)
    defective = counts.copy()
    defective[5::20, 7::20] = 65535
    defective[15::20, 17::20] = 0
    assert (
        compute_psnr(foveal.denoise(defective), expected)
        > compute_psnr(foveal.denoise(counts), expected) - 0.5
    )
    np.testing.assert_array_equal(foveal.denoise(defective, strength=0), defective)


@pytest.mark.parametrize(("dtype", "warning_count"), [("u2", 1), ("f4", 0)])
def test_denoise_warns_when_dtype_cannot_hold_fractions(dtype, warning_count, cli):
    tifffile.imwrite("counts.tif", sample_counts(SCENE).astype(dtype))
    (record,) = cli("denoise", "counts.tif", "-o", "out", "--json").records
    assert sum("float32" in warning for warning in record["warnings"]) == warning_count
