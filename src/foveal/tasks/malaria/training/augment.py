"""Photometric augmentation: other stains, optics, apertures and burnt-in text."""

import cv2
import numpy as np
from numpy.random import Generator

from foveal.datasets.degradations import (
    add_gaussian_noise,
    apply_gaussian_blur,
    apply_jpeg_compression,
    sample_log_uniform,
)
from foveal.tasks.malaria.data.scene import CENTER, INFECTED, IS_LABELLED, MASK, SIZE, Scene
from foveal.tasks.malaria.data.synthetic import sample_texture

_MIN_VISIBLE_FRACTION = 0.25  # of a cell that the network must detect
_BACKGROUND_LEVEL = 0.8  # in a simulated file
_CHARACTERS = list("0123456789 .:-/umxSlideABCPOGabgpt")
# Sample points in a cell of unit size, for measuring its visible fraction.
_CELL_SAMPLE_POINTS = np.array(
    [
        (radius * np.cos(angle), radius * np.sin(angle))
        for radius in (0.2, 0.35, 0.45)
        for angle in np.arange(12) * np.pi / 6 + radius * 9
    ]
)


def render_transmittance(scene: Scene, rng: Generator) -> np.ndarray:
    """Return the scene's transmittance under a random stain and illumination."""
    density = scene.density
    if scene.cell_density is not None and rng.random() < 0.4:
        density = _apply_random_stain(density, scene.cell_density, rng)
    mixing = np.eye(3) + 0.09 * rng.standard_normal((3, 3))
    gains = np.exp(0.14 * rng.standard_normal((3, 1)) + rng.uniform(-0.4, 0.4))
    # The background color is estimated for a whole field, so it has a local error.
    shading = 0.06 * rng.standard_normal((2, 2, 1)) + 0.02 * rng.standard_normal((2, 2, 3))
    shading += rng.exponential(0.05) - 0.03 + 0.03 * rng.standard_normal(3)
    shading_map = cv2.resize(shading.astype(np.float32), density.shape[1::-1])
    return cv2.exp(cv2.transform(density, -mixing * gains) - shading_map)


