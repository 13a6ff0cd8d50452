"""Denoising one plane: a single channel, or three color channels, of one page."""

from dataclasses import dataclass, replace
from math import ceil, lcm, log2
from typing import Self

import cv2
import numpy as np

from foveal.imaging.color import to_rgb
from foveal.imaging.dithering import DITHER_SIZE, compute_dither_offsets
from foveal.imaging.normalization import Normalization, sample_finite_values
from foveal.runtime.model import Model
from foveal.runtime.tiling import Tiling, map_tiles, round_up
from foveal.tasks.denoise.inference.impulses import detect_impulse_values, replace_impulses
from foveal.tasks.denoise.inference.intensity import (
    POSTPROCESSING_RADIUS,
    conserve_local_mean,
    discard_near_clipping,
    estimate_quantization_step,
    redistribute_negative_values,
    replace_hot_pixels,
)

_MAX_SPAN_IN_SIGMAS = 256  # a larger span puts the noise below the precision of the network
_BACKGROUND_QUANTILE = 0.9
_MIN_PHOTOGRAPH_LEVELS = 128
_MIN_PHOTOGRAPH_MEAN = 0.25
_MIN_CLIPPED_FRACTION = 0.005
# Above it, smaller tiles save about 500 MB of working memory, and cost a fifth more time.
_MAX_PIXELS_FOR_LARGE_TILES = 60_000_000
_SMALL_TILE_HALOS = 13
_MAX_DITHERED_VALUE = 64  # rounding changes a larger value by under 0.8%


def choose_normalization(pixels: np.ndarray, is_inverted: bool = False) -> Normalization:
    """Return the denoiser's input scale, which also amplifies low counts stored as uint8."""
    if pixels.dtype == np.uint8 and pixels.shape[2] == 1 and not is_inverted:
        return Normalization(0, 255 * 2.0 ** ceil(log2(max(int(pixels.max()), 1) / 255)))
    normalization = Normalization.from_pixels(pixels, is_inverted)
    if pixels.dtype == np.uint8 or is_inverted:
        return normalization
    return _limit_span(normalization.extend_to_spots(pixels), pixels)


def predict_correction(model: Model, normalized: np.ndarray) -> np.ndarray:
    """Return the network's correction for H×W×1 or H×W×3 normalized pixels of any size."""
    correction = np.empty(normalized.shape, np.float32)
    map_tiles(lambda tile: _run_network(model, tile), normalized, model.card.tiling, correction)
    return correction


