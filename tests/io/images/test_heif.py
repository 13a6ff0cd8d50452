"""AVIF and HEIC files."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms
from support import compute_psnr, get_photo, load_pixels, save_image

from foveal import errors

PIXELS = get_photo(64, 80)
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def write_heic(path, pixels=PIXELS, **options):
    pillow_heif = pytest.importorskip("pillow_heif")
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(path, quality=90, **options)
    return Path(path)


def write_avif(path, pixels=PIXELS, **options):
    return save_image(path, pixels, format="avif", quality=90, speed=10, **options)


@pytest.mark.parametrize("write_file", [write_heic, write_avif])
def test_denoise_writes_upright_png_with_metadata(denoise_file, write_file):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "Maker"})
    source = write_file("a.jpg", np.rot90(PIXELS), exif=exif.tobytes(), icc_profile=PROFILE)
    output = denoise_file(source, "--strength", "0")
    assert output.name == "a.png"
    assert compute_psnr(load_pixels(output), PIXELS) > 33
    with Image.open(output) as image:
        assert image.getexif()[0x0112] == 1
        assert image.getexif()[0x010F] == "Maker"
        assert image.info["icc_profile"] == PROFILE


@pytest.mark.parametrize("write_file", [write_heic, write_avif])
def test_read_heif_keeps_alpha(denoise_file, write_file):
    pixels = np.dstack([PIXELS, PIXELS[::-1, :, 0]])
    assert (
        compute_psnr(load_pixels(denoise_file(write_file("a", pixels), "--strength", "0")), pixels)
        > 33
    )


def test_read_heif_keeps_bit_depth_and_transfer_function(denoise_file):
    pixels = PIXELS.astype(np.uint16) * 4
    content = imagecodecs.avif_encode(pixels, 95, bitspersample=10, primaries=9, transfer=16)
    Path("a.avif").write_bytes(content)
    output = denoise_file("a.avif", "--strength", "0").read_bytes()
    assert compute_psnr(imagecodecs.png_decode(output) / 256, PIXELS) > 38
    assert b"cICP" + bytes([9, 16, 0, 1]) in output


def test_read_heif_rejects_truncated_heic(get_denoise_error):
    source = write_heic("a.heic")
    source.write_bytes(source.read_bytes()[:-400])
    assert "corrupt or truncated HEIC file" in get_denoise_error(source)


def test_read_heif_names_missing_extra(get_denoise_error, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda _: None)
    Path("a.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(40))
    assert "[heic]" in get_denoise_error("a.heic")
