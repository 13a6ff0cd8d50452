"""Figures that evaluations, demos and training runs share."""

from collections.abc import Callable, Mapping, Sequence
from math import ceil

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from foveal.imaging.color import to_rgb, to_uint8

_CROP_SIZE = 112
_GRID_COLUMNS = 4
_WORST_CASE_COUNT = 12
_OUTLINE_COLORS = ((0, 200, 255), (255, 214, 0))


class WorstCases:
    """Collects the examples with the lowest scores, for one image grid."""

    def __init__(self) -> None:
        self._cases: list[tuple[float, str, np.ndarray]] = []

    def __len__(self) -> int:
        return len(self._cases)

    def add_case(self, score: float, title: str, render_image: Callable[[], np.ndarray]) -> None:
        """Add an example. It is rendered only if it is among the worst so far."""
        if len(self) < _WORST_CASE_COUNT or score < self._cases[-1][0]:
            cases = [*self._cases, (score, title, render_image())]
            self._cases = sorted(cases, key=lambda case: case[:2])[:_WORST_CASE_COUNT]

    def plot_grid(self, title: str) -> Figure:
        return plot_image_grid([case[1:] for case in self._cases], title)


def plot_crops(samples: Mapping[str, Mapping[str, np.ndarray]]) -> Figure:
    """Return a row per sample, with the same crop from each method and from "reference"."""
    column_count = len(next(iter(samples.values())))
    figure = Figure(figsize=(2.3 * column_count, 2.3 * len(samples) + 0.3), layout="constrained")
    grid = figure.subplots(len(samples), column_count, squeeze=False)
    for row, (name, images) in zip(grid, samples.items(), strict=True):
        window = _find_most_detailed_window(images["reference"])
        for axes, (method, image) in zip(row, images.items(), strict=True):
            show_image(axes, image[window], method if axes.get_subplotspec().is_first_row() else "")
        row[0].set_ylabel(name)
    return figure


def plot_with_details(images: Mapping[str, np.ndarray], window: tuple[slice, slice]) -> Figure:
    """Return three square images by title, each above its `window`, which is twice as wide."""
    figure = Figure(figsize=(15.6, 8.1), layout="constrained")
    grid = figure.subplots(2, 3, height_ratios=(2, 1))
    for (full_axes, detail_axes), (title, image) in zip(grid.T, images.items(), strict=True):
        show_image(full_axes, image, title)
        show_image(detail_axes, image[window], "")
    return figure


def plot_image_grid(titled_images: Sequence[tuple[str, np.ndarray]], title: str) -> Figure:
    row_count = ceil(len(titled_images) / _GRID_COLUMNS)
    aspect = np.divide(*titled_images[0][1].shape[:2]).clip(0.5, 1)
    height = (4 * aspect + 0.3) * row_count + 0.3
    figure = Figure(figsize=(4 * _GRID_COLUMNS, height), layout="constrained")
    figure.suptitle(title)
    for index, (image_title, image) in enumerate(titled_images, 1):
        show_image(figure.add_subplot(row_count, _GRID_COLUMNS, index), image, image_title)
    return figure


def draw_mask_outlines(pixels: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Return `pixels` in 0..1 as uint8 RGB, with the outline of each channel of `masks`.

    The masks may have another resolution than the pixels.
    """
    image = to_rgb(to_uint8(pixels)).copy()
    for mask, color in zip(masks.transpose(2, 0, 1), _OUTLINE_COLORS, strict=False):
        inside = (cv2.resize(mask, image.shape[1::-1]) > 0.5).view(np.uint8)
        image[cv2.dilate(inside, np.ones((3, 3), np.uint8)) > inside] = color
    return image


def show_image(axes: Axes, image: np.ndarray, title: str) -> None:
    axes.imshow(image, cmap="gray", vmin=0, vmax=255, interpolation="nearest")
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, parse_math=False)  # The title may be a file name.


def _find_most_detailed_window(image: np.ndarray) -> tuple[slice, slice]:
    edges = np.abs(cv2.Laplacian(image[..., 0], cv2.CV_32F))
    edge_density = cv2.blur(edges, (_CROP_SIZE, _CROP_SIZE))
    center = np.unravel_index(edge_density.argmax(), edge_density.shape)
    top, left = (
        max(min(int(position) - _CROP_SIZE // 2, length - _CROP_SIZE), 0)
        for position, length in zip(center, edge_density.shape, strict=True)
    )
    return slice(top, top + _CROP_SIZE), slice(left, left + _CROP_SIZE)
