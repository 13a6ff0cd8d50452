"""Reading lines and polygons from GeoJSON, GeoPackage, Shapefile and OpenStreetMap files.

GeoJSON needs only the base install. The other formats are read by pyogrio, and only after their
signature is checked, because GDAL would otherwise follow a URL that a disguised file names.
"""

import json
import re
import zipfile
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import shapely
from shapely.geometry import shape

from foveal.errors import InputError, prefix_errors, require_extra, wrap_parse_errors
from foveal.io.diagnostics import ignore_warnings
from foveal.io.geo.georeference import Georeference, parse_earth_crs, transform_points

type GeometryType = Literal["line", "polygon"]

MAX_FEATURES = 2_000_000
_MAX_GEOJSON_BYTES = 2**30
_SHAPEFILE_SUFFIXES = (".shx", ".dbf", ".prj", ".cpg")
_ATTRIBUTE_NAMES = ("osm_id", "highway", "fclass", "tunnel", "other_tags")
_TYPE_IDS = {"line": shapely.GeometryType.LINESTRING, "polygon": shapely.GeometryType.POLYGON}
_PREFERRED_LAYER_NAMES = {"line": r"road|street|highway|^lines$", "polygon": r"aoi|area|boundary"}
_HEADER_SIZE = 4096
_SIGNATURES = {
    "GeoJSON": rb"(\xef\xbb\xbf)?\s*\{",
    "GeoPackage": rb"SQLite format 3\x00",
    "Shapefile": rb"\x00\x00\x27\x0a",
    "ZIP": rb"PK\x03\x04",
    "OSM": rb"(\xef\xbb\xbf)?\s*(<[?!][^>]*>\s*)*<osm\b|.{4}\x0a\x09OSMHeader",
}


@dataclass(frozen=True)
class VectorLayer:
    """Single-part geometries in longitude and latitude."""

    geometries: np.ndarray
    feature_ids: np.ndarray  # the file's ID of the feature that each geometry is a part of
    attributes: Mapping[str, np.ndarray]  # OpenStreetMap's road tags, if the file has them

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.geometries)

    def find_indexes(self, footprint: shapely.Geometry) -> np.ndarray:
        """Return the indexes of the geometries whose bounds intersect a part of `footprint`."""
        return np.unique(self._tree.query(shapely.get_parts(footprint))[1])


@dataclass(frozen=True)
class _Features:
    geometries: np.ndarray
    ids: np.ndarray
    attributes: dict[str, np.ndarray]
    crs: str | None


def read_vector_layer(path: Path, geometry_type: GeometryType) -> VectorLayer:
    """Return the file's geometries of one type. The result is cached until the file changes."""
    versions = [(item.stat().st_mtime_ns, item.stat().st_size) for item in list_vector_files(path)]
    with prefix_errors(path):
        return _read_vector_layer(path.absolute(), tuple(versions), geometry_type)


def list_vector_files(path: Path) -> list[Path]:
    """Return `path`, and the sidecar files if it is a Shapefile."""
    if path.suffix.lower() != ".shp":
        return [path]
    suffixes = (*_SHAPEFILE_SUFFIXES, *map(str.upper, _SHAPEFILE_SUFFIXES))
    return [path, *filter(Path.is_file, map(path.with_suffix, suffixes))]


def select_parts(
    geometries: np.ndarray, geometry_type: GeometryType
) -> tuple[np.ndarray, np.ndarray]:
    """Return the non-degenerate parts of one type, and the index of each one's geometry."""
    parts = geometries
    indexes = np.arange(len(geometries))
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        # `get_parts` copies, so it is applied only to the collections.
        is_multi = shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT
        children, parents = shapely.get_parts(parts[is_multi], return_index=True)
        indexes = np.concatenate([indexes[~is_multi], indexes[is_multi][parents]])
        order = np.argsort(indexes, kind="stable")
        parts = np.concatenate([parts[~is_multi], children])[order]
        indexes = indexes[order]
    is_selected = (shapely.get_type_id(parts) == _TYPE_IDS[geometry_type]) & (
        shapely.length(parts) > 0
    )
    return parts[is_selected], indexes[is_selected]


def compute_footprint(georeference: Georeference, shape: tuple[int, ...]) -> shapely.Geometry:
    """Return a raster's bounds in longitude and latitude, as two boxes if it crosses 180°."""
    outline = shapely.segmentize(shapely.box(0, 0, shape[1], shape[0]), max(shape[:2]) / 16)
    longitudes, latitudes = georeference.to_lonlat(shapely.get_coordinates(outline)).T
    ranges = [(longitudes.min(), longitudes.max())]
    if np.ptp(longitudes) > 180:
        ranges = [(longitudes[longitudes > 0].min(), 180), (-180, longitudes[longitudes < 0].max())]
    return shapely.multipolygons(
        [shapely.box(west, latitudes.min(), east, latitudes.max()) for west, east in ranges]
    )


