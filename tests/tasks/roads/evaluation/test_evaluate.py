import json
from pathlib import Path

import numpy as np
import pytest
import shapely
from support.samples.roads import UTM, get_village, write_data, write_raster


def test_evaluate_accepts_centerline_labels(cli):
    write_raster("data/scene.tif")
    lines = shapely.transform(
        get_village(512)[2], lambda points: np.transpose(UTM @ tuple(points.T))
    )
    collection = {
        "crs": {"properties": {"name": "urn:ogc:def:crs:EPSG::32631"}},
        "features": [{"geometry": line.__geo_interface__} for line in lines],
    }
    Path("data/streets.geojson").write_text(json.dumps(collection))
    (row,) = cli("evaluate", "roads", "data", "--json").records
    assert row["iou"] > 0.6
    assert row["apls"] > 0.7
    assert row["true_km"] == pytest.approx(shapely.length(lines).sum() / 1000, abs=0.002)


def test_evaluate_accepts_resolution_only_for_roads(cli):
    write_data(Path("data"))
    (row,) = cli("evaluate", "roads", "data", "--resolution", "0.6", "--json").records
    assert row["resolution_m"] == 0.6
    assert cli("evaluate", "denoise", "data", "--resolution", "0.6").code == 2


@pytest.mark.parametrize(
    ("dataset_name", "floors"),
    [
        ("deepglobe", {"iou": 0.64, "cl_dice": 0.85, "connected_pairs": 0.75}),
        ("massachusetts", {"cl_dice": 0.8}),
    ],
)
def test_default_model_meets_accuracy_floors(dataset_name, floors, real_data, cli):
    (row,) = cli("evaluate", "roads", real_data / "roads" / dataset_name, "--json").records
    for metric, floor in floors.items():
        assert row[metric] >= floor, metric


def test_paper_preset_meets_its_accuracy_floor(real_data, cli):
    directory = real_data / "roads/deepglobe"
    (row,) = cli("evaluate", "roads", directory, "--preset", "paper", "--json").records
    assert row["iou"] >= 0.42
