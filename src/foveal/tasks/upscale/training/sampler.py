"""Training patches: detailed regions of high-resolution images, and their degraded inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from pydantic import PositiveInt

from foveal.datasets.degradations import render_spots, sample_log_uniform
from foveal.datasets.sampling import WeightedSampler, get_stage, random_dihedral, sample_stratified
from foveal.datasets.splits import Fold, Group, prepare_splits, split_by_group
from foveal.datasets.validation import load_valid_items
from foveal.imaging.color import to_float32, to_rgb
from foveal.imaging.resize import center_crop, compute_scaled_size, pad_to_size
from foveal.tasks.upscale.config import Config
from foveal.tasks.upscale.data.conditions import CONDITIONS
from foveal.tasks.upscale.data.dataset import find_targets, get_subject, read_target
from foveal.tasks.upscale.data.degradations import DegradationType, degrade_image
from foveal.tasks.upscale.data.resampling import crop_to_multiple
from foveal.tasks.upscale.inference.jpeg_grid import JpegGrid
from foveal.tasks.upscale.inference.preprocess import compute_features

_VALIDATION_SIZE = 288
_MIN_VALIDATION_SIZE = 48
_MAX_VALIDATION_IMAGES = 16
_VALIDATION_CASES = (
    ("bicubic", 4),
    ("bicubic", 3),
    ("bicubic", 2),
    ("jpeg 60", 2),
    ("box", 4),
    ("aliased", 4),
)
_REWARD_PATCH_COUNT = 8
_MARGIN = 2  # input pixels around a patch, which keep border effects out of it
_CELL_SIZE = 32  # patches are sampled by the detail in cells of this size
_MIN_SIZE_TO_HALVE = 1000
_LOSSY_SCALE_FACTOR = 0.7  # removes most JPEG artifacts from a target

type Pair = tuple[np.ndarray, np.ndarray]  # low resolution, high resolution


@dataclass(frozen=True)
class Stage:
    start: float = 0.0  # the progress of the run at which the stage begins
    patch: PositiveInt = 40  # in input pixels
    kinds: dict[DegradationType, float] = field(default_factory=lambda: {"clean": 1.0})  # weights
    artefact_weight: float = 0.0
    grid_share: float = 0.0  # the fraction of JPEG inputs with a known grid; cropping hides it


@dataclass(frozen=True)
class Settings:
    """The recipe's `data` table."""

    stages: Sequence[Stage] = (Stage(),)
    scale_shares: dict[str, float] = field(default_factory=dict)  # sampling weights; 1 if omitted
    detail_power: float = 0.0  # the exponent of the preference for detailed regions


class Sampler:
    def __init__(
        self,
        directories: Sequence[Path],
        settings: Settings,
        config: Config,
        fold: Fold | None = None,
    ) -> None:
        self._stages = settings.stages
        self.scale_weights = {
            scale: settings.scale_shares.get(str(scale), 1) for scale in config.scales
        }
        splits = prepare_splits(
            directories,
            find_targets,
            get_path=Path,
            get_subject=get_subject,
            load_items=list[Path],
            get_group=_get_group,
            fold=fold,
            requirement="two images",
            max_groups=_MAX_VALIDATION_IMAGES,
        )
        self.sources = splits.sources
        self.validation_pairs = _create_validation_pairs(splits.validation, config)
        crop_size = (max(stage.patch for stage in self._stages) + 2 * _MARGIN) * max(config.scales)
        paths = splits.training
        self._reward_batch: dict[str, np.ndarray] = {}
        if config.controller:
            paths, reward_paths = split_by_group(paths, _get_group, _REWARD_PATCH_COUNT)
            reward_pool = _PatchPool(reward_paths or paths, crop_size, detail_power=1)
            self._reward_batch = self._create_reward_batch(reward_pool)
        self._pool = _PatchPool(paths, crop_size, settings.detail_power)

    def sample_batch(
        self, rng: Generator, batch_size: int, progress: float
    ) -> dict[str, np.ndarray]:
        stage = get_stage(self._stages, progress)
        scales = sample_stratified(rng, self.scale_weights, batch_size)
        degradation_types = sample_stratified(rng, stage.kinds, batch_size)
        rng.shuffle(degradation_types)
        pairs = [
            self._pool.sample_pair(degradation_type, scale, stage, rng)
            for degradation_type, scale in zip(degradation_types, scales, strict=True)
        ]
        batch = {"low": np.stack([low for low, _ in pairs])}
        for scale in set(scales):
            targets = [high for _, high in pairs if len(high) == scale * stage.patch]
            batch[f"high{scale}"] = np.stack(targets)
        if any(other.artefact_weight for other in self._stages):
            batch["artifact_weight"] = np.full(1, stage.artefact_weight, np.float32)
        return batch | self._reward_batch

    def _create_reward_batch(self, pool: _PatchPool) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(0)
        stage = self._stages[-1]
        pairs = [
            pool.sample_pair(degradation_type, max(self.scale_weights), stage, rng)
            for degradation_type in sample_stratified(rng, stage.kinds, _REWARD_PATCH_COUNT)
        ]
        low, high = map(np.stack, zip(*pairs, strict=True))
        return {"reward_low": low, "reward_high": high}


