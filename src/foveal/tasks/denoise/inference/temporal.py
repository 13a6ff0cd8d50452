"""Averaging a frame with its neighbors along T or Z, wherever they differ only by noise."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import pi

import cv2
import numpy as np

WINDOW_RADIUS = 4  # frames on each side
_TEST_SIGMAS = (1.0, 2.0, 5.0)  # pixels: differences are tested at these scales
_VARIANCE_SIGMA = 2.5
_MIN_VARIANCE = 1e-20
_LOCAL_THRESHOLDS = (9.0, 16.0)  # squared z-scores at which a weight starts to fall, and is 0
_POOLED_THRESHOLDS = (1.4, 2.6)  # the same, for their mean over a neighborhood
_POOLING_FACTOR = 4


@dataclass(frozen=True)
class Frame:
    """A normalized H×W×C frame, with the statistics that `merge_frames` compares."""

    pixels: np.ndarray
    blurred: tuple[np.ndarray, ...]  # at each of _TEST_SIGMAS
    noise_power: np.ndarray  # the spectral density of the noise at low frequencies

    @classmethod
    def from_noise_estimate(cls, pixels: np.ndarray, noise: np.ndarray) -> Frame:
        """`noise` is the single-frame correction of `pixels`; its sign does not matter."""
        variance = _blur(noise * noise, _VARIANCE_SIGMA) + _MIN_VARIANCE
        blurred = tuple(_blur(pixels, sigma) for sigma in _TEST_SIGMAS)
        return cls(pixels, blurred, variance * _estimate_correlation_area(noise))


def merge_frames(frame: Frame, neighbors: Iterable[Frame]) -> np.ndarray:
    """Return the mean of `frame` and `neighbors`, weighted per pixel by their similarity."""
    total = frame.pixels.copy()
    weight_sum = np.ones_like(total[..., :1])
    for neighbor in neighbors:
        weight = _compute_weight(frame, neighbor)
        total += weight * neighbor.pixels
        weight_sum += weight
    total /= weight_sum
    return total


def _compute_weight(frame: Frame, neighbor: Frame) -> np.ndarray:
    """Return H×W×1 weights: 1 where noise explains the difference, and 0 where it cannot."""
    noise_power = frame.noise_power + neighbor.noise_power
    weight = np.ones(frame.pixels.shape[:2], np.float32)
    for sigma, first, second in zip(_TEST_SIGMAS, frame.blurred, neighbor.blurred, strict=True):
        # A Gaussian blur divides the variance of white noise by 4πσ².
        score = np.square(first - second) * (4 * pi * sigma**2) / noise_power
        # The local test finds spots and edges; the pooled test finds faint, widespread change.
        local = _ramp_down(score.max(2), *_LOCAL_THRESHOLDS)
        pooled = _blur(score.mean(2, keepdims=True), _POOLING_FACTOR * sigma)[..., 0]
        # An object extends beyond the pixels at which it is significant.
        kernel = np.ones((2 * round(sigma) + 3,) * 2, np.uint8)
        weight = np.minimum(weight, cv2.erode(local, kernel))
        weight = np.minimum(weight, _ramp_down(pooled, *_POOLED_THRESHOLDS))
    return _blur(weight[..., None], 1.0)


def _estimate_correlation_area(noise: np.ndarray) -> float:
    """Return the sum of the noise's autocorrelation over adjacent pixels: 1 for white noise."""
    power = float(np.square(noise).sum()) + _MIN_VARIANCE
    vertical = float((noise[1:] * noise[:-1]).sum()) / power
    horizontal = float((noise[:, 1:] * noise[:, :-1]).sum()) / power
    return (1 + 2 * max(vertical, 0)) * (1 + 2 * max(horizontal, 0))


def _ramp_down(values: np.ndarray, start: float, stop: float) -> np.ndarray:
    return np.asarray(((stop - values) / (stop - start)).clip(0, 1))


def _blur(pixels: np.ndarray, sigma: float) -> np.ndarray:
    blurred = cv2.GaussianBlur(pixels, (0, 0), sigma, borderType=cv2.BORDER_REFLECT)
    return blurred.reshape(pixels.shape)
