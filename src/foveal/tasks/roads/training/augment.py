"""Augmentation of 8-bit RGB crops: other sensors and seasons, occlusions, and fill regions."""

from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from foveal.datasets.degradations import sample_log_uniform

_GRAYSCALE_PROBABILITY = 0.1
_CHANNEL_SWAP_PROBABILITY = 0.03  # blue for red, as when bands are unnamed
_MAX_RESOLUTION_M = 2.5
_NOISE_SIZE = 1024
_MAX_OCCLUDERS = 8
_OCCLUDER_RADIUS_M = (3.0, 13.0)
_FOLIAGE_RGB = np.array([52.0, 70.0, 46.0])
_SKYLIGHT_RGB = np.array([0.9, 1.0, 1.15])


def apply_photometric_jitter(crop: np.ndarray, resolution: float, rng: Generator) -> np.ndarray:
    """Return `crop` with random color, gamma, illumination, sharpness and noise."""
    size = crop.shape[1::-1]
    crop = cv2.transform(crop, _sample_color_matrix(rng))
    gamma_table = 255 * np.linspace(0, 1, 256) ** sample_log_uniform(rng, 0.7, 1.45) + 0.5
    crop = cv2.LUT(crop, gamma_table.astype(np.uint8))
    if rng.random() < 0.3:  # haze and cloud shadows; a gain of 128 changes nothing
        gain = rng.integers(90, 160, (4, 4, 1), np.uint8).repeat(3, 2)
        crop = cv2.multiply(crop, cv2.resize(gain, size), scale=1 / 128)
    choice = rng.random()
    if choice < 0.12:
        factor = resolution / sample_log_uniform(
            rng, resolution, max(_MAX_RESOLUTION_M, resolution)
        )
        small = cv2.resize(crop, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
        crop = cv2.resize(small, size)
    elif choice < 0.5:
        amount = rng.uniform(0, 1.2)
        crop = cv2.addWeighted(crop, 1 + amount, cv2.GaussianBlur(crop, (5, 5), 1), -amount, 0)
    if rng.random() < 0.2:
        top, left = rng.integers(_NOISE_SIZE, size=2)
        noise = _get_noise(len(crop))[top : top + len(crop), left : left + len(crop)]
        gain = rng.uniform(0, 0.3)
        crop = cv2.addWeighted(crop, 1, noise, gain, -128 * gain)
    return crop


def add_occluders(crop: np.ndarray, mask: np.ndarray, resolution: float, rng: Generator) -> None:
    """Draw tree crowns and building shadows on `crop`, most of them over the roads in `mask`.

    The labels stay, so the network learns to continue a road behind them.
    """
    road_pixels = np.argwhere(mask[::4, ::4] > 127) * 4
    for _ in range(rng.integers(1, _MAX_OCCLUDERS + 1)):
        is_shadow = rng.random() < 0.35
        radius = sample_log_uniform(rng, *_OCCLUDER_RADIUS_M) / resolution * (2 if is_shadow else 1)
        size = int(np.clip(2 * radius, 2, len(crop)))
        center = rng.random(2) * len(crop)
        if len(road_pixels) and rng.random() < 0.65:
            center = road_pixels[rng.integers(len(road_pixels))] + rng.normal(0, radius / 3, 2)
        top, left = np.clip(center - size / 2, 0, len(crop) - size).astype(int)
        patch = crop[top : top + size, left : left + size]
        occluder, alpha = _sample_shadow(patch, rng) if is_shadow else _sample_tree(crop, size, rng)
        patch[:] = cv2.blendLinear(occluder, patch, alpha, 1 - alpha)


def fill_half_plane(crop: np.ndarray, mask: np.ndarray, rng: Generator) -> None:
    """Fill one side of a random line, since the straight edge of a collar is no road."""
    angle = rng.uniform(0, 2 * np.pi)
    axis = np.linspace(-1, 1, len(crop))
    is_filled = np.cos(angle) * axis + np.sin(angle) * axis[:, None] > rng.uniform(0.2, 0.9)
    crop[is_filled] = 255 if rng.random() < 0.25 else 0
    mask[is_filled] = 0


def _sample_shadow(patch: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the darkened patch, and the opacity of a rotated rectangle."""
    size = len(patch)
    rectangle = (size / 2, size / 2), tuple(rng.uniform(0.35, 0.7, 2) * size), rng.uniform(0, 90)
    alpha = np.zeros((size, size), np.float32)
    cv2.fillConvexPoly(alpha, cv2.boxPoints(rectangle).astype(np.int32), 1)
    darkened = cv2.transform(patch, np.diag(_SKYLIGHT_RGB * rng.uniform(0.15, 0.55)))
    return darkened, cv2.blur(alpha, (2, 2))


def _sample_tree(crop: np.ndarray, size: int, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the greenest of a few patches of `crop`, and the opacity of an irregular blob."""
    corners = rng.integers(len(crop) - size + 1, size=(4, 2))
    patches = [crop[top : top + size, left : left + size] for top, left in corners]
    means = np.array([cv2.mean(patch)[:3] for patch in patches])
    index = np.linalg.norm(means - _FOLIAGE_RGB, axis=1).argmin()
    tint = rng.random()
    offset = tint * (_FOLIAGE_RGB * rng.uniform(0.5, 1.4) - 0.5 * means[index])
    foliage = cv2.transform(patches[index], np.column_stack([np.eye(3) * (1 - tint / 2), offset]))
    blob = np.zeros((7, 7), np.float32)
    blob[1:-1, 1:-1] = rng.uniform(0.3, 1, (5, 5))
    blob[2:-2, 2:-2] = 1
    return foliage, (cv2.resize(blob, (size, size)) * 5 - 2).clip(0, 1)


@cache
def _get_noise(crop_size: int) -> np.ndarray:
    """Return gray Gaussian noise around 128, from which each crop takes a random window."""
    shape = (_NOISE_SIZE + crop_size, _NOISE_SIZE + crop_size, 1)
    return (
        np.random.default_rng(0).normal(128, 32, shape).clip(0, 255).astype(np.uint8).repeat(3, 2)
    )


def _sample_color_matrix(rng: Generator) -> np.ndarray:
    """Return a 3×4 matrix that changes hue, saturation, white balance, contrast and brightness."""
    choice = rng.random()
    grayscale = np.tile(rng.dirichlet((6, 9, 4)), (3, 1))
    hue = cv2.Rodrigues(np.full(3, rng.normal(0, 0.3) / np.sqrt(3)))[0]
    saturation = 0 if choice < _GRAYSCALE_PROBABILITY else sample_log_uniform(rng, 0.5, 1.6)
    mixing = grayscale + saturation * (hue - grayscale)
    contrast = sample_log_uniform(rng, 0.6, 1.35)
    tint = rng.normal(0, 0.035, (3, 2)) * (saturation > 0)
    offset = 0.4 * (1 - contrast) + rng.normal(0, 0.06) + tint[:, 1:] / 2
    matrix = np.hstack([mixing * contrast * (1 + tint[:, :1]), 255 * offset])
    return (matrix[::-1] if choice > 1 - _CHANNEL_SWAP_PROBABILITY else matrix).astype(np.float32)
