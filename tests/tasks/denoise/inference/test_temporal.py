"""Stacks: neighboring frames reduce noise, and change no content."""

import tracemalloc

import cv2
import numpy as np
import pytest
import tifffile
from support import compute_psnr, get_photo

import foveal
from foveal.io.images.read_write import read_image
from foveal.tasks import TASKS
from foveal.tasks.denoise.inference.predict import denoise_image
from foveal.tasks.denoise.options import DenoiseOptions

SCENE = 5 + 30 * cv2.GaussianBlur(get_photo(96, 128)[..., 1] / np.float32(255), (0, 0), 1)
STACK = np.random.default_rng(0).poisson(SCENE, (8, *SCENE.shape)).astype(np.float32)


def render_spot(row, column):
    rows, columns = np.indices(SCENE.shape)
    return np.exp(-((rows - row) ** 2 + (columns - column) ** 2) / 8)


def measure_amplitude(frame, spot):
    return ((frame - SCENE) * spot).sum() / np.square(spot).sum()


def denoise_scenes(scenes, **options):
    counts = np.random.default_rng(0).poisson(scenes).astype(np.float32)
    return foveal.denoise(counts, axes="TYX", **options)


@pytest.mark.parametrize("axes", ["TYX", "zyx"])
def test_denoise_gains_from_static_frames(axes):
    per_frame = foveal.denoise(STACK, axes=axes, per_frame=True)
    np.testing.assert_array_equal(per_frame[3], foveal.denoise(STACK[3]))
    assert (
        compute_psnr(foveal.denoise(STACK, axes=axes), SCENE) > compute_psnr(per_frame, SCENE) + 2.5
    )


def test_denoise_leaves_no_ghost_of_moving_spot():
    spots = [render_spot(48, 15 + 14 * index) for index in range(8)]
    frame = denoise_scenes(SCENE + 50 * np.stack(spots))[3]
    assert measure_amplitude(frame, spots[3]) == pytest.approx(50, rel=0.15)
    assert np.mean([measure_amplitude(frame, spots[index]) for index in (1, 2, 4, 5)]) < 1.5


def test_denoise_keeps_single_frame_event():
    spot = render_spot(48, 64)
    scenes = np.stack([SCENE + 30 * spot * (index == 3) for index in range(8)])
    denoised = denoise_scenes(scenes)
    assert measure_amplitude(denoised[3], spot) == pytest.approx(30, rel=0.2)
    assert abs(measure_amplitude(denoised[4], spot)) < 3


def test_denoise_preserves_mean_of_each_bleaching_frame():
    scenes = SCENE * 0.98 ** np.arange(8)[:, None, None]
    np.testing.assert_allclose(denoise_scenes(scenes).mean((1, 2)), scenes.mean((1, 2)), rtol=0.007)


def test_denoise_loses_nothing_when_all_content_moves():
    scenes = np.stack([np.roll(SCENE, 9 * index, 1) for index in range(6)])
    per_frame_psnr = compute_psnr(denoise_scenes(scenes, per_frame=True), scenes)
    assert compute_psnr(denoise_scenes(scenes), scenes) > per_frame_psnr - 0.1


@pytest.mark.parametrize("axes", ["CYX", "QYX"])
def test_denoise_never_merges_channels_or_unrelated_images(axes):
    np.testing.assert_array_equal(foveal.denoise(STACK, axes=axes)[1], foveal.denoise(STACK[1]))


def test_denoise_accepts_any_axis_order():
    stack = STACK.reshape(4, 2, *SCENE.shape)
    denoised = foveal.denoise(stack.transpose(2, 3, 1, 0), axes="YXCT")
    np.testing.assert_array_equal(
        denoised[:, :, 1], np.dstack(foveal.denoise(stack[:, 1], axes="TYX"))
    )


@pytest.mark.parametrize(
    ("name", "tiff_options", "cli_options", "expected_axes"),
    [
        ("a.tif", {"imagej": True, "metadata": {"axes": "TCYX"}}, [], "TCYX"),
        ("a.ome.tif", {"metadata": {"axes": "CZYX"}}, [], "CZYX"),
        ("a.ome.tif", {"metadata": {"axes": "CZYX"}}, ["--per-frame"], "QIYX"),
        ("a.tif", {"metadata": None}, [], "QIYX"),
    ],
)
def test_denoise_reads_axes_from_tiff(name, tiff_options, cli_options, expected_axes, cli):
    stack = STACK.reshape(4, 2, *SCENE.shape)
    tifffile.imwrite(name, stack, photometric="minisblack", **tiff_options)
    assert cli("denoise", name, "-o", "denoised.tif", *cli_options).code == 0
    denoised = tifffile.imread("denoised.tif").reshape(stack.shape)
    np.testing.assert_array_equal(denoised, foveal.denoise(stack, axes=expected_axes))


def test_denoise_image_buffers_a_fixed_number_of_frames(tmp_path):
    model = TASKS["denoise"].models.load_model()
    peaks = []
    for repeat_count in (1, 2, 8):  # the first run also loads the engine
        stack = np.tile(STACK, (repeat_count, 1, 1))
        tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "TYX"})
        image = read_image(tmp_path / "a.tif")
        tracemalloc.start()
        denoise_image(image, model, DenoiseOptions(), in_place=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


@pytest.mark.parametrize(
    ("image", "axes", "message"),
    [
        (STACK, "YX", "does not describe an array of shape"),
        (STACK, "TTX", "distinct letters"),
        (STACK, "NHW", "distinct letters"),
        ("a.tif", "TYX", "only to NumPy arrays"),
    ],
)
def test_denoise_rejects_invalid_axes(image, axes, message):
    with pytest.raises(foveal.FovealError, match=message):
        foveal.denoise(image, axes=axes)
