import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from foveal.tasks.roads.inference.map_comparison import (
    estimate_offset,
    find_missing_lines,
    find_unsupported_lines,
)

# A grid of 4×4 nodes, 80 m apart, with one line per edge.
GRID = shapely.linestrings(
    [
        [(80 * a, 80 * b)[::order], (80 * a + 80, 80 * b)[::order]]
        for a in range(3)
        for b in range(4)
        for order in (1, -1)
    ]
)
OFFSETS = st.tuples(st.floats(-8, 8), st.floats(-8, 8)).map(np.array)


def shift_lines(lines, offset):
    return shapely.transform(lines, lambda points: points + offset)


@given(OFFSETS)
def test_estimate_offset_recovers_a_translation(offset):
    existing = shapely.STRtree(shift_lines(GRID[5:], -offset))
    assert estimate_offset(GRID, existing) == pytest.approx(offset, abs=0.2)


def test_estimate_offset_is_zero_along_a_single_road():
    road = shapely.linestrings([[(0, 0), (300, 0)]])
    offset = estimate_offset(road, shapely.STRtree(shift_lines(road, (7, 3))))
    assert offset == pytest.approx((0, -3), abs=0.1)


def test_estimate_offset_is_none_without_matching_lines():
    assert estimate_offset(GRID, shapely.STRtree(shift_lines(GRID, (5000, 0)))) is None
    assert estimate_offset(GRID[:0], shapely.STRtree(GRID)) is None


@given(st.integers(0, len(GRID) - 1), OFFSETS.map(lambda offset: offset / 3))
def test_find_missing_lines_returns_the_removed_line_snapped(index, offset):
    existing = shift_lines(np.delete(GRID, index), -offset)
    (missing,) = find_missing_lines(GRID, shapely.STRtree(existing), offset)
    assert missing.hausdorff_distance(GRID[index]) < 5
    for endpoint in missing.boundary.geoms:
        assert shapely.distance(endpoint, existing).min() < 1e-6


def test_find_missing_lines_ignores_a_displaced_parallel_line():
    road = shapely.linestrings([[(0, 0), (300, 0)]])
    assert not len(
        find_missing_lines(road, shapely.STRtree(shift_lines(road, (0, 7))), np.zeros(2))
    )


def test_find_missing_lines_does_not_snap_a_dead_end_sideways():
    predicted = shapely.linestrings([[(0, 11), (100, 11)]])
    existing = shapely.STRtree(shapely.linestrings([[(-200, 0), (300, 0)]]))
    (missing,) = find_missing_lines(predicted, existing, np.zeros(2))
    assert missing.equals(predicted[0])


@pytest.mark.parametrize(("is_background", "expected"), [(True, [4]), (False, [])])
def test_find_unsupported_lines_requires_contrary_evidence(is_background, expected):
    lines, indexes = find_unsupported_lines(
        GRID, np.delete(GRID, 4), np.zeros(2), lambda points: np.full(len(points), is_background)
    )
    assert indexes.tolist() == expected
    assert shapely.covers(GRID[4].buffer(1e-6), lines).all()
