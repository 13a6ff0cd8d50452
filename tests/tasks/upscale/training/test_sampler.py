from typing import get_args

import numpy as np
import pytest
from support import compute_psnr, save_image
from support.samples.upscale import write_data

from foveal.tasks.upscale.config import Config
from foveal.tasks.upscale.data.degradations import DegradationType
from foveal.tasks.upscale.data.resampling import downsample_bicubic
from foveal.tasks.upscale.training.sampler import Sampler, Settings, Stage


def test_sampler_excludes_low_resolution_copies_and_validation_directories(tmp_path):
    write_data(tmp_path / "hr")
    save_image(tmp_path / "lr_x2/0.png")
    save_image(tmp_path / "val/0.png")
    assert Sampler([tmp_path], Settings(), Config()).sources[0]["examples"] == 4


@pytest.mark.parametrize("degradation_type", get_args(DegradationType.__value__))
def test_sample_batch_aligns_inputs_with_targets(degradation_type, tmp_path):
    settings = Settings([Stage(patch=24, kinds={degradation_type: 1})])
    sampler = Sampler([write_data(tmp_path)], settings, Config(scales=[3], controller=False))
    batch = sampler.sample_batch(np.random.default_rng(0), 8, 0)
    inputs = batch["low"][..., :3]
    expected = np.stack([downsample_bicubic(high, 3) for high in batch["high3"]])
    for axis in (1, 2):
        assert compute_psnr(inputs, expected, white=1) > compute_psnr(
            inputs, np.roll(expected, 1, axis), white=1
        )
