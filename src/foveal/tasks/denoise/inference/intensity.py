"""Postprocessing that keeps measured intensities: local means, and hot pixels."""

import cv2
import numpy as np

from foveal.imaging.dithering import MEAN_WINDOW_SIZE, average_locally
from foveal.imaging.normalization import NORMALIZED_RANGE, Normalization, sample_finite_values

POSTPROCESSING_RADIUS = 6 * (MEAN_WINDOW_SIZE // 2) + 4  # of all the filters in sequence
_IMPULSE_RATIO = 8  # of an impulse's correction to the local mean magnitude
_MAX_COUNT_STEPS = 10  # a correction of up to this many quantization steps is never an impulse
_HOT_PIXEL_RATIO = 0.1  # the maximum height of a hot pixel's neighbors, relative to its own
_MAX_HOT_PIXEL = 1e5  # in spans; a larger value is a nodata marker


def conserve_local_mean(correction: np.ndarray, quantization_step: float) -> np.ndarray:
    """Return `correction` with a local sum of zero, except for the impulses that it removes.

    A network's bias is small relative to white, but large relative to a dark background. It is
    subtracted in proportion to the correction's magnitude, so that noiseless pixels are unchanged.
    """
    magnitude = np.abs(correction)
    mean_magnitude = average_locally(magnitude)
    min_impulse = _MAX_COUNT_STEPS * quantization_step
    is_noise = magnitude <= np.maximum(_IMPULSE_RATIO * mean_magnitude, min_impulse)
    # The limit keeps the bias of a large background from accumulating in a small spot.
    weight = cv2.blur(magnitude * is_noise, (5, 5)).reshape(correction.shape)
    weight = np.minimum(weight, mean_magnitude)
    bias = average_locally(correction * is_noise) / (average_locally(weight) + np.float32(1e-12))
    # The filter is symmetric, so applying it again makes the subtracted sum exact.
    return np.asarray(correction - weight * average_locally(bias))


def redistribute_negative_values(values: np.ndarray) -> np.ndarray:
    """Clip `values` at 0, and scale down their surroundings by the amount that this adds."""
    clipped = np.maximum(values, 0)
    excess = average_locally(clipped - values) / (average_locally(clipped) + np.float32(1e-12))
    return np.asarray(clipped * (1 - average_locally(excess).clip(0, 1)))


def discard_near_clipping(correction: np.ndarray, normalized: np.ndarray) -> np.ndarray:
    """Zero `correction` around pixels above the network's range, whose shape it did not see."""
    is_clipped = normalized >= NORMALIZED_RANGE[1]
    if not is_clipped.any():
        return correction
    is_affected = cv2.dilate(is_clipped.astype(np.uint8), np.ones((5, 5), np.uint8))
    return np.where(is_affected.reshape(correction.shape), np.float32(0), correction)


def estimate_quantization_step(pixels: np.ndarray) -> float:
    """Return the minimum difference between distinct values: one count, for photon data."""
    steps = np.diff(np.unique(sample_finite_values(pixels)))
    return float(steps.min()) if steps.size else 0.0


def replace_hot_pixels(
    pixels: np.ndarray, normalization: Normalization, strength: float
) -> np.ndarray:
    """Move isolated hot and dead pixels outside the network's range toward their local median."""
    if pixels.dtype == np.uint8:
        return pixels
    with np.errstate(over="ignore", invalid="ignore"):
        heights = ((pixels - np.float64(normalization.black)) / normalization.span).astype("f4")
    low, high = NORMALIZED_RANGE
    is_outlier = ((heights > high) & (heights < _MAX_HOT_PIXEL)) | ((heights < low) & (pixels == 0))
    if not is_outlier.any():
        return pixels
    normalized = normalization.normalize(pixels)
    median = cv2.medianBlur(normalized, 3).reshape(pixels.shape)
    deviation = np.nan_to_num(np.abs(heights - median))
    ring = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)
    neighbor_deviation = cv2.dilate(deviation, ring).reshape(pixels.shape)
    is_outlier &= neighbor_deviation < np.maximum(_HOT_PIXEL_RATIO * deviation, 0.5)
    values = pixels[is_outlier].astype(np.float64)
    targets = median[is_outlier].astype(np.float64) * normalization.span + normalization.black
    blended = values + strength * (targets - values)
    replaced = pixels.copy()
    replaced[is_outlier] = blended if pixels.dtype.kind == "f" else np.rint(blended)
    return replaced