@dataclass(frozen=True)
class PlaneDenoiser:
    """The parameters that are estimated from a full plane, so that its tiles agree."""

    model: Model
    strength: float
    normalization: Normalization
    impulse_values: tuple[float, float] | None
    preserves_intensity: bool = False
    quantization_step: float = 0.0  # normalized
    is_nonnegative: bool = False
    is_dithered: bool = False

    @classmethod
    def from_pixels(
        cls, pixels: np.ndarray, model: Model, strength: float, is_inverted: bool
    ) -> Self:
        normalization = choose_normalization(pixels, is_inverted)
        impulse_values = None
        if normalization.get_valid_mask(pixels) is None:  # otherwise an extreme may be nodata
            impulse_values = detect_impulse_values(pixels)
        if is_inverted or _is_clipped_photograph(pixels, normalization):
            return cls(model, strength, normalization, impulse_values)
        is_integer = pixels.dtype.kind != "f"
        return cls(
            model,
            strength,
            normalization,
            impulse_values,
            preserves_intensity=True,
            quantization_step=estimate_quantization_step(pixels) / normalization.span,
            is_nonnegative=not (pixels < 0).any(),
            is_dithered=is_integer
            and bool(np.abs(sample_finite_values(pixels)).min() < _MAX_DITHERED_VALUE),
        )

    def denoise_plane(self, pixels: np.ndarray, out: np.ndarray) -> None:
        """Write the result to `out`, which may be `pixels`."""
        map_tiles(self._denoise_tile, pixels, self._get_tiling(pixels), out)

    def prepare_input(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixels without impulses and hot pixels, and their normalized form."""
        if self.impulse_values:
            pixels = replace_impulses(pixels, self.impulse_values, self.strength)
        pixels = replace_hot_pixels(pixels, self.normalization, self.strength)
        return pixels, self.normalization.normalize(pixels)

    def apply_correction(
        self, pixels: np.ndarray, normalized: np.ndarray, correction: np.ndarray
    ) -> np.ndarray:
        """Return the corrected `pixels` in their dtype. Nodata samples keep their values."""
        normalization = self.normalization
        valid_mask = normalization.get_valid_mask(pixels)
        if self.preserves_intensity:
            correction = discard_near_clipping(correction, normalized)
            if valid_mask is not None:
                correction = correction * valid_mask
            # Clipping comes first, because it would add to the mean afterward.
            min_correction = -normalization.black / normalization.span - normalized
            if self.is_nonnegative:
                correction = np.maximum(correction, min_correction)
            correction = conserve_local_mean(correction, self.quantization_step)
            if self.is_nonnegative:
                correction = (
                    redistribute_negative_values(correction - min_correction) + min_correction
                )
        if self.strength != 1:
            correction = correction * np.float32(self.strength)
        if self.is_dithered:
            offsets = compute_dither_offsets(
                pixels.astype(np.float32) + correction * normalization.span
            )
            correction = correction + offsets / np.float32(normalization.span)
        denoised = normalization.add_correction(pixels, correction, pixels.dtype)
        if self.is_nonnegative and pixels.dtype.kind == "f":
            np.maximum(denoised, 0, out=denoised)  # floating-point error
        if valid_mask is not None:
            np.copyto(denoised, pixels, where=~valid_mask)
        return denoised

    def _denoise_tile(self, tile: np.ndarray) -> np.ndarray:
        tile, normalized = self.prepare_input(tile)
        return self.apply_correction(tile, normalized, _run_network(self.model, normalized))

    def _get_tiling(self, pixels: np.ndarray) -> Tiling:
        tiling = self.model.card.tiling
        if pixels[..., 0].size > _MAX_PIXELS_FOR_LARGE_TILES:
            tiling = replace(tiling, max_size=min(tiling.max_size, _SMALL_TILE_HALOS * tiling.halo))
        if not self.preserves_intensity:
            return tiling
        multiple = lcm(tiling.multiple, DITHER_SIZE)
        halo = round_up(tiling.halo + POSTPROCESSING_RADIUS, multiple)
        max_size = round_up(max(tiling.max_size, 4 * halo), multiple)
        return replace(tiling, halo=halo, multiple=multiple, max_size=max_size)


def _is_clipped_photograph(pixels: np.ndarray, normalization: Normalization) -> bool:
    """Return whether clipping has biased the noise, so that the input's mean is not the target.

    Only bright images qualify, in which correcting that bias hardly changes the overall mean.
    """
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return True
    sample = sample_finite_values(pixels)
    sample = sample[np.abs(sample - normalization.black) <= 1.5 * normalization.span]
    values, counts = np.unique(sample, return_counts=True)
    if len(values) < _MIN_PHOTOGRAPH_LEVELS:
        return False
    is_clipped = max(counts[0], counts[-1]) > _MIN_CLIPPED_FRACTION * sample.size
    is_bright = sample.mean() - normalization.black > _MIN_PHOTOGRAPH_MEAN * normalization.span
    return bool(is_clipped and is_bright)


def _limit_span(normalization: Normalization, pixels: np.ndarray) -> Normalization:
    """Reduce a span that sparse bright objects have set far above the noise of the background.

    Their brightest pixels, which have the least relative noise, then pass through unchanged.
    """
    sample = sample_finite_values(pixels) - normalization.black
    # Adjacent pixels of Gaussian noise differ by a median of 0.95 σ.
    rows = pixels[:: ceil(len(pixels) / 128)].astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        differences = np.abs(np.diff(rows, axis=1))
    differences = differences[np.isfinite(differences)]
    if not differences.size or not (sigma := float(np.median(differences))) or not sample.size:
        return normalization
    max_span = max(_MAX_SPAN_IN_SIGMAS * sigma, 2 * np.quantile(sample, _BACKGROUND_QUANTILE))
    factor = 2.0 ** ceil(log2(min(max_span / normalization.span, 1)))
    return replace(normalization, span=normalization.span * factor)


def _run_network(model: Model, normalized: np.ndarray) -> np.ndarray:
    (correction,) = model.run_tile(to_rgb(normalized))
    if normalized.shape[2] == 3:
        return correction
    return cv2.transform(correction, np.full((1, 3), 1 / 3))[..., None]
