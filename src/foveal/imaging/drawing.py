"""Drawing at sub-pixel coordinates, and writing masks and overlays without metadata."""

from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike

_FRACTION_BITS = 4  # OpenCV's `shift`: coordinates are fixed-point, in 16ths of a pixel
_TO_BGR: dict[tuple[int, ...], int] = {(3,): cv2.COLOR_RGB2BGR, (4,): cv2.COLOR_RGBA2BGRA}
_FULL_CHROMA = (cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)

type Color = Sequence[float] | float


def draw_polylines(
    pixels: np.ndarray,
    lines: Iterable[ArrayLike],
    color: Color,
    thickness: int = 1,
    is_closed: bool = False,
) -> None:
    """Draw anti-aliased N×2 (x, y) lines in place. (0, 0) is the center of the first pixel."""
    points = [_to_fixed_point(line) for line in lines]
    cv2.polylines(pixels, points, is_closed, color, thickness, cv2.LINE_AA, _FRACTION_BITS)


def fill_polygon(
    pixels: np.ndarray, outline: ArrayLike, color: Color, antialias: bool = True
) -> None:
    """Fill an N×2 (x, y) polygon in place, including the pixels on its outline."""
    line_type = cv2.LINE_AA if antialias else cv2.LINE_8
    cv2.fillPoly(pixels, [_to_fixed_point(outline)], color, line_type, _FRACTION_BITS)


def draw_circle(
    pixels: np.ndarray, center_xy: ArrayLike, radius: float, color: Color, thickness: int = -1
) -> None:
    """Draw an anti-aliased circle in place. The default `thickness` fills it."""
    center = _to_fixed_point(center_xy).tolist()
    fixed_radius = int(_to_fixed_point(radius))
    cv2.circle(pixels, center, fixed_radius, color, thickness, cv2.LINE_AA, _FRACTION_BITS)


def write_mask(labels: np.ndarray, palette: Sequence[Sequence[int]], path: Path) -> None:
    """Write a palette PNG, because the class indexes 1 and 2 would look black in grayscale."""
    from PIL import Image

    image = Image.fromarray(labels)
    image.putpalette(list(chain(*palette)))
    image.save(path, "PNG", bits=8, compress_level=1)


def write_png(pixels: np.ndarray, path: Path) -> None:
    path.write_bytes(encode_image(pixels))


def write_overlay(pixels: np.ndarray, path: Path) -> None:
    """Write a JPEG, because encoding a PNG takes a third of the inference time."""
    path.write_bytes(encode_image(pixels, ".jpg"))


def encode_image(pixels: np.ndarray, suffix: str = ".png", quality: int = 94) -> bytes:
    """Return the file content for uint8 grayscale, RGB or RGBA pixels."""
    if conversion := _TO_BGR.get(pixels.shape[2:]):
        pixels = cv2.cvtColor(pixels, conversion)
    parameters = [cv2.IMWRITE_JPEG_QUALITY, quality, *_FULL_CHROMA] if suffix == ".jpg" else []
    return cv2.imencode(suffix, pixels, parameters)[1].tobytes()


def _to_fixed_point(coordinates: ArrayLike) -> np.ndarray:
    return np.asarray(np.rint(np.multiply(coordinates, 2**_FRACTION_BITS)), np.int32)
