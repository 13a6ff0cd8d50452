import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveal.tasks.fetal_head.inference.ellipse import Ellipse
from foveal.tasks.fetal_head.inference.preprocess import Window, transform_points


@given(st.floats(300, 2600), st.floats(-40, 40), st.sampled_from([-1, 1]))
def test_sample_pixels_agrees_with_matrix(size, angle, x_sign):
    blob = Ellipse(430.3, 380.6, 120, 110, 0)
    frame = np.rint(255 * blob.render_coverage(801, 903)).astype(np.uint8)
    window = Window(450, 400, x_sign * size, size, angle)
    pixels = window.sample_pixels(frame, 128).astype(float)
    y, x = (np.indices(pixels.shape) * pixels).sum((1, 2)) / pixels.sum()
    centroid = transform_points(np.array([x, y]), window.compute_matrix(128))
    assert centroid == pytest.approx((blob.x, blob.y), abs=0.03 * size / 128)
