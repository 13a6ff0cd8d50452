"""Metadata is kept and stays correct, or a warning names what was dropped."""

import re
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin
from PIL.TiffImagePlugin import IFDRational
from support import add_noise, get_photo, save_image

from foveal.io.formats import ImageFormat
from foveal.io.images.metadata import scale_metadata
from foveal.io.images.read_write import get_write_warnings, read_image, write_image

PIXELS = get_photo(32, 40)
OME_XML = (
    '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
    'UUID="urn:uuid:own"><Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" '
    'Type="uint8" SizeX="40" SizeY="32" SizeZ="1" SizeC="{channel_count}" SizeT="1" '
    'PhysicalSizeX="0.5"><Channel ID="Channel:0:0" Name="DAPI" SamplesPerPixel="1"/>'
    '<TiffData IFD="0" FirstC="0"><UUID FileName="cells.ome.tif">urn:uuid:own</UUID></TiffData>'
    '{other_plane}</Pixels></Image><ROI ID="ROI:0"><Union><Rectangle ID="Shape:0" X="1" Y="2" '
    'Width="3" Height="4"/></Union></ROI></OME>'
)
OTHER_PLANE = '<TiffData FirstC="1"><UUID FileName="b.ome.tif">urn:uuid:other</UUID></TiffData>'


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def copy_image(source, scale=1, format=None):
    """Read and write a file as the restoration tasks do; return the output and the warnings."""
    image = read_image(Path(source))
    if scale > 1:
        planes = [page.pixels.repeat(scale, 0).repeat(scale, 1) for page in image.pages]
        image = scale_metadata(image, planes, scale)
    format = ImageFormat(format or image.format)
    output = Path(f"output.{format}")
    write_image(image, output, format)
    return output, " ".join(get_write_warnings(image, format))


@pytest.mark.parametrize(("other_plane", "channel_count"), [("", 1), (OTHER_PLANE, 2)])
def test_write_tiff_removes_ome_file_references(other_plane, channel_count):
    description = OME_XML.format(other_plane=other_plane, channel_count=channel_count)
    tifffile.imwrite("cells.ome.tif", PIXELS[..., 1], description=description, metadata=None)
    output, warnings = copy_image("cells.ome.tif", scale=2)
    text = tifffile.tiffcomment(output)
    assert not re.search("FileName|uuid", text, re.I)
    assert text.count("<TiffData") == 1
    assert 'PhysicalSizeX="0.25"' in text
    assert 'X="2" Y="4" Width="6" Height="8"' in text
    assert ("OME references to other files" in warnings) == bool(other_plane)
    assert tifffile.imread(output).shape[-2:] == (64, 80)


def test_scale_metadata_removes_imagej_selection_with_warning():
    metadata = {"ROI": b"Iout" + bytes(60), "Labels": ["cell"]}
    tifffile.imwrite("a.tif", PIXELS[..., 1], imagej=True, metadata=metadata)
    output, warnings = copy_image("a.tif", scale=2)
    with tifffile.TiffFile(output) as file:
        assert "ROI" not in file.imagej_metadata
        assert file.imagej_metadata["Labels"] == ["cell"]
    assert "ImageJ selection" in warnings


def test_read_tiff_names_dropped_tags():
    tifffile.imwrite("a.tif", PIXELS, extratags=[(65000, "s", 0, "private")])
    assert "tag 65000" in copy_image("a.tif")[1]


@pytest.mark.parametrize("compression", ["tiff_lzw", "jpeg", "packbits", None])
def test_read_tiff_has_no_warning_for_ordinary_tags(compression):
    assert copy_image(save_image("a.tif", PIXELS, compression=compression, dpi=(72, 72)))[1] == ""


@pytest.mark.parametrize(
    ("dtype", "interpretation"), [("uint16", "a measured channel"), ("uint8", "alpha")]
)
def test_read_tiff_warns_about_noisy_alpha_channel(dtype, interpretation):
    tifffile.imwrite("a.tif", add_noise(np.full((32, 40, 4), 100)).astype(dtype), photometric="rgb")
    image = read_image(Path("a.tif"))
    assert image.pages[0].alpha == (interpretation == "alpha")
    assert image.warnings[0].endswith(f"read as {interpretation}")


