"""Windowed access to images that are too large for memory, on any pixel grid."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import ceil, floor

import cv2
import numpy as np

from foveal.runtime.tiling import Window, Windowed

_MAX_READ_SIZE = 3072  # source pixels along an axis, for one resampling call
_LOOKUP_BLOCK_SIZE = 1024


@dataclass(frozen=True)
class ResampledImage:
    """A lazy view of `source` with another `shape`. Adjacent windows join without a seam."""

    source: Windowed
    shape: tuple[int, ...]

    def __getitem__(self, window: Window) -> np.ndarray:
        window = clip_window(window, self.shape)
        if self.shape[:2] == self.source.shape[:2]:
            return self.source[window]
        y_axis = _AxisMapping(window[0], self.shape[0], self.source.shape[0])
        x_axis = _AxisMapping(window[1], self.shape[1], self.source.shape[1])
        if y_axis.exceeds_read_limit:
            return np.vstack([self[rows, window[1]] for rows in y_axis.halves])
        if x_axis.exceeds_read_limit:
            return np.hstack([self[window[0], columns] for columns in x_axis.halves])
        pixels = self.source[y_axis.source_span, x_axis.source_span]
        if y_axis.kernel_size * x_axis.kernel_size > 1:
            kernel_size = x_axis.kernel_size, y_axis.kernel_size
            pixels = cv2.blur(pixels, kernel_size, borderType=cv2.BORDER_REPLICATE)
        return cv2.warpAffine(
            pixels,
            np.array([[x_axis.step, 0, x_axis.offset], [0, y_axis.step, y_axis.offset]]),
            (x_axis.count, y_axis.count),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )


class _AxisMapping:
    """Maps a span of output pixels to source pixels along one axis."""

    def __init__(self, span: slice, length: int, source_length: int) -> None:
        self.count = span.stop - span.start
        self.step = source_length / length
        self.kernel_size = max(round(self.step), 1)  # of the anti-aliasing box filter
        self.exceeds_read_limit = self.count > 1 and self.count * self.step > _MAX_READ_SIZE
        center = span.start + self.count // 2
        self.halves = slice(span.start, center), slice(center, span.stop)
        start = max(floor(span.start * self.step) - 2, 0)
        self.source_span = slice(start, min(ceil(span.stop * self.step) + 2, source_length))
        # An even kernel has no center pixel, so it shifts the image by half a pixel.
        self.offset = (span.start + 0.5) * self.step - 0.5 * (self.kernel_size % 2) - start


def clip_window(window: Window, shape: tuple[int, ...], margin: int = 0) -> Window:
    """Return `window`, extended by `margin` pixels and clipped to an image of `shape`."""
    rows, columns = (
        slice(max(span.start - margin, 0), min(span.stop + margin, length))
        for span, length in zip(window, shape, strict=False)
    )
    return rows, columns


def make_relative(window: Window, outer: Window) -> Window:
    """Return `window` in the pixel coordinates of `outer`."""
    rows, columns = (
        slice(span.start - origin.start, span.stop - origin.start)
        for span, origin in zip(window, outer, strict=True)
    )
    return rows, columns


def iter_blocks(shape: tuple[int, ...], size: int) -> Iterator[Window]:
    """Yield the windows that partition an image of `shape`, in row-major order."""
    for top, left in product(range(0, shape[0], size), range(0, shape[1], size)):
        yield clip_window((slice(top, top + size), slice(left, left + size)), shape)


def read_full(image: Windowed) -> np.ndarray:
    """Return all of a uint8 `image` as one array."""
    pixels = np.zeros(image.shape, np.uint8)
    for window in iter_blocks(image.shape, _MAX_READ_SIZE):
        pixels[window] = image[window]
    return pixels


def group_points(points: np.ndarray, block_size: float) -> list[np.ndarray]:
    """Return the indexes of the N×2 (x, y) points in each occupied block, in row-major order."""
    columns, rows = (points // block_size).astype(np.int64).T
    keys = (rows << 32) + columns
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(order) else []


def read_points(image: Windowed, points: np.ndarray) -> np.ndarray:
    """Return the values of a 2-D uint8 `image` at N×…×2 (x, y) points, clamped to its bounds.

    The points that share an index on the first axis must be close together.
    """
    pixels = points.astype(np.int32).clip(0, np.array(image.shape[::-1], np.int32) - 1)
    values = np.zeros(points.shape[:-1], np.uint8)
    if not values.size:
        return values
    for indexes in group_points(pixels.reshape(len(pixels), -1, 2)[:, 0], _LOOKUP_BLOCK_SIZE):
        x, y = np.moveaxis(pixels[indexes], -1, 0)
        top, left = int(y.min()), int(x.min())
        values[indexes] = image[top : y.max() + 1, left : x.max() + 1][y - top, x - left]
    return values
