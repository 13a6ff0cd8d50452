"""The detector's examples: real fields, composited fields, segmented cells and negatives."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import cv2
import numpy as np
from numpy.random import Generator

from foveal.datasets.degradations import sample_log_uniform
from foveal.datasets.sampling import random_window
from foveal.imaging.resize import pad_to_size
from foveal.tasks.malaria.data import synthetic
from foveal.tasks.malaria.data.scene import (
    CELL_DIAMETER,
    INFECTED,
    IS_LABELLED,
    Scene,
    Sprite,
    sample_transform,
    transmittance_to_density,
)
from foveal.tasks.malaria.inference.preprocess import resize_by_factor
from foveal.tasks.malaria.training import augment, compositing
from foveal.tasks.malaria.training.sample_pool import SamplePool

_INFECTED_FRACTION = 0.33
_BLACK_DENSITY = 3.86  # slightly below the density of a black pixel

type ExampleType = Literal["field", "composed", "single", "resized", "no_smear"]


@dataclass(frozen=True)
class PatchSampler:
    pool: SamplePool
    size: int
    scale_factor: float  # from the stored cell diameter to the network's

    def supports_type(self, example_type: ExampleType) -> bool:
        if example_type in ("field", "resized"):
            return bool(self.pool.fields)
        return example_type != "single" or bool(self.pool.segmented_cells)

    def sample_patch(self, example_type: ExampleType, rng: Generator) -> tuple[np.ndarray, Scene]:
        """Return the transmittance, and the scene with its labels."""
        if example_type == "single":
            return self._sample_segmented_cells(rng)
        scale_factor = self.scale_factor * sample_log_uniform(rng, 0.84, 1.2)
        samplers = {
            "field": self._sample_field,
            "composed": self._sample_composite,
            "resized": self._sample_rescaled_field,
            "no_smear": self._sample_negative,
        }
        scene = samplers[example_type](scale_factor, rng)
        is_illuminated = scene.density[..., 0] + scene.density[..., 2] < 2 * _BLACK_DENSITY
        visible_mask = is_illuminated.astype(np.float32)
        if rng.random() < 0.35:
            aperture = augment.sample_aperture(self.size, rng)
            visible_mask *= aperture
            scene.maps[aperture == 0, IS_LABELLED] = 1
        augment.remove_hidden_labels(scene, visible_mask)
        pixels = augment.apply_camera_effects(augment.render_transmittance(scene, rng), rng)
        if rng.random() < 0.08:
            pixels = augment.add_burnt_in_text(pixels, rng, scale_factor)
        return augment.apply_aperture(pixels, visible_mask, rng), scene

    def _sample_field(self, scale_factor: float, rng: Generator) -> Scene:
        pool = self.pool
        choice = rng.random()
        offset = rng.uniform(-0.3, 0.3, 2) * self.size / scale_factor
        if choice < 0.07 and pool.distractor_locations:
            field, center = pool.distractor_locations[rng.integers(len(pool.distractor_locations))]
            center = center + offset
        elif choice < 0.75 and pool.crop_targets:
            field, target = pool.sample_crop_target(rng)
            center = target[:2] + offset
        else:
            field = pool.sample_field(rng)
            center = rng.uniform(0.1, 0.9, 2) * field.pixels.shape[1::-1]
        scene = compositing.crop_scene(field, center, self.size, scale_factor, rng)
        if rng.random() < 0.25:
            contrast = sample_log_uniform(rng, 0.7, 1.3)
            compositing.add_inclusions(scene, partial(self._sample_inclusions, contrast, rng), rng)
        if rng.random() < 0.45:
            compositing.add_distractors(scene, scale_factor, rng)
        return scene

    def _sample_composite(self, scale_factor: float, rng: Generator) -> Scene:
        pool = self.pool
        mean_density = synthetic.sample_cell_density(rng)
        contrast = sample_log_uniform(rng, 0.75, 1.3)
        field = pool.sample_field(rng) if pool.fields else None
        field_sprites = field.cell_sprites if field else []
        uses_segmented = pool.segmented_cells and (len(field_sprites) < 6 or rng.random() < 0.4)

        def sample_sprite() -> Sprite:
            density = mean_density * np.float32(np.exp(0.1 * rng.standard_normal()))
            if uses_segmented:
                cell = pool.sample_segmented_cell(rng, _INFECTED_FRACTION)
                return cell.to_sprite(density, contrast)
            sprites = pool.infected_sprites if rng.random() < 0.08 else field_sprites
            if sprites and rng.random() < 0.95:
                return sprites[rng.integers(len(sprites))]
            return synthetic.render_red_cell(rng, density)

        scene = compositing.scatter_cells(self.size, scale_factor, sample_sprite, rng)
        scene.cell_density = field.cell_density if field and not uses_segmented else mean_density
        if not uses_segmented and rng.random() < 0.5:
            compositing.add_inclusions(scene, partial(self._sample_inclusions, contrast, rng), rng)
        if rng.random() < 0.2:
            compositing.add_white_cell(scene, self._sample_white_cell(rng), scale_factor, rng)
        compositing.add_distractors(scene, scale_factor, rng)
        return scene

    def _sample_rescaled_field(self, _scale_factor: float, rng: Generator) -> Scene:
        """Return cells of half to twice the native size, which the diameter search must measure."""
        field = self.pool.sample_field(rng)
        scale_factor = self.scale_factor * sample_log_uniform(rng, 0.5, 2)
        center = rng.uniform(0.2, 0.8, 2) * field.pixels.shape[1::-1]
        scene = compositing.crop_scene(field, center, self.size, scale_factor, rng)
        scene.cells[:, INFECTED] = np.nan
        return scene

    def _sample_negative(self, scale_factor: float, rng: Generator) -> Scene:
        """Return another image, a thick smear, or a thin smear at a far too high or low scale."""
        pool = self.pool
        choice = rng.random()
        if choice < 0.25 and pool.fields:
            field = pool.sample_field(rng)
            scale_factor = self.scale_factor * rng.choice([0.12, 0.2, 0.28, 3.6, 5])
            center = rng.uniform(0.3, 0.7, 2) * field.pixels.shape[1::-1]
            scene = compositing.crop_scene(field, center, self.size, scale_factor, rng)
            return Scene.from_density(scene.density)
        if choice < 0.65 and pool.negatives:
            image = pool.negatives[rng.integers(len(pool.negatives))]
            window_size = int(sample_log_uniform(rng, self.size / 3, 4 * self.size))
            pixels = pad_to_size(image.pixels, window_size)
            pixels = cv2.resize(pixels[random_window(pixels, window_size, rng)], (self.size,) * 2)
            return Scene.from_density(transmittance_to_density(pixels / image.background))
        scale_factor *= sample_log_uniform(rng, 0.6, 1.8)
        return compositing.render_thick_smear(self.size, scale_factor, self._sample_white_cell, rng)

    def _sample_segmented_cells(self, rng: Generator) -> tuple[np.ndarray, Scene]:
        """Return a grid of cells on black. Its layers are transmittances, which add on black."""
        column_count = max(int(self.size / (1.3 * self.scale_factor * CELL_DIAMETER)), 1)
        scene = Scene.create_blank(self.size, self.size)
        pitch = self.size / column_count
        grid = np.indices((column_count, column_count)).reshape(2, -1).T
        centers = rng.permutation((grid + 0.5) * pitch)
        # A segmented cell has no neighbors in inference, so the network must not depend on them.
        for grid_center in centers[: rng.integers(1, 4) if rng.random() < 0.3 else None]:
            transform = sample_transform(rng, self.scale_factor * rng.uniform(0.94, 1.04))
            center = grid_center + rng.uniform(-0.05, 0.05, 2) * pitch
            if self.pool.fields and rng.random() < 0.04:
                scene.add_absorber(self._sample_round_negative(rng), center, transform)
                continue
            cell = self.pool.sample_segmented_cell(rng, 0.45)
            layers = cell.rgba / np.array([*cell.background, 255], np.float32)
            layers[..., :3] **= np.exp(0.1 * rng.standard_normal(3) + rng.uniform(-0.25, 0.25))
            scene.add_cell(Sprite(layers, cell.is_infected), center, transform, overlap=1)
        if rng.random() < 0.5:
            return augment.apply_sharpening(scene.density, rng).clip(0), scene
        return scene.density, scene

    def _sample_round_negative(self, rng: Generator) -> np.ndarray:
        """Return the layers of a round field on black, downsampled to the size of a cell."""
        pixels = np.exp(-self._sample_negative(self.scale_factor, rng).density)
        pixels = resize_by_factor(pixels, CELL_DIAMETER / self.size)
        disc = np.zeros(pixels.shape[:2], np.float32)
        cv2.circle(disc, (CELL_DIAMETER // 2,) * 2, CELL_DIAMETER // 2 - 1, 1, -1)
        return np.dstack([pixels / np.percentile(pixels, 90, (0, 1)) * disc[..., None], disc])

    def _sample_inclusions(self, contrast: float, rng: Generator) -> Sprite | None:
        choice = rng.random()
        if choice < 0.03:
            return Sprite(synthetic.sample_cached(synthetic.render_parasite, rng) * contrast, True)
        if choice > 0.7 or not self.pool.segmented_cells:
            return None
        cell = self.pool.sample_segmented_cell(rng, 0.4)
        return Sprite(cell.extract_inclusions(contrast), cell.is_infected)

    def _sample_white_cell(self, rng: Generator) -> np.ndarray:
        sprites = self.pool.distractor_sprites
        if sprites and rng.random() < 0.55:
            layers = sprites[rng.integers(len(sprites))].layers
            return np.asarray(layers * rng.uniform([0.4, 0.8, 0.7, 1], [1.1, 1.3, 1.6, 1]))
        return synthetic.sample_cached(synthetic.render_white_cell, rng)
