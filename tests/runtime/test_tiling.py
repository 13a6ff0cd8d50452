import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from foveal.runtime.tiling import Tiling, compute_spans, map_tiles


@st.composite
def draw_tiling(draw):
    multiple = draw(st.sampled_from([1, 2, 8]))
    halo = multiple * draw(st.integers(0, 3))
    max_size = 2 * halo + multiple * draw(st.integers(2, 12))
    return Tiling("exact", halo, multiple, 2 * multiple, max_size)


@given(st.integers(1, 900), draw_tiling())
def test_spans_cover_once_with_equal_aligned_windows(length, tiling):
    spans = compute_spans(length, tiling)
    assert [i for span in spans for i in range(span.valid.start, span.valid.stop)] == [
        *range(length)
    ]
    (size,) = {span.window.stop - span.window.start for span in spans}
    assert tiling.min_size <= size <= tiling.max_size
    assert size % tiling.multiple == 0
    assert all(
        span.window.start >= 0 and span.window.start % tiling.multiple == 0 for span in spans
    )


@given(st.integers(1, 90), st.integers(1, 90), draw_tiling())
def test_tiled_equals_untiled_for_a_filter_as_wide_as_the_halo(height, width, tiling):
    def blur_tile(tile):
        window = (2 * tiling.halo + 1,) * 2
        return cv2.blur(tile, window, borderType=cv2.BORDER_CONSTANT).reshape(tile.shape)

    pixels = np.random.default_rng(height).random((height, width, 3))
    tiled = np.empty_like(pixels)
    untiled = np.empty_like(pixels)
    map_tiles(blur_tile, pixels, tiling, tiled)
    map_tiles(blur_tile, pixels, Tiling(**vars(tiling) | {"mode": "whole"}), untiled)
    np.testing.assert_allclose(tiled, untiled, atol=1e-9)
    map_tiles(blur_tile, pixels, tiling, pixels)
    np.testing.assert_array_equal(pixels, tiled)
