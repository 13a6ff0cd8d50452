"""Estimating a JPEG's block grid and quantization step from its decoded pixels.

A small patch often does not reveal them, and a network without them sharpens the artifacts.
"""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

BLOCK_SIZE = 8
_MAX_BLOCKS = 1500
_CANDIDATE_STEPS = np.arange(3, 64)  # smaller steps are harmless, and masked by 8-bit rounding
_MIN_PERIODICITY = 0.55
_MIN_Z_SCORE = 4.2  # of the periodicity, against uniformly distributed coefficients
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
_PHASES = (np.arange(BLOCK_SIZE) + 0.5) * np.pi / BLOCK_SIZE
_DCT_VECTORS = np.array([np.full(BLOCK_SIZE, 0.5**0.5), np.cos(_PHASES)]) / 2
# The three lowest AC basis functions, and their mean step in libjpeg's table at quality 50.
_DCT_BASIS = np.array(
    [np.outer(_DCT_VECTORS[y], _DCT_VECTORS[x]).ravel() for y, x in ((0, 1), (1, 0), (1, 1))]
)
_STEP_AT_QUALITY_50 = 35 / 3


@dataclass(frozen=True)
class JpegGrid:
    step: float = 0.0  # the quantization of the lowest frequencies in 8-bit levels; 0 for no JPEG
    top: int = 0  # the offset of the image within its first block
    left: int = 0

    @classmethod
    def from_quality(cls, quality: int, top: int, left: int) -> Self:
        factor = 50 / quality if quality < 50 else 2 - quality / 50
        return cls(_STEP_AT_QUALITY_50 * factor, top, left)

    @classmethod
    def from_pixels(cls, pixels: np.ndarray) -> Self:
        """Test each corner as the grid's origin, since the image may have been rotated."""
        if pixels.dtype != np.uint8 or min(pixels.shape[:2]) < 2 * BLOCK_SIZE:
            return cls()
        offsets = (sorted({0, length % BLOCK_SIZE}) for length in pixels.shape[:2])
        for row, column in product(*offsets):
            coefficients = _sample_dct_coefficients(pixels[row:, column:])
            steps = list(filter(None, map(_estimate_step, coefficients)))
            if len(steps) > 1:
                return cls(float(np.mean(steps)), -row % BLOCK_SIZE, -column % BLOCK_SIZE)
        return cls()


def _sample_dct_coefficients(pixels: np.ndarray) -> np.ndarray:
    """Return 3×N luma coefficients, of N blocks that are distributed over the image."""
    row_count, column_count = (length // BLOCK_SIZE for length in pixels.shape[:2])
    indexes = np.unique(np.linspace(0, row_count * column_count - 1, _MAX_BLOCKS).astype(int))
    rows, columns = np.divmod(indexes, column_count)
    windows = np.lib.stride_tricks.sliding_window_view(pixels, (BLOCK_SIZE, BLOCK_SIZE), (0, 1))
    blocks = windows[rows * BLOCK_SIZE, columns * BLOCK_SIZE].reshape(len(rows), -1, BLOCK_SIZE**2)
    luma = _LUMA_WEIGHTS @ blocks if blocks.shape[1] == 3 else blocks[:, 0]
    return np.asarray(_DCT_BASIS @ luma.T)


def _estimate_step(coefficients: np.ndarray) -> int:
    """Return the step of which `coefficients` are multiples, or 0 if there is none."""
    # Repeated blocks, as in text, are not independent evidence.
    distinct = np.unique(np.abs(coefficients).round(3)).astype(np.float32)
    multiples = distinct / _CANDIDATE_STEPS[:, None].astype(np.float32)
    is_nonzero = multiples > 0.5
    counts = np.maximum(is_nonzero.sum(1), 1)
    periodicity = (np.cos(2 * np.pi * multiples) * is_nonzero).sum(1) / counts
    periodicity[periodicity * np.sqrt(2 * counts) < _MIN_Z_SCORE] = 0
    is_periodic = periodicity.max() > _MIN_PERIODICITY
    return int(_CANDIDATE_STEPS[periodicity.argmax()]) if is_periodic else 0
