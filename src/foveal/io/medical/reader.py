"""Medical scans as grayscale frames, from DICOM, MetaImage, image files or arrays."""

import os
from math import isclose
from pathlib import Path

import numpy as np

from foveal.errors import InputError, prefix_errors
from foveal.io.formats import ImageFormat, detect_format, is_dicom, is_image_file
from foveal.io.images.image import ColorModel, ImageData, Page
from foveal.io.images.read_write import ImageInput, convert_cmyk_to_rgb, load_image, read_image
from foveal.io.medical.metaimage import is_metaimage, read_metaimage
from foveal.io.medical.scan import Scan, check_frame_count, to_grayscale

_SQUARE_TOLERANCE = 0.002  # resolutions are rounded to integers in some formats


def is_scan_file(path: Path) -> bool:
    """Return whether a file in an input directory gets a result or an error."""
    if is_dicom(path):
        from foveal.io.medical import dicom

        return dicom.may_contain_image(path)
    return is_image_file(path)


def read_scan(path: Path) -> Scan:
    if is_dicom(path):
        from foveal.io.medical import dicom

        return dicom.read_dicom(path)
    if is_metaimage(path):
        image = read_metaimage(path)
        return Scan([to_grayscale(plane) for plane in image.planes], aspect=image.aspect)
    detect_format(path, "DICOM, MetaImage, ")
    return _convert_to_scan(convert_cmyk_to_rgb(read_image(path)))


def load_scan(image: ImageInput) -> Scan:
    """Convert the argument of a public function: a path, a PIL image or an array."""
    if not isinstance(image, str | os.PathLike):
        return _convert_to_scan(load_image(image))
    with prefix_errors(image):
        return read_scan(Path(image))


def read_labels(path: Path) -> np.ndarray:
    """Return a mask's stored values: H×W, or H×W×3 for a color mask."""
    if is_metaimage(path):
        return np.asarray(read_metaimage(path).planes[0].squeeze())
    if detect_format(path) is ImageFormat.JPEG:
        raise InputError("JPEG compression alters a mask's values: save the mask as PNG")
    page = read_image(path).pages[0]
    colors = page.pixels[..., : page.color_model.value]
    return colors[..., 0] if (colors == colors[..., :1]).all() else colors


def _convert_to_scan(image: ImageData) -> Scan:
    check_frame_count(len(image.pages))
    frames = [_convert_page(page) for page in image.merge_color_planes().pages]
    aspect = image.pages[0].pixel_aspect_ratio
    if isclose(aspect, 1, rel_tol=_SQUARE_TOLERANCE):
        return Scan(frames)
    warning = f"the file's resolution gives a pixel aspect ratio of {aspect:.4g}, which was used"
    return Scan(frames, aspect=aspect, warnings=(warning,))


def _convert_page(page: Page) -> np.ndarray:
    channels = slice(3 if page.color_model is ColorModel.RGB else 1)
    valid_mask = page.get_valid_mask()
    return to_grayscale(
        page.pixels[..., channels], None if valid_mask is None else valid_mask[..., channels]
    )
