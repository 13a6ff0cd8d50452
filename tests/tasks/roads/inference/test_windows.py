import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveal.tasks.roads.inference.windows import ResampledImage, iter_blocks, read_full, read_points

SHAPES = st.tuples(st.integers(1, 70), st.integers(1, 70))


@given(SHAPES, SHAPES, st.integers(3, 30))
def test_resampled_image_has_no_seams(source_shape, shape, block_size):
    image = ResampledImage(np.random.default_rng(0).integers(0, 256, source_shape, np.uint8), shape)
    assembled = np.zeros(shape, int)
    for window in iter_blocks(shape, block_size):
        assembled[window] = image[window]
    assert np.abs(assembled - read_full(image)).max() <= 1


@pytest.mark.parametrize("size", [30, 45, 60, 86, 120, 300])
def test_resampled_image_preserves_the_centroid(size):
    disk = cv2.circle(np.zeros((120, 120), np.uint8), (40, 70), 12, 255, -1)
    moments = cv2.moments(
        read_full(ResampledImage(cv2.GaussianBlur(disk, (0, 0), 4), (size, size)))
    )
    centroid = (np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5) * 120 / size
    np.testing.assert_allclose(centroid, (40.5, 70.5), atol=0.05)


def test_read_points_matches_array_indexing():
    rng = np.random.default_rng(0)
    image = rng.integers(0, 256, (1500, 2100), np.uint8)
    points = rng.uniform(0, 1500, (99, 2))
    columns, rows = points.astype(int).T
    np.testing.assert_array_equal(read_points(image, points), image[rows, columns])
