import json
import zipfile

import numpy as np
import pyogrio
import pyproj
import pytest
import shapely

from foveal.errors import InputError
from foveal.io.geo.vector import read_vector_layer

LINES = shapely.linestrings([[(3.001, 51.45), (3.002, 51.451)], [(3.002, 51.451), (3.004, 51.45)]])
OSM = """<?xml version="1.0" encoding="UTF-8"?>
<osm version="0.6">
<node id="1" lon="3.001" lat="51.45"/><node id="2" lon="3.002" lat="51.451"/>
<node id="3" lon="3.004" lat="51.45"/>
<way id="10"><nd ref="1"/><nd ref="2"/><tag k="highway" v="residential"/></way>
<way id="11"><nd ref="2"/><nd ref="3"/><tag k="highway" v="footway"/></way>
<way id="12"><nd ref="1"/><nd ref="3"/><tag k="waterway" v="stream"/></way>
</osm>
"""


def write_layer(path, crs="EPSG:4326", layer=None):
    transformer = pyproj.Transformer.from_crs(4326, crs, always_xy=True)
    lines = shapely.to_wkb(shapely.transform(LINES, transformer.transform, interleaved=False))
    pyogrio.raw.write(path, lines, [], [], layer=layer, geometry_type="LineString", crs=crs)
    return path


def assert_reads_lines(path):
    actual = shapely.get_coordinates(read_vector_layer(path, "line").geometries)
    np.testing.assert_allclose(actual, shapely.get_coordinates(LINES), rtol=0, atol=1e-6)


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".shp"])
@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", "EPSG:28992"])
def test_read_vector_layer_converts_any_crs(suffix, crs, tmp_path):
    assert_reads_lines(write_layer(tmp_path / f"größe{suffix}", crs))


def test_read_vector_layer_reads_a_zipped_shapefile(tmp_path):
    write_layer(tmp_path / "roads.shp", "EPSG:32631")
    with zipfile.ZipFile(tmp_path / "map.zip", "w") as archive:
        for path in tmp_path.glob("roads.*"):
            archive.write(path, f"export/{path.name}")
    assert_reads_lines(tmp_path / "map.zip")


def test_read_vector_layer_selects_osm_highways(tmp_path):
    (path := tmp_path / "map.osm").write_text(OSM)
    assert_reads_lines(path)
    assert read_vector_layer(path, "line").attributes["osm_id"].tolist() == ["10", "11"]


@pytest.mark.parametrize("wrapper", ["geometry", "feature", "collection"])
def test_read_vector_layer_accepts_any_geojson_object(wrapper, tmp_path):
    document = shapely.force_3d(shapely.multilinestrings(LINES)).__geo_interface__
    if wrapper != "geometry":
        document = {"type": "Feature", "properties": None, "geometry": document}
    if wrapper == "collection":
        point = {"geometry": {"type": "Point", "coordinates": [3, 51]}}
        document = {"type": "FeatureCollection", "features": [{"geometry": None}, point, document]}
    (path := tmp_path / "map.json").write_text(json.dumps(document), "utf-8-sig")
    assert_reads_lines(path)


def test_read_vector_layer_selects_a_layer_only_by_a_clear_name(tmp_path):
    path = write_layer(write_layer(tmp_path / "map.gpkg", layer="rivers"), layer="railways")
    with pytest.raises(InputError, match=r"several layers \(rivers, railways\)"):
        read_vector_layer(path, "line")
    assert_reads_lines(write_layer(path, layer="Roads"))


def test_read_vector_layer_requires_a_crs(tmp_path):
    path = write_layer(tmp_path / "map.shp")
    path.with_suffix(".prj").unlink()
    with pytest.raises(InputError, match=r"needs its \.prj"):
        read_vector_layer(path, "line")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not a GeoJSON, GeoPackage"),
        ("<OGRVRTDataSource></OGRVRTDataSource>", "not a GeoJSON, GeoPackage"),
        ('{"features": [', "not a valid GeoJSON"),
        ('{"type": "Point", "coordinates": [3, 51]}', "contains no lines"),
        ('{"type": "LineString", "coordinates": [[5e5, 5e6], [5e5, 6e6]]}', "out of range"),
    ],
)
def test_read_vector_layer_rejects_invalid_content(content, message, tmp_path):
    (path := tmp_path / "map.gpkg").write_text(content)
    with pytest.raises(InputError, match=f"map.gpkg: .*{message}"):
        read_vector_layer(path, "line")
