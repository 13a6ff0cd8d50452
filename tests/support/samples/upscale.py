import numpy as np

from foveal.tasks.upscale.inference.jpeg_grid import JpegGrid
from foveal.tasks.upscale.inference.preprocess import compute_features
from support import get_photo, save_image
from support.samples.denoise import write_data

__all__ = ["write_data"]

SHORT_RECIPE = """
max_steps = 20
batch_size = 3
adam_rate = 1e-3
ema = 0
network = { groups = 1, width = 16, blocks = 1, edge_widths = [8, 8] }
data.stages = [{ patch = 16, kinds = { clean = 3, jpeg = 1 }, artefact_weight = 0.1 }]
"""


def write_input(directory):
    return save_image(directory / "photo.png", get_photo(50, 61))


def make_tile(card):
    return compute_features(get_photo(192, 256) / np.float32(255), JpegGrid(4))
