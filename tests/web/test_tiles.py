import cv2
import numpy as np
import pytest
from support import get_photo

from foveal.task_api.web_adapter import WindowedImage
from foveal.web.tiles import TILE_SIZE, render_crop, render_tile

PIXELS = cv2.resize(get_photo(), (2200, 1304), interpolation=cv2.INTER_CUBIC)


def assemble_level(image, level):
    span = TILE_SIZE * 2**level
    rows, columns = (range(-(-length // span)) for length in image.shape[:2])
    return np.vstack([np.hstack([render_tile(image, level, x, y) for x in columns]) for y in rows])


@pytest.mark.parametrize("level", range(4))
@pytest.mark.parametrize("overview_factor", [1, 8])
def test_render_tile_covers_the_downsampled_image(level, overview_factor):
    def downsample(factor):
        return cv2.resize(PIXELS, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)

    image = WindowedImage(PIXELS.shape, PIXELS.__getitem__, downsample(overview_factor))
    np.testing.assert_allclose(
        assemble_level(image, level).astype(int), downsample(2**level), atol=level
    )


def test_render_tile_reads_only_tile_sized_windows():
    window_sizes = []

    def read_window(window):
        window_sizes.append(max(PIXELS[window].shape[:2]))
        return PIXELS[window]

    render_tile(WindowedImage(PIXELS.shape, read_window, PIXELS[::8, ::8]), 2, 0, 0)
    assert max(window_sizes) == TILE_SIZE


def test_render_crop_pads_past_the_edge():
    crop = render_crop(WindowedImage.from_array(PIXELS), -4, -2, 10)
    np.testing.assert_array_equal(crop, np.pad(PIXELS[:8, :6], [(2, 0), (4, 0), (0, 0)]))
