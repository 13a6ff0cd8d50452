import csv

import numpy as np
import pyproj
import pytest
import shapely
from support.samples.roads import draw_roads

from foveal.io.geo.raster import open_raster
from foveal.io.geo.vector import read_vector_layer
from foveal.tasks.roads.evaluation.metrics import (
    Connectivity,
    OverlapCounts,
    compute_apls,
    compute_path_similarity,
)

HORIZONTAL = [(0, 100), (199, 100)]


def read_lines(path):
    return read_vector_layer(path, "line").geometries


def project_to_utm(lines):
    transformer = pyproj.Transformer.from_crs(4326, 32611, always_xy=True)
    return shapely.transform(lines, transformer.transform, interleaved=False)


def test_cl_dice_ignores_the_width():
    wide = draw_roads(HORIZONTAL, width=15) > 127
    counts = OverlapCounts.from_masks(wide, draw_roads(HORIZONTAL, width=3) > 127)
    assert counts.iou < 0.3
    assert counts.cl_dice > 0.97


def test_cl_dice_penalizes_missing_length():
    half = draw_roads([(0, 100), (96, 100)]) > 127
    counts = OverlapCounts.from_masks(half, draw_roads(HORIZONTAL) > 127)
    assert (counts.iou, counts.cl_dice) == pytest.approx((0.5, 2 / 3), abs=0.02)


def test_compute_apls_matches_the_recorded_score(real_data):
    directory = real_data / "roads/apls/test0"
    reference = project_to_utm(read_lines(directory / "test0_gt.geojson"))
    predicted = project_to_utm(read_lines(directory / "test0_prop.geojson"))
    assert compute_apls(reference, predicted) == pytest.approx(0.6309, abs=1e-4)
    assert compute_apls(reference, reference) == pytest.approx(1)
    assert compute_apls(reference, reference[:0]) == 0


def test_compute_path_similarity_matches_cosmiq_apls(real_data):
    directory = real_data / "roads/geotiff/vegas_rgb"
    georeference = open_raster(next(directory.glob("*.tif"))).georeference
    reference = project_to_utm(read_lines(next(directory.glob("*.geojson"))))
    with next(real_data.glob("roads/apls/vegas_img0/*.csv")).open() as table:
        pixels = shapely.from_wkt([row["WKT_Pix"] for row in csv.DictReader(table)])
    predicted = project_to_utm(shapely.transform(pixels, georeference.to_lonlat))
    # The expected values come from running the scoring functions of CosmiQ/apls on these graphs.
    assert compute_path_similarity(reference, predicted) == pytest.approx(0.84913, abs=1e-4)
    assert compute_path_similarity(predicted, reference) == pytest.approx(0.79864, abs=1e-4)


def test_connectivity_counts_breaks_and_false_connections():
    left, link, right = shapely.linestrings(
        [[(0, 0), (30, 0)], [(30, 0), (35, 0)], [(35, 0), (65, 0)]]
    )
    broken = np.array([left, right])
    joined = np.array([left, link, right])
    assert Connectivity.from_graphs(joined, joined) == Connectivity(1, 0)
    # The control points of `joined` are at 0, 32.5 and 65 m, and only two stay connected.
    assert Connectivity.from_graphs(joined, broken).connected_pairs == pytest.approx(1 / 3)
    # Those of `broken` are its four ends, and four of their six pairs are on different lines.
    assert Connectivity.from_graphs(broken, joined).false_connections == pytest.approx(4 / 6)
