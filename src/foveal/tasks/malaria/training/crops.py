"""The classifier's examples: one cell at the center of each crop."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from foveal.datasets.degradations import sample_log_uniform
from foveal.tasks.malaria.data import synthetic
from foveal.tasks.malaria.data.labels import NO_STAGE
from foveal.tasks.malaria.data.scene import (
    CELL_DIAMETER,
    Scene,
    sample_transform,
    transmittance_to_density,
)
from foveal.tasks.malaria.inference.classification import CROP_CELL_DIAMETER, CROP_SIZE
from foveal.tasks.malaria.training import augment
from foveal.tasks.malaria.training.sample_pool import SamplePool

_SCALE_FACTOR = CROP_CELL_DIAMETER / CELL_DIAMETER
_CROP_CENTER = np.full(2, CROP_SIZE / 2)
_SEGMENTED_FRACTION = 0.17
_UINT8_LEVELS = np.arange(256, dtype=np.float32)[:, None, None]
_DISTRACTORS = (synthetic.render_platelet, synthetic.render_debris, synthetic.render_artifact)


class Crop(NamedTuple):
    transmittance: np.ndarray
    is_infected: bool
    stage_index: int


def sample_crop(pool: SamplePool, rng: Generator) -> Crop:
    if pool.segmented_cells and (not pool.crop_targets or rng.random() < _SEGMENTED_FRACTION):
        return _sample_segmented_crop(pool, rng)
    field, (x, y, is_infected, stage_index, _) = pool.sample_crop_target(rng)
    transform = sample_transform(rng, sample_log_uniform(rng, 0.85, 1.2), stretch=0.04)
    center = np.array([x, y]) * _SCALE_FACTOR + rng.normal(0, 0.04 * CROP_CELL_DIAMETER, 2)
    pixels = _warp_crop(field.high_resolution, center, transform)
    table = transmittance_to_density(_UINT8_LEVELS / field.background)
    scene = Scene.from_density(cv2.LUT(pixels, table))
    scene.cell_density = field.cell_density
    if not is_infected and pool.segmented_cells and rng.random() < 0.12:
        # Another lab's parasites and artifacts, so that the lab does not predict the label.
        source = pool.sample_segmented_cell(rng, 0.5)
        layers = source.extract_inclusions(sample_log_uniform(rng, 0.8, 1.3))
        scene.add_absorber(layers, _CROP_CENTER, sample_transform(rng, 0.85 * _SCALE_FACTOR))
        is_infected = source.is_infected
    _add_distractors(scene, pool, rng)
    pixels = augment.render_transmittance(scene, rng)
    pixels = augment.apply_camera_effects(pixels, rng, blur_scale=1.4)
    if rng.random() < 0.06:
        pixels = augment.add_burnt_in_text(pixels, rng, _SCALE_FACTOR)
    if rng.random() < 0.08:
        pixels = augment.apply_aperture(pixels, augment.sample_aperture(CROP_SIZE, rng, 0.3), rng)
    return Crop(np.maximum(pixels, 0), bool(is_infected), int(stage_index))


def _add_distractors(scene: Scene, pool: SamplePool, rng: Generator) -> None:
    """Add overlapping neighbors, platelets, debris and artifacts."""
    if rng.random() < 0.2 and (neighbors := pool.sample_field(rng).cell_sprites):
        for _ in range(rng.integers(1, 4)):
            sprite = neighbors[rng.integers(len(neighbors))]
            distance = rng.uniform(0.95 if sprite.is_infected else 0.6, 1.1) * CROP_CELL_DIAMETER
            rotation = sample_transform(rng, 1)
            center = _CROP_CENTER + rotation[0] * distance
            scene.add_absorber(sprite.layers, center, rotation * _SCALE_FACTOR)
    for _ in range(rng.integers(1, 4) if rng.random() < 0.3 else 0):
        layers = synthetic.sample_cached(_DISTRACTORS[rng.integers(len(_DISTRACTORS))], rng)
        transform = sample_transform(rng, _SCALE_FACTOR, 0.15)
        scene.add_absorber(layers, rng.uniform(0, CROP_SIZE, 2), transform)


def _sample_segmented_crop(pool: SamplePool, rng: Generator) -> Crop:
    cell = pool.sample_segmented_cell(rng, 0.5)
    transform = sample_transform(rng, sample_log_uniform(rng, 0.9, 1.12), stretch=0.03)
    center = np.array(cell.high_resolution.shape[1::-1]) / 2 + rng.normal(0, 1.5, 2)
    exponents = np.exp(0.12 * rng.standard_normal(3) + rng.uniform(-0.3, 0.3))
    table = ((_UINT8_LEVELS / cell.background) ** exponents).astype(np.float32)
    pixels = cv2.LUT(_warp_crop(cell.high_resolution, center, transform), table)
    if rng.random() < 0.5:
        pixels = augment.apply_sharpening(pixels, rng)
    return Crop(np.maximum(pixels, 0), cell.is_infected, NO_STAGE)


def _warp_crop(pixels: np.ndarray, center: np.ndarray, transform: np.ndarray) -> np.ndarray:
    matrix = np.column_stack([transform, _CROP_CENTER - 0.5 - transform @ (center - 0.5)])
    return cv2.warpAffine(pixels, matrix, (CROP_SIZE, CROP_SIZE))
