import json
from itertools import product
from pathlib import Path

import networkx
import numpy as np
import pyogrio
import pytest
import rasterio
from rasterio import Affine
from support import list_output_files, load_pixels, save_image
from support.samples.roads import UTM, get_village, write_raster

import foveal
from foveal import errors

ALL_OUTPUTS = ("-o", "out", "--json", "--geopackage", "--graphml")
MOSAIC = ("roads", "in", "-o", "out", "--mosaic")


def read_features(record, output_type="network"):
    return json.loads(Path(record["outputs"][output_type]).read_text())["features"]


def test_outputs_are_consistent(cli):
    source = write_raster("a.tif")
    (record,) = cli("roads", source, *ALL_OUTPUTS).records
    features = read_features(record)
    with rasterio.open(record["outputs"]["mask"]) as mask:
        assert (mask.transform, mask.crs, mask.shape) == (UTM, "EPSG:32631", (512, 512))
        assert mask.profile["tiled"]
        np.testing.assert_array_equal(mask.read(1), foveal.extract_roads(source).mask)
    positions = {}
    for feature in features:
        properties = feature["properties"]
        start, *_, end = feature["geometry"]["coordinates"]
        assert 0 < properties["confidence"] <= 1
        assert positions.setdefault(properties["start_node"], start) == start
        assert positions.setdefault(properties["end_node"], end) == end
    expected_length = pytest.approx(record["length_m"], abs=0.2)
    assert sum(feature["properties"]["length_m"] for feature in features) == expected_length
    graph = networkx.read_graphml(record["outputs"]["graphml"])
    assert graph.size("length_m") == expected_length
    assert len(graph) == len(positions)
    assert sum(degree > 2 for _, degree in graph.degree) == record["junctions"] > 0
    for output_type in ("network", "geopackage"):
        layer = pyogrio.read_info(record["outputs"][output_type])
        assert (layer["crs"], layer["features"]) == ("EPSG:4326", record["segments"])


def test_lengths_are_null_without_a_resolution(cli):
    save_image("a.png", get_village(512)[0])
    (record,) = cli("roads", "a.png", *ALL_OUTPUTS).records
    features = read_features(record)
    assert (record["length_m"], record["resolution_m"]) == (None, None)
    assert "assumed 0.5 m" in record["warnings"][0]
    assert record["coordinates"] == "pixel"
    assert {feature["properties"]["length_m"] for feature in features} == {None}
    points = np.array([feature["geometry"]["coordinates"][1] for feature in features])
    columns, rows = points.astype(int).clip(max=511).T
    assert np.mean(load_pixels(record["outputs"]["mask"])[rows, columns] > 0) > 0.9


def test_resolution_gives_an_image_lengths(cli):
    save_image("a.png", get_village(256)[0])
    (record,) = cli("roads", "a.png", "-o", "out", "--json", "--resolution", "0.5").records
    assert record["length_m"] > 0
    assert not record["warnings"]


def test_scene_without_roads_has_empty_outputs(cli):
    lake = np.random.default_rng(0).normal((30, 60, 80), 2, (300, 300, 3)).astype(np.uint8)
    (record,) = cli("roads", write_raster("a.tif", lake), *ALL_OUTPUTS).records
    assert (record["status"], record["length_m"], read_features(record)) == ("ok", 0, [])


def test_geopackage_names_the_missing_extra(cli, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    run = cli("roads", write_raster("a.tif"), "-o", "out", "--geopackage")
    assert run.code == 1
    assert "[gis]" in run.err


@pytest.mark.parametrize("margin", ["none", "zeros", "alpha"])
def test_mosaic_equals_the_untiled_scene(margin, cli):
    image = get_village(512)[0]
    for top, left in product((0, 256), repeat=2):
        tile = image[top : top + 256, left : left + 256]
        transform = UTM @ Affine.translation(left, top)
        if margin == "alpha":
            tile = np.dstack([tile, np.full((256, 256), 255, np.uint8)])
        if margin != "none":
            tile = np.pad(tile, ((top // 8, 0), (left // 8, 0), (0, 0)))
            transform @= Affine.translation(-left // 8, -top // 8)
        write_raster(f"in/{top}_{left}.tif", tile, transform)
    write_raster("in/far.tif", get_village(256)[0], UTM @ Affine.translation(9000, 0))
    records = {record["input"]: record for record in cli(*MOSAIC, "--json").records}
    (untiled,) = cli("roads", write_raster("full.tif"), "-o", "full", "--json").records
    assert read_features(records["out/mosaic.vrt"]) == read_features(untiled)
    assert "on its own" in records["in/far.tif"]["warnings"][0]


def write_tiles(seed=0):
    for left in (0, 256):
        write_raster(f"in/{left}.tif", get_village(256, seed)[0], UTM @ Affine.translation(left, 0))


def test_mosaic_is_reused_until_a_tile_changes(cli):
    write_tiles()
    cli(*MOSAIC)
    assert cli(*MOSAIC, "--json").records[0]["reused"]
    write_tiles(seed=1)
    assert not any(record["reused"] for record in cli(*MOSAIC, "--json").records)


def test_mosaic_is_not_an_input_of_a_rerun(cli):
    write_tiles()
    for _ in range(2):
        assert len(cli("roads", "in", "-o", "in", "--mosaic", "--json").records) == 1


def test_mosaic_does_not_replace_a_user_file(cli):
    write_tiles()
    Path("out").mkdir()
    Path("out/mosaic.vrt").write_text("user content")
    assert cli(*MOSAIC).code == 1
    assert Path("out/mosaic.vrt").read_text() == "user content"
    assert len(list_output_files("out")) == 2


@pytest.mark.parametrize(
    "option",
    [
        "--resolution 0",
        "--resolution nan",
        "--bands 1,2",
        "--bands red",
        "--crs x",
        "--threshold 1",
    ],
)
def test_invalid_option_is_a_usage_error(option, cli):
    flag, value = option.split()
    run = cli("roads", save_image("a.png"), "-o", "out", flag, value)
    assert run.code == 2
    assert f"{flag.removeprefix('--')} must be" in run.err
