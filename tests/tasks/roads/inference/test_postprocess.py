import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from support.samples.roads import draw_roads

from foveal.tasks.roads.inference import postprocess
from foveal.tasks.roads.inference.graph import Graph

HORIZONTAL = [(0, 100), (199, 100)]


def extract_lines(levels):
    return postprocess.extract_centerlines(levels, 1.0)[0]


def get_degrees(lines):
    return sorted(Graph.from_lines(lines).degrees.tolist())


def test_extract_centerlines_gives_a_crossroads_one_node():
    lines = extract_lines(draw_roads([(0, 90), (199, 110)], [(80, 0), (120, 199)]))
    assert get_degrees(lines) == [1, 1, 1, 1, 4]
    assert shapely.length(lines).sum() == pytest.approx(np.hypot(200, (20, 40)).sum(), rel=0.01)
    assert shapely.get_num_points(lines).max() <= 5


def test_extract_centerlines_removes_spurs_small_components_and_holes():
    levels = draw_roads(HORIZONTAL, [(60, 100), (60, 107)], [(30, 30), (40, 30)], width=11)
    levels[99:102, 140:146] = 0
    assert get_degrees(extract_lines(levels)) == [1, 1]


def test_extract_centerlines_preserves_a_ring():
    (ring,) = extract_lines(cv2.circle(draw_roads(), (100, 100), 60, 250, 7))
    assert ring.is_closed
    assert ring.length == pytest.approx(2 * np.pi * 60, rel=0.02)


@given(st.integers(0, 10**6))
def test_vectorize_skeleton_is_independent_of_the_block_size(seed):
    levels = draw_roads(*np.random.default_rng(seed).integers(-20, 220, (4, 2, 2)))
    expected = get_degrees(postprocess.vectorize_skeleton(levels, 1.0))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(postprocess, "_BLOCK_SIZE", 37)
        assert get_degrees(postprocess.vectorize_skeleton(levels, 1.0)) == expected
        lines = extract_lines(levels)
    assert shapely.is_valid(lines).all()
    assert get_degrees(lines).count(2) <= shapely.is_closed(lines).sum()
