"""Scenes that are cropped from real fields, or composited from segmented cells."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator
from scipy.spatial.distance import cdist

from foveal.tasks.malaria.data import synthetic
from foveal.tasks.malaria.data.scene import (
    CELL_DIAMETER,
    CENTER,
    HAS_SIZE,
    INFECTED,
    MASK,
    SIZE,
    Scene,
    Sprite,
    find_contour_points,
    sample_transform,
    transmittance_to_density,
)
from foveal.tasks.malaria.inference.classification import CROP_CELL_DIAMETER
from foveal.tasks.malaria.inference.preprocess import Field, resize_by_factor
from foveal.tasks.malaria.training.pseudo_labels import LabelledField

_MAX_ASPECT_RATIO = 1.25  # of a cell that can receive another cell's inclusions
_PADDING = 3
# A ring's vacuole. Lower densities are central pallor, or background inside the mask.
_MIN_INCLUSION_DENSITY = -0.16


@dataclass(frozen=True)
class SegmentedCell:
    """A cell on black, decomposed so that it can be composited into fields."""

    rgba: np.ndarray  # H×W×4 uint8: the image and its mask
    background: np.ndarray
    texture: np.ndarray  # H×W×4: the density relative to the cell's own, and a smooth mask
    is_infected: bool
    high_resolution: np.ndarray  # H×W×3 uint8, at the classifier's cell diameter

    @classmethod
    def from_field(cls, field: Field, is_infected: bool) -> Self:
        """Use the convex hull as the smooth mask, since NIH's is irregular near parasites."""
        rgba = np.dstack([field.pixels, 255 * field.compute_foreground_mask()])
        rgba = resize_by_factor(rgba, CELL_DIAMETER / field.aperture_diameter)
        rgba = np.pad(rgba, [(_PADDING, _PADDING)] * 2 + [(0, 0)])
        coverage = rgba[..., 3:] / np.float32(255)
        colors = rgba[..., :3] / np.maximum(coverage, 0.1)
        cell_color = np.median(colors[coverage[..., 0] >= coverage.max()], axis=0)
        points = find_contour_points(coverage[..., 0] >= coverage.max() / 2)
        hull = cv2.fillConvexPoly(np.zeros(rgba.shape[:2], np.float32), cv2.convexHull(points), 1)
        hull = (cv2.GaussianBlur(hull, (0, 0), 2) * 3.2 - 0.9).clip(0, 1)
        inclusions = transmittance_to_density(colors / (cell_color + 1))
        texture = np.dstack([inclusions * (2 * coverage - 0.4).clip(0, 1), hull])
        pixels = resize_by_factor(field.pixels, CROP_CELL_DIAMETER / field.aperture_diameter)
        return cls(rgba, field.background, texture, is_infected, pixels)

    @property
    def inclusion_contrast(self) -> float:
        """The green optical density of the darkest inclusion."""
        return float(self.texture[..., 1].max())

    def to_sprite(self, cell_density: np.ndarray, contrast: float) -> Sprite:
        *inclusions, coverage = cv2.split(self.texture)
        planes = [
            np.maximum(density + contrast * plane, 0.1 * density) * coverage
            for density, plane in zip(cell_density.tolist(), inclusions, strict=True)
        ]
        return Sprite(cv2.merge([*planes, coverage]), self.is_infected)

    def extract_inclusions(self, contrast: float) -> np.ndarray:
        """Return the layers of its parasites and artifacts, for transfer to another cell."""
        return np.asarray(np.maximum(self.texture, _MIN_INCLUSION_DENSITY) * contrast)


def crop_scene(
    field: LabelledField, center: np.ndarray, size: int, scale_factor: float, rng: Generator
) -> Scene:
    """Return a randomly rotated crop. It is black beyond the field's border, as in inference."""
    transform = sample_transform(rng, scale_factor, stretch=0.03)
    shift = size / 2 - transform @ center
    matrix = np.column_stack([transform, shift + transform.sum(1) / 2 - 0.5])
    pixels = field.pixels
    if scale_factor <= 0.6:
        pixels = cv2.blur(pixels, (round(1 / scale_factor) | 1,) * 2)
    pixels = cv2.warpAffine(pixels, matrix, (size, size))
    density = transmittance_to_density(pixels / field.background.astype(np.float32))
    maps = cv2.warpAffine(field.maps, matrix, (size, size), borderValue=(0, 255, 0))
    maps = maps / np.float32(255)
    cells = field.cells.copy()
    cells[:, CENTER] = cells[:, CENTER] @ transform.T + shift
    cells[:, SIZE] = np.sqrt(cells[:, SIZE] ** 2 @ transform.T**2)  # exact for ellipses
    return Scene(density, maps, _refit_boxes(cells, maps[..., MASK], size), field.cell_density)