def apply_sharpening(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    amount = rng.uniform(0.3, 1.2)
    blurred = apply_gaussian_blur(pixels, sample_log_uniform(rng, 0.6, 2))
    return np.asarray(pixels + amount * (pixels - blurred))


def apply_camera_effects(pixels: np.ndarray, rng: Generator, blur_scale: float = 1) -> np.ndarray:
    """Apply a random selection of defocus, sharpening, noise and JPEG compression."""
    choice = rng.random()
    if choice < 0.22:
        pixels = apply_gaussian_blur(pixels, blur_scale * sample_log_uniform(rng, 0.4, 1.5))
    elif choice < 0.65:  # Resampling softens an image, and many cameras sharpen.
        pixels = apply_sharpening(pixels, rng)
    if rng.random() < 0.3:
        pixels = add_gaussian_noise(pixels, rng, sample_log_uniform(rng, 0.003, 0.025))
    if rng.random() < 0.25:
        quality = int(rng.integers(60, 96))
        pixels = apply_jpeg_compression(pixels * _BACKGROUND_LEVEL, rng, quality)
        pixels = pixels / _BACKGROUND_LEVEL
    return pixels


def add_burnt_in_text(pixels: np.ndarray, rng: Generator, scale_factor: float) -> np.ndarray:
    """Add opaque text, and sometimes a scale bar, in white, black or a saturated color."""
    size = len(pixels)
    mask = np.zeros(pixels.shape[:2], np.uint8)
    x, y = rng.integers([-size // 2, size // 8], [size // 2, size]).tolist()
    text = "".join(rng.choice(_CHARACTERS, rng.integers(3, 14)))
    font_scale = scale_factor * sample_log_uniform(rng, 0.35, 1.6)
    thickness = max(round(font_scale * rng.uniform(0.8, 3)), 1)
    cv2.putText(mask, text, (x, y), int(rng.integers(5)), font_scale, 255, thickness, cv2.LINE_AA)
    if rng.random() < 0.4:
        corner = (x + int(rng.integers(size // 3, size)), y + 5 + int(rng.integers(1, 10)))
        cv2.rectangle(mask, (x, y + 5), corner, 255, -1)
    colors = (np.ones(3), np.zeros(3), rng.integers(2, size=3))
    color = colors[rng.choice(3, p=[0.45, 0.3, 0.25])] * rng.uniform(1, 1.7)
    opacity = mask[..., None] / np.float32(255)
    return np.asarray(pixels + opacity * (color.astype(np.float32) - pixels))


def sample_aperture(size: int, rng: Generator, max_hidden: float = 0.4) -> np.ndarray:
    """Return a visibility mask from 0 to 1: an image's border, or part of a round field stop."""
    if rng.random() < 0.55:
        visible_mask = np.zeros((size, size), np.float32)
        max_margin = int(size * max_hidden / 1.2)
        start, end = (rng.integers(8, max_margin, 2) * (rng.random(2) < 0.4) for _ in range(2))
        visible_mask[start[0] : size - end[0], start[1] : size - end[1]] = 1
        return visible_mask
    radius = size * sample_log_uniform(rng, 0.9, 4)
    angle = rng.uniform(0, 2 * np.pi)
    distance = radius - size * rng.uniform(0.5 - max_hidden, 0.45)
    x, y = size / 2 + distance * np.array([np.cos(angle), np.sin(angle)])
    positions = np.arange(size, dtype=np.float32)
    depth = radius - np.hypot(positions - np.float32(x), positions[:, None] - np.float32(y))
    return np.asarray((0.5 + depth / sample_log_uniform(rng, 1, 8)).clip(0, 1), np.float32)


def apply_aperture(pixels: np.ndarray, visible_mask: np.ndarray, rng: Generator) -> np.ndarray:
    """Fill the hidden area, usually with black, and sometimes add an eyepiece's color fringe."""
    fill_level = np.float32(rng.uniform(0, 0.06) * (rng.random() < 0.3))
    if rng.random() < 0.15:  # a document's page, or a viewer's window
        fill_level = np.float32(rng.uniform(0.1, 1.6))
    if not visible_mask.all():
        pixels = (pixels - fill_level) * visible_mask[..., None] + fill_level
        if rng.random() < 0.4:
            blurred = apply_gaussian_blur(visible_mask, rng.uniform(0.7, 3))
            tint = rng.uniform([-0.35, -0.25, -0.1], [0.1, 0.1, 0.35]).astype(np.float32)
            pixels += (4 * blurred * (1 - blurred))[..., None] * tint
    return np.asarray(np.maximum(pixels, 0))


def remove_hidden_labels(scene: Scene, visible_mask: np.ndarray) -> None:
    """Remove the labels of cells that `visible_mask` or the scene's border mostly hides."""
    size = len(visible_mask)
    cells = scene.cells
    points = (cells[:, None, CENTER] + cells[:, None, SIZE] * _CELL_SAMPLE_POINTS).astype(int)
    is_inside = ((points >= 0) & (points < size)).all(2)
    visible_fractions = (is_inside * visible_mask[(*points.clip(0, size - 1).T[::-1],)].T).mean(1)
    # The parasite of a partly visible cell may be hidden.
    cells[(visible_fractions < 0.9) & (cells[:, INFECTED] == 1), INFECTED] = np.nan
    is_centered = ((cells[:, CENTER] >= 0) & (cells[:, CENTER] < size)).all(1)
    keep_mask = (visible_fractions >= _MIN_VISIBLE_FRACTION) & is_centered
    is_labelled = np.ascontiguousarray(scene.maps[..., IS_LABELLED])
    for x, y, width, height in cells[~keep_mask & (visible_fractions > 0), :4].tolist():
        cv2.ellipse(is_labelled, ((x, y), (width, height), 0), 0, -1)
    scene.maps[..., IS_LABELLED] = is_labelled
    scene.maps[..., MASK] *= visible_mask
    scene.cells = cells[keep_mask]


def _apply_random_stain(
    density: np.ndarray, cell_density: np.ndarray, rng: Generator
) -> np.ndarray:
    """Give red cells a random optical density, from pale pink to nearly opaque blue.

    Part of the change scales all absorption, as a longer staining time does. The rest is added to
    the red cells alone, as a change of the buffer's pH does.
    """
    size = len(density)
    if rng.random() < 0.3:  # crenation
        grain_size = size / rng.uniform(18, 30)
        amplitude = np.float32(grain_size * rng.uniform(0.08, 0.22))
        rows, columns = np.indices((size, size), np.float32)
        columns += amplitude * sample_texture(rng, size, grain_size)
        rows += amplitude * sample_texture(rng, size, grain_size)
        density = cv2.remap(density, columns, rows, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    source = np.maximum(cell_density, [0.04, 0.1, 0.04])
    target = sample_log_uniform(rng, 0.25, 2.1) * rng.uniform([0.2, 1, 0.3], [1.2, 1, 1.05])
    ratios = target / source
    gains = (ratios[1] * (ratios / ratios[1]) ** rng.uniform(0, 0.6)) ** rng.uniform(0.35, 1)
    gains = gains.clip(0.5, 4)
    coverage = (density[..., 1] / np.float32(source[1]) * 1.15 - 0.15).clip(0, rng.uniform(1, 1.3))
    if rng.random() < 0.5:  # uneven uptake within a cell
        amount = rng.uniform(0.05, 0.22)
        coverage *= 1 + amount * sample_texture(rng, size, size / rng.uniform(4, 9))
    matrix = np.column_stack([np.diag(gains), target - gains * source])
    return cv2.transform(cv2.merge([density, coverage]), matrix)
