"""The coordinate system and the ground sample distance of a scene."""

from dataclasses import dataclass, replace
from math import hypot, isclose
from statistics import geometric_mean
from typing import Literal

import numpy as np

from foveal.io.geo.georeference import Georeference, parse_earth_crs
from foveal.io.geo.raster import Raster
from foveal.tasks.roads.options import SceneOptions

ASSUMED_RESOLUTION = 0.5
_MAX_PIXEL_DEGREES = 1e-3  # no scene in meters or feet has pixels this small

type Coordinates = Literal["lonlat", "map", "pixel"]


@dataclass(frozen=True)
class SpatialReference:
    """Converts N×2 (x, y) points between a raster's pixels and the output coordinates."""

    georeference: Georeference | None
    pixel_size: tuple[float, float]  # height and width in meters
    is_measured: bool  # False if `pixel_size` is assumed

    @property
    def resolution(self) -> float:
        return geometric_mean(self.pixel_size)

    @property
    def coordinates(self) -> Coordinates:
        if not self.georeference:
            return "pixel"
        return "lonlat" if self.georeference.crs else "map"

    def to_coordinates(self, pixels: np.ndarray) -> np.ndarray:
        """Return the points in `coordinates`, rounded to about a centimeter."""
        if not self.georeference:
            return pixels.round(2)
        if self.georeference.crs:
            return self.georeference.to_lonlat(pixels).round(7)
        return self.georeference.to_map(pixels).round(7)

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        """Invert `to_coordinates`."""
        if not self.georeference:
            return points
        if self.georeference.crs:
            return self.georeference.to_pixels(points)
        return self.georeference.from_map(points)

    def measure_distances(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return the distances in meters between pairs of pixel positions."""
        if self.georeference and self.georeference.crs:
            return self.georeference.measure_distances(starts, ends)
        return np.asarray(np.hypot(*((ends - starts) * self.pixel_size[::-1]).T))

    def compute_shape(self, resolution: float, shape: tuple[int, ...]) -> tuple[int, int]:
        """Return the shape that covers the same area in square pixels of `resolution` meters."""
        height, width = (
            max(round(length * size / resolution), 1)
            for length, size in zip(shape, self.pixel_size, strict=False)
        )
        return height, width


def resolve_spatial_reference(
    raster: Raster, options: SceneOptions
) -> tuple[SpatialReference, list[str]]:
    """Return the reference, and a warning for each assumption. The file overrides `options`."""
    georeference = raster.georeference
    warnings = []
    if georeference and not georeference.crs:
        if options.crs:
            georeference = replace(georeference, crs=parse_earth_crs(options.crs))
        elif max(_get_pixel_steps(georeference)) < _MAX_PIXEL_DEGREES:
            georeference = replace(georeference, crs=parse_earth_crs("EPSG:4326"))
            warnings.append(
                "the file has no coordinate system, so WGS 84 was assumed; set the crs option"
            )
    if georeference and georeference.crs:
        pixel_size = georeference.measure_pixel_size(raster.shape)
        reference = SpatialReference(georeference, pixel_size, is_measured=True)
        requested = options.resolution
        if requested and not isclose(requested, reference.resolution, rel_tol=0.1):
            warnings.append(
                f"used the file's resolution, {reference.resolution:.3g} m, not {requested:g} m"
            )
        return reference, warnings
    size = ASSUMED_RESOLUTION
    if georeference:
        size = geometric_mean(_get_pixel_steps(georeference))
        warnings.append(
            "the file has no coordinate system, so lines are in its units; set the crs option"
        )
    if options.resolution:
        return SpatialReference(georeference, (options.resolution,) * 2, is_measured=True), warnings
    units = "" if georeference else " and lines are in pixels"
    warnings.append(
        f"assumed {size:.3g} m per pixel, so lengths are unknown{units}; set the resolution option"
    )
    return SpatialReference(georeference, (size, size), is_measured=False), warnings


def _get_pixel_steps(georeference: Georeference) -> tuple[float, float]:
    column_vector, row_vector, _ = georeference.transform.column_vectors
    return hypot(*row_vector), hypot(*column_vector)
