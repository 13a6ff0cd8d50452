"""Pseudo-labels from a field's boxes and points: approximate masks, tight boxes, unlabelled areas.

Most public fields have no outlines, loose boxes and unlabelled cells. A threshold outlines the
isolated cells. Stained areas without a label are excluded from the loss, so that detecting cells
there is not penalized.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import nan, pi

import cv2
import numpy as np
from scipy.spatial import KDTree

from foveal.tasks.malaria.data.labels import CellClass, Label
from foveal.tasks.malaria.data.scene import (
    CELL_DIAMETER,
    CENTER,
    COLUMN_COUNT,
    HAS_SIZE,
    SIZE,
    Sprite,
    find_contour_points,
    transmittance_to_density,
)
from foveal.tasks.malaria.inference.classification import CROP_CELL_DIAMETER
from foveal.tasks.malaria.inference.preprocess import Field, resize_by_factor

_CELL_TO_BOX_RATIO = 0.85  # annotators' boxes are loose
_MIN_SOLIDITY = 0.92
_INFECTION_TARGETS = {CellClass.UNINFECTED: 0, CellClass.INFECTED: 1, CellClass.UNSURE: nan}


@dataclass(frozen=True)
class LabelledField:
    """A field and its training targets, at the stored cell diameter."""

    pixels: np.ndarray
    background: np.ndarray
    maps: np.ndarray  # uint8
    cells: np.ndarray
    distractor_centers: np.ndarray  # of white cells and debris
    cell_sprites: list[Sprite]
    distractor_sprites: list[Sprite]
    cell_density: np.ndarray  # a typical red cell's optical density, per channel
    # A row for each labelled object: x, y, infected, stage index, contrast of the darkest inclusion
    crop_targets: np.ndarray
    high_resolution: np.ndarray  # the pixels at the classifier's cell diameter


def estimate_label_diameter(labels: Sequence[Label], field: Field) -> float:
    """Return an initial cell diameter, from the boxes' sizes or the points' spacing."""
    cells = [label for label in labels if label.cell_class is not CellClass.OTHER] or labels
    diameters = [
        (cell.width + cell.height) / 2 * (1 if cell.outline else _CELL_TO_BOX_RATIO)
        for cell in cells
        if cell.width > 0
    ]
    if diameters:
        return float(np.median(diameters))
    points = [(label.x, label.y) for label in cells]
    if len(points) < 2:
        return field.aperture_diameter / 16
    return max(float(np.percentile(KDTree(points).query(points, [2])[0], 25)), 4)


def label_field(field: Field, labels: Sequence[Label]) -> LabelledField:
    """Compute the targets, a second time if the isolated cells contradict the labels' size."""
    scale_factor = CELL_DIAMETER / estimate_label_diameter(labels, field)
    labelled = _label_at_scale(field, labels, scale_factor)
    sizes = labelled.cells[labelled.cells[:, HAS_SIZE] > 0, SIZE]
    ratio = np.median(np.sqrt(sizes.prod(1))) / CELL_DIAMETER if len(sizes) >= 4 else 1
    return labelled if 0.93 < ratio < 1.07 else _label_at_scale(field, labels, scale_factor / ratio)


