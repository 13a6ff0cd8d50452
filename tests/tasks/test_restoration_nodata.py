"""Declared nodata stays nodata, and its value affects no valid pixel."""

import numpy as np
import pytest
import tifffile
from support import add_noise, get_photo

import foveal

PIXELS = add_noise(get_photo(64, 80))[..., 1].astype(np.int16) + 1000
IS_NODATA = np.add(*np.indices(PIXELS.shape)) < 40
FUNCTIONS = {"denoise": (foveal.denoise, 1), "upscale": (foveal.upscale, 4)}


@pytest.mark.parametrize("task_name", FUNCTIONS)
def test_result_is_independent_of_nodata_value(task_name, tmp_path):
    restore_image, scale = FUNCTIONS[task_name]
    expected_mask = IS_NODATA.repeat(scale, 0).repeat(scale, 1)
    expected = restore_image(np.ma.MaskedArray(PIXELS, IS_NODATA))
    np.testing.assert_array_equal(expected.mask, expected_mask)
    assert expected.mean() == pytest.approx(PIXELS[~IS_NODATA].mean(), abs=1)
    for nodata in (0, -9999):
        path = tmp_path / f"{nodata}.tif"
        tags = [(42113, "s", 0, str(nodata))]
        tifffile.imwrite(path, np.where(IS_NODATA, nodata, PIXELS), extratags=tags)
        np.testing.assert_array_equal(restore_image(path), expected.filled(nodata))


def test_denoise_keeps_the_mask_of_each_frame():
    stack = np.ma.MaskedArray([PIXELS, PIXELS], [IS_NODATA, IS_NODATA[::-1]])
    np.testing.assert_array_equal(foveal.denoise(stack, axes="TYX").mask, stack.mask)
