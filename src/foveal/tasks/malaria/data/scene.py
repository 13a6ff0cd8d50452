"""A training image under construction: its optical density and its labels."""

from dataclasses import dataclass
from functools import cached_property
from math import cos, pi, sin
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator

# The columns of a cell table.
CENTER = slice(0, 2)
SIZE = slice(2, 4)
INFECTED = 4  # NaN if unknown
HAS_SIZE = 5  # 0 if SIZE is only the field's typical diameter
COLUMN_COUNT = 6
# The channels of the target maps.
MASK = 0
MASK_WEIGHT = 1
IS_LABELLED = 2  # where the absence of a label means that there is no cell

CELL_DIAMETER = 48  # of a typical cell, in everything that is stored for training
_MIN_TRANSMITTANCE = 0.02


@dataclass(frozen=True)
class Sprite:
    """An object to composite into a scene."""

    layers: np.ndarray  # H×W×4: the RGB optical density, then the coverage
    is_infected: bool = False

    @cached_property
    def outline(self) -> np.ndarray:
        """N×2 points relative to the sprite's center."""
        points = find_contour_points(self.layers[..., 3] > 0.5)
        return np.asarray(points + 0.5 - np.array(self.layers.shape[1::-1]) / 2)


@dataclass
class Scene:
    density: np.ndarray  # H×W×3: the negative logarithm of the transmittance
    maps: np.ndarray  # H×W×3
    cells: np.ndarray
    cell_density: np.ndarray | None = None  # a typical red cell's optical density, per channel

    @classmethod
    def from_density(cls, density: np.ndarray) -> Self:
        """Return a scene that is labelled as containing no cells."""
        maps = np.ones_like(density)
        maps[..., MASK] = 0
        return cls(density, maps, np.empty((0, COLUMN_COUNT), np.float32))

    @classmethod
    def create_blank(cls, height: int, width: int) -> Self:
        return cls.from_density(np.zeros((height, width, 3), np.float32))

    def add_absorber(self, layers: np.ndarray, center: np.ndarray, transform: np.ndarray) -> None:
        """Add the optical density of an object that is not a red cell."""
        window, warped = self._warp_layers(layers, center, transform)
        self.density[window] += cv2.cvtColor(warped, cv2.COLOR_RGBA2RGB)

    def add_cell(
        self, sprite: Sprite, center: np.ndarray, transform: np.ndarray, overlap: float
    ) -> None:
        """Add a red cell. Overlapping densities add if `overlap` is 1, and at 0 the higher wins."""
        window, warped = self._warp_layers(sprite.layers, center, transform)
        existing = self.density[window]
        added = cv2.cvtColor(warped, cv2.COLOR_RGBA2RGB)
        existing += added - (1 - overlap) * np.minimum(existing, added)
        mask = self.maps[window][..., MASK]
        np.maximum(mask, warped[..., 3], out=mask)
        outline = sprite.outline @ transform.T + center
        low = outline.min(0)
        high = outline.max(0)
        cell = [*(low + high) / 2, *(high - low + 1), sprite.is_infected, 1]
        self.cells = np.vstack([self.cells, np.array(cell, np.float32)])

    def _warp_layers(
        self, layers: np.ndarray, center: np.ndarray, transform: np.ndarray
    ) -> tuple[tuple[slice, slice], np.ndarray]:
        half_size = np.array(layers.shape[1::-1]) / 2
        scene_size = np.array(self.density.shape[1::-1])
        radius = np.abs(transform) @ half_size
        low = np.clip(center - radius, 0, scene_size - 1).astype(int)
        high = np.clip(center + radius + 1, low + 1, scene_size).astype(int)
        matrix = np.column_stack([transform, center - 0.5 - low - transform @ (half_size - 0.5)])
        source = layers.astype(np.float32, copy=False)
        warped = cv2.warpAffine(source, matrix, (high - low).tolist())
        return (slice(low[1], high[1]), slice(low[0], high[0])), warped


def sample_transform(rng: Generator, scale_factor: float, stretch: float = 0.0) -> np.ndarray:
    """Return a 2×2 matrix with a random rotation, reflection and aspect ratio."""
    angle = rng.uniform(0, 2 * pi)
    aspect = np.exp(stretch * rng.standard_normal())
    scales = np.array([aspect * (1 - 2 * rng.integers(2)), 1 / aspect]) * scale_factor
    return np.asarray(np.array([[cos(angle), -sin(angle)], [sin(angle), cos(angle)]]) * scales)


def find_contour_points(mask: np.ndarray) -> np.ndarray:
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return np.vstack(contours)[:, 0]


def transmittance_to_density(transmittance: np.ndarray) -> np.ndarray:
    return np.asarray(-np.log(np.maximum(transmittance, _MIN_TRANSMITTANCE), dtype=np.float32))
