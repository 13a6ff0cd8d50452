"""Conversion of a PIL image to the pixels that reading its file gives."""

from typing import TypeIs

import numpy as np
from PIL import Image, ImageOps

from foveal.errors import wrap_parse_errors
from foveal.io.images.geotiff import NODATA_TAG, parse_nodata
from foveal.io.images.image import ColorModel, ImageData, Page, check_size

_DESCRIPTION_TAG = 270
_NATIVE_MODES = ("L", "LA", "RGB", "RGBA", "CMYK", "I", "F")


def is_pil_image(value: object) -> TypeIs[Image.Image]:
    return isinstance(value, Image.Image)


def convert_pil_image(image: Image.Image) -> ImageData:
    """Return the current frame, upright, with any palette and transparency expanded."""
    check_size(image.width * image.height)
    tags = getattr(image, "tag_v2", {})
    with wrap_parse_errors("the PIL image cannot be decoded"):
        upright = ImageOps.exif_transpose(image)
        # ImageJ's palettes are display tables over measured intensities.
        has_display_table = str(tags.get(_DESCRIPTION_TAG)).startswith("ImageJ=")
        mode = "P" if image.mode == "P" and has_display_table else _select_mode(upright)
        pixels = np.asarray(upright if mode == upright.mode else upright.convert(mode))
    pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    page = ImageData.from_array(pixels).pages[0]
    is_cmyk = mode == "CMYK"
    converted = Page(
        page.pixels,
        ColorModel.CMYK if is_cmyk else page.color_model,
        page.alpha and not is_cmyk,
        image.info.get("icc_profile"),
        image.info.get("dpi") if upright.size == image.size else None,
        nodata=parse_nodata(tags.get(NODATA_TAG)) if mode == image.mode else None,
    )
    return ImageData((converted,))


def _select_mode(image: Image.Image) -> str:
    if image.mode.startswith("I;16"):
        return image.mode
    has_color_key = image.mode in ("L", "RGB") and image.has_transparency_data
    if image.mode in _NATIVE_MODES and not has_color_key:
        return image.mode
    mode = "L" if image.mode in ("1", "L", "La") else "RGB"
    return f"{mode}A" if image.has_transparency_data else mode
