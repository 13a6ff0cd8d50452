import numpy as np
import pytest
import rasterio
import shapely
from support.samples.roads import get_village

import foveal
from foveal.tasks.roads.evaluation.metrics import compute_apls


def test_extract_roads_maps_the_synthetic_village():
    image, _, lines = get_village()
    network = foveal.extract_roads(image, resolution=0.5)
    predicted = np.array([shapely.LineString(road.pixels / 2) for road in network.roads])
    expected = shapely.transform(lines, lambda points: points.round(3) / 2)
    assert network.length_m == pytest.approx(shapely.length(expected).sum(), rel=0.05)
    assert compute_apls(expected, predicted) > 0.85
    assert len(network.__geo_interface__["features"]) == network.segments


def test_extract_roads_finds_no_road_in_zero_fill(real_data):
    path = real_data / "roads/geotiff/rotterdam/ms3.tif"
    with rasterio.open(path) as dataset:
        is_fill = ~dataset.read().any(0)
    network = foveal.extract_roads(path)
    assert network.length_m > 300
    assert not network.mask[is_fill].any()


@pytest.mark.parametrize(("preset", "warning_count"), [("default", 0), ("paper", 1)])
def test_extract_roads_warns_if_the_preset_did_not_learn_grayscale(preset, warning_count):
    network = foveal.extract_roads(get_village(256)[0][..., 1], 0.5, preset=preset)
    assert len(network.warnings) == warning_count
