"""Microscopy stacks and other TIFF files, through `foveal denoise`."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from support import add_noise, compute_psnr, get_photo, load_pixels

import foveal

CLEAN = get_photo(64, 80)


def create_planes(*leading):
    """Return noisy 16-bit planes with very different intensities, like fluorescence channels."""
    count = int(np.prod(leading))
    stack = [
        add_noise(CLEAN[..., 1], seed=i).astype(np.uint16) * 4 ** (i % 4) for i in range(count)
    ]
    return np.reshape(stack, (*leading, 64, 80))


def assert_each_plane_restored(result, stack):
    assert (result.shape, result.dtype) == (stack.shape, stack.dtype)
    expected = [foveal.denoise(plane) for plane in stack.reshape(-1, 64, 80)]
    np.testing.assert_array_equal(result.reshape(-1, 64, 80), expected)
    assert (result != stack).mean() > 0.8


@pytest.mark.parametrize("byteorder", "<>")
def test_write_tiff_keeps_imagej_metadata(denoise_file, byteorder):
    stack, labels = create_planes(2, 3, 2), [f"plane {i}" for i in range(12)]
    metadata = {"axes": "TZCYX", "unit": "um", "spacing": 0.5, "Labels": labels}
    tifffile.imwrite(
        "a.tif", stack, imagej=True, byteorder=byteorder, resolution=(4, 8), metadata=metadata
    )
    with (
        tifffile.TiffFile(denoise_file("a.tif", "--per-frame")) as result,
        tifffile.TiffFile("a.tif") as source,
    ):
        assert_each_plane_restored(result.asarray(), stack)
        assert result.series[0].axes == "TZCYX"
        assert result.pages[0].resolution == (4, 8)
        assert result.imagej_metadata == source.imagej_metadata
        assert result.series[0].dataoffset, "ImageJ reads the planes as one block"
    assert_each_plane_restored(foveal.denoise("a.tif", per_frame=True), stack)


def test_write_tiff_keeps_ome_metadata(denoise_file):
    stack = create_planes(2, 4)
    metadata = {"axes": "ZCYX", "PhysicalSizeX": 0.2, "PhysicalSizeXUnit": "µm"}
    tifffile.imwrite(
        "a.ome.tif", stack, photometric="minisblack", compression="lzw", metadata=metadata
    )
    with tifffile.TiffFile(denoise_file("a.ome.tif", "--per-frame")) as result:
        assert_each_plane_restored(result.asarray(), stack)
        assert result.series[0].axes == "ZCYX"
        expected = tifffile.xml2dict(tifffile.tiffcomment("a.ome.tif"))["OME"]["Image"]
        assert tifffile.xml2dict(result.ome_metadata)["OME"]["Image"] == expected


@pytest.mark.parametrize("channels", [2, 4])
@pytest.mark.parametrize("layout", ["pages", "separate", "contig"])
def test_read_tiff_does_not_read_channels_as_alpha(denoise_file, channels, layout):
    stack, axis = create_planes(channels), 2 if layout == "contig" else 0
    planar = None if layout == "pages" else layout
    tifffile.imwrite(
        "a.tif", np.moveaxis(stack, 0, axis), photometric="minisblack", planarconfig=planar
    )
    assert_each_plane_restored(np.moveaxis(tifffile.imread(denoise_file("a.tif")), axis, 0), stack)


def test_read_tiff_prefers_channel_axis_to_rgba_tag(denoise_file):
    stack = create_planes(4)
    tifffile.imwrite(
        "a.tif", stack, photometric="rgb", planarconfig="separate", metadata={"axes": "CYX"}
    )
    assert_each_plane_restored(tifffile.imread(denoise_file("a.tif")), stack)


def test_write_tiff_keeps_pages_of_different_types(denoise_file):
    pages = [add_noise(CLEAN), create_planes(1)[0, :40], add_noise(CLEAN).astype(np.float32) / 7]
    with tifffile.TiffWriter("a.tif") as file:
        for page in pages:
            file.write(page, photometric="rgb" if page.ndim == 3 else None, metadata=None)
    with tifffile.TiffFile(denoise_file("a.tif")) as result:
        for written, page in zip(result.pages, pages, strict=True):
            np.testing.assert_array_equal(written.asarray(), foveal.denoise(page), strict=True)
    with pytest.raises(foveal.InputError, match="different sizes"):
        foveal.denoise("a.tif")


def test_write_tiff_keeps_imagej_lookup_table(denoise_file):
    table = np.zeros((3, 256), np.uint16)
    table[1] = np.arange(256) * 256
    tifffile.imwrite("a.tif", add_noise(CLEAN[..., 1]), imagej=True, colormap=table)
    with tifffile.TiffFile(denoise_file("a.tif")) as result:
        np.testing.assert_array_equal(result.pages[0].colormap, table)
        np.testing.assert_array_equal(result.asarray(), foveal.denoise(add_noise(CLEAN[..., 1])))


def test_read_tiff_inverts_miniswhite(denoise_file):
    tifffile.imwrite("a.tif", 255 - CLEAN[..., 1], photometric="miniswhite")
    for output in (denoise_file("a.tif"), denoise_file("a.tif", "--format", "png")):
        assert compute_psnr(load_pixels(output), CLEAN[..., 1]) > 35


def test_read_tiff_decodes_jpeg_tiles(denoise_file):
    tifffile.imwrite("a.tif", CLEAN, compression="jpeg", tile=(32, 32))
    assert compute_psnr(tifffile.imread(denoise_file("a.tif")), CLEAN) > 33


def test_write_tiff_keeps_georeference(denoise_file):
    tags = [(33550, "d", 3, (0.5, 0.5, 0)), (33922, "d", 6, (0, 0, 0, 4e5, 5e6, 0))]
    tifffile.imwrite("a.tif", CLEAN, extratags=tags)
    with tifffile.TiffFile(denoise_file("a.tif")) as result:
        assert [result.pages[0].tags[code].value for code, *_ in tags] == [t[3] for t in tags]


def test_write_tiff_keeps_first_of_repeated_tag(denoise_file):
    pixel_scale_tag = 33550
    tags = [(pixel_scale_tag, "d", 3, (size, size, 0)) for size in (0.5, 2)]
    tifffile.imwrite("a.tif", CLEAN, extratags=tags)
    with tifffile.TiffFile("a.tif") as source, tifffile.TiffFile(denoise_file("a.tif")) as result:
        first, _ = source.pages[0].tags.getall(pixel_scale_tag)
        assert [tag.value for tag in result.pages[0].tags.getall(pixel_scale_tag)] == [first.value]


def test_read_tiff_rejects_stack_truncated_between_pages(get_denoise_error):
    first, *rest = (Image.fromarray(plane) for plane in create_planes(4))
    first.save("a.tif", save_all=True, append_images=rest)
    with tifffile.TiffFile("a.tif") as file:
        end = file.pages[2].offset
    Path("a.tif").write_bytes(Path("a.tif").read_bytes()[:end])
    assert "truncated" in get_denoise_error("a.tif")


def test_check_format_capacity_rejects_stack_as_png(get_denoise_error):
    tifffile.imwrite("a.tif", create_planes(2), imagej=True)
    assert "several pages" in get_denoise_error("a.tif", "--format", "png")


def test_read_tiff_rejects_oversized_header(get_denoise_error):
    tifffile.imwrite("a.tif", CLEAN, metadata=None)
    with tifffile.TiffFile("a.tif", mode="r+") as file:
        for name in ("ImageWidth", "ImageLength"):
            file.pages[0].tags[name].overwrite(60_000)
    assert "exceeds the limit" in get_denoise_error("a.tif")
