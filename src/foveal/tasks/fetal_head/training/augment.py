"""Photometric augmentation and burnt-in graphics. Images are square float32, from 0 to 1."""

from collections.abc import Sequence
from string import ascii_letters, digits

import cv2
import numpy as np
from numpy.random import Generator

from foveal.datasets.degradations import add_gaussian_noise, apply_gaussian_blur, sample_log_uniform
from foveal.datasets.sampling import sample_smooth_noise
from foveal.tasks.fetal_head.inference.ellipse import Ellipse

_CHARACTERS = np.array(list(ascii_letters + digits + "    .:/"))


def apply_paper_jitter(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Change the contrast and the brightness by up to 20%, as the paper does."""
    mean = float(pixels.mean())
    adjusted: np.ndarray = (pixels - mean) * rng.uniform(0.8, 1.2) + mean
    adjusted *= rng.uniform(0.8, 1.2)
    return adjusted.clip(0, 1)


def simulate_scanner(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Randomize the sharpness, speckle, gain, acoustic shadows, gamma and noise."""
    size = len(pixels)
    if rng.random() < 0.3:
        pixels = apply_gaussian_blur(pixels, rng.uniform(0.4, 1.3))
    if rng.random() < 0.25:
        detail = pixels - apply_gaussian_blur(pixels, rng.uniform(0.8, 3))
        pixels = pixels + rng.uniform(0.3, 1.5) * detail
    if rng.random() < 0.35:
        speckle_grid = (int(size * rng.uniform(0.5, 1)), int(size * rng.uniform(0.25, 0.8)))
        pixels = pixels * sample_gain_map(rng, size, speckle_grid, rng.uniform(0.04, 0.25))
    if rng.random() < 0.6:  # time gain compensation and lateral gain
        gain_grid = rng.integers(2, 5, 2).tolist()
        pixels = pixels * sample_gain_map(rng, size, gain_grid, rng.uniform(0.05, 0.35))
    if rng.random() < 0.25:
        pixels = pixels * _sample_shadow(rng, size)
    gain = sample_log_uniform(rng, 0.9, 1.6) / max(float(pixels.max()), 1e-3)
    pixels = (pixels * gain).clip(0, 1) ** sample_log_uniform(rng, 0.6, 1.9)
    if rng.random() < 0.15:
        pixels = add_gaussian_noise(pixels, rng, rng.uniform(0, 0.04))
    return pixels.clip(0, 1)


def add_burnt_in_graphics(pixels: np.ndarray, rng: Generator, skull: Ellipse | None) -> np.ndarray:
    """Add panels, text and calipers, which may be brighter than the scan."""
    size = len(pixels)
    screen = cv2.convertScaleAbs(pixels, alpha=min(rng.uniform(110, 340), 255))
    for _ in range(rng.integers(3)):
        panel_height = rng.integers(2, size // 10)
        panel_value = rng.integers(256) if rng.random() < 0.3 else 40
        rotated = np.rot90(screen, int(rng.integers(4)))
        rotated[:panel_height, rng.integers(size // 2) :] = panel_value
    canvas = np.zeros((2 * size, 2 * size), np.uint8)
    for _ in range(rng.integers(8)):
        text = "".join(rng.choice(_CHARACTERS, rng.integers(2, 14)))
        origin = (2 * size * rng.beta(0.4, 0.4, 2) - (30, 0)).astype(int).tolist()
        cv2.putText(canvas, text, origin, cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(0.3, 0.6), 255)
    if rng.random() < 0.7:
        _draw_calipers(canvas, (skull or sample_ellipse(rng, size)).apply_scale(2, 2), rng)
    alpha = cv2.resize(canvas, (size, size), interpolation=cv2.INTER_AREA) / np.float32(255)
    intensity = 1.0 if rng.random() < 0.4 else rng.uniform(0.5, 1)
    composite: np.ndarray = screen / np.float32(255) * (1 - alpha) + intensity * alpha
    return composite


def sample_ellipse(rng: Generator, size: int) -> Ellipse:
    major = size * rng.uniform(0.3, 0.85)
    x, y = rng.normal(size / 2, size / 14, 2).tolist()
    return Ellipse(x, y, major, major * rng.uniform(0.72, 1), rng.normal(0, 30))


def sample_gain_map(
    rng: Generator, size: int, grid_shape: int | Sequence[int], log_std: float
) -> np.ndarray:
    """Return smooth log-normal gains around 1."""
    return np.asarray(np.exp(log_std * sample_smooth_noise(rng, size, grid_shape)))


def _draw_calipers(canvas: np.ndarray, skull: Ellipse, rng: Generator) -> None:
    """Draw an ellipse, axes and markers at an offset from `skull`, so that they mislead."""
    scale = rng.uniform(0.86, 1.18) if rng.random() < 0.8 else 1.0
    major, minor = (scale * rng.normal(1, 0.03, 2) * (skull.major, skull.minor)).tolist()
    x, y = rng.normal((skull.x, skull.y), 0.02 * skull.minor).tolist()
    ellipse = Ellipse(x, y, major, minor, rng.normal(skull.angle, 6))
    point_count = 8 * int(sample_log_uniform(rng, 4, 30))
    points = ellipse.sample_outline(point_count).round().astype(np.int32)
    thickness = int(rng.choice([1, 2, 3, 4, 5], p=[0.25, 0.3, 0.2, 0.15, 0.1]))
    style = rng.choice(["dotted", "dashed", "solid", "none"], p=[0.45, 0.2, 0.25, 0.1])
    if style == "dotted":
        _draw_dots(canvas, points, thickness + 1)
    elif style == "dashed":
        cv2.polylines(canvas, list(points.reshape(-1, 2, 2)), False, 255, thickness)
    elif style == "solid":
        cv2.polylines(canvas, [points], True, 255, thickness)
    endpoints = points[:: point_count // 4]
    for start, end in (endpoints[::2].tolist(), endpoints[1::2].tolist()):
        if rng.random() < 0.6:
            marker = cv2.MARKER_CROSS if rng.random() < 0.7 else cv2.MARKER_TILTED_CROSS
            for endpoint in (start, end):
                marker_size = int(rng.integers(7, 18))
                cv2.drawMarker(canvas, endpoint, 255, marker, marker_size, thickness // 3 + 1)
        if rng.random() < 0.25:
            _draw_dots(canvas, np.linspace(start, end, rng.integers(15, 60)).astype(np.int32), 2)


def _draw_dots(canvas: np.ndarray, points: np.ndarray, diameter: int) -> None:
    cv2.polylines(canvas, list(np.repeat(points[:, None], 2, 1)), False, 255, diameter)


def _sample_shadow(rng: Generator, size: int) -> np.ndarray:
    """Return the gain map of an acoustic shadow, which widens away from the probe."""
    y, x = (axis.astype(np.float32) / size for axis in np.ogrid[:size, :size])
    bearing = (x - 0.5) / (y + rng.uniform(0.4, 2)) - rng.uniform(-0.4, 0.4)
    lateral_profile = np.exp(-np.square(np.square(bearing / sample_log_uniform(rng, 0.02, 0.2))))
    depth_profile = (10 * (y - rng.uniform(0, 0.6))).clip(0, 1)
    gains: np.ndarray = 1 - rng.uniform(0.4, 0.95) * lateral_profile * depth_profile
    return gains
