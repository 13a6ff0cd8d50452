import numpy as np
import pytest
import tifffile
from PIL import Image
from support import get_photo

from foveal.io.images.image import ColorModel, ImageData, Page
from foveal.io.images.read_write import load_image

PIXELS = get_photo(32, 40)
PLANES = PIXELS.transpose(2, 0, 1)


@pytest.mark.parametrize(
    ("dtype", "nodata", "expected"),
    [("uint8", 0, 1), ("uint8", 255, 254), ("int16", -9999, -9998), ("float16", 2048, 2047)],
)
def test_restore_nodata_keeps_both_data_and_nodata(dtype, nodata, expected):
    page = Page(np.array([[[nodata], [7]]], dtype), ColorModel.GRAY, nodata=nodata)
    result = np.array([[5, 5, nodata, 8]] * 2, dtype)[..., None]
    page.restore_nodata(result)
    assert result[..., 0].tolist() == [[nodata, nodata, expected, 8]] * 2


def test_to_array_returns_masked_array_for_masked_array():
    array = np.ma.masked_less(PIXELS[..., 0], 100)
    array.fill_value = 3
    result = ImageData.from_array(array).to_array()
    np.testing.assert_array_equal(result.mask, array.mask)
    assert result.fill_value == 3


def create_lookup_table(color_index):
    return np.eye(3, dtype=np.uint8)[color_index, :, None] * np.arange(256, dtype=np.uint8)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (PLANES, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (np.stack([PLANES] * 2), {"imagej": True, "metadata": {"axes": "ZCYX"}}),
        (np.stack([PLANES] * 2, 1), {"ome": True, "metadata": {"axes": "CZYX"}}),
        (PLANES, {"planarconfig": "separate"}),
        (
            PLANES[[2, 0, 1]],
            {"imagej": True, "metadata": {"LUTs": [create_lookup_table(i) for i in (2, 0, 1)]}},
        ),
        (
            PLANES[::-1],
            {"ome": True, "metadata": {"Channel": {"Name": ["Blue", "Green", "Red"]}}},
        ),
    ],
)
def test_merge_color_planes_returns_rgb(tmp_path, data, options):
    tifffile.imwrite(tmp_path / "a.tif", data, photometric="minisblack", **options)
    for page in load_image(tmp_path / "a.tif").merge_color_planes().pages:
        assert page.color_model is ColorModel.RGB
        np.testing.assert_array_equal(page.pixels, PIXELS)


def test_merge_color_planes_keeps_z_stack(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PLANES, imagej=True, metadata={"axes": "ZYX"})
    image = load_image(tmp_path / "a.tif")
    assert image.merge_color_planes() is image


@pytest.mark.parametrize(
    ("mode", "suffix", "options"),
    [
        *((mode, "png", {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        ("P", "png", {"transparency": 0}),
        ("L", "png", {"transparency": 0}),
        ("P", "bmp", {}),
        ("CMYK", "jpg", {}),
        ("RGB", "webp", {}),
        *((mode, "tif", {}) for mode in ("1", "P", "CMYK", "F", "I")),
        ("I;16", "png", {}),
        ("I;16B", "tif", {}),
    ],
)
def test_load_image_gives_same_pixels_for_pil_image_and_file(tmp_path, mode, suffix, options):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = tmp_path / f"a.{suffix}"
    source = Image.fromarray(PIXELS[..., 1] if mode.startswith("I") else PIXELS)
    source.convert(mode).save(path, exif=exif, **options)
    with Image.open(path) as image:
        converted = load_image(image).to_array()
    np.testing.assert_array_equal(converted, load_image(path).to_array(), strict=True)
