"""Conversions between channel counts, and between uint8 and float32."""

import cv2
import numpy as np


def to_rgb(pixels: np.ndarray) -> np.ndarray:
    """Return H×W×3 pixels, from H×W, H×W×1 or H×W×3."""
    return pixels if pixels.shape[2:] == (3,) else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


def to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Convert floats in 0..1 to uint8, clipping any values outside that range."""
    return np.asarray(np.rint(pixels.clip(0, 1) * 255), np.uint8)


def to_float32(pixels: np.ndarray) -> np.ndarray:
    """Convert uint8 to float32 in 0..1. Floats are returned unchanged."""
    return pixels / np.float32(255) if pixels.dtype == np.uint8 else pixels
