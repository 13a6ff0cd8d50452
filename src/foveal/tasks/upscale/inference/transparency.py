"""Upscaling an image with alpha, without halos."""

import cv2
import numpy as np

from foveal.imaging.fill import fill_from_nearest

_NEIGHBORHOOD = np.ones((3, 3), np.uint8)


def fill_transparent_colors(colors: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Give each fully transparent pixel the nearest visible color, so that it affects no edge."""
    is_visible = alpha[..., None] > 0
    return fill_from_nearest(colors, is_visible) if is_visible.any() else colors


def clip_alpha_ringing(upscaled: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Clip `upscaled` to the local range of `alpha`, so that uniform regions stay exact."""
    scale = len(upscaled) // len(alpha)
    values = alpha.astype(np.result_type(alpha, np.float32))
    low = cv2.erode(values, _NEIGHBORHOOD).astype(alpha.dtype)[:, None, :, None]
    high = cv2.dilate(values, _NEIGHBORHOOD).astype(alpha.dtype)[:, None, :, None]
    blocks = upscaled.reshape(len(alpha), scale, -1, scale)
    return np.reshape(blocks.clip(low, high), upscaled.shape)
