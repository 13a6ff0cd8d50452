"""PSNR and SSIM over all channels, for uint8 images or floats in 0..1."""

import numpy as np
from skimage.metrics import structural_similarity

from foveal.io.images.image import get_white_level

MIN_SSIM_SIZE = 11  # the size of SSIM's window
IDENTICAL_DB = 100.0  # replaces the infinite PSNR of identical images


def compute_psnr(image: np.ndarray, reference: np.ndarray) -> float:
    difference = np.subtract(image, reference, dtype=np.float64) / get_white_level(reference.dtype)
    return float(-10 * np.log10(max(np.mean(difference**2), 10 ** (-IDENTICAL_DB / 10))))


def compute_ssim(image: np.ndarray, reference: np.ndarray) -> float:
    """Return SSIM of H×W×C images, with the window and constants of Wang et al. 2004."""
    score = structural_similarity(
        image.astype(np.float32),
        reference.astype(np.float32),
        channel_axis=2,
        data_range=get_white_level(reference.dtype),
        gaussian_weights=True,
        use_sample_covariance=False,
    )
    return float(score)
