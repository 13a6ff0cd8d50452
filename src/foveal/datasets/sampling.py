"""Random choices for training batches: categories, examples, windows and smooth fields."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike


class Stage(Protocol):
    @property
    def start(self) -> float:
        """The progress of the run, from 0 to 1, at which the stage begins."""


class WeightedSampler:
    """Samples indexes in proportion to fixed weights, in logarithmic time."""

    def __init__(self, weights: ArrayLike) -> None:
        self._cumulative_weights = np.cumsum(weights)

    @property
    def total_weight(self) -> float:
        return float(self._cumulative_weights[-1])

    def sample_index(self, rng: Generator) -> int:
        position = rng.random() * self.total_weight
        return int(np.searchsorted(self._cumulative_weights, position, side="right"))


def sample_stratified[T](rng: Generator, weights: Mapping[T, float], count: int) -> list[T]:
    """Return `count` keys by systematic sampling, so that every batch has nearly the same mix."""
    keys = list(weights)
    cumulative_weights = np.cumsum(list(weights.values()))
    positions = (np.arange(count) + rng.random()) / count * cumulative_weights[-1]
    indexes = np.searchsorted(cumulative_weights[:-1], positions, side="right")
    return [keys[index] for index in indexes]


def get_stage[StageT: Stage](stages: Sequence[StageT], progress: float) -> StageT:
    return next((stage for stage in reversed(stages) if stage.start <= progress), stages[0])


def random_window(pixels: np.ndarray, size: int, rng: Generator) -> tuple[slice, slice]:
    top, left = (rng.integers(length - size + 1) for length in pixels.shape[:2])
    return slice(top, top + size), slice(left, left + size)


def random_dihedral(rng: Generator, *patches: np.ndarray) -> list[np.ndarray]:
    """Apply the same random one of the square's eight symmetries to all `patches`."""
    flip_code = int(rng.integers(-1, 3))  # OpenCV's codes, and 2 for no flip
    is_transposed = rng.integers(2)
    flipped = [patch if flip_code == 2 else cv2.flip(patch, flip_code) for patch in patches]
    return [cv2.transpose(patch) if is_transposed else patch for patch in flipped]


def sample_smooth_noise(rng: Generator, size: int, grid_shape: int | Sequence[int]) -> np.ndarray:
    """Return size×size float32 noise of about unit variance, interpolated from a coarse grid."""
    grid = rng.standard_normal(np.broadcast_to(grid_shape, 2).tolist(), np.float32)
    return np.asarray(cv2.resize(grid, (size, size), interpolation=cv2.INTER_CUBIC))
