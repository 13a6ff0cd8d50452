import io
from dataclasses import replace
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import compute_psnr, get_photo, list_output_files, load_pixels, save_image
from support.samples.denoise import render_beads

import foveal
from foveal.runtime.openvino_engine import OpenVinoEngine
from foveal.tasks import TASKS
from foveal.tasks.upscale.data.conditions import CONDITIONS
from foveal.tasks.upscale.data.dataset import read_target
from foveal.tasks.upscale.data.resampling import crop_to_multiple
from foveal.tasks.upscale.evaluation.baselines import upsample_lanczos
from foveal.tasks.upscale.evaluation.metrics import compute_luma_psnr
from foveal.tasks.upscale.inference.predict import upscale_to_array

TASK = TASKS["upscale"]

_PROCESSOR_TOLERANCE_DB = 0.03  # processors round differently
downsample = CONDITIONS["bicubic"]


@pytest.fixture
def run_upscale(cli):
    def run(source, *options):
        result = cli("upscale", source, "-o", "out", "--json", *options)
        assert result.code == 0, result.err
        return Path(result.records[0]["outputs"]["image"])

    return run


def compute_mean_psnr(directory, condition, scale):
    scores = []
    for path in sorted(directory.iterdir()):
        high = crop_to_multiple(read_target(path)[0], scale)
        upscaled = foveal.upscale(CONDITIONS[condition](high, scale), scale)
        scores.append(compute_luma_psnr(upscaled, high, scale))
    return np.mean(scores)


def compress_jpeg(pixels, quality):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


@settings(max_examples=25)
@given(
    size=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    channels=st.sampled_from([(), (1,), (2,), (3,), (4,), (5,)]),
    dtype=st.sampled_from(["u1", "u2", "i2", "u4", "f2", "f4", "f8"]),
    scale=st.sampled_from([2, 3, 4]),
)
def test_upscale_scales_shape_and_preserves_dtype_and_input(size, channels, dtype, scale):
    low = (np.random.default_rng(0).random((*size, *channels)) * 200).astype(dtype)
    copy = low.copy()
    upscaled = foveal.upscale(low, scale)
    assert (upscaled.shape, upscaled.dtype) == (
        (size[0] * scale, size[1] * scale, *channels),
        dtype,
    )
    assert np.isfinite(upscaled).all()
    assert (low == copy).all()


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize(
    ("preset", "condition"),
    [case for case in product(["default", "fast"], CONDITIONS) if case != ("default", "aliased")],
)
def test_upscale_exceeds_lanczos_on_photograph_and_text(preset, condition, scale):
    text = np.full((144, 288, 3), 250, np.uint8)
    for row, line in enumerate(["File  Edit  View", "total 0.125 mm", "x = f(y) + 42"], 1):
        cv2.putText(
            text, line, (8, 40 * row), cv2.FONT_HERSHEY_SIMPLEX, 0.9, (20, 20, 90), 1, cv2.LINE_AA
        )
    for high in (get_photo(240, 240), text):
        low = CONDITIONS[condition](high, scale)
        assert compute_psnr(foveal.upscale(low, scale, preset=preset), high) > compute_psnr(
            upsample_lanczos(low, scale), high
        )


def test_upscale_tiled_jpeg_matches_untiled():
    model = TASK.models.load_model()
    low = compress_jpeg(get_photo(150, 333), 50)
    tiling = replace(model.card.tiling, max_size=3 * model.card.tiling.halo)
    tiled = upscale_to_array(low, replace(model, card=replace(model.card, tiling=tiling)), 3)
    assert compute_psnr(tiled, upscale_to_array(low, model, 3)) > 55


def test_upscale_accepts_single_row():
    assert (foveal.upscale(np.full((1, 5000), 77, np.uint8), 2) == np.full((2, 10000), 77)).all()


