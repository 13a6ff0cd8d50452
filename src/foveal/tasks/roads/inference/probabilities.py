"""The road probability at each pixel of a scene, stored in compressed tiles."""

import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import product
from math import ceil

import cv2
import numpy as np

from foveal.runtime.model import Model
from foveal.runtime.tiling import Span, Window, Windowed, compute_spans, read_tile
from foveal.tasks.roads.inference.windows import clip_window, make_relative

UINT8_MAX = 255  # a probability of 1
DEFAULT_LEVEL = 128  # a probability of 0.5
NODATA_LEVEL = 0
BACKGROUND_LEVEL = 1
_MIN_STORED_LEVEL = 4  # lower levels cover most of a scene, and compress well as the background
_CACHED_TILES = 12


def to_level(probability: float) -> int:
    """Return the lowest level that counts as road at the threshold `probability`."""
    return max(ceil(probability * UINT8_MAX), BACKGROUND_LEVEL + 1)


def decode_levels(levels: np.ndarray) -> np.ndarray:
    """Return float32 probabilities, with NaN for `NODATA_LEVEL`."""
    table = np.arange(UINT8_MAX + 1, dtype=np.float32) / UINT8_MAX
    table[[NODATA_LEVEL, BACKGROUND_LEVEL]] = np.nan, 0
    return cv2.LUT(levels, table)


class ProbabilityMap:
    """Probabilities as uint8 levels. `NODATA_LEVEL` marks pixels without imagery."""

    def __init__(
        self,
        rgba: Windowed,
        model: Model,
        on_progress: Callable[[float], None] = lambda fraction: None,
    ) -> None:
        self.shape = rgba.shape[:2]
        row_spans, column_spans = (compute_spans(size, model.card.tiling) for size in self.shape)
        self._tile_rows = [span.valid for span in row_spans]
        self._tile_columns = [span.valid for span in column_spans]
        self._tiles: list[bytes] = []
        positions = product(row_spans, column_spans)
        for tile in model.map_windows(partial(_predict_compressed_tile, rgba), positions):
            self._tiles.append(tile)
            on_progress(len(self._tiles) / len(row_spans) / len(column_spans))

    def __getitem__(self, window: Window) -> np.ndarray:
        window = clip_window(window, self.shape)
        levels = np.empty([span.stop - span.start for span in window], np.uint8)
        for row, column in product(
            _find_overlapping(self._tile_rows, window[0]),
            _find_overlapping(self._tile_columns, window[1]),
        ):
            region = self._tile_rows[row], self._tile_columns[column]
            content = self._tiles[row * len(self._tile_columns) + column]
            tile = _decompress_tile(content, region[1].stop - region[1].start)
            source = clip_window(make_relative(window, region), tile.shape)
            levels[clip_window(make_relative(region, window), levels.shape)] = tile[source]
        return levels


def _find_overlapping(spans: Sequence[slice], query: slice) -> range:
    return range(
        bisect_right(spans, query.start, key=lambda span: span.stop),
        bisect_left(spans, query.stop, key=lambda span: span.start),
    )


def _predict_compressed_tile(rgba: Windowed, model: Model, position: tuple[Span, Span]) -> bytes:
    rows, columns = position
    levels = _predict_levels(read_tile(rgba, rows, columns), model)
    return zlib.compress(levels[rows.valid_in_window, columns.valid_in_window].tobytes(), 1)


@lru_cache(_CACHED_TILES)
def _decompress_tile(content: bytes, width: int) -> np.ndarray:
    return np.frombuffer(zlib.decompress(content), np.uint8).reshape(-1, width)


def _predict_levels(rgba: np.ndarray, model: Model) -> np.ndarray:
    alpha = cv2.extractChannel(rgba, 3)
    if not alpha.any():
        return alpha
    (logits,) = model.run_tile(cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB) * np.float32(1 / UINT8_MAX))
    levels = cv2.convertScaleAbs(np.tanh(logits / 2), alpha=UINT8_MAX / 2, beta=UINT8_MAX / 2)
    # Resampling to the raster's grid spreads a value by one pixel.
    is_interior = cv2.erode(alpha, np.ones((3, 3), np.uint8)) == UINT8_MAX
    levels *= is_interior & (levels >= _MIN_STORED_LEVEL)
    return np.asarray(np.maximum(levels, alpha > UINT8_MAX // 2))
