"""Reading and writing image files, through `foveal denoise`."""

import errno
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import pyvips
import tifffile
from PIL import Image, ImageCms, ImageOps, JpegImagePlugin
from support import add_noise, compute_psnr, get_photo, load_pixels, save_image

import foveal
from foveal.io.formats import ImageFormat
from foveal.io.images.read_write import load_image, write_image

CLEAN = get_photo()
NOISY = add_noise(CLEAN)
ALPHA = add_noise(np.full(CLEAN.shape[:2], 128), 90)
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.mark.parametrize(
    ("name", "format", "expected"),
    [
        ("a.png", "PNG", "a.png"),
        ("a.JPG", "JPEG", "a.JPG"),
        ("a.webp", "WEBP", "a.webp"),
        ("a.tiff", "TIFF", "a.tiff"),
        ("a.bmp", "BMP", "a.bmp"),
        ("wrong.jpg", "PNG", "wrong.png"),
        ("bare", "JPEG", "bare.jpg"),
        ("größe 写真 [1].b.png", "PNG", "größe 写真 [1].b.png"),
    ],
)
def test_denoise_detects_format_by_content_and_keeps_it(denoise_file, name, format, expected):
    output = denoise_file(
        save_image(name, NOISY, format=format, quality=100, subsampling=0, lossless=True)
    )
    assert output.name == expected
    assert Image.open(output).format == format
    assert compute_psnr(load_pixels(output), CLEAN) > compute_psnr(NOISY, CLEAN) + 6


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "jpg"])
def test_write_image_keeps_grayscale(denoise_file, suffix):
    assert Image.open(denoise_file(save_image(f"a.{suffix}", NOISY[..., 1]))).mode == "L"


@pytest.mark.parametrize("channels", [1, slice(3), slice(4)])
def test_write_image_keeps_16_bit_png_depth(denoise_file, channels):
    pixels = np.dstack([NOISY, ALPHA])[..., channels].astype(np.uint16) * 16
    cv2.imwrite("a.png", pixels)
    result = cv2.imread(denoise_file("a.png"), cv2.IMREAD_UNCHANGED)
    assert (result.dtype, result.shape) == (pixels.dtype, pixels.shape)
    assert (result % 16).any()
    assert 5 < np.abs(result.astype(int) - pixels).mean() < 400


@pytest.mark.parametrize(
    ("suffix", "color_count"), [("png", 3), ("png", 1), ("webp", 3), ("tif", 3)]
)
def test_write_image_keeps_alpha(denoise_file, suffix, color_count):
    source = save_image(
        f"a.{suffix}", np.dstack([NOISY[..., :color_count], ALPHA]), lossless=True, exact=True
    )
    result = load_pixels(denoise_file(source))
    np.testing.assert_array_equal(result[..., -1], ALPHA)
    np.testing.assert_array_equal(result[..., :-1], foveal.denoise(NOISY[..., :color_count]))


def test_write_bmp_keeps_alpha(denoise_file):
    cv2.imwrite("a.bmp", np.dstack([NOISY[..., ::-1], ALPHA]))
    np.testing.assert_array_equal(
        load_pixels(denoise_file("a.bmp")), np.dstack([foveal.denoise(NOISY), ALPHA])
    )


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
def test_read_image_expands_palette_and_bilevel(denoise_file, suffix):
    for mode in ("P", "1"):
        Image.fromarray(CLEAN).convert(mode).save(f"{mode}.{suffix}")
        result = Image.open(denoise_file(f"{mode}.{suffix}", "--strength", "0"))
        expected = Image.open(f"{mode}.{suffix}")
        np.testing.assert_array_equal(result.convert("RGB"), expected.convert("RGB"))


def test_read_image_converts_palette_transparency_to_alpha(denoise_file):
    Image.fromarray(CLEAN).quantize(16).save("a.png", transparency=3)
    expected = np.asarray(Image.open("a.png").convert("RGBA"))[..., 3]
    np.testing.assert_array_equal(load_pixels(denoise_file("a.png"))[..., 3], expected)


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_write_image_keeps_cmyk_colors(denoise_file, suffix):
    Image.fromarray(NOISY).convert("CMYK").save(f"a.{suffix}", quality=100)
    cmyk_output, converted = (
        Image.open(denoise_file(f"a.{suffix}")),
        denoise_file(f"a.{suffix}", "--format", "png"),
    )
    assert cmyk_output.mode == "CMYK"
    for result in (
        cmyk_output.convert("RGB"),
        load_pixels(converted),
        foveal.denoise(f"a.{suffix}"),
    ):
        assert compute_psnr(result, CLEAN) > compute_psnr(NOISY, CLEAN) + 6


