import numpy as np
from skimage import data

from support import add_noise, get_photo, save_image

SHORT_RECIPE = "max_steps = 30\nbatch_size = 4"


def write_input(directory):
    return save_image(directory / "photo.png", add_noise(get_photo(200, 232)))


def write_data(directory):
    images = (data.astronaut(), data.coffee(), data.chelsea(), data.camera())
    for index, image in enumerate(images):
        save_image(directory / f"{index}.png", image[60:200, 150:310])
    return directory


def make_tile(card):
    return add_noise(get_photo(192, 256)) / np.float32(255)


def render_beads(count, size=192, sigma=1.5):
    """Return a square grid of `count` spots with peak 1, and a mask of apertures around them."""
    spacing = size / np.sqrt(count)
    offsets = (np.arange(size) + 0.3) % spacing - spacing / 2
    distances = np.hypot(offsets, offsets[:, None])
    return np.exp(-0.5 * (distances / sigma) ** 2), distances < 3.5 * sigma
