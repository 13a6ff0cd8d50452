"""Noise models: fixed ones for scores, and random ones for training."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from foveal.datasets.degradations import (
    add_camera_noise,
    add_gaussian_noise,
    add_impulse_noise,
    add_poisson_noise,
    add_speckle_noise,
    add_stripe_noise,
    sample_log_uniform,
)

type NoiseFunction = Callable[[np.ndarray, Generator], np.ndarray]

# The usual benchmark noise, the paper's three, and none.
STANDARD_NOISES: dict[str, NoiseFunction] = {
    "gaussian 25/255": partial(add_gaussian_noise, sigma=25 / 255),
    "gaussian 0.03": partial(add_gaussian_noise, sigma=0.03),
    "poisson 255": partial(add_poisson_noise, peak=255),
    "speckle 0.03": partial(add_speckle_noise, sigma=0.03),
    "clean": lambda clean, rng: clean,
}


def add_random_noise(noise_type: str, clean: np.ndarray, rng: Generator) -> np.ndarray:
    """Add noise of a recipe's `noise_type`, at a random level."""
    match noise_type:
        case "gaussian":
            is_wide_range = rng.random() < 0.45
            sigma = sample_log_uniform(rng, 2, 75) if is_wide_range else rng.uniform(6, 36)
            return add_gaussian_noise(clean, rng, sigma / 255)
        case "mild":
            return add_gaussian_noise(clean, rng, sample_log_uniform(rng, 4.5, 13) / 255)
        case "strong":
            return add_gaussian_noise(clean, rng, rng.uniform(16, 34) / 255)
        case "poisson":
            noisy = add_poisson_noise(clean, rng, sample_log_uniform(rng, 15, 1500))
            read_sigma = sample_log_uniform(rng, 0.003, 0.05)
            return add_gaussian_noise(noisy, rng, read_sigma) if rng.random() < 0.2 else noisy
        case "speckle":
            return add_speckle_noise(clean, rng, sample_log_uniform(rng, 0.015, 0.2))
        case "impulse":
            noisy = add_gaussian_noise(clean, rng, sample_log_uniform(rng, 2, 25) / 255)
            noisy = noisy if rng.random() < 0.4 else clean
            return add_impulse_noise(noisy, rng, sample_log_uniform(rng, 0.002, 0.1))
        case "stripes":
            sigma = sample_log_uniform(rng, 3, 30) / 255
            noisy = add_gaussian_noise(clean, rng, sigma)
            return add_stripe_noise(noisy, rng, sigma * rng.uniform(0.2, 0.8))
        case "camera":
            return add_camera_noise(clean, rng, sample_log_uniform(rng, 0.008, 0.055))
    raise ValueError(f"unknown noise_type {noise_type!r}")


def vary_noise_level(noise: np.ndarray, rng: Generator) -> np.ndarray:
    """Attenuate `noise` by region, as averaging frames does wherever nothing moves."""
    height, width = noise.shape[:2]
    cell_size = sample_log_uniform(rng, 3, 32)
    grid = rng.standard_normal((int(height / cell_size) + 2, int(width / cell_size) + 2))
    field = cv2.resize(grid.astype(np.float32), (width, height), interpolation=cv2.INTER_CUBIC)
    weight = (field * rng.uniform(0.5, 3) + rng.uniform(0.3, 3)).clip(0, 1)[..., None]
    frame_count = int(rng.integers(2, 9))
    return np.asarray(noise * np.sqrt(1 + frame_count * weight**2) / (1 + frame_count * weight))


def simulate_detector(signal: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a microscope's noisy frame and its expected value, normalized as at inference."""
    count_range = (0.7, 60) if rng.random() < 0.6 else (30, 2000)
    peak_count = sample_log_uniform(rng, *count_range)
    background_count = peak_count * sample_log_uniform(rng, 0.002, 0.5) * (rng.random() < 0.65)
    expected = signal * np.float32(peak_count) + np.float32(background_count)
    counts = rng.poisson(expected).astype(np.float32)
    if rng.random() < 0.3:  # photomultiplier or EMCCD gain noise: a gamma variate per photon
        gain_variance = rng.uniform(0.05, 1)
        counts = rng.standard_gamma(counts / gain_variance, dtype=np.float32) * gain_variance
    read_sigma = np.sqrt(peak_count) * sample_log_uniform(rng, 0.03, 1) * (rng.random() < 0.6)
    noise = add_gaussian_noise(counts - expected, rng, float(read_sigma))
    if rng.random() < 0.2:  # a scanning detector's bandwidth correlates noise along the line
        noise = cv2.GaussianBlur(noise, (5, 1), rng.uniform(0.3, 0.8)).reshape(noise.shape)
    if rng.random() < 0.1:
        noise = add_stripe_noise(noise, rng, float(noise.std()) * rng.uniform(0.1, 0.5))
    if rng.random() < 0.2:
        noise = vary_noise_level(noise, rng)
    if rng.random() < 0.2:  # background subtraction
        expected = expected - np.float32(background_count)
    # A factor below 1 leaves bright spots outside the normalized range.
    span = max(float((expected + noise).max()), peak_count / 2) * sample_log_uniform(rng, 0.55, 3)
    offset = rng.uniform(0, 0.4) * (rng.random() < 0.35)
    expected = expected / np.float32(span) + np.float32(offset)
    return expected + noise / np.float32(span), expected
