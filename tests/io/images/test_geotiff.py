"""Georeferenced images through the restoration commands, checked with GDAL."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio import Affine
from rasterio.rpc import RPC
from rasterio.transform import RPCTransformer
from support import get_photo, save_image

from foveal.io.images.read_write import read_image

PIXELS = get_photo(32, 40)
TRANSFORM = Affine(0.5, 0.1, 500_000, 0.1, -0.5, 4_000_000)
VALID_MASK = np.add.outer(np.arange(32), np.arange(40)) > 20
COMMANDS = pytest.mark.parametrize(
    ("command", "scale"), [(["denoise"], 1), (["upscale", "--scale", "3"], 3)]
)


def create_raster(path, **options):
    profile = {"width": 40, "height": 32, "count": 3, "dtype": "uint8", "crs": "EPSG:32611"}
    dataset = rasterio.open(path, "w", **(profile | {"transform": TRANSFORM} | options))
    dataset.write(PIXELS.transpose(2, 0, 1))
    return dataset


@COMMANDS
@pytest.mark.parametrize("is_internal", [True, False])
def test_write_tiff_keeps_mask(cli, command, scale, is_internal):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=is_internal), create_raster("a.tif") as dataset:
        dataset.write_mask(VALID_MASK)
    assert cli(*command, "a.tif", "-o", "b.tif").code == 0
    with rasterio.open("b.tif") as dataset:
        expected = VALID_MASK.repeat(scale, 0).repeat(scale, 1)
        np.testing.assert_array_equal(dataset.dataset_mask() > 0, expected)


@COMMANDS
def test_write_tiff_keeps_band_metadata_without_statistics(cli, command, scale):
    with create_raster("a.tif") as dataset:
        dataset.scales = (0.5,) * 3
        dataset.offsets = (-0.1,) * 3
        dataset.descriptions = ("nir", "red", "grün")
        dataset.update_tags(1, STATISTICS_MAXIMUM="255", WAVELENGTH="842")
    cli(*command, "a.tif", "-o", "b.tif")
    with rasterio.open("b.tif") as dataset:
        assert (dataset.scales, dataset.offsets) == ((0.5,) * 3, (-0.1,) * 3)
        assert dataset.descriptions == ("nir", "red", "grün")
        assert dataset.tags(1) == {"WAVELENGTH": "842"}
        assert dataset.transform.almost_equals(TRANSFORM @ Affine.scale(1 / scale))


@COMMANDS
@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_write_tiff_keeps_rpcs_correct(cli, command, scale):
    constant, longitude, latitude = np.eye(20)[:3].tolist()
    rpcs = RPC(0, 100, 50, 0.1, constant, latitude, 16, 16, 8, 0.1, constant, longitude, 20, 20)
    create_raster("a.tif", rpcs=rpcs, crs=None, transform=None).close()
    cli(*command, "a.tif", "-o", "b.tif")
    with rasterio.open("b.tif") as dataset:
        before, after = (
            RPCTransformer(model).rowcol(8.03, 50.02, op=float) for model in (rpcs, dataset.rpcs)
        )
    assert after == pytest.approx(np.multiply(before, scale))


@COMMANDS
@pytest.mark.parametrize(
    ("source", "world_file", "output"),
    [("a.png", "a.pgw", "out"), ("a.jpg", "a.JGW", "b.jpeg"), ("a.png", "a.wld", "b.tif")],
)
def test_world_file_is_written_for_output(cli, command, scale, source, world_file, output):
    save_image(source, PIXELS)
    centered = TRANSFORM @ Affine.translation(0.5, 0.5)
    Path(world_file).write_text("\r\n".join(str(getattr(centered, key)) for key in "adbecf"))
    Path("a.prj").write_text("projection")
    (record,) = cli(*command, source, "-o", output, "--json").records
    path = Path(record["outputs"]["image"])
    with rasterio.open(path) as dataset:
        assert dataset.transform.almost_equals(TRANSFORM @ Affine.scale(1 / scale))
    assert path.with_suffix(".prj").read_text() == "projection"


@COMMANDS
def test_auxiliary_file_is_written_for_output(cli, command, scale):
    create_raster("a.png", driver="PNG").close()
    cli(*command, "a.png", "-o", "b.jpeg")
    with rasterio.open("b.jpeg") as dataset:
        assert dataset.crs.to_epsg() == 32611
        assert dataset.transform.almost_equals(TRANSFORM @ Affine.scale(1 / scale))


@pytest.mark.parametrize(
    ("dtype", "nodata"),
    [("uint8", 0), ("int16", -9999), ("float32", np.nan), ("float32", np.finfo("f4").min)],
)
def test_get_valid_mask_matches_gdal(tmp_path, dtype, nodata):
    with create_raster(tmp_path / "a.tif", dtype=dtype, nodata=nodata) as dataset:
        dataset.write(np.where(VALID_MASK, PIXELS[..., 0], np.array(nodata, dtype)), 1)
    with rasterio.open(tmp_path / "a.tif") as dataset:
        expected = dataset.read_masks().transpose(1, 2, 0) > 0
    (page,) = read_image(tmp_path / "a.tif").pages
    np.testing.assert_array_equal(page.get_valid_mask(), expected)


def test_read_tiff_converts_palette_nodata_to_mask(tmp_path):
    profile = {"width": 40, "height": 32, "count": 1, "dtype": "uint8", "transform": TRANSFORM}
    with rasterio.open(tmp_path / "a.tif", "w", nodata=0, **profile) as dataset:
        dataset.write(VALID_MASK.astype(np.uint8), 1)
        dataset.write_colormap(1, {0: (255, 255, 255), 1: (0, 90, 0)})
    (page,) = read_image(tmp_path / "a.tif").pages
    np.testing.assert_array_equal(page.get_valid_mask(), np.dstack([VALID_MASK] * 3))


def test_get_valid_mask_treats_geotiff_alpha_as_mask(tmp_path):
    profile = {"width": 40, "height": 32, "count": 4, "dtype": "uint8", "transform": TRANSFORM}
    with rasterio.open(tmp_path / "a.tif", "w", **profile) as dataset:
        dataset.write(np.dstack([PIXELS, VALID_MASK * np.uint8(255)]).transpose(2, 0, 1))
    (page,) = read_image(tmp_path / "a.tif").pages
    np.testing.assert_array_equal(page.get_valid_mask(), np.dstack([VALID_MASK] * 4))


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_read_image_ignores_orientation_with_world_file(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "a.wld").write_text("1 0 0 -1 0 0")
    image = read_image(save_image(tmp_path / f"a.{suffix}", PIXELS, exif=exif))
    np.testing.assert_array_equal(image.to_array(), PIXELS)


def test_rerun_does_not_reuse_output_after_world_file_changes(cli):
    save_image("a.png")
    Path("a.pgw").write_text("1 0 0 -1 0 0")
    assert cli("denoise", "a.png", "-o", "out").code == 0
    Path("a.pgw").write_text("2 0 0 -2 0 0")
    assert "--overwrite" in cli("denoise", "a.png", "-o", "out").err
