"""Reading and writing images in any supported format."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from foveal.errors import InputError, prefix_errors
from foveal.io.formats import HeifFormat, ImageFormat, detect_format
from foveal.io.images import heif, png, sidecars, vips
from foveal.io.images.image import ColorModel, ImageData

if TYPE_CHECKING:
    from PIL.Image import Image

type ImageInput = str | os.PathLike[str] | np.ndarray | Image

_DEFAULT_DPI = 72  # which libvips reports for a file that states none
_MAX_SIZES = {ImageFormat.JPEG: 65_500, ImageFormat.WEBP: 16_383}


def read_image(path: Path) -> ImageData:
    """Decode a file, with its metadata and its sidecar files."""
    contents = sidecars.read_sidecars(path)
    # A georeference describes the pixels as they are stored, so they must not be rotated.
    image = _decode_file(path, apply_orientation=not sidecars.has_georeference(contents))
    image = sidecars.attach_sidecars(image, path, contents)
    if mask_path := sidecars.find_mask_file(path):
        with prefix_errors(mask_path.name):
            mask = _decode_file(mask_path).pages[0].pixels.any(2, keepdims=True)
            if mask.shape[:2] != image.pages[0].pixels.shape[:2]:
                raise InputError("the mask's size differs from the image's")
        return replace(image, pages=(replace(image.pages[0], mask=mask), *image.pages[1:]))
    return image


def load_image(image: ImageInput) -> ImageData:
    """Convert the argument of a public function: a path, a PIL image or an array.

    CMYK is converted to RGB.
    """
    if isinstance(image, str | os.PathLike):
        with prefix_errors(image):
            return convert_cmyk_to_rgb(read_image(Path(image)))
    if not isinstance(image, np.ndarray):
        from foveal.io.images import pillow

        if pillow.is_pil_image(image):
            return convert_cmyk_to_rgb(pillow.convert_pil_image(image))
    return ImageData.from_array(np.asanyarray(image))


def check_format_capacity(image: ImageData, format: ImageFormat, scale: int = 1) -> None:
    """Raise InputError if `format` would lose pages, channels, alpha or depth, or is too small."""
    if format is ImageFormat.TIFF:
        return
    page = image.pages[0]
    height, width, channel_count = np.multiply(page.pixels.shape, (scale, scale, 1))
    dtypes = (np.uint8, np.uint16) if format is ImageFormat.PNG else (np.uint8,)
    losses = {
        "several pages": len(image.pages) > 1,
        f"{channel_count} separate channels": channel_count > page.color_model.value + page.alpha,
        f"{page.pixels.dtype} pixels": page.pixels.dtype not in dtypes,
        "transparency": page.alpha and format is ImageFormat.JPEG,
        "premultiplied alpha": page.is_premultiplied,
        "a color profile": bool(page.icc) and format is ImageFormat.BMP,
        f"{width}×{height} pixels": max(width, height) > _MAX_SIZES.get(format, np.inf),
    }
    for loss, applies in losses.items():
        if applies:
            raise InputError(f"{format.name} cannot hold {loss}: use --format tiff")


def get_write_warnings(image: ImageData, format: ImageFormat) -> tuple[str, ...]:
    """Return warnings that name what reading `image` and writing it as `format` omits."""
    chunk_types = ", ".join(png.list_significant_chunks(image))
    is_tiff = image.format is ImageFormat.TIFF
    has_nodata = any(p.mask is not None or (is_tiff and p.nodata is not None) for p in image.pages)
    dpi = image.pages[0].dpi
    has_dpi = dpi and not np.allclose(dpi, _DEFAULT_DPI, atol=0.1)
    omissions = {
        "EXIF and XMP": image.metadata and format in (ImageFormat.TIFF, ImageFormat.BMP),
        "TIFF tags": is_tiff and format is not ImageFormat.TIFF,
        "nodata values and masks": has_nodata and format is not ImageFormat.TIFF,
        f"color and text chunks ({chunk_types})": chunk_types and format is not ImageFormat.PNG,
        "DPI values": format is ImageFormat.WEBP and has_dpi and "exif-data" not in image.metadata,
        "JPEG comments": image.jpeg_comments and format is not ImageFormat.JPEG,
    }
    names = (name for name, is_omitted in omissions.items() if is_omitted)
    return (*image.warnings, *(f"{name} are not carried over to {format.name}" for name in names))


def write_image(image: ImageData, path: Path, format: ImageFormat) -> None:
    """Encode `image` to `path`. Its sidecars are not written."""
    check_format_capacity(image, format)
    if format is ImageFormat.TIFF:
        from foveal.io.images import tiff

        tiff.write_tiff(image, path)
    elif format is ImageFormat.BMP:
        from foveal.io.images import bmp

        bmp.write_bmp(convert_cmyk_to_rgb(image), path)
    else:
        converted = image if format is ImageFormat.JPEG else convert_cmyk_to_rgb(image)
        vips.write_image(converted, path, format)


def convert_cmyk_to_rgb(image: ImageData) -> ImageData:
    if all(page.color_model is not ColorModel.CMYK for page in image.pages):
        return image
    return replace(image, pages=tuple(map(vips.convert_cmyk_page, image.pages)), array_shape=None)


def _decode_file(path: Path, apply_orientation: bool = False) -> ImageData:
    # tifffile and Pillow are imported on demand, which shortens the start for other formats.
    format = detect_format(path)
    if format is ImageFormat.TIFF:
        from foveal.io.images import tiff

        return tiff.read_tiff(path, apply_orientation)
    if format is ImageFormat.BMP:
        from foveal.io.images import bmp

        return bmp.read_bmp(path)
    if isinstance(format, HeifFormat):
        return heif.read_heif(path, format)
    return vips.read_image(path, format, apply_orientation)
