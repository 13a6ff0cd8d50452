"""Transformations between pixel, map and geographic coordinates."""

from dataclasses import dataclass
from functools import lru_cache
from math import cos, radians, sin

import numpy as np
import pyproj
from affine import Affine
from pyproj.network import is_network_enabled, set_network_enabled  # type: ignore[attr-defined]

from foveal.errors import InputError

_WGS84 = "OGC:CRS84"
_ELLIPSOID = pyproj.Geod(ellps="WGS84")


@dataclass(frozen=True)
class Georeference:
    """Points are N×2 arrays of x and y. The pixel origin is the top-left corner of the raster."""

    transform: Affine
    crs: str | None  # as WKT; a world file alone gives none

    def to_map(self, pixels: np.ndarray) -> np.ndarray:
        return np.column_stack(self.transform @ tuple(pixels.T))

    def from_map(self, points: np.ndarray) -> np.ndarray:
        return np.column_stack(~self.transform @ tuple(points.T))

    def to_lonlat(self, pixels: np.ndarray) -> np.ndarray:
        longitudes, latitudes = transform_points(self.crs, self.to_map(pixels)).T
        return np.column_stack(
            [np.where(longitudes > 180, longitudes - 360, longitudes), latitudes]
        )

    def to_pixels(self, lonlat: np.ndarray) -> np.ndarray:
        x, y = transform_points(self.crs, lonlat, is_inverse=True).T
        if _is_geographic(self.crs):
            x = np.where(x < self.transform.c - 180, x + 360, x)  # for longitudes in 0..360
        return self.from_map(np.column_stack([x, y]))

    def measure_distances(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return the geodesic distances in meters between pairs of pixels."""
        return np.asarray(_ELLIPSOID.inv(*self.to_lonlat(starts).T, *self.to_lonlat(ends).T)[2])

    def measure_displacement(self, start: np.ndarray, end: np.ndarray) -> tuple[float, float]:
        """Return how many meters east and north of the pixel `start` the pixel `end` is."""
        azimuth, _, distance = _ELLIPSOID.inv(*self.to_lonlat(np.array([start, end])).ravel())
        return distance * sin(radians(azimuth)), distance * cos(radians(azimuth))

    def measure_pixel_size(self, shape: tuple[int, int]) -> tuple[float, float]:
        """Return the ground height and width in meters of the raster's center pixel."""
        center = np.tile(np.divide(shape[::-1], 2), (2, 1))
        height, width = self.measure_distances(center, center + np.eye(2)[::-1]).tolist()
        if not (0 < height < np.inf and 0 < width < np.inf):
            raise InputError("the raster's coordinates are outside the valid range of its CRS")
        return height, width


def transform_points(crs: str | None, points: np.ndarray, is_inverse: bool = False) -> np.ndarray:
    """Convert N×2 points from `crs` to longitude and latitude, or with `is_inverse` back."""
    # PROJ would download datum grids if the host program or PROJ_NETWORK has allowed it to.
    was_enabled = is_network_enabled()
    if was_enabled:
        set_network_enabled(False)
    try:
        direction = "INVERSE" if is_inverse else "FORWARD"
        x, y = points.T
        return np.column_stack(_get_transformer(crs).transform(x, y, direction=direction))
    finally:
        if was_enabled:
            set_network_enabled(True)


def split_at_antimeridian(lonlat: np.ndarray) -> list[np.ndarray]:
    """Return a line's N×2 points in parts that do not cross ±180°, as RFC 7946 requires."""
    parts = np.split(lonlat, np.flatnonzero(np.abs(np.diff(lonlat[:, 0])) > 180) + 1)
    for index in range(len(parts) - 1):
        before, after = parts[index][-1], parts[index + 1][0]
        meridian = np.copysign(180, before[0])
        span = after[0] + 2 * meridian - before[0]
        fraction = (meridian - before[0]) / span if span else 0
        latitude = round(before[1] + fraction * (after[1] - before[1]), 7)
        parts[index] = np.vstack([parts[index], (meridian, latitude)])
        parts[index + 1] = np.vstack([(-meridian, latitude), parts[index + 1]])
    return parts


@lru_cache(16)
def _get_transformer(crs: str | None) -> pyproj.Transformer:
    return pyproj.Transformer.from_crs(crs, _WGS84, always_xy=True)


@lru_cache(16)
def _is_geographic(crs: str | None) -> bool:
    return pyproj.CRS(crs).is_geographic


def parse_earth_crs(text: str) -> str | None:
    """Return the WKT of a projected or geographic CRS, or None for a local or invalid one."""
    try:
        crs = pyproj.CRS.from_user_input(text)
    except pyproj.exceptions.CRSError:
        return None
    return crs.to_wkt() if crs.is_projected or crs.is_geographic else None
