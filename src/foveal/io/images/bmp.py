"""BMP files, through Pillow, since the libvips wheels lack the format."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from PIL.BmpImagePlugin import BmpImageFile

from foveal.errors import wrap_parse_errors
from foveal.io.formats import ImageFormat
from foveal.io.images.image import ColorModel, ImageData, Page, check_size

_MAX_DPI = 2**31 * 0.0254  # the header stores pixels per meter as int32
_UNKNOWN_DPI = (0, 0)


def read_bmp(path: Path) -> ImageData:
    # Image.open would apply Pillow's lower size limit.
    with wrap_parse_errors("corrupt or truncated BMP file"), BmpImageFile(path) as image:
        check_size(image.width * image.height)
        mode = {"1": "L", "P": "RGB"}.get(image.mode, image.mode)
        pixels = np.atleast_3d(np.asarray(image.convert(mode)))
        dpi = image.info.get("dpi")
    color_model = ColorModel.GRAY if mode == "L" else ColorModel.RGB
    page = Page(pixels, color_model, mode == "RGBA", dpi=dpi if dpi and min(dpi) > 0 else None)
    return ImageData((page,), ImageFormat.BMP)


def write_bmp(image: ImageData, path: Path) -> None:
    (page,) = image.pages
    if page.alpha:  # readers ignore the alpha channel under the header that Pillow writes
        order = [0, 0, 0, 1] if page.color_model is ColorModel.GRAY else [2, 1, 0, 3]
        path.write_bytes(cv2.imencode(".bmp", page.pixels[..., order])[1].data)
        return
    pixels = page.pixels[..., 0] if page.pixels.shape[2] == 1 else page.pixels
    dpi = page.dpi if page.dpi and max(page.dpi) < _MAX_DPI else _UNKNOWN_DPI
    Image.fromarray(pixels).save(path, "BMP", dpi=dpi)