@pytest.mark.parametrize(
    ("dtype", "white"), [("u2", 65535), ("u2", 4095), ("f4", 1), ("f4", 2**-9)]
)
def test_upscale_matches_uint8_for_scaled_data(dtype, white):
    high = get_photo(200, 200)
    low = downsample(high, 2)
    upscaled = foveal.upscale((low * (white / 255)).astype(dtype), 2)
    assert upscaled.min() >= 0
    assert upscaled.max() <= white
    assert (
        compute_psnr(upscaled * (255 / white), high)
        > compute_psnr(foveal.upscale(low, 2), high) - 0.05
    )


def test_upscale_adds_no_banding_to_uint16_ramp():
    ramp = np.tile(np.arange(30000, 32400, 8, dtype=np.uint16), (120, 1))
    row = foveal.upscale(ramp, 4)[240, 240:-240]
    assert np.ptp(row - 2 * np.arange(len(row))) <= 8  # one 8-bit band is 257


@pytest.mark.parametrize("nodata", [np.nan, -9999])
def test_upscale_preserves_and_isolates_nodata(nodata):
    low = get_photo(40, 40)[..., 1] / np.float32(255)
    low[10:14, 20:23] = nodata
    upscaled = foveal.upscale(low, 3)
    np.testing.assert_array_equal(upscaled[30:42, 60:69], nodata)
    upscaled[30:42, 60:69] = 0
    assert upscaled.min() >= 0
    assert upscaled.max() <= 1


def test_upscale_scales_alpha_without_halos():
    alpha = cv2.circle(np.zeros((48, 48), np.uint8), (24, 24), 14, 255, -1, cv2.LINE_AA)
    colors = np.where(alpha[..., None] > 0, (230, 120, 30), (0, 255, 0)).astype(np.uint8)
    upscaled = foveal.upscale(np.dstack([colors, alpha]), 4)
    assert (upscaled[upscaled[..., 3] > 0, :3] == (230, 120, 30)).all()
    distance = np.hypot(*(np.indices((192, 192)) - 97.5))
    assert (upscaled[distance < 46, 3] == 255).all()
    assert (upscaled[distance > 72, 3] == 0).all()


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp"])
def test_upscale_scales_dpi(run_upscale, suffix):
    with Image.open(
        run_upscale(save_image(f"a.{suffix}", dpi=(100, 100)), "--scale", 3)
    ) as upscaled:
        assert upscaled.size == (120, 96)
        assert [float(dpi) for dpi in upscaled.info["dpi"]] == pytest.approx([300, 300], abs=1)


def test_upscale_preserves_stack_axes_and_physical_size(run_upscale):
    stack = np.random.default_rng(0).integers(0, 4096, (2, 3, 12, 12), np.uint16)
    tifffile.imwrite(
        "ij.tif",
        stack,
        imagej=True,
        resolution=(5, 5),
        metadata={"axes": "ZCYX", "unit": "um", "spacing": 2},
    )
    tifffile.imwrite(
        "a.ome.tif", stack, metadata={"axes": "ZCYX", "PhysicalSizeX": 0.2, "PhysicalSizeY": 0.4}
    )
    tifffile.imwrite("plain.tif", stack, photometric="minisblack")
    for name in ("ij.tif", "a.ome.tif", "plain.tif"):
        assert (
            tifffile.imread(run_upscale(name)).shape == foveal.upscale(name).shape == (2, 3, 48, 48)
        )
    with tifffile.TiffFile("out/ij.tif") as file:
        assert (file.pages[0].resolution, file.imagej_metadata["spacing"]) == ((20, 20), 2)
    pixels = tifffile.xml2dict(tifffile.tiffcomment("out/a.ome.tif"))["OME"]["Image"]["Pixels"]
    assert (pixels["PhysicalSizeX"], pixels["PhysicalSizeY"], pixels["SizeZ"]) == (0.05, 0.1, 2)


@pytest.mark.parametrize(("raster_type", "corner"), [(1, 0), (2, 0.5)])
@pytest.mark.parametrize("byteorder", "<>")
def test_upscale_preserves_geotiff_extent(run_upscale, raster_type, corner, byteorder):
    tags = [
        (33550, "d", 3, (2, 2, 0)),
        (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0)),
        (34735, "H", 8, (1, 1, 0, 1, 1025, 0, 1, raster_type)),
    ]
    tifffile.imwrite("a.tif", get_photo(8, 8), extratags=tags, byteorder=byteorder)
    with tifffile.TiffFile(run_upscale("a.tif", "--scale", 2)) as file:
        stored = file.pages[0].tags
        assert stored[33550].value == (1, 1, 0)
        assert stored[33922].value == (corner, corner, 0, 5e5, 4e6, 0)


