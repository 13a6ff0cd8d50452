"""The network's input features, and the interpolation that its output corrects."""

import cv2
import numpy as np

from foveal.tasks.upscale.inference.jpeg_grid import BLOCK_SIZE, JpegGrid

# RGB; its x and y finite differences; the JPEG step, and its products with x and y in the block.
FEATURE_COUNT = 12
DIFFERENCE_GAIN = 8.0  # gives finite differences about unit variance


def compute_features(pixels: np.ndarray, grid: JpegGrid) -> np.ndarray:
    """Return H×W×12 features for H×W×3 pixels.

    The differences are computed here in float32, because bfloat16 would band smooth gradients.
    """
    padded = cv2.copyMakeBorder(pixels, 0, 1, 0, 1, cv2.BORDER_REPLICATE)
    differences = (
        cv2.addWeighted(shifted, DIFFERENCE_GAIN, pixels, -DIFFERENCE_GAIN, 0)
        for shifted in (padded[:-1, 1:], padded[1:, :-1])
    )
    positions = np.linspace(-1, 1, BLOCK_SIZE)
    x = np.roll(positions, -grid.left)
    y = np.roll(positions, -grid.top)[:, None]
    block = np.dstack(np.broadcast_arrays(1, x, y)) * grid.step * DIFFERENCE_GAIN / 255
    height, width = pixels.shape[:2]
    repeats = (height // BLOCK_SIZE + 1, width // BLOCK_SIZE + 1, 1)
    grid_features = np.tile(block.astype(np.float32), repeats)[:height, :width]
    return cv2.merge([pixels, *differences, grid_features])


def upsample_bilinear(pixels: np.ndarray, scale: int) -> np.ndarray:
    """Return the base image. Bilinear interpolation reproduces linear gradients exactly."""
    return np.atleast_3d(cv2.resize(pixels, None, fx=scale, fy=scale))
