"""Random low-resolution inputs for training. Images are H×W×3 float32 in 0..1."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import cv2
import numpy as np
from numpy.random import Generator

from foveal.datasets.degradations import (
    add_camera_noise,
    add_gaussian_noise,
    apply_gaussian_blur,
    apply_jpeg_compression,
    sample_log_uniform,
)
from foveal.imaging.color import to_float32, to_uint8
from foveal.tasks.upscale.data.resampling import downsample_bicubic, downsample_opencv
from foveal.tasks.upscale.inference.jpeg_grid import BLOCK_SIZE, JpegGrid

type DegradationType = Literal[
    "clean", "sharp", "aliased", "blur", "heavy_blur", "noise", "jpeg", "resized_jpeg", "webp",
    "spots",
]  # fmt: skip


def degrade_image(
    degradation_type: DegradationType, high: np.ndarray, scale: int, rng: Generator
) -> tuple[np.ndarray, JpegGrid]:
    """Return a random low-resolution version of `high`, and its JPEG grid."""
    if degradation_type == "spots":  # scientific images are not rounded to 8 bits
        return _downsample_spots(high, scale, rng), JpegGrid()
    if degradation_type != "jpeg":
        return to_float32(to_uint8(_DEGRADATIONS[degradation_type](high, scale, rng))), JpegGrid()
    choice = rng.random()
    if choice < 0.08:
        low = _downsample_noisy(high, scale, rng)
    elif choice < 0.2:
        low = _compress_and_resize(high, scale, rng)
    else:
        low = _downsample_randomly(high, scale, rng)
    quality = round(rng.triangular(25, 66, 97))
    top, left = rng.integers(0, BLOCK_SIZE, 2).tolist()
    compressed = apply_jpeg_compression(low, rng, quality, (top, left))
    return compressed, JpegGrid.from_quality(quality, top, left)


def _downsample_sharp(high: np.ndarray, scale: int, rng: Generator) -> np.ndarray:
    """Downsample as cameras, screens and other programs do: sharper than bicubic, and aliased."""
    choice = rng.random()
    if choice < 0.5:
        return downsample_opencv(high, scale, cv2.INTER_AREA)
    if choice < 0.75:
        blurred = apply_gaussian_blur(high, rng.uniform(0.05, 0.3) * scale)
        return downsample_opencv(blurred, scale, cv2.INTER_LINEAR)
    low = downsample_bicubic(high, scale)
    amount = rng.uniform(0.2, 0.8)
    return np.asarray(low + amount * (low - apply_gaussian_blur(low, rng.uniform(0.6, 1.2))))


def _downsample_aliased(high: np.ndarray, scale: int, rng: Generator) -> np.ndarray:
    choice = rng.random()
    if choice < 0.25:  # nearest neighbor; an even scale has two central pixels
        offset = (scale - int(rng.integers(2))) // 2
        return np.ascontiguousarray(high[offset::scale, offset::scale])
    return downsample_opencv(high, scale, cv2.INTER_LINEAR if choice < 0.7 else cv2.INTER_CUBIC)


def _downsample_blurred(
    high: np.ndarray, scale: int, rng: Generator, max_sigma: float
) -> np.ndarray:
    blurred = apply_gaussian_blur(high, rng.uniform(0.25, max_sigma) * scale)
    return downsample_bicubic(blurred, scale)


def _downsample_randomly(high: np.ndarray, scale: int, rng: Generator) -> np.ndarray:
    name = rng.choice(["clean", "sharp", "blur"], p=[0.75, 0.17, 0.08])
    return _DEGRADATIONS[str(name)](high, scale, rng)


def _downsample_noisy(high: np.ndarray, scale: int, rng: Generator) -> np.ndarray:
    low = _downsample_randomly(high, scale, rng).clip(0, 1)
    level = sample_log_uniform(rng, 0.008, 0.06)
    return (add_camera_noise if rng.random() < 0.35 else add_gaussian_noise)(low, rng, level)


def _downsample_spots(high: np.ndarray, scale: int, rng: Generator) -> np.ndarray:
    """Integrate over each pixel as a detector does, and add the same noise to every channel."""
    if rng.random() < 0.7:
        low = downsample_opencv(high, scale, cv2.INTER_AREA)
    else:
        low = downsample_bicubic(high, scale)
    sigma = sample_log_uniform(rng, 0.001, 0.03) * (rng.random() < 0.6)
    return np.asarray(low + add_gaussian_noise(np.zeros_like(low[..., :1]), rng, sigma))


def _compress_and_resize(high: np.ndarray, scale: int, rng: Generator) -> np.ndarray:
    """Return a JPEG that was resized after it was saved, or cropped off its block grid."""
    size = len(high) // scale
    saved_size = size if rng.random() < 0.2 else round(size * rng.uniform(1.05, 1.9))
    saved = cv2.resize(high, (saved_size, saved_size), interpolation=cv2.INTER_AREA)
    saved = apply_jpeg_compression(saved, rng, int(rng.integers(35, 90)))
    interpolation = cv2.INTER_AREA if rng.random() < 0.6 else cv2.INTER_CUBIC
    return cv2.resize(saved, (size, size), interpolation=interpolation)


def _compress_webp(high: np.ndarray, scale: int, rng: Generator) -> np.ndarray:
    low = to_uint8(_downsample_randomly(high, scale, rng))[..., ::-1]
    encoded = cv2.imencode(".webp", low, [cv2.IMWRITE_WEBP_QUALITY, int(rng.integers(50, 92))])[1]
    return to_float32(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))[..., ::-1])


_DEGRADATIONS: dict[str, Callable[[np.ndarray, int, Generator], np.ndarray]] = {
    "clean": lambda high, scale, rng: downsample_bicubic(high, scale),
    "sharp": _downsample_sharp,
    "aliased": _downsample_aliased,
    "blur": partial(_downsample_blurred, max_sigma=0.6),
    "heavy_blur": partial(_downsample_blurred, max_sigma=1.2),
    "noise": _downsample_noisy,
    "resized_jpeg": _compress_and_resize,
    "webp": _compress_webp,
}