def _label_at_scale(field: Field, labels: Sequence[Label], scale_factor: float) -> LabelledField:
    pixels = resize_by_factor(field.pixels, scale_factor)
    labels = [_scale_label(label, scale_factor) for label in labels]
    aperture_mask = np.zeros(pixels.shape[:2], np.uint8)
    cv2.fillConvexPoly(aperture_mask, np.rint(field.aperture * scale_factor).astype(np.int32), 1)
    border_distance = cv2.distanceTransform(np.pad(aperture_mask, 1), cv2.DIST_L2, 3)[1:-1, 1:-1]
    density = _compute_flat_field_density(pixels) * (border_distance > 2)[..., None]
    distractors = [label for label in labels if label.cell_class is CellClass.OTHER]
    distractor_boxes = [(label.x, label.y, label.width, label.height) for label in distractors]
    distractor_mask = _draw_ellipses(distractor_boxes, aperture_mask.shape, 0.9)
    stained, filled = _threshold_density(density, distractor_mask)

    red_cells = [
        label
        for label in labels
        if label.cell_class is not CellClass.OTHER and not _get_value(distractor_mask, label)
    ]
    cells, sprites = _measure_cells(red_cells, filled, density)
    # The label of a truncated cell is at the center of its visible part, so it is dropped.
    is_complete = [
        _get_value(border_distance, label) > 0.5 * CELL_DIAMETER
        or (cell[HAS_SIZE] and not label.outline)
        for label, cell in zip(red_cells, cells, strict=True)
    ]
    cells = cells[np.array(is_complete, bool)]
    near_cells = _draw_ellipses(cells[:, :4].tolist(), aperture_mask.shape, 1.1)
    cores = _draw_ellipses(cells[:, :4].tolist(), aperture_mask.shape, 0.7)
    unmatched = cv2.morphologyEx(filled & ~near_cells, cv2.MORPH_OPEN, _create_disc(0.3))
    border = (border_distance < 0.3 * CELL_DIAMETER) & (cv2.dilate(filled, _create_disc(0.7)) > 0)
    unlabelled = (cv2.dilate(unmatched, _create_disc(0.6)) > 0) | border
    unlabelled = unlabelled & ~cores & ~distractor_mask
    mask = (stained & near_cells) | (filled & cores)
    for outline in (label.outline for label in red_cells if label.outline):
        cv2.fillPoly(mask, [np.rint(outline).astype(np.int32)], 1)
    densities = density[::3, ::3][(stained & near_cells)[::3, ::3] > 0]
    return LabelledField(
        pixels=pixels,
        background=field.background,
        maps=np.dstack([mask, (unlabelled | (filled ^ mask)) ^ 1, unlabelled ^ 1]) * np.uint8(255),
        cells=cells,
        distractor_centers=np.array([(label.x, label.y) for label in distractors]).reshape(-1, 2),
        cell_sprites=sprites,
        distractor_sprites=[
            _extract_distractor(label, density)
            for label in distractors
            if _get_value(border_distance, label) > max(label.width, label.height) / 2 > 2
        ],
        cell_density=np.median(densities, 0) if len(densities) else np.full(3, 0.3, np.float32),
        crop_targets=_list_crop_targets(labels, density, border_distance > 0.7 * CELL_DIAMETER),
        high_resolution=resize_by_factor(
            field.pixels, scale_factor * CROP_CELL_DIAMETER / CELL_DIAMETER
        ),
    )


def _list_crop_targets(
    labels: Sequence[Label], density: np.ndarray, interior_mask: np.ndarray
) -> np.ndarray:
    """White cells and debris count as uninfected, since the detector may propose them."""
    green = cv2.blur(density[..., 1], (3, 3))
    inclusions = cv2.morphologyEx(green, cv2.MORPH_TOPHAT, np.ones((9, 9), np.uint8))
    size = int(0.7 * CELL_DIAMETER) | 1
    contrast = cv2.dilate(inclusions, np.ones((size, size), np.uint8)) * interior_mask
    rows = [
        (label.x, label.y, label.is_infected, label.stage_index, _get_value(contrast, label))
        for label in labels
        if label.cell_class is not CellClass.UNSURE
    ]
    return np.array(rows, np.float32).reshape(-1, 5)


def _scale_label(label: Label, factor: float) -> Label:
    return replace(
        label,
        x=label.x * factor,
        y=label.y * factor,
        width=label.width * factor,
        height=label.height * factor,
        outline=tuple((x * factor, y * factor) for x, y in label.outline),
    )


def _compute_flat_field_density(pixels: np.ndarray) -> np.ndarray:
    """Return the density relative to the local maximum intensity, which removes vignetting."""
    downsampled = resize_by_factor(pixels, 8 / CELL_DIAMETER)
    closed = cv2.morphologyEx(downsampled, cv2.MORPH_CLOSE, np.ones((29, 29), np.uint8))
    illumination = cv2.resize(cv2.blur(closed, (15, 15)), pixels.shape[1::-1])
    return transmittance_to_density(pixels / (illumination + np.float32(1)))