def scatter_cells(
    size: int, scale_factor: float, sample_sprite: Callable[[], Sprite], rng: Generator
) -> Scene:
    """Return a scene that ranges from a few cells to a crowd of overlapping ones."""
    scene = Scene.create_blank(size, size)
    diameter = scale_factor * CELL_DIAMETER
    overlap = rng.uniform(0, 1)
    min_distance = diameter * rng.uniform(0.55, 1.05)
    attempt_count = int((size / diameter) ** 2 * np.exp(rng.uniform(-0.3, 2.2))) + 1
    centers = rng.uniform(-0.2 * diameter, size + 0.2 * diameter, (attempt_count, 2))
    conflicts = cdist(centers, centers) < min_distance
    is_blocked = np.zeros(attempt_count, bool)
    for index, center in enumerate(centers):
        if is_blocked[index]:
            continue
        is_blocked |= conflicts[index]
        sprite = sample_sprite()
        # P. vivax enlarges its host cell.
        is_enlarged = rng.random() < (0.3 if sprite.is_infected else 0.1)
        cell_scale = scale_factor * (rng.uniform(1, 1.3) if is_enlarged else 1)
        transform = sample_transform(rng, cell_scale * np.exp(0.07 * rng.standard_normal()), 0.06)
        scene.add_cell(sprite, center, transform, overlap)
    return scene


def add_inclusions(
    scene: Scene, sample_inclusions: Callable[[], Sprite | None], rng: Generator
) -> None:
    """Transfer other cells' parasites and artifacts onto the round, uninfected cells."""
    sizes = scene.cells[:, SIZE]
    is_eligible = (scene.cells[:, HAS_SIZE] > 0) & (scene.cells[:, INFECTED] == 0)
    for index in np.flatnonzero(is_eligible & (sizes.max(1) < _MAX_ASPECT_RATIO * sizes.min(1))):
        if sprite := sample_inclusions():
            scene.cells[index, INFECTED] = sprite.is_infected
            transform = sample_transform(rng, 0.92 * sizes[index].min() / CELL_DIAMETER)
            scene.add_absorber(sprite.layers, scene.cells[index, CENTER], transform)


def add_distractors(scene: Scene, scale_factor: float, rng: Generator) -> None:
    """Add platelets, debris and artifacts at random positions."""
    size = np.array(scene.density.shape[1::-1])
    mean_count = rng.exponential(size.prod() / (4 * scale_factor * CELL_DIAMETER) ** 2)
    for _ in range(rng.poisson(mean_count)):
        render = synthetic.render_platelet if rng.random() < 0.55 else synthetic.render_debris
        layers = synthetic.sample_cached(render, rng)
        # Most platelets lie between cells.
        centers = rng.uniform(0, size, (1 if rng.random() < 0.35 else 6, 2))
        center = centers[scene.maps[(*centers.astype(int).T[::-1], MASK)].argmin()]
        scene.add_absorber(layers, center, sample_transform(rng, scale_factor, 0.15))
    for _ in range(rng.poisson(3 * mean_count) if rng.random() < 0.6 else 0):
        layers = synthetic.sample_cached(synthetic.render_artifact, rng)
        scene.add_absorber(layers, rng.uniform(0, size), sample_transform(rng, scale_factor, 0.15))


def add_white_cell(scene: Scene, layers: np.ndarray, scale_factor: float, rng: Generator) -> None:
    """Add a white cell, and erase the red cells under it."""
    center = rng.uniform(0, scene.density.shape[1::-1])
    radius = scale_factor * (0.33 * min(layers.shape[:2]) + 0.3 * CELL_DIAMETER)
    is_covered = np.hypot(*(scene.cells[:, CENTER] - center).T) < radius
    erased = np.zeros(scene.density.shape[:2], np.float32)
    for x, y, width, height in scene.cells[is_covered, :4].tolist():
        cv2.ellipse(erased, ((x, y), (1.15 * width, 1.15 * height), 0), 1, -1)
    for x, y, width, height in scene.cells[~is_covered, :4].tolist():
        cv2.ellipse(erased, ((x, y), (width, height), 0), 0, -1)
    retained = 1 - cv2.blur(erased, (3, 3))
    scene.density *= retained[..., None]
    scene.maps[..., MASK] *= retained
    scene.cells = scene.cells[~is_covered]
    scene.add_absorber(layers, center, sample_transform(rng, scale_factor, 0.05))


def render_thick_smear(
    size: int, scale_factor: float, sample_white_cell: synthetic.Renderer, rng: Generator
) -> Scene:
    scene = Scene.create_blank(size, size)
    scene.density += synthetic.render_lysed_film(rng, size)
    objects = [sample_white_cell(rng) for _ in range(rng.integers(4))]
    for render, max_count in ((synthetic.render_parasite, 9), (synthetic.render_platelet, 12)):
        objects += [synthetic.sample_cached(render, rng) for _ in range(rng.integers(max_count))]
    for layers in objects:
        transform = sample_transform(rng, scale_factor * rng.uniform(0.5, 1))
        scene.add_absorber(layers, rng.uniform(0, size, 2), transform)
    return scene


def _refit_boxes(cells: np.ndarray, mask: np.ndarray, size: int) -> np.ndarray:
    """Return the cells in the scene. An isolated cell gets the box of its rotated mask."""
    cells = cells[(np.abs(cells[:, CENTER] - size / 2) < size / 2 + 0.5 * cells[:, SIZE]).all(1)]
    _, components, statistics, _ = cv2.connectedComponentsWithStats((mask > 0.5).view(np.uint8))
    for index in np.flatnonzero(cells[:, HAS_SIZE]):
        column, row = cells[index, CENTER].astype(int).clip(0, size - 1)
        left, top, width, height, _ = statistics[components[row, column]]
        is_inside = min(left, top) > 0 and max(left + width, top + height) < size
        if is_inside and 0.7 < width * height / cells[index, SIZE].prod() < 1.3:
            cells[index, :4] = left + width / 2, top + height / 2, width, height
    return np.asarray(cells)
