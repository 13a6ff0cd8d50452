"""Previews of images with any bit depth and color model."""

from dataclasses import replace

import numpy as np

from foveal.imaging.normalization import Normalization
from foveal.imaging.resize import resize_to_fit
from foveal.io.images.image import ImageData, Page, get_white_level
from foveal.io.images.read_write import convert_cmyk_to_rgb

_THUMBNAIL_SOURCE_SIZE = 512


def render_previews(*images: ImageData, max_size: int) -> list[np.ndarray]:
    """Return each first page as uint8 gray, RGB or RGBA, normalized as the first image is."""
    pages = [_subsample_page(image, max_size) for image in images]
    normalization = Normalization.from_pixels(pages[0].color_channels)
    return [resize_to_fit(_render_page(page, normalization), max_size) for page in pages]


def render_thumbnail_source(image: ImageData) -> np.ndarray:
    return render_previews(image, max_size=_THUMBNAIL_SOURCE_SIZE)[0]


def _subsample_page(image: ImageData, max_size: int) -> Page:
    page = image.pages[0]
    step = max(max(page.pixels.shape[:2]) // max_size, 1)
    sampled = replace(page, pixels=np.ascontiguousarray(page.pixels[::step, ::step]))
    return convert_cmyk_to_rgb(ImageData((sampled,))).pages[0]


def _render_page(page: Page, normalization: Normalization) -> np.ndarray:
    colors = normalization.to_uint8(page.color_channels)
    if not page.alpha:
        return colors
    opacity = Normalization(0, get_white_level(page.pixels.dtype)).to_uint8(page.pixels[..., -1:])
    return np.dstack([colors.repeat(3 // colors.shape[2], 2), opacity])
