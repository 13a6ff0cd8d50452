"""Any file gives either a correct result or a one-line error that names the cause."""

import json
import os
import subprocess
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from pydicom import uid
from support import FOVEAL, get_photo, list_output_files, save_image
from support.corruption import ROUNDS, UNHANDLED_ERROR, corrupt_bytes, create_rng, truncate_content
from support.dicom import region, write_dicom
from support.samples.roads import write_raster

from foveal.tasks import TASKS

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX limits")

RGB = get_photo(40, 48)
GRAY = RGB[..., 1].copy()
RGB_16_BIT = RGB * np.uint16(257)
METAIMAGE = b"NDims = 2\nDimSize = 48 40\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n"
IMAGES = {
    **{
        f"plain.{suffix}": lambda path: save_image(path, RGB)
        for suffix in ("png", "jpg", "webp", "bmp")
    },
    "plain.avif": lambda path: save_image(path, RGB, speed=10),
    "progressive.jpg": lambda path: save_image(path, RGB, progressive=True),
    "lossless.webp": lambda path: save_image(path, RGB, lossless=True),
    "lzw.tif": lambda path: save_image(path, RGB, compression="tiff_lzw"),
    "tiled.tif": lambda path: tifffile.imwrite(path, RGB_16_BIT, tile=(16, 16), compression="zlib"),
    "stack.tif": lambda path: tifffile.imwrite(path, np.stack([GRAY] * 2), imagej=True),
}
SCANS = {
    "plain.dcm": lambda path: write_dicom(path, GRAY, region(0, 0, 47, 39, 0.1)),
    "rle.dcm": lambda path: write_dicom(path, np.stack([GRAY] * 2), syntax=uid.RLELossless),
    "jpeg.dcm": lambda path: write_dicom(
        path, GRAY, syntax=uid.JPEGBaseline8Bit, encode=imagecodecs.jpeg8_encode
    ),
    "ls.dcm": lambda path: write_dicom(
        path, GRAY, syntax=uid.JPEGLSLossless, encode=imagecodecs.jpegls_encode
    ),
    "plain.mha": lambda path: path.write_bytes(METAIMAGE + GRAY.tobytes()),
}
SCENES = {
    "georeferenced.tif": lambda path: write_raster(path, RGB),
    "georeferenced.jp2": lambda path: write_raster(path, RGB, driver="JP2OpenJPEG"),
}
FORMATS = {"fetal-head": IMAGES | SCANS, "roads": IMAGES | SCENES}


def run_with_limits(task, directory):
    """Run the command with an 8 GB address-space limit and a timeout."""
    command = ["sh", "-c", 'ulimit -v 8000000; exec "$@"', "sh", *FOVEAL, task, directory]
    run = subprocess.run(
        [*command, "-o", "out", "--json", "--threads", "1"],
        capture_output=True,
        text=True,
        timeout=100 * ROUNDS,
    )
    records = {Path(r["input"]).name: r for r in map(json.loads, run.stdout.splitlines())}
    assert run.returncode == any(record["status"] == "error" for record in records.values())
    *messages, summary = run.stderr.removesuffix(f"{TASKS[task].notice}\n").splitlines()
    assert "results.csv" in summary
    messages = [line for line in messages if not line.startswith("Error: Key")]  # libgeotiff's own
    assert [line for line in messages if UNHANDLED_ERROR.search(line)] == []
    assert [
        line for line in messages if not line.startswith((f"{directory}/", task, "each field"))
    ] == []
    written = {Path(path).name for r in records.values() for path in r["outputs"].values()}
    assert {name for name in list_output_files("out") if not name.endswith(".csv")} <= written
    return records


def read_outputs(record):
    return [Path(path).read_bytes() for path in record["outputs"].values() if "coco" not in path]


@pytest.mark.parametrize("task", TASKS)
def test_command_handles_truncated_corrupt_and_misnamed_files(task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (directory := Path("in")).mkdir()
    for name, write in (formats := FORMATS.get(task, IMAGES)).items():
        write(directory / name)
        content = (directory / name).read_bytes()
        rng = create_rng(task + name)
        for index in range(4 * ROUNDS):
            (directory / f"truncated{index}-{name}").write_bytes(truncate_content(content, rng))
            (directory / f"corrupt{index}-{name}").write_bytes(corrupt_bytes(content, rng))
        if name in IMAGES:
            (directory / f"renamed-{name}.{'jpg' if 'png' in name else 'png'}").write_bytes(content)

    records = run_with_limits(task, directory)
    assert records.keys() == {path.name for path in directory.iterdir()}
    for name in formats:
        assert (intact := records[name])["status"] != "error"
        for other in (other for other in records if other.startswith(f"renamed-{name}")):
            assert read_outputs(records[other]) == read_outputs(intact)
        for truncated in (records[f"truncated{index}-{name}"] for index in range(4 * ROUNDS)):
            assert truncated["status"] == "error" or read_outputs(truncated) == read_outputs(
                intact
            ), truncated


@pytest.mark.parametrize("task", TASKS)
def test_command_handles_non_finite_pixels(task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (directory := Path("in")).mkdir()
    for value in (np.nan, np.inf, -np.inf, 1e308, 5e-324):
        for dtype in (np.float16, np.float32, np.float64):
            with np.errstate(over="ignore"):
                pixels = (RGB / 255).astype(dtype)
                sample = dtype(value)
            pixels[::7, ::5] = sample
            tifffile.imwrite(
                directory / f"some {value} {dtype.__name__}.tif", pixels, photometric="rgb"
            )
            tifffile.imwrite(
                directory / f"all {value} {dtype.__name__}.tif", np.full((40, 48), sample)
            )
    for name, record in run_with_limits(task, directory).items():
        assert record["status"] != "error"
        json.dumps(record, allow_nan=False)
        if output := record["outputs"].get("image"):
            before, after = (
                np.isfinite(tifffile.imread(path)) for path in (directory / name, output)
            )
            assert after.mean() == pytest.approx(before.mean())


def test_read_tiff_rejects_size_with_several_values(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (directory := Path("in")).mkdir()
    tifffile.imwrite(path := directory / "a.tif", GRAY)
    with tifffile.TiffFile(path, mode="r+b") as file:
        tags = file.pages[0].tags
        tags["ImageWidth"].overwrite(2**32 - 1)
        tags["ImageLength"].overwrite((1, 1))
    assert "corrupt" in run_with_limits("denoise", directory)["a.tif"]["message"]


@pytest.mark.parametrize("format", ["png", "jpeg", "webp", "tiff", "bmp"])
def test_write_image_handles_resolution_overflow(format, cli):
    tifffile.imwrite("atoms.tif", GRAY, resolution=(2 * 10**9,) * 2, resolutionunit="centimeter")
    run = cli("upscale", "atoms.tif", "-o", "out", "--format", format)
    assert "smaller than a TIFF can" in run.err if format == "tiff" else run.code == 0


def test_roads_handles_non_utf8_gdal_message(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (directory := Path("in")).mkdir()
    metadata = (42112, "s", 0, b"<GDALMetadata \xdf></GDALMetadata>", True)
    tifffile.imwrite(directory / "a.tif", RGB, extratags=[metadata])
    assert run_with_limits("roads", directory)["a.tif"]["status"] != "error"
