"""The affine map between an image's values and the 0..1 range of the restoration networks."""

from dataclasses import dataclass, replace
from math import ceil, log2, sqrt
from typing import Self

import cv2
import numpy as np

from foveal.io.images.image import get_white_level, is_finite

NORMALIZED_RANGE = (-0.5, 1.5)  # the networks were not trained on values outside it
_MAX_SAMPLED_PIXELS = 250_000
_OUTLIER_FRACTION = 0.001  # hot pixels must not set the span
_MAX_VALID_SPANS = 4  # from `black`; a more distant value is treated as nodata
_MIN_NEIGHBOR_RATIO = 0.2  # a spot has a neighbor this bright; a hot pixel has none
_OPENCV_DEPTHS = {np.dtype(np.uint8): cv2.CV_8U, np.dtype(np.uint16): cv2.CV_16U}


@dataclass(frozen=True)
class Normalization:
    """Maps the value `black` to 0, and `black + span` to 1."""

    black: float
    span: float

    @classmethod
    def from_pixels(cls, pixels: np.ndarray, inverted: bool = False) -> Self:
        """Return one map for a full image, so that dark, 12-bit or offset data behaves as 8-bit.

        The span is a power-of-two fraction of the dtype's white level, which is exact for 10-,
        12- and 14-bit data.
        """
        white = get_white_level(pixels.dtype)
        if inverted:
            return cls(white, -white)
        if pixels.dtype == np.uint8:
            return cls(0, white)
        low, high = _estimate_range(pixels)
        extent = high - low
        if low < -extent / 3 or low > 2 * extent > 0:  # the data has an offset
            return cls(low, extent or abs(low))
        return cls(0, white * 2.0 ** ceil(log2(high / white)) if high > 0 else white)

    def extend_to_spots(self, pixels: np.ndarray) -> Self:
        """Return a map whose span includes sparse spots.

        Beads or stars can cover fewer pixels than the outliers that `from_pixels` ignores.
        """
        if pixels.dtype == np.uint8 or self.span < 0:
            return self
        peak = _find_spot_peak(pixels, self.black, self.black + self.span * NORMALIZED_RANGE[1])
        if not peak:
            return self
        factor = 2.0 ** ceil(log2(peak / self.span))
        return replace(self, span=self.span * factor)

    def normalize(self, pixels: np.ndarray) -> np.ndarray:
        """Return float32 within NORMALIZED_RANGE, with invalid samples filled."""
        if pixels.dtype == np.uint8 and not self.black:
            return np.asarray(np.multiply(pixels, np.float32(1 / self.span)))
        with np.errstate(over="ignore"):
            scaled = (_to_float(pixels) - self.black) / self.span
            normalized = scaled.astype(np.float32, copy=False)
        normalized.clip(*NORMALIZED_RANGE, out=normalized)
        valid_mask = self.get_valid_mask(pixels)
        return normalized if valid_mask is None else _fill_invalid(normalized, valid_mask)

    def to_uint8(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.dtype == np.uint8 and (self.black, self.span) == (0, 255):
            return pixels
        return np.asarray(np.rint(self.normalize(pixels).clip(0, 1) * 255), np.uint8)

    def add_correction(
        self,
        values: np.ndarray,
        correction: np.ndarray,
        dtype: np.dtype,
        limits: tuple[float, float] | None = None,
    ) -> np.ndarray:
        """Return unnormalized `values` plus a normalized `correction`, clipped to `limits`."""
        if (depth := _OPENCV_DEPTHS.get(dtype)) is not None:  # one pass instead of four
            total = cv2.addWeighted(values, 1, correction, self.span, 0, dtype=depth)
        else:
            floats = _to_float(values)
            total = _cast_saturating(floats + correction.astype(floats.dtype) * self.span, dtype)
        if limits:
            bounds = np.array(limits) if dtype.kind == "f" else np.trunc(limits)
            total.clip(*_cast_saturating(bounds, dtype), out=total)
        return total.reshape(values.shape)

    def get_limits(self, pixels: np.ndarray) -> tuple[float, float] | None:
        """Return black and white, extended to the valid extremes of `pixels`; None for uint8."""
        if pixels.dtype == np.uint8:
            return None
        valid_mask = self.get_valid_mask(pixels)
        values = pixels if valid_mask is None else pixels[valid_mask]
        candidates = [self.black, self.black + self.span]
        if values.size:
            candidates += [values.min(), values.max()]
        return float(min(candidates)), float(max(candidates))

    def to_filled_float(
        self, pixels: np.ndarray, normalized: np.ndarray, valid_mask: np.ndarray | None
    ) -> np.ndarray:
        """Return `pixels` at full precision, with invalid samples taken from `normalized`."""
        values = _to_float(pixels)
        if valid_mask is None:
            return values
        filled = np.where(valid_mask, values, normalized * self.span + self.black)
        return filled.astype(values.dtype)

    def get_valid_mask(self, pixels: np.ndarray) -> np.ndarray | None:
        """Return False at NaN, infinity and nodata values such as −9999; None if all are valid."""
        max_distance = _MAX_VALID_SPANS * abs(self.span)
        low = np.float64(self.black - max_distance)
        high = np.float64(self.black + max_distance)
        if pixels.dtype == np.uint8 or (low <= pixels.min() and pixels.max() <= high):
            return None
        return np.asarray((low <= pixels) & (pixels <= high))


def sample_finite_values(pixels: np.ndarray) -> np.ndarray:
    """Return the finite values on a regular grid of bounded size, as float64."""
    stride = ceil(sqrt(pixels.shape[0] * pixels.shape[1] / _MAX_SAMPLED_PIXELS))
    sample = pixels[::stride, ::stride].astype(np.float64)
    return np.asarray(sample[is_finite(sample)])


def _estimate_range(pixels: np.ndarray) -> tuple[float, float]:
    sample = sample_finite_values(pixels)
    if not sample.size:
        return 0, 0
    # An undeclared nodata value is the minimum or the maximum, and may fill most of the image.
    minimum = sample.min()
    maximum = sample.max()
    interior = sample[(sample > minimum) & (sample < maximum)]
    if not interior.size:
        low, high = np.quantile(sample, [_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION])
        return float(low), float(high or maximum)
    low, high = np.quantile(interior, [_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION])
    # At low photon counts there are few distinct values, and the extremes are one count further.
    levels = np.unique(sample)
    steps = np.diff(levels)
    if low == levels[1] and steps[0] <= 1.5 * steps[1]:
        low = minimum
    if high == levels[-2] and steps[-1] <= 1.5 * steps[-2]:
        high = maximum
    return float(low), float(high)


def _find_spot_peak(pixels: np.ndarray, black: float, threshold: float) -> float:
    """Return the height above `black` of the brightest spot above `threshold`, or 0 if none."""
    rows, columns, channels = np.nonzero(pixels > np.float64(threshold))
    heights = pixels[rows, columns, channels].astype(np.float64) - black
    heights[~is_finite(heights)] = 0
    # The maximum may be an undeclared nodata value. A spot has other pixels nearly as bright.
    max_height = heights.max(initial=0)
    is_spot = np.zeros(len(heights), bool)
    for row_offset, column_offset in ((0, 1), (1, 0), (0, -1), (-1, 0)):
        index = ((rows + row_offset) % pixels.shape[0], (columns + column_offset) % pixels.shape[1])
        neighbors = pixels[*index, channels].astype(np.float64) - black
        is_spot |= (neighbors >= _MIN_NEIGHBOR_RATIO * heights) & (neighbors < max_height)
    peak = heights[is_spot & (heights < max_height)].max(initial=0)
    return float(max_height if max_height <= _MAX_VALID_SPANS * peak else peak)


def _to_float(pixels: np.ndarray) -> np.ndarray:
    return pixels.astype(np.result_type(pixels.dtype, np.float32), copy=False)


def _cast_saturating(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "f":
        return values.clip(np.finfo(dtype).min, np.finfo(dtype).max).astype(dtype, copy=False)
    limits = np.iinfo(dtype)
    max_value = np.nextafter(limits.max + 1.0, 0) // 1  # as a float, 2**63 − 1 rounds up
    return np.asarray(np.rint(values).clip(limits.min, max_value), dtype)


def _fill_invalid(normalized: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    """Replace invalid samples by the mean of their valid neighbors, so that they affect none."""
    total, weight = (
        cv2.blur(plane.astype(np.float32), (5, 5)).reshape(normalized.shape)
        for plane in (np.where(valid_mask, normalized, 0), valid_mask)
    )
    return np.where(valid_mask, normalized, total / np.maximum(weight, 0.01))
