"""`foveal.denoise`, with the shipped weights."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FOVEAL, add_noise, compute_psnr, get_photo, load_pixels, save_image

import foveal
from foveal.imaging.color import to_float32, to_uint8
from foveal.tasks import TASKS
from foveal.tasks.denoise.data.degradations import STANDARD_NOISES
from foveal.tasks.denoise.inference import plane

CLEAN = get_photo(192, 192)
NOISY = add_noise(CLEAN)


@given(
    st.sampled_from([(1, 1), (4, 4), (1, 70), (33, 31)]),
    st.sampled_from([(), (1,), (2,), (3,), (4,), (5,)]),
    st.sampled_from(["u1", "u2", ">u2", "i1", "i2", "u4", "i8", "f2", "f4", "f8"]),
)
def test_denoise_preserves_shape_dtype_and_input(size, channels, dtype):
    array = np.random.default_rng(0).uniform(0, 120, size + channels).astype(dtype)
    array.flags.writeable = False
    result = foveal.denoise(array)
    assert (result.shape, result.dtype) == (array.shape, array.dtype)
    assert np.abs(result.astype(float) - array).max() < 100
    np.testing.assert_array_equal(foveal.denoise(array, strength=0), array)
    if channels in ((2,), (4,)):
        np.testing.assert_array_equal(result[..., -1], array[..., -1])


def test_denoise_accepts_strips_and_tile_boundary_sizes():
    size = TASKS["denoise"].models.load_model().card.tiling.max_size + 1
    for shape in ((1, 5000, 3), (5000, 1), (size, 40, 3)):
        constant = np.full(shape, 128, np.uint8)
        assert (
            compute_psnr(foveal.denoise(add_noise(constant)), constant)
            > compute_psnr(add_noise(constant), constant) - 0.01
        )


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [
        ("u2", 257, 0),
        ("u2", 16, 0),
        ("u2", 3, 0),
        ("u2", 4, 30_000),
        ("i2", 8, -1000),
        ("f4", 1 / 255, 0),
        ("f4", 1, 0),
        ("f4", 1e-6, 0),
        ("f8", 1e30, 0),
    ],
)
@pytest.mark.parametrize("channels", [slice(3), 1])
def test_denoise_matches_uint8_for_scaled_and_offset_data(dtype, gain, offset, channels):
    pixels = NOISY[..., channels]
    clean = CLEAN[..., channels]
    result = foveal.denoise((pixels.astype(float) * gain + offset).astype(dtype))
    uint8_psnr = compute_psnr(foveal.denoise(pixels), clean)
    assert compute_psnr((result.astype(float) - offset) / gain, clean) > uint8_psnr - 0.3


def test_denoise_ignores_hot_pixels_in_normalization():
    dark = NOISY.astype(np.uint16) * 2
    dark[5, 5] = 65535
    result = foveal.denoise(dark)[48:, 48:] / 2
    assert (
        compute_psnr(result, CLEAN[48:, 48:])
        > compute_psnr(foveal.denoise(NOISY)[48:, 48:], CLEAN[48:, 48:]) - 0.2
    )


def test_denoise_adds_no_banding_to_uint16_ramp():
    ramp = np.tile(np.linspace(40_000, 44_000, 512).astype(np.uint16), (64, 1))
    result = foveal.denoise(ramp)
    assert np.abs(result.astype(int) - ramp).max() < 20


@pytest.mark.parametrize("nodata", [np.nan, np.inf, -9999, -3.4e38])
def test_denoise_preserves_and_isolates_nodata(nodata):
    pixels = NOISY / np.float32(255)
    is_valid = np.ones(pixels.shape, bool)
    is_valid[20:40, 20:40] = is_valid[99, 99, 0] = False
    pixels[~is_valid] = nodata
    result = foveal.denoise(pixels)
    np.testing.assert_array_equal(result[~is_valid], pixels[~is_valid])
    assert (
        compute_psnr(result[is_valid] * 255, CLEAN[is_valid])
        > compute_psnr(foveal.denoise(NOISY), CLEAN) - 0.3
    )


@pytest.mark.parametrize("value", [0, 1, 128, 254, 255])
def test_denoise_preserves_constant_image(value):
    constant = np.full((64, 64, 3), value, np.uint8)
    np.testing.assert_array_equal(foveal.denoise(constant), constant)


def test_denoise_scales_correction_by_strength():
    full, half = (foveal.denoise(NOISY / 255, strength=s) - NOISY / 255 for s in (1, 0.5))
    np.testing.assert_allclose(half, full / 2, atol=1e-6)


def test_denoise_is_thread_safe():
    images = [add_noise(CLEAN, seed=seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        concurrent_results = list(pool.map(foveal.denoise, images))
    np.testing.assert_array_equal(concurrent_results, [foveal.denoise(image) for image in images])


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.zeros((3, 64, 64)), {}, "channels last"),
        (np.zeros((0, 5)), {}, "shape"),
        (np.zeros((2, 8, 8, 3)), {}, "shape"),
        (np.zeros((8, 8), bool), {}, "bool"),
        (np.broadcast_to(np.uint8(0), (40_000, 40_000)), {}, "exceeds the limit"),
        (CLEAN, {"strength": 2}, "between 0 and 1"),
        (CLEAN, {"strength": float("nan")}, "between 0 and 1"),
        (CLEAN, {"device": "tpu"}, "device must be"),
    ],
)
def test_denoise_rejects_invalid_arguments(image, options, message):
    with pytest.raises(foveal.FovealError, match=message):
        foveal.denoise(image, **options)


@pytest.mark.parametrize(
    ("noise", "count", "floor"),
    [
        ("gaussian 25/255", 68, 30.8),
        ("gaussian 0.03", 12, 37.5),
        ("poisson 255", 12, 35.9),
        ("speckle 0.03", 12, 42.6),
        ("clean", 68, 45),
    ],
)
def test_denoise_meets_cbsd68_floor(real_data, noise, count, floor):
    rng, scores = np.random.default_rng(0), []
    for path in sorted((real_data / "photos/eval/cbsd68").iterdir())[:count]:
        clean = load_pixels(path)
        scores.append(
            compute_psnr(
                foveal.denoise(to_uint8(STANDARD_NOISES[noise](to_float32(clean), rng))), clean
            )
        )
    assert len(scores) == count
    assert np.mean(scores) >= floor


def test_denoise_reduces_noise_of_unseen_camera(real_data):
    gains = []
    for path in (real_data / "photos/real_noise/cc").glob("*_real.png"):
        clean = load_pixels(str(path).replace("_real.png", "_mean.png"))
        gains.append(
            compute_psnr(foveal.denoise(path), clean) - compute_psnr(load_pixels(path), clean)
        )
    assert len(gains) == 3
    assert np.mean(gains) > 2


@pytest.mark.parametrize("noise", ["gaussian 25/255", "speckle 0.03"])
@pytest.mark.parametrize("repeat_count", [1, 6])  # small and large images run on different graphs
def test_denoise_reduced_precision_matches_float32(noise, repeat_count):
    clean = np.tile(CLEAN, (repeat_count, repeat_count, 1))
    pixels = to_uint8(STANDARD_NOISES[noise](to_float32(clean), np.random.default_rng(0)))
    reduced_psnr, float32_psnr = (
        compute_psnr(foveal.denoise(pixels, device=d), clean) for d in ("cpu", "torch-cpu")
    )
    assert abs(reduced_psnr - float32_psnr) < 0.05


def test_denoise_on_avx2_matches_float32(tmp_path):
    command = [*FOVEAL, "denoise", save_image(tmp_path / "a.png", NOISY), "-o", tmp_path / "b.png"]
    limits = dict.fromkeys(("ONEDNN_MAX_CPU_ISA", "OV_CPU_MAX_ISA"), "AVX2")
    subprocess.run(command, env=os.environ | limits, check=True)
    float32_psnr = compute_psnr(foveal.denoise(NOISY, device="torch-cpu"), CLEAN)
    assert abs(compute_psnr(load_pixels(tmp_path / "b.png"), CLEAN) - float32_psnr) < 0.05


def test_small_tiles_of_a_huge_image_give_the_same_result(monkeypatch):
    noisy = np.tile(NOISY[:40], (1, 8, 1))
    expected = foveal.denoise(noisy, preset="fast")
    monkeypatch.setattr(plane, "_MAX_PIXELS_FOR_LARGE_TILES", 0)
    assert compute_psnr(foveal.denoise(noisy, preset="fast"), expected) > 55


@pytest.mark.parametrize(
    ("preset", "name", "warning_count"),
    [("paper", "a.jpg", 1), ("paper", "a.png", 0), ("default", "a.jpg", 0), ("fast", "a.jpg", 0)],
)
def test_only_the_paper_preset_warns_about_sensor_noise(cli, preset, name, warning_count):
    run = cli("denoise", save_image(name, NOISY), "-o", "out", "--preset", preset, "--json")
    assert sum("camera" in warning for warning in run.records[0]["warnings"]) == warning_count
