"""A microscope field: its illuminated area, its background color and the network's input."""

from dataclasses import dataclass
from functools import cached_property
from math import pi, sqrt
from typing import Self

import cv2
import numpy as np

from foveal.imaging.color import to_rgb
from foveal.imaging.normalization import Normalization
from foveal.imaging.resize import compute_scaled_size
from foveal.io.images.image import ImageData

_THUMBNAIL_SIZE = 320
_MIN_ILLUMINATION = 0.3  # as a fraction of the highest intensity
_FIELD_STOP_WIDTH = 0.7  # thumbnail pixels
BLACK_LEVEL = 16  # lossy compression raises black above 0
_FLARE = 0.08  # added to the transmittance, so that the logarithm of black is finite
# A normally stained cell absorbs little red. The correction fades in over this range of densities.
_DARK_STAIN_RANGE = (0.6, 0.9)
_TYPICAL_CELL_DENSITY = np.array([0.35, 0.55, 0.35])
_MAX_SINGLE_CELL_SIZE = 420  # pixels; a smaller image more probably shows one cell than a field


@dataclass(frozen=True)
class Field:
    """One field of view, or one segmented cell on black."""

    pixels: np.ndarray  # H×W×3 uint8

    @classmethod
    def from_image(cls, image: ImageData) -> Self:
        """Return the first page. Transparent pixels become black, as around a segmented cell."""
        page = image.merge_color_planes().pages[0]
        colors = page.color_channels
        pixels = to_rgb(np.ascontiguousarray(Normalization.from_pixels(colors).to_uint8(colors)))
        if page.alpha and not (visible_mask := page.pixels[..., -1] > 0).all():
            pixels = pixels * visible_mask[..., None]
        return cls(pixels)

    @property
    def size(self) -> np.ndarray:
        """The width and height."""
        return np.array(self.pixels.shape[1::-1])

    @cached_property
    def thumbnail(self) -> np.ndarray:
        step = max(self.size.max() // (2 * _THUMBNAIL_SIZE), 1)
        sampled = self.pixels[::step, ::step]
        return resize_by_factor(sampled, min(_THUMBNAIL_SIZE / max(sampled.shape[:2]), 1))

    @cached_property
    def illuminated_mask(self) -> np.ndarray:
        """The illuminated pixels of the thumbnail."""
        intensity = compute_intensity(self.thumbnail)
        return np.asarray(intensity >= _MIN_ILLUMINATION * np.percentile(intensity[::2, ::2], 99))

    @cached_property
    def aperture(self) -> np.ndarray:
        """The N×2 convex outline of the illuminated area: a field stop, or the image's border."""
        contours, _ = cv2.findContours(
            self.illuminated_mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
        )
        min_area = 0.1 * max(map(cv2.contourArea, contours))  # excludes reflections and captions
        points = np.vstack([part for part in contours if cv2.contourArea(part) >= min_area])
        last_index = np.array(self.illuminated_mask.shape[::-1]) - 1
        # The outermost pixels at a field stop are partly dark, but the image's border is exact.
        offsets = points - points.mean(0)
        lengths = np.linalg.norm(offsets, axis=2, keepdims=True).clip(1)
        inset_points = points + 0.5 - _FIELD_STOP_WIDTH * offsets / lengths
        vertices = np.select([points == last_index, points == 0], [last_index + 1, 0], inset_points)
        scaled = vertices.reshape(-1, 2) * self.size / (last_index + 1)
        return np.asarray(cv2.convexHull(scaled.astype(np.float32))[:, 0])

    @cached_property
    def background(self) -> np.ndarray:
        """The RGB color of the glass between the cells."""
        colors = self.thumbnail[::2, ::2][self.illuminated_mask[::2, ::2]]
        low, high = np.percentile(colors[:, 1], [85, 98], method="nearest")
        return np.asarray(colors[(low <= colors[:, 1]) & (colors[:, 1] <= high)].mean(0).clip(1))

    @cached_property
    def cell_density(self) -> np.ndarray:
        """The RGB optical density of a typical red cell."""
        mask = np.zeros(self.thumbnail.shape[:2], np.uint8)
        cv2.fillConvexPoly(mask, (self.aperture * len(mask) / self.size[1]).astype(np.int32), 1)
        colors = self.thumbnail[cv2.erode(mask, np.ones((5, 5), np.uint8)) > 0][::3]
        if not len(colors):
            return np.zeros(3)
        greens = np.ascontiguousarray(colors[:, 1])
        threshold, _ = cv2.threshold(greens, 0, 1, cv2.THRESH_OTSU)
        cell_color = np.median(colors[greens <= max(threshold, greens.min())], axis=0)
        return np.asarray(-np.log(cell_color.clip(1) / self.background))

    @cached_property
    def stain_gains(self) -> np.ndarray:
        """The factors that map a dark stain's optical density to a typical one; otherwise 1."""
        if self.may_be_segmented_cell:
            return np.ones(3)
        strength = np.interp(self.cell_density[0], _DARK_STAIN_RANGE, (0, 1))
        gains = np.minimum(_TYPICAL_CELL_DENSITY / self.cell_density.clip(0.01), 1)
        return np.asarray(gains**strength)

    @cached_property
    def edge_map(self) -> np.ndarray:
        """The thumbnail's gradient magnitude inside the aperture, clipped against black debris."""
        interior = cv2.erode(self.illuminated_mask.view(np.uint8), np.ones((7, 7), np.uint8))
        gradient = compute_gradient_magnitude(self.thumbnail) * interior
        limit = max(np.percentile(gradient[::2, ::2], 99.5), gradient.max() / 4)
        return np.asarray(np.minimum(gradient, limit))

    @property
    def is_grayscale(self) -> bool:
        colors = self.thumbnail.astype(np.int16)
        return bool(np.abs(colors - colors[..., 1:2]).max() <= 2)

    @property
    def is_small(self) -> bool:
        return bool(self.size.max() <= _MAX_SINGLE_CELL_SIZE)

    @property
    def may_be_segmented_cell(self) -> bool:
        """Whether this could be one cell on black. A phone's round field is large, with margins."""
        corners = self.pixels[:: max(self.size[1] - 1, 1), :: max(self.size[0] - 1, 1)]
        has_black_corners = (compute_intensity(corners) < BLACK_LEVEL).mean() >= 0.75
        fills_image = (np.ptp(self.aperture, axis=0) > 0.8 * self.size).all()
        return bool(has_black_corners and (fills_image or self.is_small))

    @property
    def aperture_diameter(self) -> float:
        return 2 * sqrt(cv2.contourArea(self.aperture) / pi)

    def compute_foreground_mask(self) -> np.ndarray:
        """Return H×W uint8, with 1 for each pixel that is not black."""
        return (compute_intensity(self.pixels) >= BLACK_LEVEL).view(np.uint8)

    def compute_foreground_outline(self) -> np.ndarray:
        """Return the N×2 outline along the outer edges of the pixels that are not black."""
        mask = self.compute_foreground_mask()
        contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        points = max(contours, key=cv2.contourArea)[:, 0] + 0.5
        center = (points.min(0) + points.max(0)) / 2
        expansion = 1 + 1 / np.maximum(np.ptp(points, axis=0), 1)
        return np.asarray(center + (points - center) * expansion, np.float32)

    def compute_features(self, pixels: np.ndarray) -> np.ndarray:
        """Return the network's float32 input for uint8 `pixels` from this field."""
        transmittance = np.arange(256)[:, None, None] / self.background
        table = transmittance_to_features(transmittance**self.stain_gains)
        return cv2.LUT(pixels, table.astype(np.float32))


def transmittance_to_features(transmittance: np.ndarray) -> np.ndarray:
    """Return a scaled logarithm, in which the absorption of different stains is additive."""
    return np.asarray(2 * cv2.log(transmittance + _FLARE) + 0.3)


def features_to_transmittance(features: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp((features - 0.3) / 2) - _FLARE)


def compute_gradient_magnitude(pixels: np.ndarray) -> np.ndarray:
    """Return that of the green channel, which the stains absorb most."""
    green = cv2.GaussianBlur(pixels[..., 1].astype(np.float32), (3, 3), 0)
    return cv2.magnitude(cv2.Sobel(green, -1, 1, 0), cv2.Sobel(green, -1, 0, 1))


def compute_intensity(pixels: np.ndarray) -> np.ndarray:
    """Return the maximum over the RGB channels, several times faster than `max(axis)`."""
    return np.asarray(np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2]))


def resize_by_factor(pixels: np.ndarray, scale_factor: float) -> np.ndarray:
    """Upsample or downsample. Repeated halving is much faster than one INTER_AREA step."""
    size = compute_scaled_size(pixels, scale_factor)
    while pixels.shape[1] >= 2 * size[0] and min(pixels.shape[:2]) > 1:
        is_even = pixels.shape[0] % 2 == 0 and pixels.shape[1] % 2 == 0
        half_size = [(length + 1) // 2 for length in pixels.shape[1::-1]]
        interpolation = cv2.INTER_AREA if is_even else cv2.INTER_LINEAR
        pixels = cv2.resize(pixels, half_size, interpolation=interpolation)
    interpolation = cv2.INTER_AREA if pixels.shape[1] > 1.4 * size[0] else cv2.INTER_LINEAR
    return cv2.resize(pixels, size, interpolation=interpolation)