def test_convert_cmyk_to_rgb_uses_icc_profile(denoise_file):
    image = pyvips.Image.new_from_array(CLEAN, interpretation="srgb")
    image.icc_transform("cmyk", input_profile="srgb").jpegsave("a.jpg", Q=100)
    assert (
        Image.open(denoise_file("a.jpg")).info["icc_profile"]
        == Image.open("a.jpg").info["icc_profile"]
    )
    converted = Image.open(denoise_file("a.jpg", "--format", "png"))
    assert "icc_profile" not in converted.info
    assert compute_psnr(converted, CLEAN) > 25


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tif"])
def test_write_image_keeps_icc_profile(denoise_file, suffix):
    output = denoise_file(save_image(f"a.{suffix}", icc_profile=PROFILE))
    assert Image.open(output).info["icc_profile"] == PROFILE


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp"])
def test_write_image_keeps_dpi(denoise_file, suffix):
    output = denoise_file(save_image(f"a.{suffix}", dpi=(300, 300)))
    assert tuple(map(float, Image.open(output).info["dpi"])) == pytest.approx((300, 300), abs=0.1)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_image_applies_orientation_once(denoise_file, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = orientation, "Maker"
    source = save_image(f"a.{suffix}", CLEAN, exif=exif, quality=100, lossless=True)
    result = Image.open(denoise_file(source, "--strength", "0"))
    assert result.getexif().get(0x0112, 1) == 1
    assert result.getexif()[0x010F] == "Maker"
    assert compute_psnr(result, ImageOps.exif_transpose(Image.open(source))) > 40


def test_write_image_keeps_exif_and_adds_none(denoise_file):
    exif = Image.Exif()
    exif.get_ifd(0x8769).update({0x9003: "2020:01:02 03:04:05", 0x927C: b"maker note"})
    exif.get_ifd(0x8825).update({1: "N", 2: (52.0, 31.0, 12.5)})
    output_exif = Image.open(denoise_file(save_image("a.jpg", exif=exif))).getexif()
    for directory in (0x8769, 0x8825):
        assert exif.get_ifd(directory).items() <= output_exif.get_ifd(directory).items()
    assert not Image.open(denoise_file(save_image("b.png"))).getexif()


def test_write_image_uses_high_quality_jpeg(denoise_file):
    result = Image.open(denoise_file(save_image("a.jpg", NOISY, quality=70)))
    reference_tables = Image.open(save_image("95.jpg", quality=95)).quantization
    assert JpegImagePlugin.get_sampling(result) == 0
    assert all(np.less_equal(result.quantization[i], reference_tables[i]).all() for i in (0, 1))


def test_check_format_capacity_rejects_lossy_conversion(get_denoise_error):
    save_image("alpha.png", np.dstack([NOISY, ALPHA]))
    save_image("uint16.png", NOISY[..., 0].astype(np.uint16))
    assert "transparency" in get_denoise_error("alpha.png", "--format", "jpg")
    assert "uint16" in get_denoise_error("uint16.png", "--format", "JPEG")
    assert "17000×1" in get_denoise_error(
        save_image("wide.png", np.zeros((1, 17000), np.uint8)), "--format", "webp"
    )


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jpg", b"GIF89a" + bytes(40), "GIF is not supported: convert"),
        ("a.mov", b"\0\0\0\x14ftypqt  " + bytes(40), "video is not supported: export"),
        ("a.tif", b"II*\0\x10\0\0\0CR\x02\0" + bytes(40), "RAW is not supported: develop"),
        ("a.NEF", b"MM\0*\0\0\0\x08" + bytes(40), "RAW is not supported: develop"),
        ("a.png", b"", "empty"),
        ("a.png", b"only text", "not a PNG"),
    ],
)
def test_detect_format_names_unsupported_format(get_denoise_error, name, content, cause):
    Path(name).write_bytes(content)
    assert cause in get_denoise_error(name)


@pytest.mark.parametrize("suffix", ["png", "webp", "avif"])
def test_read_image_rejects_animation(get_denoise_error, suffix):
    source = save_image(f"a.{suffix}", NOISY, save_all=True, append_images=[Image.fromarray(CLEAN)])
    assert "animations" in get_denoise_error(source)


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tif", "bmp", "avif"])
@pytest.mark.parametrize("fraction", [0.02, 0.5, 0.95])
def test_read_image_rejects_truncated_file(get_denoise_error, suffix, fraction):
    source = save_image(f"a.{suffix}", NOISY)
    source.write_bytes(source.read_bytes()[: int(source.stat().st_size * fraction)])
    assert "truncated" in get_denoise_error(source)


def test_read_image_rejects_header_larger_than_data(get_denoise_error):
    content = save_image("a.jpg").read_bytes()
    size_offset = content.index(b"\xff\xc0") + 5
    Path("a.jpg").write_bytes(content[:size_offset] + b"\x75\x30" * 2 + content[size_offset + 4 :])
    assert "premature end" in get_denoise_error("a.jpg")
    for compression in (None, "zlib"):
        tifffile.imwrite("a.tif", get_photo(), compression=compression)
        with tifffile.TiffFile("a.tif", mode="r+") as file:
            file.pages[0].tags["ImageLength"].overwrite(9000)
        assert "less data than its header declares" in get_denoise_error("a.tif")


def test_read_image_ignores_extraneous_jpeg_bytes(denoise_file):
    content = save_image("a.jpg").read_bytes()
    Path("b.jpg").write_bytes(content.replace(b"\xff\xda", b"stray\xff\xda"))
    assert denoise_file("a.jpg").read_bytes() == denoise_file("b.jpg").read_bytes()


def test_read_image_rejects_oversized_header(get_denoise_error):
    png = bytearray(save_image("a.png").read_bytes())
    png[16:24] = struct.pack(">II", 60_000, 60_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    jpeg = bytearray(save_image("a.jpg").read_bytes())
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 60_000, 60_000)
    bmp = bytearray(save_image("a.bmp").read_bytes())
    struct.pack_into("<II", bmp, 18, 60_000, 60_000)
    for name, content in (("a.png", png), ("a.jpg", jpeg), ("a.bmp", bmp)):
        Path(name).write_bytes(content)
        assert get_denoise_error(name) == "3,600 megapixels exceeds the limit of 1,000"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("format", [ImageFormat.JPEG, ImageFormat.PNG, ImageFormat.WEBP])
def test_full_disk_during_encoding_raises_its_os_error(format):
    pixels = np.random.default_rng(0).integers(0, 256, (600, 600, 3), np.uint8)
    with pytest.raises(OSError) as caught:
        write_image(load_image(pixels), Path("/dev/full"), format)
    assert caught.value.errno == errno.ENOSPC