@lru_cache(4)
def _read_vector_layer(path: Path, _versions: object, geometry_type: GeometryType) -> VectorLayer:
    with path.open("rb") as file:
        header = file.read(_HEADER_SIZE)
    formats = [name for name, pattern in _SIGNATURES.items() if re.match(pattern, header, re.S)]
    if not formats:
        raise InputError("not a GeoJSON, GeoPackage, Shapefile or OpenStreetMap file")
    with wrap_parse_errors(f"not a valid {formats[0]} file"), np.errstate(invalid="raise"):
        if formats[0] == "GeoJSON":
            features = _read_geojson(path)
        else:
            require_extra("gis", f"reading {path.name}")
            source = _find_zipped_shapefile(path) if formats[0] == "ZIP" else _check_header(path)
            features = _read_with_gdal(source, geometry_type, is_osm=formats[0] == "OSM")
        parts, indexes = select_parts(features.geometries, geometry_type)
    if len(features.geometries) > MAX_FEATURES:
        raise InputError(f"the file has more than {MAX_FEATURES:,} features: clip it to the area")
    if not len(parts) and shapely.is_geometry(features.geometries).any():
        raise InputError(f"the file contains no {geometry_type}s")
    if not features.crs:
        raise InputError("the file has no coordinate system; a Shapefile needs its .prj file")
    if not (crs := parse_earth_crs(features.crs)):
        raise InputError(f"the file has an unknown coordinate system, {features.crs[:80]}")
    parts = shapely.transform(parts, partial(transform_points, crs))
    if not (np.abs(shapely.bounds(parts)) <= (360, 90, 360, 90)).all():
        raise InputError(f"the coordinates are out of range for {features.crs[:80]}")
    attributes = {name: values[indexes] for name, values in features.attributes.items()}
    return VectorLayer(parts, features.ids[indexes], attributes)


def _read_geojson(path: Path) -> _Features:
    if path.stat().st_size > _MAX_GEOJSON_BYTES:
        raise InputError("the GeoJSON file is larger than 1 GiB: clip it to the area")
    geometries = []
    ids: list[object] = []
    tags: dict[str, dict[int, object]] = defaultdict(dict)

    def collect_feature(member: dict[str, Any]) -> dict[str, Any] | None:
        """Consume each feature as it is parsed, since its lists take many times the memory."""
        if "geometry" not in member or not isinstance(member["geometry"], dict | None):
            return member
        properties = member.get("properties") or {}
        for name in properties.keys() & _ATTRIBUTE_NAMES:
            tags[name][len(ids)] = properties[name]
        ids.append(member.get("id", len(ids)))
        geometries.append(member["geometry"] and shape(member["geometry"]))
        return member if "crs" in member else None

    document = json.loads(path.read_bytes(), object_hook=collect_feature) or {"features": []}
    if not document.keys() & {"features", "geometry"}:
        collect_feature({"geometry": document})
    attributes = {
        name: np.fromiter(map(values.get, range(len(ids))), object) for name, values in tags.items()
    }
    crs = str(document["crs"]["properties"]["name"]) if document.get("crs") else "OGC:CRS84"
    return _Features(np.array(geometries, object), np.fromiter(ids, object), attributes, crs)


def _check_header(path: Path) -> str:
    """Return `path` for GDAL, unless a driver for remote or virtual sources would claim it."""
    with path.open("rb") as file:
        if re.search(rb"<OGR|<WFS_Cap", file.read(_HEADER_SIZE), re.I):
            raise InputError("the file refers to another data source, which is not supported")
    return str(path)


def _find_zipped_shapefile(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        names = [
            name for name in archive.namelist() if re.search(r"(^|/)[^./][^/]*\.shp$", name, re.I)
        ]
        name = _select_layer(names, "road|street|highway")
        with archive.open(name) as file:
            if not re.match(_SIGNATURES["Shapefile"], file.read(4)):
                raise InputError(f"{name} is not a Shapefile")
    return f"/vsizip/{{{path}}}/{name}"


def _select_layer(names: list[str], preferred_pattern: str) -> str:
    if len(names) > 1:
        preferred = [name for name in names if re.search(preferred_pattern, name, re.I)]
        if len(preferred) != 1:
            raise InputError(f"the file has several layers ({', '.join(names)}): export one")
        return preferred[0]
    if not names:
        raise InputError("the file has no layer of the required geometry type")
    return names[0]


def _read_with_gdal(source: str, geometry_type: GeometryType, is_osm: bool) -> _Features:
    import pyogrio

    where = None
    with ignore_warnings(module="pyogrio"):  # pyogrio warns of M values and of curves
        if is_osm:
            layer = "lines" if geometry_type == "line" else "multipolygons"
            where = "highway IS NOT NULL" if geometry_type == "line" else None
        else:
            pattern = "line|curve|unknown" if geometry_type == "line" else "polygon|surface|unknown"
            layers = pyogrio.list_layers(source)
            names = [
                name for name, type_name in layers if re.search(pattern, type_name or "", re.I)
            ]
            if not names:
                raise InputError(f"the file contains no {geometry_type}s")
            layer = _select_layer(names, _PREFERRED_LAYER_NAMES[geometry_type])
        metadata, ids, wkb, columns = pyogrio.raw.read(
            source,
            layer,
            columns=_ATTRIBUTE_NAMES,
            force_2d=True,
            max_features=MAX_FEATURES + 1,
            where=where,
            return_fids=True,
        )
    attributes = dict(zip(metadata["fields"], columns, strict=True))
    return _Features(shapely.from_wkb(wkb, on_invalid="ignore"), ids, attributes, metadata["crs"])
