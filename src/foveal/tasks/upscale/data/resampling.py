"""The resampling methods of super-resolution benchmarks."""

from functools import lru_cache

import cv2
import numpy as np

_CUBIC_RADIUS = 2


def crop_to_multiple(pixels: np.ndarray, scale: int) -> np.ndarray:
    height, width = (length - length % scale for length in pixels.shape[:2])
    return pixels[:height, :width]


def resize_like_matlab(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize uint8 as MATLAB's bicubic `imresize` does: height first, rounding after each pass."""
    for length in (height, width):
        taps = zip(*_compute_cubic_taps(len(pixels), length), strict=True)
        total = sum(pixels[indexes] * weights[:, None, None] for indexes, weights in taps)
        pixels = np.floor(np.clip(total, 0, 255) + 0.5).astype(np.uint8).swapaxes(0, 1)
    return pixels


def downsample_bicubic(high: np.ndarray, scale: int) -> np.ndarray:
    """Return the same downsampling for float32, faster and without rounding."""
    indexes, weights = _compute_cubic_taps(5 * scale, 5)
    # The central output has no mirrored taps, and an integer scale gives all outputs the same.
    kernel = weights[:, 2].astype(np.float32)
    anchor = int(2 * scale - indexes[0, 2])
    filtered = cv2.sepFilter2D(
        high, -1, kernel, kernel, anchor=(anchor, anchor), borderType=cv2.BORDER_REFLECT
    )
    return np.ascontiguousarray(np.atleast_3d(filtered)[::scale, ::scale])


def downsample_opencv(high: np.ndarray, scale: int, interpolation: int) -> np.ndarray:
    """Of OpenCV's `interpolation` flags, only INTER_AREA is anti-aliased."""
    size = (high.shape[1] // scale, high.shape[0] // scale)
    return np.atleast_3d(cv2.resize(high, size, interpolation=interpolation))


@lru_cache(64)
def _compute_cubic_taps(in_length: int, out_length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the source indexes and their weights, each taps × outputs, with mirrored borders."""
    kernel_scale = max(in_length / out_length, 1)
    centers = (np.arange(out_length) + 0.5) * in_length / out_length - 0.5
    first = np.floor(centers - _CUBIC_RADIUS * kernel_scale).astype(int) + 1
    indexes = first + np.arange(np.ceil(2 * _CUBIC_RADIUS * kernel_scale), dtype=int)[:, None]
    x = np.abs(indexes - centers) / kernel_scale
    inner = (1.5 * x - 2.5) * x * x + 1
    outer = ((2.5 - 0.5 * x) * x - 4) * x + 2
    weights = np.where(x <= 1, inner, outer) * (x < 2)
    wrapped = indexes % (2 * in_length)
    return np.minimum(wrapped, 2 * in_length - 1 - wrapped), weights / weights.sum(0)
