"""Labels that are centerlines in a GeoJSON file."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import shapely
from affine import Affine
from rasterio.features import rasterize

from foveal.errors import InputError
from foveal.io.geo.vector import VectorLayer, compute_footprint, read_vector_layer, select_parts
from foveal.tasks.roads.inference.graph import scale_lines
from foveal.tasks.roads.inference.preprocess import Scene

VECTOR_SUFFIXES = (".geojson",)
LINE_WIDTH_M = 6.0  # the road width that a centerline represents


def read_scene_lines(scene: Scene, paths: Sequence[Path]) -> np.ndarray:
    """Return the lines of all `paths` in the scene's pixels, clipped to its bounds."""
    georeference = scene.reference.georeference
    if not (georeference and georeference.crs):
        raise InputError("the image has no mask, and centerline labels need a georeferenced image")
    layer = _merge_layers(tuple((path, path.stat().st_mtime_ns) for path in paths))
    lines = layer.geometries[layer.find_indexes(compute_footprint(georeference, scene.shape))]
    bounds = shapely.box(0, 0, *scene.shape[1::-1])
    clipped = shapely.intersection(shapely.transform(lines, georeference.to_pixels), bounds)
    return select_parts(clipped, "line")[0]


def rasterize_lines(lines: np.ndarray, scene: Scene) -> np.ndarray:
    """Return a boolean mask of roads `LINE_WIDTH_M` wide, from lines in the scene's pixels."""
    mask = np.zeros(scene.shape[:2], np.uint8)
    pixel_size_xy = np.array(scene.reference.pixel_size[::-1])
    polygons = shapely.buffer(scale_lines(lines, pixel_size_xy), LINE_WIDTH_M / 2, quad_segs=4)
    if len(polygons):
        rasterize(polygons, out=mask, transform=Affine.scale(*pixel_size_xy))
    return mask.view(bool)


@lru_cache(2)
def _merge_layers(versioned_paths: tuple[tuple[Path, int], ...]) -> VectorLayer:
    lines = np.concatenate(
        [read_vector_layer(path, "line").geometries for path, _ in versioned_paths]
    )
    return VectorLayer(lines, np.arange(len(lines)), {})
