"""Writing a road network as GeoTIFF, GeoJSON, GeoPackage and GraphML.

GDAL writes to memory and Python writes the file, so that a full disk raises OSError.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import MemoryFile
from rasterio.windows import Window

from foveal.io.diagnostics import ignore_warnings
from foveal.io.geo.gdal import gdal_environment
from foveal.io.geo.georeference import Georeference
from foveal.runtime.tiling import Windowed
from foveal.tasks.roads.inference.probabilities import decode_levels
from foveal.tasks.roads.inference.result import Line, Road, RoadNetwork, UnsupportedLine
from foveal.tasks.roads.inference.windows import iter_blocks

_GEOTIFF_OPTIONS = {"tiled": True, "compress": "deflate", "zlevel": 2, "bigtiff": "if_safer"}
_BLOCK_SIZE = 2048
_GEOPACKAGE_VERSION = "1.2"  # GDAL before 3.7 warns of later versions


def write_mask_geotiff(network: RoadNetwork, georeference: Georeference, path: Path) -> None:
    """Write the mask, with an internal validity mask if some pixels were not predicted."""
    assert network.mask_image
    levels = network.level_image
    if levels and all(levels[window].all() for window in iter_blocks(levels.shape, _BLOCK_SIZE)):
        levels = None
    _write_geotiff(network.mask_image, np.asarray, georeference, path, levels, dtype="uint8")


def write_probability_geotiff(
    network: RoadNetwork, georeference: Georeference | None, path: Path
) -> None:
    """Write float32 probabilities. Those of an edited network are its mask, as 0 and 1."""
    assert network.mask_image
    profile: dict[str, Any] = {"dtype": "float32", "nodata": np.nan}
    if network.level_image:
        _write_geotiff(network.level_image, decode_levels, georeference, path, **profile)
    else:
        _write_geotiff(network.mask_image, lambda mask: mask > 0, georeference, path, **profile)


def write_geojson(network: RoadNetwork, lines: Sequence[Line], path: Path) -> None:
    """Stream the features to `path`, one per line."""
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        for index, feature in enumerate(network.iter_features(lines)):
            file.write((",\n" if index else "\n") + json.dumps(feature))
        file.write("\n]}\n")


def write_geopackage(network: RoadNetwork, lines: Sequence[Line], layer: str, path: Path) -> None:
    from pyogrio import raw

    parts = [network.split_line(line) for line in lines]
    is_multipart = any(len(item) > 1 for item in parts)
    geometries = [
        shapely.MultiLineString(item) if is_multipart else shapely.LineString(item[0])
        for item in parts
    ]
    line_type = UnsupportedLine if layer == "unsupported" else Road
    property_types: Mapping[str, type] = line_type.PROPERTY_TYPES
    columns: list[np.ndarray] = [
        np.array([getattr(line, name) for line in lines], dtype)
        for name, dtype in property_types.items()
    ]
    content = BytesIO()
    with ignore_warnings(UserWarning):  # pyogrio warns when `crs` is None
        raw.write(
            content,
            shapely.to_wkb(np.array(geometries, object)),
            columns,
            list(property_types),
            layer=layer,
            driver="GPKG",
            geometry_type="MultiLineString" if is_multipart else "LineString",
            crs="EPSG:4326" if network.coordinates == "lonlat" else None,
            dataset_options={"VERSION": _GEOPACKAGE_VERSION},
        )
    path.write_bytes(content.getbuffer())


def write_graphml(network: RoadNetwork, path: Path) -> None:
    import networkx

    graph = networkx.MultiGraph()
    if network.coordinates == "lonlat":
        graph.graph["crs"] = "EPSG:4326"
    for index, road in enumerate(network.roads):
        for node, (x, y) in ((road.start_node, road.points[0]), (road.end_node, road.points[-1])):
            graph.add_node(node, x=float(x), y=float(y))
        attributes = {name: value for name, value in road.properties.items() if value is not None}
        geometry = shapely.line_merge(
            shapely.MultiLineString(network.split_line(road)), directed=True
        )
        graph.add_edge(road.start_node, road.end_node, index, geometry=geometry.wkt, **attributes)
    networkx.write_graphml(graph, path)


def _write_geotiff(
    image: Windowed,
    convert_block: Callable[[np.ndarray], np.ndarray],
    georeference: Georeference | None,
    path: Path,
    validity: Windowed | None = None,
    **profile: object,
) -> None:
    height, width = image.shape
    if georeference:
        profile |= {"crs": georeference.crs, "transform": georeference.transform}
    with gdal_environment(), MemoryFile() as memory:
        with ignore_warnings(NotGeoreferencedWarning):
            file = memory.open("GTiff", width, height, 1, **profile, **_GEOTIFF_OPTIONS)
        with file:
            for window in iter_blocks(image.shape, _BLOCK_SIZE):
                block = convert_block(image[window]).astype(file.dtypes[0], copy=False)
                file.write(block, 1, Window.from_slices(*window))
                if validity:
                    file.write_mask(validity[window] > 0, Window.from_slices(*window))
        path.write_bytes(memory.getbuffer())
