"""Fine-tuning on noisy images alone.

The target of a noisy input is another noisy observation of the same signal, whose noise is
independent: the adjacent frames of a stack (Noise2Noise; Lehtinen et al. 2018), or the adjacent
rows of a subsampled image (as in Neighbor2Neighbor; Huang et al. 2021).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil, inf
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from foveal.datasets.degradations import apply_gaussian_blur
from foveal.datasets.discovery import list_images
from foveal.datasets.provenance import describe_sources
from foveal.datasets.sampling import WeightedSampler, random_window
from foveal.datasets.splits import is_in_excluded_split
from foveal.datasets.validation import load_valid_items
from foveal.errors import InputError
from foveal.imaging.color import to_rgb
from foveal.imaging.stacks import list_series
from foveal.io.images.read_write import load_image
from foveal.runtime.model import Model
from foveal.tasks.denoise.inference.plane import choose_normalization, predict_correction

_PATCH_SIZE = 64
_MIN_SIZE = 64
_MAX_FRAMES = 32  # per series
_VALIDATION_FRACTION = 0.2  # of each image's rows
_MAX_STRIP_COUNT = 16
_MAX_TEST_COUNT = 6
_MAX_VALIDATION_SIZE = 512
_MAX_MOTION_RATIO = 1.15  # of the squared difference at two frames to that at one
_MIN_FRAME_CORRELATION = 0.7
_BLOCK_SIZE = 16
_BRIGHTNESS_GROUP_COUNT = 3
_FLAT_QUANTILE = 0.25
_MIN_GAIN = 0.02  # dB
_MIN_BENEFIT = 0.02  # of the noise power
_MIN_POWER = 1e-12
# Cubic interpolation of a row from the rows at odd distances, which the input does not contain.
_INTERPOLATION_KERNEL = np.array([[-1], [0], [9], [0], [9], [0], [-1]], np.float32) / 16


@dataclass(frozen=True)
class _Observation:
    """A normalized image, and an estimate of its signal."""

    noisy: np.ndarray
    target: np.ndarray
    # The target's noise is independent of the input when both are subsampled by these.
    strides: tuple[int, int] = (1, 1)

    def select_window(self, rows: slice, columns: slice = slice(None)) -> _Observation:
        return _Observation(self.noisy[rows, columns], self.target[rows, columns], self.strides)

    def subsample_pair(self, phase: int = 0) -> tuple[np.ndarray, np.ndarray]:
        window = tuple(slice(phase % stride, None, stride) for stride in self.strides)
        return self.noisy[window], self.target[window]


class SelfSupervisedSampler:
    def __init__(self, directories: Sequence[Path], initial_model: Model) -> None:
        paths = [
            path
            for directory in directories
            for path in list_images(directory)
            if not is_in_excluded_split(path, directory)
        ]
        self.sources = describe_sources(paths)
        files = load_valid_items(lambda path: list(_iter_observations(path)), paths)
        observations = [observation for file in files for observation in file]
        if not observations:
            raise InputError("training needs at least one image, outside val and test directories")
        # Splitting each image by rows lets a single file suffice.
        self._training = []
        validation = []
        for item in observations:
            row_count = max(round(len(item.noisy) * _VALIDATION_FRACTION), _BLOCK_SIZE)
            self._training.append(item.select_window(slice(-row_count)))
            validation.append(item.select_window(slice(-row_count, None)))
        self._image_sampler = WeightedSampler([item.noisy[..., 0].size for item in self._training])
        window = (slice(_MAX_VALIDATION_SIZE),) * 2
        self._validation = [
            item.select_window(*window) for item in _select_evenly(validation, _MAX_STRIP_COUNT)
        ]
        self._initial_errors = [_compute_error(initial_model, item) for item in self._validation]
        subsampled = [item for item in observations if item.strides != (1, 1)]
        self._test_images = [
            item.select_window(*window).noisy
            for item in _select_evenly(subsampled, _MAX_TEST_COUNT)
        ]
        self._initial_outputs = [_denoise(initial_model, noisy) for noisy in self._test_images]

    def sample_batch(
        self, rng: Generator, batch_size: int, progress: float
    ) -> dict[str, np.ndarray]:
        noisy, target = zip(*(self._sample_pair(rng) for _ in range(batch_size)), strict=True)
        return {"noisy": np.stack(noisy), "target": np.stack(target)}

    def compute_scores(self, model: Model) -> dict[str, float]:
        """Return the gain over the initial model in dB, and the same if it is verified, else 0.

        Targets from adjacent rows also reward blurring, and keeping noise that rows share. A
        second test at full resolution, which does not use the targets, rejects both.
        """
        errors = [_compute_error(model, item) for item in self._validation]
        gain = float(10 * np.log10(np.divide(self._initial_errors, errors)).mean())
        benefits = [
            _estimate_benefit(noisy, initial_output, _denoise(model, noisy))
            for noisy, initial_output in zip(self._test_images, self._initial_outputs, strict=True)
        ]
        # Noise is in every image, whereas texture that resembles it is only in some.
        is_verified = gain > _MIN_GAIN and min(benefits, default=inf) > _MIN_BENEFIT
        return {"verified gain": gain if is_verified else 0.0, "gain": gain}

    def _sample_pair(self, rng: Generator) -> list[np.ndarray]:
        item = self._training[self._image_sampler.sample_index(rng)]
        pair = item.subsample_pair(int(rng.integers(2)))
        if min(pair[0].shape[:2]) < _PATCH_SIZE:
            # Periodic padding does not put a pixel next to its own copy, as mirroring would.
            padding = [*((0, max(_PATCH_SIZE - size, 0)) for size in pair[0].shape[:2]), (0, 0)]
            pair = (np.pad(pair[0], padding, "wrap"), np.pad(pair[1], padding, "wrap"))
        window = random_window(pair[0], _PATCH_SIZE, rng)
        # Patches are not transposed, because a detector's noise may have a direction.
        axes = tuple(axis for axis in (0, 1) if rng.random() < 0.5)
        return [to_rgb(np.ascontiguousarray(np.flip(image[window], axes))) for image in pair]


def _select_evenly[T](items: Sequence[T], max_count: int) -> Sequence[T]:
    return items[:: max(ceil(len(items) / max_count), 1)]


def _denoise(model: Model, noisy: np.ndarray) -> np.ndarray:
    return np.asarray(noisy + predict_correction(model, noisy))


def _compute_error(model: Model, item: _Observation) -> float:
    noisy, target = item.subsample_pair()
    return float(np.square(_denoise(model, noisy) - target).mean()) + _MIN_POWER


def _estimate_benefit(noisy: np.ndarray, initial: np.ndarray, adapted: np.ndarray) -> float:
    """Return the estimated decrease in MSE from `initial` to `adapted`, relative to the noise.

    Variance that disappears from the flattest blocks was residual noise, and is assumed to
    disappear from all blocks of similar brightness. All other change counts as lost detail.
    """
    change = _compute_block_variances(initial - adapted)
    decrease = _compute_block_variances(initial) - _compute_block_variances(adapted)
    structure = _compute_block_variances(apply_gaussian_blur(noisy, 2))
    by_brightness = np.argsort(_split_blocks(noisy).mean((1, 2, 3)))
    removed_noise = []
    for indexes in np.array_split(by_brightness, _BRIGHTNESS_GROUP_COUNT):
        flattest = indexes[structure[indexes] <= np.quantile(structure[indexes], _FLAT_QUANTILE)]
        removed_noise.append(np.median(np.minimum(decrease, change)[flattest]))
    noise_power = np.square(noisy - adapted).mean() + _MIN_POWER
    return float((2 * np.mean(removed_noise) - change.mean()) / noise_power)


def _iter_observations(path: Path) -> Iterator[_Observation]:
    image = load_image(path)
    for series in list_series(image):
        for channels in image.pages[series[0]].get_channel_groups():
            planes = [image.pages[index].pixels[..., channels] for index in series]
            if (size := min(planes[0].shape[:2])) < _MIN_SIZE:
                raise InputError(
                    f"{path}: width and height must be at least {_MIN_SIZE}, got {size}"
                )
            for index in _select_evenly(range(len(planes)), _MAX_FRAMES):
                yield _create_observation(planes, index)


def _create_observation(planes: Sequence[np.ndarray], index: int) -> _Observation:
    normalization = choose_normalization(planes[index])
    first = max(min(index - 1, len(planes) - 3), 0)
    frames = [normalization.normalize(plane) for plane in planes[first : first + 3]]
    is_static = len(frames) == 3 and _is_static(frames)
    noisy = frames.pop(index - first)
    if is_static:
        return _Observation(noisy, (frames[0] + frames[1]) / 2)
    # Adjacent pixels differ more along the axis on which noise is less correlated.
    vertical, horizontal = (np.abs(np.diff(noisy, axis=axis)).mean() for axis in (0, 1))
    is_vertical = vertical >= horizontal
    kernel = _INTERPOLATION_KERNEL if is_vertical else _INTERPOLATION_KERNEL.T
    target = cv2.filter2D(noisy, -1, kernel).reshape(noisy.shape)
    return _Observation(noisy, target, (2, 1) if is_vertical else (1, 2))


def _is_static(frames: Sequence[np.ndarray]) -> bool:
    """Return whether three frames show one scene. Motion grows with time, and noise does not."""
    first, second, third = (apply_gaussian_blur(frame, 2) for frame in frames)
    adjacent = (np.square(first - second).mean() + np.square(second - third).mean()) / 2
    is_related = adjacent < 2 * (1 - _MIN_FRAME_CORRELATION) * second.var()
    return bool(is_related and np.square(first - third).mean() < _MAX_MOTION_RATIO * adjacent)


def _compute_block_variances(pixels: np.ndarray) -> np.ndarray:
    return np.asarray(_split_blocks(pixels).var((1, 2)).mean(1))


def _split_blocks(pixels: np.ndarray) -> np.ndarray:
    """Return N×size×size×C, without the incomplete blocks."""
    shape = (_BLOCK_SIZE, _BLOCK_SIZE, pixels.shape[2])
    blocks = np.lib.stride_tricks.sliding_window_view(pixels, shape)[::_BLOCK_SIZE, ::_BLOCK_SIZE]
    return np.reshape(blocks, (-1, *shape))