def test_read_tiff_keeps_16_bit_alpha_without_warning():
    alpha = np.zeros((32, 40), np.uint16)
    alpha[4:8, 4:8] = 65535
    tifffile.imwrite("a.tif", np.dstack([PIXELS, alpha]), photometric="rgb")
    image = read_image(Path("a.tif"))
    assert image.pages[0].alpha
    assert image.warnings == ()


def write_png(*chunks):
    content = save_image("a.png", PIXELS).read_bytes()
    with Path("a.png").open("wb") as file:
        file.write(content[:-12])  # all but the IEND chunk
        for chunk_type, data in chunks:
            PngImagePlugin.putchunk(file, chunk_type, data)
        file.write(content[-12:])
    return Path("a.png")


@pytest.mark.parametrize(
    ("chunk_type", "data"),
    [
        (b"gAMA", struct.pack(">I", 100_000)),
        (b"cICP", bytes([9, 16, 0, 1])),
        (b"tEXt", b"Copyright\0Example"),
        (b"iTXt", "Title\0\0\0\0\0写真".encode()),
    ],
)
def test_write_image_keeps_png_chunk_or_names_it(chunk_type, data):
    source = write_png((chunk_type, data))
    output, warnings = copy_image(source, scale=2)
    assert output.read_bytes().count(chunk_type + data) == 1
    assert warnings == ""
    Image.open(output).verify()
    assert chunk_type.decode() in copy_image(source, format="jpeg")[1]


def test_scale_metadata_scales_png_pixel_size():
    output, _ = copy_image(write_png((b"sCAL", b"\x010.5\x000.25")), scale=2)
    assert b"sCAL\x010.25\x000.125" in output.read_bytes()


def test_read_image_names_unknown_png_chunk():
    assert "caBX chunk" in copy_image(write_png((b"caBX", b"credentials")))[1]


def test_write_image_keeps_jpeg_comment():
    output, _ = copy_image(save_image("a.jpg", PIXELS, comment="scale 5 mm"))
    assert Image.open(output).info["comment"] == b"scale 5 mm"


def test_read_image_warns_about_gain_map():
    linear = np.dstack([PIXELS / 64, np.ones((32, 40))]).astype(np.float16)
    Path("a.jpg").write_bytes(imagecodecs.ultrahdr_encode(linear))
    assert "HDR gain map could not be carried over" in copy_image("a.jpg")[1]


def test_write_image_updates_xmp():
    xmp = (
        b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description xmlns:rdf="urn:rdf" '
        b'xmlns:tiff="urn:tiff" xmlns:GPano="urn:pano" tiff:Orientation="6" tiff:Make="Maker" '
        b'xmlns:GCamera="http://ns.google.com/photos/1.0/camera/" GCamera:MotionPhoto="1" '
        b'xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/" hdrgm:Version="1.0" '
        b'GPano:FullPanoWidthPixels="40"/></x:xmpmeta>'
    )
    exif = Image.Exif()
    exif[0x0112] = 6
    output, warnings = copy_image(save_image("a.jpg", PIXELS, xmp=xmp, exif=exif), scale=2)
    written = Image.open(output).info["xmp"]
    assert not re.search(rb"hdrgm|MotionPhoto", written)
    assert b'tiff:Orientation="1" tiff:Make="Maker"' in written
    assert b'FullPanoWidthPixels="80"' in written
    assert "motion photo video" in warnings
    assert "HDR gain map" in warnings


def test_scale_metadata_scales_exif_focal_plane_resolution():
    exif = Image.Exif()
    exif.get_ifd(0x8769).update({0xA20E: IFDRational(3001, 2), 0xA20F: IFDRational(1200)})
    output, _ = copy_image(save_image("a.jpg", PIXELS, exif=exif), scale=3)
    written = Image.open(output).getexif().get_ifd(0x8769)
    assert (written[0xA20E], written[0xA20F]) == (4501.5, 3600)


def test_get_write_warnings_names_dpi_only_if_the_input_states_it():
    assert "DPI" in copy_image(save_image("a.png", PIXELS, dpi=(300, 300)), format="webp")[1]
    assert copy_image(save_image("a.webp", PIXELS), scale=2)[1] == ""
