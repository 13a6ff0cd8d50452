"""Finding and reading the high-resolution images that training and evaluation downsample."""

import re
from pathlib import Path

import numpy as np

from foveal.datasets.discovery import list_images
from foveal.imaging.normalization import Normalization
from foveal.io.images.read_write import load_image

_LOW_RESOLUTION_DIRECTORY = re.compile(r"(^|[_ -])lr([_ -]|bic|x\d|$)", re.I)


def find_targets(directory: Path) -> list[Path]:
    """Return the images, except a benchmark's copies in `lr_x4`, `train_LR_bicubic` and such."""
    return [
        path
        for path in list_images(directory)
        if not any(map(_LOW_RESOLUTION_DIRECTORY.search, path.relative_to(directory).parent.parts))
    ]


def read_target(path: Path) -> tuple[np.ndarray, bool]:
    """Return H×W×1 or H×W×3 uint8, and whether the file's compression is lossy."""
    image = load_image(path)
    pixels = image.pages[0].color_channels
    return np.ascontiguousarray(Normalization.from_pixels(pixels).to_uint8(pixels)), image.lossy


def get_subject(path: Path) -> str:
    return path.stem.lower()
