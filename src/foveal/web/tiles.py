"""Tiles and crops of a result's images, and a cache of the views that they come from."""

from collections.abc import Callable, Hashable
from math import ceil
from threading import Lock

import cv2
import numpy as np
from starlette.exceptions import HTTPException

from foveal.task_api.web_adapter import View, WindowedImage

TILE_SIZE = 512
_MAX_CACHED_VIEWS = 3


class ViewCache:
    """Retains the most recently used views, since each tile of a view is a separate request."""

    def __init__(self) -> None:
        self._views: dict[Hashable, View] = {}
        self._lock = Lock()

    def get_view(self, key: Hashable, build_view: Callable[[], View]) -> View:
        with self._lock:
            view = self._views.pop(key, None) or build_view()
            self._views[key] = view
            if len(self._views) > _MAX_CACHED_VIEWS:
                del self._views[next(iter(self._views))]
            return view

    def clear_views(self) -> None:
        with self._lock:
            self._views.clear()


def render_tile(image: WindowedImage, level: int, column: int, row: int) -> np.ndarray:
    """Return a tile of the image downsampled by 2**level. Tiles at the edges are smaller."""
    factor = 2**level
    span = TILE_SIZE * factor
    top = row * span
    left = column * span
    bottom = min(top + span, image.shape[0])
    right = min(left + span, image.shape[1])
    if top >= bottom or left >= right:
        raise HTTPException(404, "the tile is outside the image")
    overview_factor = max(image.shape[:2]) / max(image.overview.shape[:2])
    if not level:
        return image.read_window((slice(top, bottom), slice(left, right)))
    if factor >= overview_factor:
        rows = slice(int(top / overview_factor), ceil(bottom / overview_factor))
        columns = slice(int(left / overview_factor), ceil(right / overview_factor))
        pixels = image.overview[rows, columns]
    else:
        # Assembled from the next finer level, so that memory does not grow with `level`.
        finer_rows = range(2 * row, ceil(2 * bottom / span))
        finer_columns = range(2 * column, ceil(2 * right / span))
        pixels = np.vstack(
            [
                np.hstack([render_tile(image, level - 1, x, y) for x in finer_columns])
                for y in finer_rows
            ]
        )
    size = (ceil((right - left) / factor), ceil((bottom - top) / factor))
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def render_crop(image: WindowedImage, left: int, top: int, size: int) -> np.ndarray:
    """Return a square of the image, which is black where it extends past an edge."""
    rows = slice(max(top, 0), min(top + size, image.shape[0]))
    columns = slice(max(left, 0), min(left + size, image.shape[1]))
    if rows.start >= rows.stop or columns.start >= columns.stop:
        raise HTTPException(404, "the crop is outside the image")
    return cv2.copyMakeBorder(
        image.read_window((rows, columns)),
        rows.start - top,
        top + size - rows.stop,
        columns.start - left,
        left + size - columns.stop,
        cv2.BORDER_CONSTANT,
    )
