import numpy as np
import pytest
from support import get_photo, load_pixels

from foveal.tasks.upscale.data.conditions import CONDITIONS
from foveal.tasks.upscale.data.resampling import crop_to_multiple, downsample_bicubic
from foveal.tasks.upscale.evaluation.baselines import upsample_bicubic
from foveal.tasks.upscale.evaluation.metrics import compute_luma_psnr

downsample = CONDITIONS["bicubic"]


def load_set5(real_data, name):
    return [load_pixels(path) for path in sorted((real_data / "photos/eval/set5" / name).iterdir())]


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_downsample_bicubic_matches_matlab(scale):
    high = get_photo(96, 120)
    low = 255 * downsample_bicubic(high / np.float32(255), scale).clip(0, 1)
    assert np.abs(low - downsample(high, scale)).mean() < 0.4


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_resize_like_matlab_reproduces_set5_inputs(real_data, scale):
    pairs = zip(load_set5(real_data, "hr"), load_set5(real_data, f"lr_x{scale}"), strict=True)
    for high, expected in pairs:
        np.testing.assert_array_equal(downsample(crop_to_multiple(high, scale), scale), expected)


def test_upsample_bicubic_reproduces_published_psnr(real_data):
    targets = [crop_to_multiple(high, 4) for high in load_set5(real_data, "hr")]
    scores = [
        compute_luma_psnr(upsample_bicubic(downsample(high, 4), 4), high, 4) for high in targets
    ]
    assert np.mean(scores) == pytest.approx(28.42, abs=0.015)
