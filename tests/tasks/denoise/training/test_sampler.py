from typing import get_args

import numpy as np
import pytest
from support.samples.denoise import write_data

from foveal.tasks.denoise.training.sampler import NoiseType, Sampler, Settings, Stage


@pytest.mark.parametrize("noise_type", sorted({*get_args(NoiseType.__value__)} - {"real", "clean"}))
def test_sample_batch_adds_nearly_unbiased_noise(noise_type, tmp_path):
    sampler = Sampler([write_data(tmp_path)], Settings([Stage(patch=48, noise={noise_type: 1})]))
    batch = sampler.sample_batch(np.random.default_rng(0), 32, 0)
    noise = batch["noisy"] - batch["clean"]
    assert (noise.shape, noise.dtype) == ((32, 48, 48, 3), np.float32)
    assert noise.std() > 0.01
    assert abs(noise.mean()) < 0.1 * noise.std()