class _PatchPool:
    def __init__(self, paths: Sequence[Path], crop_size: int, detail_power: float) -> None:
        pyramids = load_valid_items(lambda path: list(_iter_resolutions(path)), paths)
        self._images = [pad_to_size(image, crop_size) for pyramid in pyramids for image in pyramid]
        self._cell_samplers = []
        for image in self._images:
            weights = (_measure_detail(image, crop_size) + 0.1) ** detail_power
            # An image's total weight grows with the square root of its area.
            self._cell_samplers.append(WeightedSampler(weights / np.sqrt(weights.size)))
        self._image_sampler = WeightedSampler([cells.total_weight for cells in self._cell_samplers])

    def sample_pair(
        self, degradation_type: DegradationType, scale: int, stage: Stage, rng: Generator
    ) -> Pair:
        """Return the input features and the target of one patch."""
        size = (stage.patch + 2 * _MARGIN) * scale
        if degradation_type == "spots":
            spots = render_spots(size, scale * sample_log_uniform(rng, 0.5, 2.5), rng)
            high = to_rgb(spots * rng.uniform(0.3, 0.9) + rng.uniform(0, 0.1))
        else:
            (high,) = random_dihedral(rng, self._sample_crop(size, rng))
            high = to_float32(_augment_colors(to_rgb(high), rng))
        low, grid = degrade_image(degradation_type, high, scale, rng)
        features = compute_features(low, grid if rng.random() < stage.grid_share else JpegGrid())
        interior = slice(_MARGIN * scale, -_MARGIN * scale)
        return features[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN], high[interior, interior]

    def _sample_crop(self, size: int, rng: Generator) -> np.ndarray:
        index = self._image_sampler.sample_index(rng)
        image = self._images[index]
        cell = divmod(self._cell_samplers[index].sample_index(rng), _count_cells(image.shape[1]))
        top, left = (
            min(max(int((position + rng.random()) * _CELL_SIZE) - size // 2, 0), length - size)
            for position, length in zip(cell, image.shape[:2], strict=True)
        )
        return image[top : top + size, left : left + size]


def _get_group(path: Path) -> Group:
    return None, get_subject(path)


def _iter_resolutions(path: Path) -> Iterator[np.ndarray]:
    """Yield the image and, if it is large, a half-size copy, since native pixels are soft."""
    image, is_lossy = read_target(path)
    scale_factors = [_LOSSY_SCALE_FACTOR if is_lossy else 1]
    if min(image.shape[:2]) >= _MIN_SIZE_TO_HALVE:
        scale_factors.append(0.5)
    for scale_factor in scale_factors:
        size = compute_scaled_size(image, scale_factor)
        yield np.atleast_3d(cv2.resize(image, size, interpolation=cv2.INTER_AREA))


def _count_cells(length: int) -> int:
    return max(length // _CELL_SIZE, 1)


def _measure_detail(image: np.ndarray, crop_size: int) -> np.ndarray:
    """Return the RMS Laplacian of the ×4 downsampled image around each cell, in 8-bit levels."""
    green = image[..., image.shape[2] // 2]
    low = cv2.resize(green, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    energy = cv2.blur(cv2.Laplacian(low, cv2.CV_32F) ** 2, (crop_size // 6, crop_size // 6))
    grid_size = [_count_cells(length) for length in image.shape[1::-1]]
    return np.sqrt(cv2.resize(energy, grid_size, interpolation=cv2.INTER_AREA).clip(0))


def _augment_colors(patch: np.ndarray, rng: Generator) -> np.ndarray:
    choice = rng.random()
    if choice < 0.05:
        return to_rgb(cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY))
    return cv2.cvtColor(patch, cv2.COLOR_RGB2BGR) if choice < 0.25 else patch


def _read_validation_crop(path: Path) -> np.ndarray:
    crop = center_crop(next(_iter_resolutions(path)), _VALIDATION_SIZE)
    return pad_to_size(crop, _MIN_VALIDATION_SIZE)


def _create_validation_pairs(
    paths: Sequence[Path], config: Config
) -> dict[tuple[str, int], list[Pair]]:
    images = load_valid_items(_read_validation_crop, paths)
    return {
        (condition, scale): [
            (CONDITIONS[condition](high, scale), high)
            for high in (crop_to_multiple(image, scale) for image in images)
        ]
        for condition, scale in _VALIDATION_CASES
        if scale in config.scales
    }
