"""Salt-and-pepper noise, which a median removes more exactly than an additive correction."""

import cv2
import numpy as np

from foveal.imaging.resize import center_crop

_SAMPLE_SIZE = 384
_MIN_LEVEL_COUNT = 32  # halftones and low photon counts also have isolated extremes
_MIN_DENSITY = 0.001
_MIN_ISOLATED_FRACTION = 0.4  # the extremes of text and line art are connected
_MIN_EXTREME_FRACTION = 0.5  # other noise produces mostly outliers that are not extremes
_OUTLIER_CONTRAST = 0.3  # against the local median, as a fraction of the range
_REPLACED_CONTRAST = 0.06


def detect_impulse_values(pixels: np.ndarray) -> tuple[float, float] | None:
    """Return the values of pepper and salt, or None if `pixels` have no such noise."""
    sample = center_crop(pixels, _SAMPLE_SIZE)
    low = float(sample.min())
    high = float(sample.max())
    if not 0 < high - low < np.finfo(np.float32).max:
        return None
    _, contrast = _compare_with_median(sample, low, high)
    is_outlier = contrast > _OUTLIER_CONTRAST
    is_impulse = is_outlier & ((sample == low) | (sample == high))
    count = is_impulse.sum()
    if count < max(_MIN_DENSITY * sample.size, _MIN_EXTREME_FRACTION * is_outlier.sum(), 10):
        return None
    window_counts = cv2.boxFilter(is_impulse.astype(np.uint8), -1, (3, 3), normalize=False)
    isolated_count = (window_counts.reshape(sample.shape)[is_impulse] == 1).sum()
    if isolated_count < _MIN_ISOLATED_FRACTION * count or len(np.unique(sample)) < _MIN_LEVEL_COUNT:
        return None
    return low, high


def replace_impulses(
    pixels: np.ndarray, values: tuple[float, float], strength: float
) -> np.ndarray:
    """Move the samples that equal one of `values` toward their local median."""
    low, high = values
    median, contrast = _compare_with_median(pixels, low, high)
    is_impulse = (contrast > _REPLACED_CONTRAST) & ((pixels == low) | (pixels == high))
    impulses = pixels[is_impulse].astype(np.float64)
    blended = impulses + strength * (low + median[is_impulse] * (high - low) - impulses)
    replaced = pixels.copy()
    replaced[is_impulse] = blended if pixels.dtype.kind == "f" else np.rint(blended)
    return replaced


def _compare_with_median(
    pixels: np.ndarray, low: float, high: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the 3×3 median and the distance from it, both as fractions of the range."""
    scaled = ((pixels.astype(np.float64) - low) / (high - low)).clip(0, 1).astype(np.float32)
    median = cv2.medianBlur(scaled, 3).reshape(pixels.shape)
    return median, np.abs(scaled - median)
