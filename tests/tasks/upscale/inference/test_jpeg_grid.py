import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import get_photo

from foveal.tasks.upscale.data.conditions import CONDITIONS
from foveal.tasks.upscale.inference.jpeg_grid import JpegGrid


@given(quality=st.integers(15, 80), rotation_count=st.integers(0, 3))
def test_from_pixels_finds_grid_of_rotated_jpeg(quality, rotation_count):
    _, encoded = cv2.imencode(".jpg", get_photo(203, 262), [cv2.IMWRITE_JPEG_QUALITY, quality])
    decoded = cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)
    grid = JpegGrid.from_pixels(np.rot90(decoded, rotation_count))
    assert (grid.top, grid.left) == [(0, 0), (2, 0), (5, 2), (0, 5)][rotation_count]
    assert grid.step == pytest.approx(JpegGrid.from_quality(quality, 0, 0).step, abs=0.8)


def test_from_pixels_finds_no_grid_in_uncompressed_images():
    stripes = np.tile(np.uint8([0, 0, 0, 255, 255, 9, 9, 9]), (64, 8))[..., None]
    assert JpegGrid.from_pixels(CONDITIONS["bicubic"](get_photo(400, 380), 2)) == JpegGrid()
    assert JpegGrid.from_pixels(stripes) == JpegGrid()
