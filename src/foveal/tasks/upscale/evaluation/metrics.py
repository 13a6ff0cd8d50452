"""The standard protocol: BT.601 luma of uint8 images, without a border of `scale` pixels."""

import numpy as np

from foveal.evaluation.metrics import compute_psnr, compute_ssim

_LUMA_WEIGHTS = np.array([65.481, 128.553, 24.966]) / 255


def compute_luma_psnr(image: np.ndarray, reference: np.ndarray, scale: int) -> float:
    return compute_psnr(_extract_luma(image, scale), _extract_luma(reference, scale))


def compute_luma_ssim(image: np.ndarray, reference: np.ndarray, scale: int) -> float:
    return compute_ssim(_extract_luma(image, scale), _extract_luma(reference, scale))


def _extract_luma(image: np.ndarray, border: int) -> np.ndarray:
    """Return luma in 0..1. A grayscale image is used unconverted, as in the published tables."""
    interior = image[border:-border, border:-border]
    return np.asarray(
        (interior if interior.shape[2] == 1 else interior @ _LUMA_WEIGHTS[:, None] + 16) / 255
    )
