"""Converting a raster to the network's input: three stretched 8-bit bands and a validity mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, sqrt
from typing import Self

import cv2
import numpy as np

from foveal.errors import InputError
from foveal.io.geo.fill import Fill, detect_fills
from foveal.io.geo.raster import RGB, Raster
from foveal.io.images.image import is_finite
from foveal.runtime.tiling import Window
from foveal.tasks.roads.inference.spatial_reference import resolve_spatial_reference
from foveal.tasks.roads.inference.windows import (
    ResampledImage,
    clip_window,
    iter_blocks,
    make_relative,
    read_points,
)
from foveal.tasks.roads.options import SceneOptions

_MAX_PREVIEW_SIZE = 3072
_STRETCH_SAMPLE_COUNT = 100_000
_BLOCK_SIZE = 1024
_MIN_FILL_SIZE = 9  # pixels; a smaller black region is a shadow
# Satellite products order their bands by wavelength; those with eight start with a coastal band.
_RGB_BANDS_BY_COUNT = {4: (3, 2, 1), 5: (3, 2, 1), 8: (5, 3, 2)}

_PERCENTILES = (0.5, 50, 99.5)
_HEADROOM = 1.15  # roads are often the brightest surface in a scene
_MIN_RELATIVE_SPAN = 0.3  # of the upper percentile, so that the noise of a lake is not amplified
_MIN_MEDIAN = 0.3  # linear sensor counts have a lower median, which a gamma curve raises to this
_MIN_GAMMA = 0.5


@dataclass(frozen=True)
class Stretch:
    """One conversion to 8 bits for a whole scene, independent of the data type and the unit."""

    offsets: np.ndarray
    spans: np.ndarray
    gamma: float

    @classmethod
    def from_samples(cls, samples: np.ndarray) -> Self:
        """Fit the stretch to C×N valid samples."""
        is_saturated = (samples == samples.max(1, keepdims=True)).all(0)  # as in a white collar
        if not is_saturated.all():
            samples = samples.compress(~is_saturated, 1)
        ranks = np.rint(np.multiply(_PERCENTILES, (samples.shape[1] - 1) / 100)).astype(int)
        # Sorting is vectorized, and several times faster than `np.percentile`.
        ordered = np.sort(samples.astype(np.promote_types(samples.dtype, np.float32)))
        low, median, high = ordered[:, ranks].T.astype(float)
        spans = np.maximum(high - low, np.maximum(_MIN_RELATIVE_SPAN * np.abs(high), 1e-30))
        offsets = (low + high - spans) / 2
        spans = spans * _HEADROOM
        level = np.clip(np.mean((median - offsets) / spans), 0.01, _MIN_MEDIAN)
        return cls(offsets, spans, max(np.log(_MIN_MEDIAN) / np.log(level), _MIN_GAMMA))

    def convert_bands(self, samples: np.ndarray) -> list[np.ndarray]:
        """Return uint8 red, green and blue planes for C×H×W samples, where C is 1 or 3."""
        planes = [self._convert_plane(plane, band) for band, plane in enumerate(samples)]
        return planes * (3 // len(planes))

    def _convert_plane(self, plane: np.ndarray, band: int) -> np.ndarray:
        if plane.dtype == np.uint8:
            return cv2.LUT(plane, self._apply_curve(np.arange(256), band))
        if plane.dtype == np.uint16:
            return self._apply_curve(np.arange(65536), band).take(plane)
        return self._apply_curve(plane, band)

    def _apply_curve(self, values: np.ndarray, band: int) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            normalized = ((values - self.offsets[band]) / self.spans[band]).astype(np.float32)
        normalized = np.fmin(np.fmax(normalized, 0), 1)  # unlike `clip`, these replace NaN
        return np.asarray(255 * normalized ** np.float32(self.gamma) + 0.5).astype(np.uint8)


class Scene:
    """A raster whose windows are uint8 RGBA, with all channels 0 where there is no imagery."""

    def __init__(self, raster: Raster, options: SceneOptions) -> None:
        self._raster = raster
        self.shape = (*raster.shape, 4)
        self.bands, band_warnings = select_rgb_bands(raster, options.band_numbers)
        self.reference, reference_warnings = resolve_spatial_reference(raster, options)
        self.warnings = (*band_warnings, *reference_warnings)
        self.preview_step = ceil(max(raster.shape) / _MAX_PREVIEW_SIZE)

    def __getitem__(self, window: Window) -> np.ndarray:
        window = clip_window(window, self.shape)
        samples, is_valid = self._read_window(window)
        rows, columns = (np.arange(span.start, span.stop) // self.preview_step for span in window)
        for fill in self._fills:
            is_fill = (samples == fill.value).all(0)
            is_valid &= ~(
                is_fill if fill.region is None else is_fill & fill.region[rows][:, columns]
            )
        return self._to_rgba(samples, is_valid)

    def __getstate__(self) -> dict[str, object]:
        """Send the stretch and the fills to a worker, but not the overview that they come from."""
        state = {"_stretch": self._stretch, "_fills": self._fills}
        return state | {name: value for name, value in vars(self).items() if "overview" not in name}

    def fit_stretch(self) -> Stretch:
        """Read the overview now, instead of during the first window access."""
        return self._stretch

    def resample_to(self, resolution: float) -> ResampledImage:
        """Return a view with square pixels of `resolution` meters."""
        return ResampledImage(self, (*self.reference.compute_shape(resolution, self.shape), 4))

    def render_preview(self) -> np.ndarray:
        """Return a new RGB array of every `preview_step`-th pixel."""
        return cv2.cvtColor(self._to_rgba(*self._overview), cv2.COLOR_RGBA2RGB)

    def has_imagery_at(self, pixels: np.ndarray) -> np.ndarray:
        """Return whether each N×2 (x, y) point is valid, at the resolution of the preview."""
        return read_points(self._overview[1].view(np.uint8), pixels / self.preview_step) > 0

    @cached_property
    def has_imagery(self) -> bool:
        return bool(self._overview[1].any())

    @cached_property
    def _stretch(self) -> Stretch:
        samples, is_valid = self._overview
        if not self.has_imagery:
            return Stretch.from_samples(np.zeros((len(samples), 1)))
        step = ceil(sqrt(np.count_nonzero(is_valid) / _STRETCH_SAMPLE_COUNT))
        step = step if is_valid[::step, ::step].any() else 1
        planes = samples[:, ::step, ::step].reshape(len(samples), -1)
        return Stretch.from_samples(planes.compress(is_valid[::step, ::step].ravel(), 1))

    @cached_property
    def _fills(self) -> list[Fill]:
        return detect_fills(*self._raw_overview)

    @cached_property
    def _overview(self) -> tuple[np.ndarray, np.ndarray]:
        samples, is_valid = self._raw_overview
        for fill in self._fills:
            is_fill = (samples == fill.value).all(0)
            is_valid = is_valid & ~(is_fill if fill.region is None else is_fill & fill.region)
        return samples, is_valid

    @cached_property
    def _raw_overview(self) -> tuple[np.ndarray, np.ndarray]:
        """The samples and the validity of every `preview_step`-th pixel, before `_fills`."""
        step = self.preview_step
        shape = [ceil(length / step) for length in self.shape[:2]]
        samples = np.zeros((len(self.bands), *shape), self._raster.dtype)
        is_valid = np.zeros(shape, bool)
        for window in iter_blocks(self.shape, ceil(_BLOCK_SIZE / step) * step):
            rows, columns = (slice(span.start // step, ceil(span.stop / step)) for span in window)
            block, is_block_valid = self._read_window(window)
            samples[:, rows, columns] = block[:, ::step, ::step]
            is_valid[rows, columns] = is_block_valid[::step, ::step]
        return samples, is_valid

    def _read_window(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        padded = clip_window(window, self.shape, _MIN_FILL_SIZE)
        samples, file_mask = self._raster.read(*padded, [number - 1 for number in self.bands])
        is_valid = np.asarray(samples.any(0))
        if not is_valid.all():
            kernel = np.ones((_MIN_FILL_SIZE, _MIN_FILL_SIZE), np.uint8)
            is_valid = cv2.morphologyEx(is_valid.view(np.uint8), cv2.MORPH_CLOSE, kernel).view(bool)
        if file_mask is not None:
            is_valid &= file_mask
        if samples.dtype.kind == "f":
            is_valid &= is_finite(samples).all(0)
        rows, columns = make_relative(window, padded)
        return samples[:, rows, columns], is_valid[rows, columns]

    def _to_rgba(self, samples: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
        alpha = is_valid.view(np.uint8) * np.uint8(255)
        rgba = cv2.merge([*self._stretch.convert_bands(samples), alpha])
        return rgba if is_valid.all() else cv2.copyTo(rgba, alpha)


def select_rgb_bands(
    raster: Raster, requested_bands: Sequence[int]
) -> tuple[tuple[int, ...], list[str]]:
    """Return the 1-based indexes of the red, green and blue bands, and any warnings.

    A grayscale raster gives one index. If `requested_bands` is empty, the indexes are inferred
    from `raster.band_names` or from the band count.
    """
    names = raster.band_names
    if requested_bands:
        if not all(1 <= number <= len(names) for number in requested_bands):
            raise InputError(
                f"bands must be between 1 and {len(names)}, got {list(requested_bands)}"
            )
        return tuple(requested_bands), []
    if set(RGB) <= set(names):
        return tuple(names.index(color) + 1 for color in RGB), []
    band_count = sum(name != "alpha" for name in names)
    if band_count <= 1:
        return (1,), []
    if band_count == 2:
        return (1,), [
            "the two bands are unnamed, so band 1 was used as grayscale; set the bands option"
        ]
    is_photograph = raster.dtype.itemsize == 1 and band_count == 4
    bands = (1, 2, 3) if is_photograph else _RGB_BANDS_BY_COUNT.get(band_count, (1, 2, 3))
    text = ",".join(map(str, bands))
    return bands, [
        f"the bands are unnamed, so {text} were used as red, green and blue; set the bands option"
    ]
