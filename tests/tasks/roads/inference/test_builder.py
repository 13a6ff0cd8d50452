import numpy as np
import pytest
import shapely
from support.samples.roads import get_village, write_geojson, write_raster

from foveal.io.geo.raster import open_raster
from foveal.tasks.roads.inference.builder import build_network_from_lines
from foveal.tasks.roads.inference.map_layers import read_map_layers
from foveal.tasks.roads.inference.preprocess import Scene
from foveal.tasks.roads.options import RoadsOptions

LINES = shapely.linestrings([[(0, 100), (256, 100)], [(60, 140), (60, 256)]])


@pytest.mark.parametrize(("count", "missing_km", "unsupported_km"), [(2, 0.058, 0), (0, 0, 0.128)])
def test_build_network_from_lines_draws_and_compares(count, missing_km, unsupported_km, tmp_path):
    options = RoadsOptions(existing=str(write_geojson(tmp_path / "map.geojson", LINES[:1])))
    scene = Scene(open_raster(write_raster(tmp_path / "a.tif", get_village(256)[0])), options)
    layers = read_map_layers(scene, options)
    network = build_network_from_lines(
        scene, LINES[:count], np.ones(count), np.full(count, 8), layers
    )
    assert np.count_nonzero(network.mask[:, 200]) == 8 * count
    assert (network.missing_km, network.unsupported_km) == (missing_km, unsupported_km)