def _threshold_density(
    density: np.ndarray, distractor_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask of stained pixels, and the same with each cell's central pallor filled."""
    green = cv2.GaussianBlur(density[..., 1], (0, 0), 0.8)
    samples = green[::4, ::4][distractor_mask[::4, ::4] == 0]
    cell_level = max(float(np.percentile(samples, 92)), 0.05) if len(samples) else 1
    levels = cv2.convertScaleAbs(green.clip(0, cell_level), alpha=255 / cell_level)
    stained = cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)[1] & ~distractor_mask
    _, holes, statistics, _ = cv2.connectedComponentsWithStats(stained ^ 1, connectivity=4)
    is_small_hole = statistics[:, cv2.CC_STAT_AREA] < 0.45 * CELL_DIAMETER**2
    return stained, stained | is_small_hole[holes] & ~distractor_mask


def _measure_cells(
    labels: Sequence[Label], filled: np.ndarray, density: np.ndarray
) -> tuple[np.ndarray, list[Sprite]]:
    """Return the cell table, and a sprite for each isolated cell."""
    opened = cv2.morphologyEx(filled, cv2.MORPH_OPEN, _create_disc(0.14))
    _, components, statistics, _ = cv2.connectedComponentsWithStats(opened)
    component_ids = [int(_get_value(components, label)) for label in labels]
    cells = np.empty((len(labels), COLUMN_COUNT), np.float32)
    sprites = []
    for cell, label, component_id in zip(cells, labels, component_ids, strict=True):
        infection = _INFECTION_TARGETS[label.cell_class]
        cell[:] = label.x, label.y, CELL_DIAMETER, CELL_DIAMETER, infection, 0
        if label.outline and min(label.width, label.height) > 2:
            cell[SIZE] = label.width, label.height
            cell[HAS_SIZE] = 1
            continue
        left, top, width, height, area = statistics[component_id]
        is_isolated = component_id and component_ids.count(component_id) == 1
        max_relative_area = 2.2 if label.is_infected else 1.4
        if not (is_isolated and 0.35 < area / (pi / 4 * CELL_DIAMETER**2) < max_relative_area):
            continue
        window = np.s_[max(top - 4, 0) : top + height + 4, max(left - 4, 0) : left + width + 4]
        mask = (components[window] == component_id).view(np.uint8)
        hull_area = cv2.contourArea(cv2.convexHull(find_contour_points(mask))) + width + height
        if area <= _MIN_SOLIDITY * hull_area or mask.shape != (height + 8, width + 8):
            continue
        cell[CENTER] = left + width / 2, top + height / 2
        cell[SIZE] = width, height
        cell[HAS_SIZE] = 1
        if label.cell_class is not CellClass.UNSURE:
            opacity = cv2.blur(cv2.dilate(mask, _create_disc(0.1)).astype(np.float32), (3, 3))
            layers = np.dstack([density[window] * opacity[..., None], mask]).astype(np.float16)
            sprites.append(Sprite(layers, label.is_infected))
    return cells, sprites


def _extract_distractor(label: Label, density: np.ndarray) -> Sprite:
    width = int(label.width)
    height = int(label.height)
    radii = np.hypot(np.linspace(-1, 1, height)[:, None], np.linspace(-1, 1, width))
    coverage = np.clip((1 - radii) * 6, 0, 1)
    patch = cv2.getRectSubPix(density, (max(width, 1), max(height, 1)), (label.x, label.y))
    layers = np.dstack([patch[:height, :width] * coverage[..., None], coverage])
    return Sprite(layers.astype(np.float16))


def _draw_ellipses(
    boxes: Sequence[Sequence[float]], shape: tuple[int, ...], scale_factor: float
) -> np.ndarray:
    """Return a mask from rows of center and size. A NaN size means the typical diameter."""
    mask = np.zeros(shape, np.uint8)
    for x, y, *size in boxes:
        axes = [scale_factor * (float(length) if length > 0 else CELL_DIAMETER) for length in size]
        cv2.ellipse(mask, ((float(x), float(y)), axes, 0), 1, -1)
    return mask


def _get_value(plane: np.ndarray, label: Label) -> float:
    """Return the value of the pixel that is nearest to the label's center."""
    row = min(max(int(label.y), 0), plane.shape[0] - 1)
    column = min(max(int(label.x), 0), plane.shape[1] - 1)
    return float(plane[row, column])


def _create_disc(diameter: float) -> np.ndarray:
    """Return a structuring element; `diameter` is a fraction of the cell diameter."""
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (int(diameter * CELL_DIAMETER) | 1,) * 2)
