"""Synthetic and composited training images, as square float32 from 0 to 1."""

import cv2
import numpy as np
from numpy.random import Generator

from foveal.datasets.degradations import add_speckle_noise, apply_gaussian_blur, sample_log_uniform
from foveal.tasks.fetal_head.inference.ellipse import Ellipse
from foveal.tasks.fetal_head.training.augment import sample_ellipse, sample_gain_map


def render_organ(tissue: np.ndarray, rng: Generator) -> np.ndarray:
    """Return `tissue` as a sector scan with anechoic cavities, like a heart or a bladder."""
    size = len(tissue)
    y, x = (axis.astype(np.float32) / size for axis in np.mgrid[:size, :size])
    x -= rng.normal(0.5, 0.04)
    y -= rng.uniform(-0.3, 0.2)
    bearing = np.arctan2(x, y) / rng.uniform(0.45, 0.8)
    depth = np.hypot(x, y) / (y.max() * rng.uniform(0.75, 1.1))
    map_x = size * (0.5 + 0.4 * bearing)
    map_y = size * (0.1 + 0.8 * depth)
    pixels = cv2.remap(tissue, map_x, map_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    cavities = np.zeros_like(pixels)
    for _ in range(rng.integers(5)):
        center_x, center_y = size * rng.uniform(0.3, 0.7, 2)
        major = size * rng.uniform(0.15, 0.6)
        minor = major * rng.uniform(0.35, 0.9)
        cavity = Ellipse(center_x, center_y, major, minor, rng.normal(90, 40))
        cavities[cavity.render_mask(size, size)] = rng.uniform(0.6, 1)
    cavities = apply_gaussian_blur(cavities, rng.uniform(1, 5))
    attenuation = (cavities * sample_gain_map(rng, size, 12, 0.3)).clip(0, 0.95)
    sector: np.ndarray = pixels * (1 - attenuation) * ((np.abs(bearing) < 1) & (depth < 1))
    return sector


def render_shapes(rng: Generator, size: int) -> np.ndarray:
    """Return an image that is no scan: noise, smooth noise or flat shapes."""
    pixels = sample_gain_map(rng, size, int(sample_log_uniform(rng, 2, size)), rng.uniform(0, 1))
    pixels *= rng.choice([0, 0.1, 0.5])
    for _ in range(rng.integers(4)):
        vertex_count = int(rng.choice([3, 4, 60]))
        polygon = sample_ellipse(rng, size).sample_outline(vertex_count).astype(np.int32)
        if rng.random() < 0.5:
            cv2.fillPoly(pixels, [polygon], rng.random())
        else:
            cv2.polylines(pixels, [polygon], True, rng.random(), int(rng.integers(1, 4)))
    return add_speckle_noise(pixels, rng, float(rng.choice([0, 0, 0.3]))).clip(0, 1)


def truncate_skull(frame: np.ndarray, skull: Ellipse, rng: Generator) -> np.ndarray:
    """Return a copy of `frame` that ends inside the skull, on one or two sides."""
    outline = skull.sample_outline(24)
    frame = frame.copy()
    for axis in rng.choice(2, rng.integers(1, 3)):
        minimum = outline[:, axis].min()
        maximum = outline[:, axis].max()
        inset = (maximum - minimum) * rng.uniform(-0.05, 0.22)
        lines = frame if axis else frame.T
        if rng.random() < 0.5:
            lines[: max(int(minimum + inset), 0)] = 0
        else:
            lines[max(int(maximum - inset), 0) :] = 0
    return frame


def sample_skull_alpha(skull: Ellipse, size: int, rng: Generator) -> np.ndarray:
    """Return a feathered mask that covers the skull and the scalp."""
    y, x = (axis.astype(np.float32) for axis in np.ogrid[:size, :size])
    relative_distance = skull.compute_distance(x, y) / skull.minor
    alpha: np.ndarray = (rng.uniform(0.15, 0.22) - relative_distance) / 0.1
    return alpha.clip(0, 1)


def blend_at_skull(
    foreground: np.ndarray, background: np.ndarray, skull: Ellipse, rng: Generator
) -> np.ndarray:
    """Blend `foreground` in at `skull`.

    Both positive and negative examples use this, so that a seam does not predict the view.
    """
    alpha = sample_skull_alpha(skull, len(foreground), rng)
    blended: np.ndarray = alpha * foreground + (1 - alpha) * background
    return blended
