"""The angle of progression and the growth formulas, against known values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveal.tasks.fetal_head.inference.biometry import (
    compute_hc_distribution,
    compute_progression_angle,
    estimate_age_weeks,
)
from foveal.tasks.fetal_head.inference.ellipse import Ellipse


@given(st.floats(-40, 30), st.floats(70, 160), st.booleans(), st.floats(0.7, 1.4))
def test_compute_progression_angle_recovers_construction(tilt, expected, is_mirrored, aspect):
    symphysis = Ellipse(0, 0, 50, 20, tilt)
    vertex = symphysis.sample_outline(4)[0]
    direction = np.radians(tilt + 180 - expected)
    tangent = np.array([np.cos(direction), np.sin(direction)])
    normal = np.array([-np.sin(direction), np.cos(direction)])
    head = Ellipse(*(vertex + 90 * tangent + 60 * normal), 120, 120, 0)
    scale = np.array([-1 if is_mirrored else 1, 1 / aspect])
    outlines = (shape.sample_outline() * scale + 200 for shape in (symphysis, head))
    angle = compute_progression_angle(*outlines, is_mirrored, aspect)
    assert angle.degrees == pytest.approx(expected, abs=0.1)
    assert angle.points.lower == pytest.approx(vertex * scale + 200, abs=0.1)


def test_compute_progression_angle_rejects_vertex_inside_head():
    outlines = (Ellipse(0, 0, size, size / 2, 0).sample_outline() for size in (40, 200))
    assert compute_progression_angle(*outlines) is None


def test_estimate_age_weeks_follows_hadlock_within_range():
    assert estimate_age_weeks(175) == pytest.approx(20.02, abs=0.01)
    assert list(filter(estimate_age_weeks, (67.9, 68, 360, 360.1))) == [68, 360]


def test_compute_hc_distribution_follows_intergrowth_within_range():
    assert compute_hc_distribution(20).mean == pytest.approx(172.48, abs=0.01)
    assert compute_hc_distribution(20).stdev == pytest.approx(7.44, abs=0.01)
    assert list(filter(compute_hc_distribution, (13.9, 14, 40, 40.1))) == [14, 40]
