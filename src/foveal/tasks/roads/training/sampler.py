"""Sampling augmented training crops from several datasets, at the model's resolution."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from math import ceil, sqrt
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from foveal.datasets.degradations import sample_log_uniform
from foveal.datasets.sampling import WeightedSampler, sample_stratified
from foveal.datasets.splits import Fold, prepare_splits
from foveal.datasets.validation import load_valid_items
from foveal.tasks.roads.config import Config
from foveal.tasks.roads.data.dataset import Example, find_examples
from foveal.tasks.roads.inference.windows import ResampledImage, iter_blocks
from foveal.tasks.roads.options import SceneOptions
from foveal.tasks.roads.training.augment import (
    add_occluders,
    apply_photometric_jitter,
    fill_half_plane,
)

_MAX_TILE_SIZE = 1100  # a larger scene is split, so that a part of it can validate
_MIN_RELATIVE_RESOLUTION = 0.7  # of the model's resolution; finer pixels would alias in a crop
_JITTER_PROBABILITY = 0.85
_FILL_PROBABILITY = 0.06
_UNLABELED_MARGIN_M = 4.0  # around the masks of `centerline_sets`
_ROAD_COUNT_PRIOR = 50  # gives a tile without roads a nonzero sampling weight


@dataclass(frozen=True)
class Settings(SceneOptions):
    """The recipe's `data` table."""

    crop: int = 0  # defaults to the network's window
    shares: dict[str, float] = field(default_factory=dict)  # by dataset; defaults to sqrt(km²)
    on_road_share: float = 1.0  # the fraction of crops that are positioned on a road
    zoom: float = 1.0  # the maximum scale factor, in both directions
    photometric: bool = False
    occlusion_probability: float = 0.0
    centerline_sets: Sequence[str] = ()  # datasets whose masks do not give the roads' widths
    density_exponent: float = 0.5  # a tile's weight is its area times its road density to this
    validation_groups: int = 8  # the maximum for each dataset


@dataclass(frozen=True)
class Tile:
    dataset_name: str
    group_name: str
    rgba: np.ndarray
    mask: np.ndarray  # uint8, 255 on roads
    resolution: float

    @property
    def area_km2(self) -> float:
        return self.mask.size * self.resolution**2 / 1e6

    @cached_property
    def road_pixels(self) -> np.ndarray:
        """N×2 (row, column) indexes of the road pixels in every fourth row and column."""
        return np.argwhere(self.mask[::4, ::4] > 127) * 4


