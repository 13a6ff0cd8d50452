"""Downsampling, cropping and padding."""

import cv2
import numpy as np

_MAX_AREA_RATIO = 4  # source pixels per output pixel, along an axis, that are worth averaging


def resize_to_fit(pixels: np.ndarray, max_size: int) -> np.ndarray:
    """Return `pixels` downsampled, if necessary, to at most `max_size` along each axis."""
    if (scale_factor := max_size / max(pixels.shape[:2])) >= 1:
        return pixels
    size = compute_scaled_size(pixels, scale_factor)
    if scale_factor * _MAX_AREA_RATIO < 1:  # INTER_AREA is many times faster at a factor of 0.5
        pixels = cv2.resize(pixels, [_MAX_AREA_RATIO * length for length in size])
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def compute_scaled_size(pixels: np.ndarray, scale_factor: float) -> list[int]:
    """Return the width and height of the scaled image, in the order that OpenCV takes."""
    return [max(round(length * scale_factor), 1) for length in pixels.shape[1::-1]]


def center_crop(pixels: np.ndarray, size: int) -> np.ndarray:
    top, left = (max(length - size, 0) // 2 for length in pixels.shape[:2])
    return pixels[top : top + size, left : left + size]


def pad_to_size(pixels: np.ndarray, size: int) -> np.ndarray:
    """Mirror H×W×C pixels at the bottom and right, up to at least `size` along each axis."""
    padding = [(0, max(size - length, 0)) for length in pixels.shape[:2]]
    return np.pad(pixels, [*padding, (0, 0)], mode="symmetric")
