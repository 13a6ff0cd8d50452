"""Training patches: clean images with synthetic noise, and real noisy and clean pairs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from numpy.random import Generator
from pydantic import PositiveInt

from foveal.datasets.degradations import (
    add_camera_noise,
    add_impulse_noise,
    add_poisson_noise,
    apply_jpeg_compression,
    render_spots,
    sample_log_uniform,
)
from foveal.datasets.sampling import get_stage, random_dihedral, random_window, sample_stratified
from foveal.datasets.splits import Fold, prepare_splits
from foveal.datasets.validation import load_valid_items
from foveal.imaging.color import to_float32, to_rgb, to_uint8
from foveal.imaging.resize import center_crop, pad_to_size
from foveal.tasks.denoise.data.dataset import Example, find_examples
from foveal.tasks.denoise.data.degradations import (
    STANDARD_NOISES,
    add_random_noise,
    simulate_detector,
    vary_noise_level,
)

_VALIDATION_SIZE = 256
_VALIDATION_NOISES = STANDARD_NOISES | {
    "camera": partial(add_camera_noise, level=0.025),
    "impulse": partial(add_impulse_noise, density=0.02),
}
_MAX_REAL_FRACTION = 0.9
_UPSAMPLING_RANGE = (1.2, 2.6)  # a camera's native pixels are softer than a downsampled image's

type Pair = tuple[np.ndarray, np.ndarray]  # noisy, clean
type NoiseType = Literal[
    "gaussian", "mild", "strong", "poisson", "speckle", "impulse", "stripes", "camera", "photon",
    "real", "clean",
]  # fmt: skip


@dataclass(frozen=True)
class Stage:
    start: float = 0.0  # the progress of the run at which the stage begins
    patch: PositiveInt = 64
    # Sampling weights. Real pairs get at least their fraction of the files.
    noise: dict[NoiseType, float] = field(default_factory=lambda: {"gaussian": 1.0})


@dataclass(frozen=True)
class Settings:
    """The recipe's `data` table."""

    stages: Sequence[Stage] = (Stage(),)
    grey_share: float = 0.0  # the fraction of color patches that are converted to grayscale
    self_supervised: bool = False