def test_upscale_rejects_oversized_result_before_inference(cli, monkeypatch):
    monkeypatch.setattr(OpenVinoEngine, "__call__", None)
    run = cli("upscale", save_image("wide.webp", np.zeros((2, 4100, 3), np.uint8)), "-o", "out")
    assert run.code == 1
    assert "WEBP cannot hold 16400×8 pixels" in run.err
    assert list_output_files("out") == ["results.csv"]
    with pytest.raises(foveal.InputError, match="the result: 1,024 megapixels"):
        foveal.upscale(np.broadcast_to(np.uint8(0), (8000, 8000)))


@pytest.mark.parametrize("scale", [1, 5, 2.5, "4"])
def test_upscale_rejects_unsupported_scale(scale):
    with pytest.raises(foveal.FovealError, match="scale must be 2, 3 or 4"):
        foveal.upscale(get_photo(), scale)


def test_upscale_writes_single_output_file(cli):
    assert cli("upscale", save_image("a.png"), "-o", "upscaled.webp", "--scale", 2).code == 0
    assert load_pixels("upscaled.webp").shape == (64, 80, 3)


@pytest.mark.parametrize(
    ("name", "condition", "scale", "floor"),
    [
        ("set5", "bicubic", 4, 31.5),
        ("set5", "bicubic", 3, 33.7),
        ("set5", "bicubic", 2, 37.3),
        ("set14", "bicubic", 4, 28.1),
        ("set5", "jpeg 60", 2, 31.16 + 0.8),
    ],
)
def test_upscale_meets_benchmark_floor(real_data, name, condition, scale, floor):
    assert (
        compute_mean_psnr(real_data / "photos/eval" / name / "hr", condition, scale)
        > floor - _PROCESSOR_TOLERANCE_DB
    )


def test_upscale_reduced_precision_matches_float32():
    high = get_photo(400, 380)
    reduced_psnr, float32_psnr = (
        compute_psnr(foveal.upscale(downsample(high, 2), 2, device=device), high)
        for device in ("cpu", "torch-cpu")
    )
    assert reduced_psnr == pytest.approx(float32_psnr, abs=0.05)


@pytest.mark.parametrize("count", [1, 4, 36])
def test_upscale_fast_keeps_shape_and_flux_of_sparse_spots(count):
    beads, apertures = render_beads(count, size=1024, sigma=5)
    high = 100 + 3000 * beads
    low = (
        np.random.default_rng(0)
        .normal(cv2.resize(high, (256, 256), interpolation=cv2.INTER_AREA), 10)
        .astype("u2")
    )
    upscaled = foveal.upscale(low, 4, preset="fast")
    bicubic = cv2.resize(low, high.shape, interpolation=cv2.INTER_CUBIC)
    assert compute_psnr(upscaled[apertures], high[apertures]) > compute_psnr(
        bicubic[apertures], high[apertures]
    )
    assert (upscaled[apertures] - 100.0).sum() == pytest.approx(3000 * beads.sum(), rel=0.03)


def test_upscale_accepts_array_with_axes():
    stack = np.stack([get_photo(20, 24), get_photo(20, 24)[::-1]]).transpose(0, 3, 1, 2)
    upscaled = foveal.upscale(stack, 2, axes="TSYX")
    np.testing.assert_array_equal(
        upscaled[0].transpose(1, 2, 0), foveal.upscale(get_photo(20, 24), 2)
    )


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_upscale_fast_preserves_mean_of_low_counts(dtype):
    counts = np.random.default_rng(0).poisson(0.35, (96, 96)).astype(dtype)
    assert foveal.upscale(counts, preset="fast").mean() == pytest.approx(counts.mean(), rel=0.05)
