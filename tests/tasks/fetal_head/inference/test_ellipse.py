"""Ellipse geometry, against exact results."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ellipe

from foveal.tasks.fetal_head.inference.ellipse import Ellipse

ellipses = st.builds(
    lambda x, y, major, ratio, angle: Ellipse(x, y, major, ratio * major, angle),
    *(st.floats(*limits) for limits in ((140, 160), (140, 160), (60, 250), (0.4, 0.97), (0, 179))),
)


@given(ellipses)
def test_perimeter_equals_elliptic_integral(ellipse):
    expected = 2 * ellipse.major * ellipe(1 - (ellipse.minor / ellipse.major) ** 2)
    assert ellipse.perimeter == pytest.approx(expected, rel=1e-6)


@given(ellipses)
def test_render_coverage_matches_area_and_mask(ellipse):
    coverage = ellipse.render_coverage(300, 300)
    assert coverage.sum() == pytest.approx(np.pi * ellipse.major * ellipse.minor / 4, rel=1e-3)
    assert (ellipse.render_mask(300, 300) != (coverage > 0.5)).sum() <= 12


@given(ellipses, st.integers(0, 359))
def test_fit_points_recovers_ellipse_from_arc(ellipse, start):
    outline = ellipse.sample_outline()
    estimate = Ellipse.fit_points(np.roll(outline, start, 0)[:240])
    assert np.abs(estimate.compute_distance(*outline.T)).max() < 0.02


@given(ellipses, st.floats(0.05, 0.5), st.floats(0.05, 0.5))
def test_apply_scale_maps_outline(ellipse, x_scale, y_scale):
    points = ellipse.sample_outline() * (x_scale, y_scale)
    assert np.abs(ellipse.apply_scale(x_scale, y_scale).compute_distance(*points.T)).max() < 1e-6
