"""Rounding to integers without changing local means."""

from functools import cache

import cv2
import numpy as np

from foveal.imaging.normalization import sample_finite_values

MEAN_WINDOW_SIZE = 45
DITHER_SIZE = 16
_MAX_ROUNDING_BIAS = 0.008  # relative to the local mean; dithering is complete at twice this


def has_low_counts(pixels: np.ndarray, max_range: int) -> bool:
    """Return whether `pixels` are one channel of integers that vary by 1 to `max_range`."""
    if pixels.dtype.kind == "f" or pixels.shape[2] > 1:
        return False
    return bool(0 < np.ptp(sample_finite_values(pixels)) <= max_range)


def compute_dither_offsets(values: np.ndarray) -> np.ndarray:
    """Return offsets in (−0.5, 0.5) with which rounding `values` preserves their local mean.

    Dithering doubles the rounding error, so the offsets are 0 where rounding is nearly unbiased.
    """
    bias = np.abs(average_locally(np.rint(values) - values))
    relative_bias = bias / (average_locally(np.abs(values)) + np.float32(1e-6))
    amplitude = (relative_bias / _MAX_ROUNDING_BIAS - 1).clip(0, 1)
    height, width = values.shape[:2]
    repeats = (height // DITHER_SIZE + 1, width // DITHER_SIZE + 1)
    return np.asarray(amplitude * np.tile(_build_bayer_matrix(), repeats)[:height, :width, None])


@cache
def _build_bayer_matrix() -> np.ndarray:
    ranks = np.zeros((1, 1), np.float32)
    while len(ranks) < DITHER_SIZE:
        ranks = np.block([[4 * ranks, 4 * ranks + 2], [4 * ranks + 3, 4 * ranks + 1]])
    return (ranks + 0.5) / ranks.size - 0.5


def average_locally(values: np.ndarray) -> np.ndarray:
    size = (MEAN_WINDOW_SIZE, MEAN_WINDOW_SIZE)
    return cv2.blur(values, size, borderType=cv2.BORDER_REFLECT).reshape(values.shape)