class Sampler:
    def __init__(
        self, directories: Sequence[Path], settings: Settings, fold: Fold | None = None
    ) -> None:
        self._settings = settings
        splits = prepare_splits(
            directories,
            find_examples,
            get_path=lambda example: example.clean,
            get_subject=lambda example: example.scene_name,
            load_items=list[Example],
            get_group=lambda example: (bool(example.noisy), example.scene_name),
            fold=fold,
            requirement="two images, or pairs of two scenes",
        )
        self.sources = splits.sources
        images = load_valid_items(self._read_padded, splits.training)
        self._clean_images = [clean for clean, _ in images]
        self._grayscale_images = [clean for clean in self._clean_images if clean.shape[2] == 1]
        pairs = [(noisy, clean) for clean, noisy in images if noisy is not None]
        self._pair_count = len(pairs)
        # Cameras and microscopes are sampled equally often, however many pairs each has.
        self._pair_groups = [
            group
            for channel_count in (1, 3)
            if (group := [pair for pair in pairs if pair[0].shape[2] == channel_count])
        ]
        self.validation_pairs = _create_validation_pairs(splits.validation)

    def sample_batch(
        self, rng: Generator, batch_size: int, progress: float
    ) -> dict[str, np.ndarray]:
        stage = get_stage(self._settings.stages, progress)
        noise_types = sample_stratified(rng, self._get_noise_weights(stage), batch_size)
        patches = (self._sample_pair(noise_type, stage.patch, rng) for noise_type in noise_types)
        pairs = [map(to_rgb, random_dihedral(rng, *pair)) for pair in patches]
        noisy, clean = map(np.stack, zip(*pairs, strict=True))
        return {"noisy": noisy, "clean": clean}

    def _get_noise_weights(self, stage: Stage) -> dict[NoiseType, float]:
        synthetic = {name: weight for name, weight in stage.noise.items() if name != "real"}
        real_fraction = 0.0
        if self._pair_count:
            requested = stage.noise.get("real", 0) / sum(stage.noise.values())
            file_fraction = self._pair_count / len(self._clean_images)
            real_fraction = max(requested, min(file_fraction, _MAX_REAL_FRACTION))
        weights: dict[NoiseType, float] = {"real": real_fraction}
        for name, weight in synthetic.items():
            weights[name] = weight * (1 - real_fraction) / sum(synthetic.values())
        return weights

    def _sample_pair(self, noise_type: NoiseType, size: int, rng: Generator) -> Pair:
        if noise_type == "real":
            return self._sample_real_pair(size, rng)
        if noise_type == "photon":
            return self._sample_photon_pair(size, rng)
        is_camera = noise_type == "camera"
        scale_factor = rng.uniform(*_UPSAMPLING_RANGE) if is_camera and rng.random() < 0.7 else 1
        clean = self._sample_clean(size, rng, scale_factor, vary_exposure=noise_type != "clean")
        if noise_type == "clean":
            return clean, clean
        noisy = add_random_noise(noise_type, clean, rng)
        if noise_type in ("gaussian", "poisson") and rng.random() < 0.1:
            noisy = clean + vary_noise_level(noisy - clean, rng)
        if rng.random() < (0.45 if is_camera else 0.04):
            max_quality = 100 if is_camera else 95
            quality = round(max_quality + 1 - sample_log_uniform(rng, 2, 35))
            return apply_jpeg_compression(noisy, rng, quality), clean
        is_high_bit_depth = rng.random() < 0.06  # such files are neither rounded nor clipped
        return (noisy if is_high_bit_depth else to_float32(to_uint8(noisy))), clean

    def _sample_photon_pair(self, size: int, rng: Generator) -> Pair:
        """Simulate a micrograph from spots, a grayscale image, or one channel of any image."""
        source = rng.random()
        if source < 0.2:
            signal = render_spots(size, sample_log_uniform(rng, 0.8, 4), rng)
        elif source < 0.75 and self._grayscale_images:
            signal = to_float32(_sample_crop(self._grayscale_images, size, rng))
            signal = signal - signal.min() * np.float32(rng.random() < 0.7)
            signal = signal / max(signal.max(), np.float32(0.2))
        else:
            signal = self._sample_clean(size, rng, rng.uniform(1, 2.6), vary_exposure=False)
            signal = signal[..., :1] ** np.float32(rng.uniform(1, 3))
        noisy, clean = simulate_detector(signal.clip(0), rng)
        if rng.random() < 0.1:  # hot and dead pixels
            noisy = add_impulse_noise(noisy, rng, sample_log_uniform(rng, 1e-4, 3e-3))
        if clean.max() <= 1 and noisy.min() >= 0 and rng.random() < 0.4:
            noisy = to_float32(to_uint8(noisy))
        return noisy, clean

    def _sample_real_pair(self, size: int, rng: Generator) -> Pair:
        pairs = self._pair_groups[rng.integers(len(self._pair_groups))]
        pair = pairs[rng.integers(len(pairs))]
        window = random_window(pair[0], size, rng)
        noisy, clean = (to_float32(image[window]) for image in pair)
        if clean.shape[2] == 1:  # a micrograph's gain is arbitrary
            gain = np.float32(sample_log_uniform(rng, 0.5, 1.4) if rng.random() < 0.5 else 1)
            return noisy * gain, clean * gain
        if rng.random() < 0.35:
            return noisy, clean
        # Pairs cover few scenes. Adding their noise to other images prevents memorization.
        other = self._sample_clean(size, rng, rng.uniform(*_UPSAMPLING_RANGE), vary_exposure=True)
        noise = (noisy - clean)[..., : other.shape[2]] * np.float32(sample_log_uniform(rng, 0.6, 2))
        return to_float32(to_uint8(other + noise)), other

    def _sample_clean(
        self, size: int, rng: Generator, scale_factor: float, vary_exposure: bool
    ) -> np.ndarray:
        # Flat patches are common and uninformative, so often take the more detailed of two.
        crop_count = 2 if rng.random() < 0.4 else 1
        crop_size = round(size / scale_factor)
        crops = [_sample_crop(self._clean_images, crop_size, rng) for _ in range(crop_count)]
        patch = to_float32(max(crops, key=lambda crop: cv2.norm(crop[1:], crop[:-1], cv2.NORM_L1)))
        if scale_factor > 1:
            patch = cv2.resize(patch, (size, size), interpolation=cv2.INTER_CUBIC).clip(0, 1)
        if patch.shape[2:] == (3,) and rng.random() < self._settings.grey_share:
            patch = cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY)
        if vary_exposure and rng.random() < 0.1:
            patch = patch * np.float32(rng.uniform(0.25, 1))
        return np.atleast_3d(patch)

    def _read_padded(self, example: Example) -> tuple[np.ndarray, np.ndarray | None]:
        clean, noisy = example.read_pixels()
        size = max(stage.patch for stage in self._settings.stages)
        return pad_to_size(clean, size), None if noisy is None else pad_to_size(noisy, size)


def _sample_crop(images: Sequence[np.ndarray], size: int, rng: Generator) -> np.ndarray:
    image = images[int(rng.integers(len(images)))]
    return image[random_window(image, size, rng)]


def _create_validation_pairs(examples: list[Example]) -> dict[str, list[Pair]]:
    rng = np.random.default_rng(0)
    crop = partial(center_crop, size=_VALIDATION_SIZE)
    images = load_valid_items(Example.read_pixels, examples)
    pairs: dict[str, list[Pair]] = {}
    if crops := [to_float32(crop(clean)) for clean, noisy in images if noisy is None]:
        for name, add_noise in _VALIDATION_NOISES.items():
            pairs[name] = [(to_uint8(add_noise(clean, rng)), to_uint8(clean)) for clean in crops]
        pairs["photon"] = [_simulate_low_photon_pair(clean, rng) for clean in crops]
    if real_pairs := [(crop(noisy), crop(clean)) for clean, noisy in images if noisy is not None]:
        pairs["real"] = real_pairs
    return pairs


def _simulate_low_photon_pair(clean: np.ndarray, rng: Generator) -> Pair:
    """Return one channel with 5 photons at white, scaled so that uint8 does not clip the noise."""
    signal = clean[..., :1]
    return to_uint8(add_poisson_noise(signal, rng, 5) / 3), to_uint8(signal / 3)
