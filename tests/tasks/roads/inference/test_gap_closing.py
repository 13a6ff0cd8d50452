import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from support.samples.roads import draw_roads

from foveal.io.geo.raster import ArrayRaster
from foveal.io.images.image import ColorModel, Page
from foveal.tasks.roads.inference.builder import build_network
from foveal.tasks.roads.inference.graph import Graph
from foveal.tasks.roads.inference.map_layers import NO_LAYERS
from foveal.tasks.roads.inference.postprocess import extract_centerlines
from foveal.tasks.roads.inference.preprocess import Scene
from foveal.tasks.roads.inference.probabilities import BACKGROUND_LEVEL, NODATA_LEVEL
from foveal.tasks.roads.options import SceneOptions

HORIZONTAL = [(0, 100), (199, 100)]


def get_degrees(levels):
    lines, _ = extract_centerlines(levels, 1.0)
    return sorted(Graph.from_lines(lines).degrees.tolist())


def limit_levels(levels, window, max_level):
    levels[window] = np.minimum(levels[window], max_level)
    return levels


def build_from_levels(levels):
    page = Page(np.full((*levels.shape, 3), 90, np.uint8), ColorModel.RGB)
    return build_network(Scene(ArrayRaster(page), SceneOptions(1.0)), levels, 1.0, 128, NO_LAYERS)


@pytest.mark.parametrize(
    ("length", "level", "is_closed"),
    [
        (40, 60, True),
        (40, BACKGROUND_LEVEL, False),
        (4, BACKGROUND_LEVEL, True),
        (4, NODATA_LEVEL, False),
    ],
)
def test_close_gaps_weighs_length_against_probability(length, level, is_closed):
    levels = limit_levels(draw_roads(HORIZONTAL), np.s_[:, 80 : 80 + length], level)
    assert get_degrees(levels) == ([1, 1] if is_closed else [1, 1, 1, 1])


def test_close_gaps_creates_a_junction():
    levels = limit_levels(draw_roads(HORIZONTAL, [(100, 0), (100, 100)]), np.s_[80:95], 60)
    assert get_degrees(levels) == [1, 1, 1, 3]


def test_close_gaps_follows_a_curve():
    curve = [(0, 100), (75, 100), (100, 112), (125, 100), (199, 100)]
    (line,), _ = extract_centerlines(limit_levels(draw_roads(curve), np.s_[:, 75:125], 60), 1.0)
    assert line.distance(shapely.Point(100, 112)) < 5


def test_close_gaps_extends_a_road_to_the_scene_edge():
    (line,), _ = extract_centerlines(limit_levels(draw_roads(HORIZONTAL), np.s_[:, 180:], 80), 1.0)
    assert line.bounds[2] > 198


def test_close_gaps_leaves_a_cul_de_sac_open():
    assert get_degrees(draw_roads(HORIZONTAL, [(100, 0), (100, 70)])) == [1, 1, 1, 1]


def test_mask_contains_a_closed_gap_at_the_road_width():
    network = build_from_levels(limit_levels(draw_roads(HORIZONTAL), np.s_[:, 80:110], 60))
    (road,) = network.roads
    assert np.count_nonzero(network.mask[:, 95]) == pytest.approx(road.width_m, abs=1)
    assert network.probability[100, 95] == pytest.approx(60 / 255)


@pytest.mark.parametrize("width", [5, 11, 19])
def test_width_is_measured_across_a_diagonal_road(width):
    levels = draw_roads([(-20, 0), (220, 180)], width=width)
    (road,) = build_from_levels(levels).roads
    assert road.width_m == pytest.approx(np.count_nonzero(levels > 128) / road.length_m, abs=0.8)


@given(st.integers(0, 10**6))
def test_connected_lines_are_connected_in_the_mask(seed):
    rng = np.random.default_rng(seed)
    levels = draw_roads(*rng.integers(-20, 220, (4, 2, 2)))
    for top, left in rng.integers(0, 190, (12, 2)):
        limit_levels(levels, np.s_[top : top + 25, left : left + 25], rng.integers(1, 120))
    network = build_from_levels(levels)
    _, labels = cv2.connectedComponents(network.mask)
    for road in network.roads:
        points = shapely.get_coordinates(shapely.LineString(road.pixels).segmentize(1))
        columns, rows = points.astype(int).clip(0, 199).T
        assert len(set(labels[rows, columns]) - {0}) == 1
