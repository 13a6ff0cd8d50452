"""The user's vector files, in the pixels of one scene: existing roads and the area of interest."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from foveal.errors import InputError
from foveal.io.geo.georeference import Georeference
from foveal.io.geo.vector import (
    GeometryType,
    VectorLayer,
    compute_footprint,
    read_vector_layer,
    select_parts,
)
from foveal.tasks.roads.inference.preprocess import Scene
from foveal.tasks.roads.options import RoadsOptions

_MARGIN_M = 30.0  # a line this far outside the scene may be inside it after the offset
_MAX_EDGE_DEGREES = 0.002  # a longer straight edge is visibly curved in another projection
# OpenStreetMap ways that the model is not expected to see.
_INVISIBLE_CLASSES = re.compile(
    r"footway|path|steps|cycleway|bridleway|pedestrian|corridor|platform|elevator|proposed"
)
_TUNNEL_VALUES = re.compile(r"yes|true|t|building_passage")
_TUNNEL_TAG = re.compile(r'.*"tunnel"=>"(yes|building_passage)".*')


@dataclass(frozen=True)
class ExistingLines:
    lines: np.ndarray
    feature_ids: np.ndarray
    is_visible: np.ndarray  # False for tunnels and footpaths, which are never called unsupported


@dataclass(frozen=True)
class MapLayers:
    existing: ExistingLines | None = None
    area: shapely.Geometry | None = None  # empty if the area of interest misses the scene


NO_LAYERS = MapLayers()


def read_map_layers(scene: Scene, options: RoadsOptions) -> MapLayers:
    return MapLayers(
        _read_existing_lines(scene, Path(options.existing)) if options.existing else None,
        _read_area(scene, Path(options.aoi)) if options.aoi else None,
    )


def _read_existing_lines(scene: Scene, path: Path) -> ExistingLines:
    layer, georeference, footprint = _open_layer(scene, path, "existing", "line")
    indexes = layer.find_indexes(footprint)
    margin = _MARGIN_M / scene.reference.resolution
    height, width = scene.shape[:2]
    lines = shapely.transform(layer.geometries[indexes], georeference.to_pixels)
    bounds = (-margin, -margin, width + margin, height + margin)
    is_crossing = ~shapely.contains(shapely.box(*bounds), lines)
    lines[is_crossing] = shapely.clip_by_rect(lines[is_crossing], *bounds)
    lines, parents = select_parts(lines, "line")
    indexes = indexes[parents]

    def match_attribute(name: str, pattern: re.Pattern[str]) -> np.ndarray:
        if name not in layer.attributes:
            return np.zeros(len(indexes), bool)
        values = layer.attributes[name][indexes]
        return np.array([bool(pattern.fullmatch(str(value).lower())) for value in values], bool)

    is_invisible = (
        match_attribute("highway", _INVISIBLE_CLASSES)
        | match_attribute("fclass", _INVISIBLE_CLASSES)
        | match_attribute("tunnel", _TUNNEL_VALUES)
        | match_attribute("other_tags", _TUNNEL_TAG)
    )
    feature_ids = layer.attributes.get("osm_id", layer.feature_ids)[indexes]
    return ExistingLines(lines, feature_ids, ~is_invisible)


def _read_area(scene: Scene, path: Path) -> shapely.Geometry:
    layer, georeference, footprint = _open_layer(scene, path, "aoi", "polygon")
    polygons = shapely.make_valid(layer.geometries[layer.find_indexes(footprint)])
    # Distant vertices may be outside the domain of the scene's projection.
    surroundings = shapely.get_parts(shapely.buffer(footprint, _MAX_EDGE_DEGREES))
    polygons = shapely.intersection(polygons[:, None], surroundings).ravel()
    polygons = shapely.segmentize(select_parts(polygons, "polygon")[0], _MAX_EDGE_DEGREES)
    area = shapely.union_all(
        shapely.make_valid(shapely.transform(polygons, georeference.to_pixels))
    )
    parts = shapely.intersection([area], shapely.box(0, 0, *scene.shape[1::-1]))
    return shapely.MultiPolygon(list(select_parts(parts, "polygon")[0]))


def _open_layer(
    scene: Scene, path: Path, option_name: str, geometry_type: GeometryType
) -> tuple[VectorLayer, Georeference, shapely.Geometry]:
    georeference = scene.reference.georeference
    if not (georeference and georeference.crs):
        raise InputError(f"{option_name} needs a scene with a georeference and a coordinate system")
    layer = read_vector_layer(path, geometry_type)
    if not len(layer.geometries):
        raise InputError(f"{path}: the file contains no {geometry_type}s")
    footprint = compute_footprint(georeference, scene.shape)
    extent = shapely.total_bounds(layer.geometries)
    # An area of interest may exclude some tiles of a directory, which is not an error.
    if geometry_type == "line" and not footprint.intersects(shapely.box(*extent).convex_hull):
        raise InputError(
            f"{path} lies outside the scene: the file covers {format_extent(extent)}, "
            f"and the scene covers {format_extent(footprint.bounds)}"
        )
    return layer, georeference, footprint


def format_extent(bounds: tuple[float, ...]) -> str:
    west, south, east, north = bounds
    return f"longitude {west:.5f} to {east:.5f}, latitude {south:.5f} to {north:.5f}"
