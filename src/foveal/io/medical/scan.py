"""A decoded medical scan. Apart from the pixels, it contains no patient data."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from foveal.errors import InputError
from foveal.io.images.image import is_finite

MAX_FRAMES = 10_000
_MAX_SAMPLED_VALUES = 100_000
_OUTLIER_RANGES = 8  # a value is an outlier beyond this multiple of the typical range
_MIN_DISTINCT_VALUES = 16  # fewer indicate a mask or a drawing, which has no typical range

type Spacing = tuple[float, float]  # a pixel's width and height in millimeters


@dataclass(frozen=True)
class Region:
    """A rectangle of the frame that contains a calibrated 2D image. The bounds are inclusive."""

    left: int
    top: int
    right: int
    bottom: int
    spacing: Spacing
    exceeds_frame: bool  # the image was cropped or downscaled after the scanner wrote the region

    def contains_points(self, points: np.ndarray) -> np.ndarray:
        x, y = points.T
        return np.asarray(
            (self.left <= x) & (x <= self.right) & (self.top <= y) & (y <= self.bottom)
        )


@dataclass(frozen=True)
class Scan:
    frames: Sequence[np.ndarray]  # H×W uint8, with black at 0
    regions: Sequence[Region] = ()
    spacing: Spacing | None = None
    aspect: float = 1.0  # a pixel's physical height divided by its width
    warnings: tuple[str, ...] = ()  # about the calibration


def check_frame_count(frame_count: int) -> None:
    if frame_count > MAX_FRAMES:
        raise InputError(f"{frame_count:,} frames exceeds the limit of {MAX_FRAMES:,}")


def to_grayscale(pixels: np.ndarray, valid_mask: np.ndarray | None = None) -> np.ndarray:
    """Convert H×W, H×W×1 or RGB pixels to H×W uint8.

    Other dtypes are stretched linearly to 0..255. Invalid and non-finite samples become black.
    """
    if pixels.dtype != np.uint8:
        is_valid = is_finite(pixels) if valid_mask is None else is_finite(pixels) & valid_mask
        low, high = _estimate_range(pixels[is_valid])
        scaled = (np.where(is_valid, pixels, np.float64(low)) - low) / (high - low or 1)
        pixels = np.rint(255 * scaled.clip(0, 1)).astype(np.uint8)
    elif valid_mask is not None:
        pixels = pixels * valid_mask
    if pixels.ndim == 3 and pixels.shape[2] == 3:
        return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    return np.ascontiguousarray(pixels.reshape(pixels.shape[:2]))


def _estimate_range(values: np.ndarray) -> tuple[float, float]:
    """Return the minimum and maximum, ignoring distant values such as burnt-in text or padding."""
    if not values.size:
        return 0, 0
    low = float(values.min())
    high = float(values.max())
    sample = values[:: values.size // _MAX_SAMPLED_VALUES + 1].astype(np.float64)
    interior = sample[(sample > low) & (sample < high)]
    if len(np.unique(interior)) < _MIN_DISTINCT_VALUES:
        return low, high
    typical_low, typical_high = np.quantile(interior, [0.01, 0.99])
    extent = typical_high - typical_low
    if extent and high - typical_high > _OUTLIER_RANGES * extent:
        high = float(values[values <= typical_high + 2 * extent].max())
    if extent and typical_low - low > _OUTLIER_RANGES * extent:
        low = float(values[values >= typical_low - 2 * extent].min())
    return low, high
