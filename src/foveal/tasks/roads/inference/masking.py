"""Windowed images that are combined with polygons: the area of interest and the road mask."""

from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from affine import Affine
from rasterio.features import rasterize

from foveal.io.geo.vector import select_parts
from foveal.runtime.tiling import Window, Windowed
from foveal.tasks.roads.inference.probabilities import UINT8_MAX
from foveal.tasks.roads.inference.windows import clip_window


@dataclass(frozen=True)
class ClippedImage:
    """`source` inside `polygon`, which is in its pixels, and 0 elsewhere."""

    source: Windowed
    polygon: shapely.Geometry

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    def __getitem__(self, window: Window) -> np.ndarray:
        window = clip_window(window, self.shape)
        parts = shapely.intersection([self.polygon], _to_box(window))
        is_inside = _rasterize_polygons(select_parts(parts, "polygon")[0], window)
        if not is_inside.any():  # the source is not read
            return np.zeros((*is_inside.shape, *self.shape[2:]), np.uint8)
        return cv2.copyTo(self.source[window], is_inside)


@dataclass(frozen=True)
class RoadMask:
    """255 where `probabilities` reach `level` or one of `polygons` lies, and 0 elsewhere."""

    shape: tuple[int, ...]
    polygons: shapely.STRtree  # in pixels
    probabilities: Windowed | None = None
    level: int = UINT8_MAX

    def __getitem__(self, window: Window) -> np.ndarray:
        window = clip_window(window, self.shape)
        polygons = self.polygons.geometries[self.polygons.query(_to_box(window))]
        mask = _rasterize_polygons(polygons, window)
        if self.probabilities is not None:
            levels = self.probabilities[window]
            mask = np.minimum(mask, levels) | (levels >= self.level)  # nodata stays 0
        return np.asarray(mask * np.uint8(UINT8_MAX))


def _to_box(window: Window) -> shapely.Polygon:
    rows, columns = window
    return shapely.box(columns.start, rows.start, columns.stop, rows.stop)


def _rasterize_polygons(polygons: np.ndarray, window: Window) -> np.ndarray:
    rows, columns = window
    mask = np.zeros((rows.stop - rows.start, columns.stop - columns.start), np.uint8)
    if len(polygons):
        # GDAL warns of a transform that is the identity, so the polygons are shifted as well.
        shifted = shapely.transform(polygons, lambda points: points + 1)
        rasterize(
            shifted, out=mask, transform=Affine.translation(columns.start + 1, rows.start + 1)
        )
    return mask
