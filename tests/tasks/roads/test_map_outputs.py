"""The options that read or write GIS files, through the command."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
from rasterio import Affine
from support import save_image
from support.samples.roads import UTM, get_village, write_geojson, write_raster

import foveal

STREETS = get_village(512)[2]
LONGEST = shapely.length(STREETS).argmax()
# A line at the center of the largest field.
FIELDS = shapely.box(40, 40, 470, 470).difference(shapely.multilinestrings(STREETS).buffer(1))
X, Y = shapely.maximum_inscribed_circle(FIELDS).coords[0]
FALSE_ROAD = shapely.LineString([(X, Y - 35), (X, Y + 35)])
MAP_SHIFT = (4, -4)  # pixels: 2 m east and 2 m north


def read_lines(path):
    return shapely.get_parts(shapely.from_geojson(Path(path).read_text()))


def write_existing(path="map.geojson"):
    lines = [*np.delete(STREETS, LONGEST), FALSE_ROAD]
    return write_geojson(path, shapely.transform(lines, lambda points: points + MAP_SHIFT))


def run_roads(cli, *options):
    (record,) = cli("roads", "a.tif", "-o", "out", "--json", *options).records
    return record


def test_existing_reports_missing_and_unsupported_lines(cli):
    write_raster("a.tif")
    record = run_roads(cli, "--existing", write_existing())
    assert record["missing_km"] == pytest.approx(STREETS[LONGEST].length / 2000, rel=0.15)
    assert record["unsupported_km"] == pytest.approx(FALSE_ROAD.length / 2000, rel=0.3)
    assert (record["offset_east_m"], record["offset_north_m"]) == pytest.approx((-2, -2), abs=0.6)
    (unsupported,) = json.loads(Path(record["outputs"]["unsupported"]).read_text())["features"]
    assert unsupported["properties"]["source_id"] == str(len(STREETS) - 1)
    (missing,) = read_lines(record["outputs"]["missing"])
    assert shapely.distance(missing.boundary, read_lines("map.geojson")).min() < 1e-7


def test_changed_existing_file_is_not_reused(cli):
    write_raster("a.tif")
    run_roads(cli, "--existing", write_existing())
    assert run_roads(cli, "--existing", "map.geojson")["reused"]
    write_geojson("map.geojson", STREETS)
    assert not run_roads(cli, "--existing", "map.geojson")["reused"]


def test_existing_outside_the_scene_gives_both_extents(tmp_path):
    path = write_geojson(tmp_path / "map.geojson", STREETS, UTM @ Affine.translation(20_000, 0))
    with pytest.raises(
        foveal.InputError, match=r"file covers longitude 3\.14.*covers longitude 3\.00"
    ):
        foveal.extract_roads(write_raster(tmp_path / "a.tif"), existing=path)


def test_existing_requires_a_georeference(tmp_path):
    with pytest.raises(foveal.InputError, match="existing needs a scene with a georeference"):
        foveal.extract_roads(get_village(256)[0], existing=write_existing(tmp_path / "map.geojson"))


def test_lines_over_nodata_and_in_tunnels_are_not_unsupported(tmp_path):
    pixels = get_village(512)[0].copy()
    pixels[:, 300:] = 0
    path = write_geojson(tmp_path / "map.geojson", [*STREETS, FALSE_ROAD])
    collection = json.loads(path.read_text())
    collection["features"][-1]["properties"] = {"highway": "primary", "tunnel": "yes"}
    path.write_text(json.dumps(collection))
    network = foveal.extract_roads(write_raster(tmp_path / "a.tif", pixels), existing=path)
    assert network.unsupported == ()


def test_aoi_limits_the_lines_and_the_mask(tmp_path):
    area = shapely.Polygon([(-50, -50), (400, -50), (150, 600), (-50, 600)])
    source = write_raster(tmp_path / "a.tif")
    network = foveal.extract_roads(source, aoi=write_geojson(tmp_path / "aoi.geojson", [area]))
    full = foveal.extract_roads(source)
    expected = shapely.MultiLineString([road.pixels for road in full.roads]).intersection(area)
    is_outside = ~shapely.contains_xy(area.buffer(1), *np.mgrid[:512, :512][::-1] + 0.5)
    assert network.length_m == pytest.approx(expected.length / 2, rel=0.02)
    assert all(area.buffer(0.1).covers(shapely.LineString(road.pixels)) for road in network.roads)
    assert not network.mask[is_outside].any()
    assert np.isnan(network.probability[is_outside]).all()


def test_nodata_stays_nodata_in_the_rasters(cli):
    pixels = get_village(256)[0].copy()
    pixels[:, 200:] = 0
    write_raster("a.tif", pixels)
    outputs = run_roads(cli, "--probability")["outputs"]
    for output_type in ("mask", "probability"):
        with rasterio.open(outputs[output_type]) as file:
            assert file.read_masks(1)[:, :198].all()
            assert not file.read_masks(1)[:, 202:].any()


def test_scene_outside_the_aoi_has_no_result(tmp_path):
    path = write_geojson(tmp_path / "aoi.geojson", [shapely.box(900, 0, 1000, 100)])
    network = foveal.extract_roads(write_raster(tmp_path / "a.tif"), aoi=path)
    assert (network.status, network.length_m) == ("no_result", None)


@pytest.mark.parametrize("threshold", [0.2, 0.9])
def test_mask_is_the_thresholded_probability(threshold, cli):
    write_raster("a.tif")
    outputs = run_roads(cli, "--probability", "--threshold", str(threshold))["outputs"]
    with rasterio.open(outputs["probability"]) as file, rasterio.open(outputs["mask"]) as mask_file:
        assert (file.transform, file.crs, file.dtypes) == (UTM, "EPSG:32631", ("float32",))
        expected = file.read(1) >= threshold
        mask = mask_file.read(1) > 0
    assert mask[expected].all()
    assert expected[mask].mean() > 0.9  # the rest are closed gaps


def test_lines_are_split_at_the_antimeridian(cli):
    write_raster("a.tif", transform=Affine(0.5, 0, 819_661, 0, -0.5, 8_140_276), crs="EPSG:32760")
    record = run_roads(cli)
    lines = shapely.get_parts(read_lines(record["outputs"]["network"]))
    west, _, east, _ = shapely.bounds(lines).T
    assert (east - west).max() < 0.01
    assert np.count_nonzero(east == 180) == np.count_nonzero(west == -180) > 0
    assert record["length_m"] == pytest.approx(shapely.length(STREETS).sum() / 2, rel=0.06)


@pytest.mark.parametrize("is_georeferenced", [True, False])
def test_gdal_programs_open_the_outputs_without_a_warning(is_georeferenced, cli):
    if not (shutil.which("ogrinfo") or os.environ.get("FOVEAL_REQUIRE_ALL")):
        pytest.skip("GDAL's programs are not installed")
    options = ["--probability", "--geopackage"]
    if is_georeferenced:
        write_raster("a.tif")
        options += ["--existing", write_existing()]
    else:
        save_image("a.tif", get_village(256)[0])
    outputs = run_roads(cli, *options)["outputs"]
    assert len(outputs) == (9 if is_georeferenced else 5)
    for path in outputs.values():
        is_vector = path.endswith((".geojson", ".gpkg"))
        command = ["ogrinfo", "-al", path] if is_vector else ["gdalinfo", "-checksum", path]
        process = subprocess.run(command, capture_output=True, text=True, check=True)
        assert process.stderr == "", path
        assert ("LINESTRING" if is_vector else "Checksum=") in process.stdout, path