class Sampler:
    def __init__(
        self,
        directories: Sequence[Path],
        settings: Settings,
        config: Config,
        fold: Fold | None = None,
    ) -> None:
        self._settings = settings
        self._resolution = config.resolution
        self._crop_size = settings.crop or config.window
        load_tiles = partial(_load_tiles, model_resolution=config.resolution)
        splits = prepare_splits(
            directories,
            lambda directory: find_examples(directory, settings),
            get_path=lambda example: example.image_path,
            get_subject=lambda example: example.subject,
            load_items=lambda examples: list(chain(*load_valid_items(load_tiles, examples))),
            get_group=lambda tile: (tile.dataset_name, tile.group_name),
            fold=fold,
            requirement="two labeled scenes",
            max_groups=settings.validation_groups,
        )
        self.sources = splits.sources
        self.validation = splits.validation
        self._tiles: dict[str, list[Tile]] = defaultdict(list)
        for tile in splits.training:
            self._tiles[tile.dataset_name].append(tile)
        self._tile_samplers = {
            name: WeightedSampler([self._compute_tile_weight(tile) for tile in tiles])
            for name, tiles in self._tiles.items()
        }
        self.dataset_weights = {
            name: settings.shares.get(name, sqrt(sum(tile.area_km2 for tile in tiles)))
            for name, tiles in self._tiles.items()
        }

    def sample_batch(
        self, rng: Generator, batch_size: int, progress: float
    ) -> dict[str, np.ndarray]:
        """Return uint8 pixels and masks in 0..255, and loss weights of 0 or 1."""
        names = sample_stratified(rng, self.dataset_weights, batch_size)
        examples = [self._sample_example(name, rng) for name in names]
        pixels, masks, weights = map(np.stack, zip(*examples, strict=True))
        return {"pixels": pixels, "masks": masks[..., None], "weights": weights[..., None]}

    def _compute_tile_weight(self, tile: Tile) -> float:
        density = (len(tile.road_pixels) + _ROAD_COUNT_PRIOR) / tile.mask.size
        return float(tile.mask.size * density**self._settings.density_exponent)

    def _sample_example(self, dataset_name: str, rng: Generator) -> tuple[np.ndarray, ...]:
        tile = self._tiles[dataset_name][self._tile_samplers[dataset_name].sample_index(rng)]
        matrix = self._sample_affine_matrix(tile, rng)
        size = self._crop_size, self._crop_size
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        rgba, mask = (
            cv2.warpAffine(image, matrix, size, flags=flags, borderMode=cv2.BORDER_REFLECT)
            for image in (tile.rgba, tile.mask)
        )
        pixels = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
        if rng.random() < self._settings.occlusion_probability:
            add_occluders(pixels, mask, self._resolution, rng)
        if self._settings.photometric:
            if rng.random() < _JITTER_PROBABILITY:
                pixels = apply_photometric_jitter(pixels, self._resolution, rng)
            if rng.random() < _FILL_PROBABILITY:
                fill_half_plane(pixels, mask, rng)
        alpha = cv2.extractChannel(rgba, 3)
        if not alpha.all():
            pixels = cv2.copyTo(pixels, alpha)
            mask = cv2.copyTo(mask, alpha)
        weights = np.ones_like(mask)
        if dataset_name in self._settings.centerline_sets:
            diameter = 2 * round(_UNLABELED_MARGIN_M / self._resolution) + 1
            disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter))
            weights[(cv2.dilate(mask, disk) > 127) & (mask <= 127)] = 0
        return pixels, mask, weights

    def _sample_affine_matrix(self, tile: Tile, rng: Generator) -> np.ndarray:
        """Return a 2×3 map from crop to tile pixels, with random rotation, flip and scale."""
        zoom = self._settings.zoom
        step = self._resolution / tile.resolution * sample_log_uniform(rng, 1 / zoom, zoom)
        radius = step * self._crop_size / 2
        tile_size = np.array(tile.mask.shape[::-1])
        center = rng.random(2) * tile_size
        if len(tile.road_pixels) and rng.random() < self._settings.on_road_share:
            road_xy = tile.road_pixels[rng.integers(len(tile.road_pixels)), ::-1]
            center = road_xy + rng.uniform(-0.7, 0.7, 2) * radius
        margin = np.minimum(0.7 * radius, tile_size / 2)
        angle = rng.uniform(0, 2 * np.pi)
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        linear = step * rotation * (rng.choice((-1, 1)), zoom ** rng.uniform(-0.3, 0.3))
        offset = center.clip(margin, tile_size - margin) - linear @ np.full(2, self._crop_size / 2)
        return np.column_stack([linear, offset])


def _load_tiles(example: Example, model_resolution: float) -> list[Tile]:
    scene = example.open_scene()
    resolution = max(scene.reference.resolution, _MIN_RELATIVE_RESOLUTION * model_resolution)
    image = scene.resample_to(resolution)
    mask = ResampledImage(example.read_mask(scene).view(np.uint8) * np.uint8(255), image.shape[:2])
    tile_size = ceil(max(mask.shape) / ceil(max(mask.shape) / _MAX_TILE_SIZE))
    tiles = []
    for index, window in enumerate(iter_blocks(mask.shape, tile_size)):
        if (rgba := image[window]).any():
            group_name = f"{example.subject} {index}" if index else example.subject
            tiles.append(Tile(example.dataset_name, group_name, rgba, mask[window], resolution))
    return tiles
