"""PNG, JPEG, WebP and AVIF files, and ICC color conversion, through libvips."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyvips

from foveal.errors import InputError, wrap_parse_errors
from foveal.io.formats import HeifFormat, ImageFormat
from foveal.io.images import jpeg, png
from foveal.io.images.image import ColorModel, ImageData, Page, check_size, get_white_level
from foveal.io.images.vips_runtime import call_vips, claim_thread_pool, fetch_pixels
from foveal.io.images.xml_metadata import clean_xmp

LOSSY_QUALITY = 98  # at 95, the JPEG error is as large as a good denoiser's
_MM_PER_INCH = 25.4
_HEADER_SIZE = 2**16
_ICC_FIELD = "icc-profile-data"
_METADATA_FIELDS = ("exif-data", "xmp-data", "iptc-data")
# libjpeg only warns about truncated data, and pads it with gray. These warnings are harmless.
_HARMLESS_WARNING = re.compile(
    "extraneous bytes|JFIF|Adobe|SOS parameters|Inconsistent progression|ICC"
)


def read_image(
    path: Path, format: ImageFormat | HeifFormat, apply_orientation: bool = True
) -> ImageData:
    """Decode a file. The warnings name the metadata that cannot be written again."""
    chunks, dropped = png.read_chunks(path) if format is ImageFormat.PNG else ([], [])
    dropped = [f"{chunk_type} chunk" for chunk_type in dropped]
    comments: list[bytes] = []
    if format is ImageFormat.JPEG:
        comments, dropped = jpeg.read_segments(path)
    decode_file = partial(_decode_file, path, format)
    try:
        fail_on = "warning" if format is ImageFormat.JPEG else "error"
        page, orientation, metadata = call_vips(partial(decode_file, fail_on))
    except InputError as error:
        if not _HARMLESS_WARNING.search(str(error)):
            raise
        page, orientation, metadata = call_vips(partial(decode_file, "error"))

    if orientation > 1 and apply_orientation:
        page = page.apply_orientation(orientation)
        page = replace(page, pixels=np.ascontiguousarray(page.pixels))
    if "xmp-data" in metadata:
        metadata["xmp-data"], attachments = clean_xmp(metadata["xmp-data"], orientation > 1)
        dropped += attachments
    return ImageData(
        (page,),
        format if isinstance(format, ImageFormat) else ImageFormat.PNG,
        _is_lossy(path, format),
        metadata,
        warnings=tuple(
            f"the {format.name} file's {name} could not be carried over"
            for name in dict.fromkeys(dropped)
        ),
        png_chunks=tuple(chunks),
        jpeg_comments=tuple(comments),
    )


def write_image(image: ImageData, path: Path, format: ImageFormat) -> None:
    claim_thread_pool()
    with path.open("wb") as file:
        call_vips(partial(_encode_image, image, format, file))
    if format is ImageFormat.PNG and image.png_chunks:
        parts = png.insert_chunks(path.read_bytes(), image.png_chunks)
    elif format is ImageFormat.JPEG and image.jpeg_comments:
        parts = jpeg.insert_comments(path.read_bytes(), image.jpeg_comments)
    else:
        return
    with path.open("wb") as file:
        file.writelines(parts)


def convert_cmyk_page(page: Page) -> Page:
    """Convert CMYK to RGB by the ICC profile, or without one as browsers do."""
    if page.color_model is not ColorModel.CMYK:
        return page
    cmyk = page.pixels[..., :4]
    if page.icc and cmyk.dtype in (np.uint8, np.uint16):
        rgb = call_vips(partial(_transform_to_srgb, replace(page, pixels=cmyk, alpha=False)))
    else:
        white = get_white_level(cmyk.dtype)
        inverted = np.subtract(white, cmyk, dtype=np.float32)
        values = inverted[..., :3] * inverted[..., 3:] / white
        rgb = (values if cmyk.dtype.kind == "f" else np.rint(values)).astype(cmyk.dtype)
    pixels = np.dstack([rgb, page.pixels[..., 4:]])
    return Page(pixels, ColorModel.RGB, page.alpha, dpi=page.dpi, mask=page.mask)


def is_rotated_or_cmyk(path: Path) -> bool:
    """Return whether the header has an orientation or CMYK color, which GDAL both ignores."""

    def check_header() -> bool:
        try:
            image = pyvips.Image.new_from_source(_open_source(path), "")
        except pyvips.Error:
            return False
        return _get_orientation(image) != 1 or image.interpretation == "cmyk"

    return call_vips(check_header)


def _open_source(path: Path) -> pyvips.Source:
    return pyvips.Source.new_from_file(os.fsencode(path))


def _get_orientation(image: pyvips.Image) -> int:
    return int(image.get("orientation")) if image.get_typeof("orientation") else 1


def _decode_file(
    path: Path, format: ImageFormat | HeifFormat, fail_on: str
) -> tuple[Page, int, dict[str, bytes]]:
    """Return the page as stored, its EXIF orientation and the metadata."""
    is_heif = isinstance(format, HeifFormat)
    load_source = getattr(pyvips.Image, f"{'heif' if is_heif else format}load_source")
    message = f"corrupt or truncated {format.name} file"
    try:
        image = load_source(_open_source(path), fail_on=fail_on, access="sequential")
        check_size(image.width * image.height)
        if image.get_n_pages() > 1:
            raise InputError("animations are not supported: export the frames as PNG first")
        if format is ImageFormat.WEBP:  # libvips decodes WebP only in its thread pool
            from imagecodecs import webp_decode

            with wrap_parse_errors(message):
                pixels = webp_decode(path.read_bytes(), hasalpha=image.bands == 4)
        else:
            pixels = fetch_pixels(image)
    except pyvips.Error as error:
        cause = (error.detail or error.message).strip().splitlines()[0].split(": ")[-1]
        raise InputError(f"{message} ({cause})") from None

    color_model = ColorModel.RGB if image.bands >= 3 else ColorModel.GRAY
    if image.interpretation == "cmyk":
        color_model = ColorModel.CMYK
    icc = image.get(_ICC_FIELD) if image.get_typeof(_ICC_FIELD) else None
    has_resolution = (image.xres, image.yres) != (1, 1)  # libvips's default for WebP and AVIF
    dpi = (image.xres * _MM_PER_INCH, image.yres * _MM_PER_INCH) if has_resolution else None
    page = Page(pixels, color_model, image.bands > color_model.value, icc, dpi)
    metadata = {name: image.get(name) for name in _METADATA_FIELDS if image.get_typeof(name)}
    return page, _get_orientation(image), metadata


def _is_lossy(path: Path, format: ImageFormat | HeifFormat) -> bool:
    if format is not ImageFormat.WEBP:
        return format is not ImageFormat.PNG
    with path.open("rb") as file:
        return b"VP8L" not in file.read(_HEADER_SIZE)


def _encode_image(image: ImageData, format: ImageFormat, file: BinaryIO) -> None:
    (page,) = image.pages
    vips_image = _convert_to_vips(page)
    for name, blob in image.metadata.items():
        vips_image.set_type(pyvips.GValue.blob_type, name, blob)
    vips_image.set_type(pyvips.GValue.gint_type, "orientation", 1)  # the pixels are upright
    vips_image.remove("jpeg-thumbnail-data")  # it shows the input
    # With "all", libvips always writes EXIF, which is where it stores a JPEG's resolution.
    keep = "all" if image.metadata or format is ImageFormat.JPEG else "icc"
    options: dict[ImageFormat, dict[str, object]] = {
        ImageFormat.PNG: {"compression": 1, "filter": "up"},
        ImageFormat.JPEG: {"Q": LOSSY_QUALITY, "subsample_mode": "off"},
        ImageFormat.WEBP: {"Q": LOSSY_QUALITY, "smart_subsample": True, "effort": 2}
        if image.lossy
        else {"lossless": True, "exact": True, "effort": 2},
    }
    with _open_target(file) as target:
        getattr(vips_image, f"{format}save_target")(target, keep=keep, **options[format])


@contextmanager
def _open_target(file: BinaryIO) -> Iterator[pyvips.Target]:
    """Python writes the file, so that a full disk raises the corresponding OSError."""
    errors: list[OSError] = []

    def write_block(block: bytes) -> int:
        try:
            return file.write(block)
        except OSError as error:  # it cannot propagate through libvips
            errors.append(error)
            return -1

    target = pyvips.TargetCustom()
    target.on_write(write_block)
    try:
        yield target
    finally:
        if errors:
            raise errors[0]


def _transform_to_srgb(page: Page) -> np.ndarray:
    depth = 8 * page.pixels.itemsize
    return fetch_pixels(_convert_to_vips(page).icc_transform("srgb", embedded=True, depth=depth))


def _convert_to_vips(page: Page) -> pyvips.Image:
    is_16_bit = page.pixels.dtype == np.uint16
    interpretation = {
        ColorModel.GRAY: "grey16" if is_16_bit else "b-w",
        ColorModel.RGB: "rgb16" if is_16_bit else "srgb",
        ColorModel.CMYK: "cmyk",
    }[page.color_model]
    xres, yres = (dpi / _MM_PER_INCH for dpi in page.dpi or (72, 72))
    image = pyvips.Image.new_from_array(np.ascontiguousarray(page.pixels))
    image = image.copy(interpretation=interpretation, xres=xres, yres=yres)
    if page.icc:
        image.set_type(pyvips.GValue.blob_type, _ICC_FIELD, page.icc)
    return image
