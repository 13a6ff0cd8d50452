"""The paper's baselines, from OpenCV. Each takes H×W×C uint8 and the true noise RMS, `sigma`."""

from collections.abc import Callable

import cv2
import numpy as np


def apply_bilateral_filter(noisy: np.ndarray, sigma: float) -> np.ndarray:
    # OpenCV sums the differences of the channels.
    return cv2.bilateralFilter(noisy, 7, sigma * (1 + noisy.shape[2]), 2.2)


def apply_non_local_means(noisy: np.ndarray, sigma: float) -> np.ndarray:
    # fastNlMeansDenoisingColored works in Lab, where it fails on strong noise in shadows.
    return cv2.fastNlMeansDenoising(noisy, h=1.05 * sigma, templateWindowSize=3)


BASELINES: dict[str, Callable[..., np.ndarray]] = {
    "box": lambda noisy, sigma: cv2.blur(noisy, (3, 3)),
    "median": lambda noisy, sigma: cv2.medianBlur(noisy, 3),
    "bilateral": apply_bilateral_filter,
    "non-local means": apply_non_local_means,
}
