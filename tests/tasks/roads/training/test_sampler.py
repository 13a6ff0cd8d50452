import numpy as np
import pytest
from support import save_image
from support.samples.roads import get_village, write_data

from foveal.errors import InputError
from foveal.tasks.roads.config import Config
from foveal.tasks.roads.training.sampler import Sampler, Settings


@pytest.fixture
def sample_batch(tmp_path):
    """Samples from images that are bright exactly on their roads."""
    for seed in range(3):
        mask = get_village(256, seed)[1]
        save_image(tmp_path / f"flat/{seed}_sat.png", np.where(mask, 200, 60).astype(np.uint8))
        save_image(tmp_path / f"flat/{seed}_mask.png", mask)

    def sample(**settings):
        sampler = Sampler([tmp_path], Settings(**settings), Config(resolution=1.0, window=64))
        return sampler.sample_batch(np.random.default_rng(0), 8, 0)

    return sample


def test_sample_batch_aligns_masks_with_pixels(sample_batch):
    batch = sample_batch(zoom=1.3)
    assert np.corrcoef(batch["pixels"][..., 0].ravel(), batch["masks"].ravel())[0, 1] > 0.9
    assert batch["weights"].all()


def test_sample_batch_occludes_labeled_roads(sample_batch):
    batch = sample_batch(occlusion_probability=1)
    road_pixels = batch["pixels"][..., :1][batch["masks"] == 255]
    assert 0.02 < np.mean(road_pixels < 128) < 0.5


def test_sample_batch_ignores_the_margin_of_centerline_masks(sample_batch):
    batch = sample_batch(centerline_sets=["flat"])
    assert batch["weights"][batch["masks"] > 127].all()
    assert 0.02 < np.mean(batch["weights"] == 0) < 0.5


def test_sampler_errors_name_the_file(tmp_path):
    save_image(write_data(tmp_path) / "masks/1.png", np.zeros((9, 8), np.uint8))
    with pytest.raises(InputError, match=r"1\.png: the mask is 8×9, but its image is 256×256"):
        Sampler([tmp_path], Settings(), Config())
    (tmp_path / "masks/1.png").unlink()
    with pytest.raises(InputError, match=r"1\.png has no mask"):
        Sampler([tmp_path], Settings(), Config())
