"""Running the detector over a field at one magnification, window by window."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from foveal.errors import InputError
from foveal.runtime.model import Model, get_main_outputs
from foveal.runtime.tiling import iter_tiles, round_up
from foveal.tasks.malaria.inference.preprocess import Field, resize_by_factor

# The columns of the network's queries. A center is an integer seed position plus an offset, both in
# units of the DETR's stride. They are separate because bfloat16 would round their sum by pixels.
QUERY_SEED = slice(0, 2)
QUERY_OFFSET = slice(2, 4)
QUERY_LOG_SIZE = slice(4, 6)  # the width and height, in cell diameters
QUERY_PRESENCE = 6  # the logit of being a red cell
QUERY_INFECTION = 7  # the logit of being infected, for a red cell

MAX_CELL_AREAS = 100_000  # squares of one cell diameter in a field
_PADDING = 16  # black pixels around the field, where the center of a truncated cell may lie
_FLANN_INDEX_KDTREE_SINGLE = 4  # an exact search
_ROTATED_VIEW_SCALE = 1.15  # of a segmented cell's rotated views, relative to its first
_DUPLICATE_DISTANCE = 0.25  # cell diameters
_WINDOW_OVERLAP = 6  # pixels; a cell on a seam is taken from both windows, then deduplicated

type Region = tuple[slice, slice]


@dataclass(frozen=True)
class Detections:
    """The detector's cells. Coordinates are the network's pixels, from the corner of `canvas`."""

    canvas: np.ndarray  # the scaled and padded field
    mask_logits: np.ndarray  # at half the resolution of `canvas`
    centers: np.ndarray
    sizes: np.ndarray
    presence: np.ndarray  # the probability of being a red cell
    infection_logits: np.ndarray
    scale_xy: np.ndarray  # canvas pixels per field pixel
    origin: np.ndarray  # the corner of `canvas`, in the field's pixels

    def __len__(self) -> int:
        return len(self.centers)

    def to_field(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(points / self.scale_xy + self.origin)

    def from_field(self, points: np.ndarray) -> np.ndarray:
        return np.asarray((points - self.origin) * self.scale_xy)

    def select_cells(self, selection: np.ndarray) -> Self:
        """Return the cells that a boolean mask or an index array selects."""
        return replace(
            self,
            centers=self.centers[selection],
            sizes=self.sizes[selection],
            presence=self.presence[selection],
            infection_logits=self.infection_logits[selection],
        )

    @property
    def diameters(self) -> np.ndarray:
        """Each cell's diameter in the field's pixels."""
        return np.asarray(np.sqrt((self.sizes / self.scale_xy).prod(1)))

    @cached_property
    def neighbors(self) -> tuple[np.ndarray, np.ndarray]:
        """The distances and indexes of each cell's seven nearest cells, itself included."""
        centers = self.centers.astype(np.float32)
        # Importing SciPy's k-d tree takes longer than counting a field.
        tree = cv2.flann.Index(centers, {"algorithm": _FLANN_INDEX_KDTREE_SINGLE})
        indexes, squared_distances = tree.knnSearch(centers, min(7, len(self)), params={})
        return np.sqrt(squared_distances), indexes


def detect_cells(
    field: Field,
    model: Model,
    cell_diameter: float,
    region: Region | None = None,
    min_presence: float = 0.5,
) -> Detections:
    """Detect cells of about `cell_diameter` pixels in `region`, or else inside the aperture."""
    left, top, width, height = cv2.boundingRect(field.aperture)
    rows, columns = region or (slice(top, top + height), slice(left, left + width))
    pixels = field.pixels[rows, columns]
    if pixels[..., 0].size > MAX_CELL_AREAS * cell_diameter**2:
        raise InputError(f"the field has room for over {MAX_CELL_AREAS:,} cells: split the image")
    network_diameter = model.card.preprocessing["cell_diameter"]
    tiling = model.card.tiling
    scaled = resize_by_factor(pixels, network_diameter / cell_diameter)
    scale_xy = np.divide(scaled.shape[1::-1], pixels.shape[1::-1])
    pad_bottom, pad_right = (
        max(round_up(length + 2 * _PADDING, tiling.multiple), tiling.min_size) - length - _PADDING
        for length in scaled.shape[:2]
    )
    canvas = cv2.copyMakeBorder(
        scaled, _PADDING, pad_bottom, _PADDING, pad_right, cv2.BORDER_CONSTANT
    )
    mask_logits, queries = _run_windows(canvas, field, model)
    detections = Detections(
        canvas=canvas,
        mask_logits=mask_logits,
        centers=queries[:, QUERY_SEED],
        sizes=np.exp(queries[:, QUERY_LOG_SIZE].clip(-3, 3)) * network_diameter,
        presence=apply_sigmoid(queries[:, QUERY_PRESENCE]),
        infection_logits=queries[:, QUERY_INFECTION],
        scale_xy=scale_xy,
        origin=np.array([columns.start, rows.start]) - _PADDING / scale_xy,
    )
    return _remove_duplicates(detections.select_cells(detections.presence >= min_presence))


def detect_segmented_cell(field: Field, model: Model) -> Detections:
    """Return at most one cell that fills the aperture, with the mean scores of four rotations."""
    upright = _detect_largest_cell(field, model, field.aperture_diameter)
    if not len(upright):
        return upright
    pixels = resize_by_factor(field.pixels, _ROTATED_VIEW_SCALE * upright.scale_xy.mean())
    views = [upright]
    for rotation_count in (1, 2, 3):
        rotated = Field(np.ascontiguousarray(np.rot90(pixels, rotation_count)))
        cell_diameter = rotated.aperture_diameter / _ROTATED_VIEW_SCALE
        views.append(_detect_largest_cell(rotated, model, cell_diameter))
    scores = np.hstack([[view.presence, view.infection_logits] for view in views])
    presence, infection_logits = scores.mean(1, keepdims=True)
    return replace(upright, presence=presence, infection_logits=infection_logits)


def apply_sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.asarray(0.5 + 0.5 * np.tanh(np.asarray(logits, np.float64) / 2))


def _detect_largest_cell(field: Field, model: Model, cell_diameter: float) -> Detections:
    """Return the most probable detection, however improbable, that nearly fills the aperture."""
    detections = detect_cells(field, model, cell_diameter, min_presence=0.02)
    candidates = np.flatnonzero(detections.diameters > 0.6 * field.aperture_diameter)
    return detections.select_cells(candidates[np.argsort(-detections.presence[candidates])[:1]])


def _run_windows(canvas: np.ndarray, field: Field, model: Model) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask's logits and the queries, whose seeds are replaced by canvas centers."""
    mask_logits = np.empty([length // 2 for length in canvas.shape[:2]], np.float32)
    window_queries = []
    for tile, *spans in iter_tiles(canvas, model.card.tiling):
        logits, queries = model.run_tile(field.compute_features(tile), get_main_outputs(model.card))
        rows, columns = (span.scale_by(0.5) for span in spans)
        mask_logits[rows.valid, columns.valid] = logits[
            rows.valid_in_window, columns.valid_in_window, 0
        ]
        corner, start, stop = np.array(
            [(span.window.start, span.valid.start, span.valid.stop) for span in spans[::-1]]
        ).T
        positions = queries[:, QUERY_SEED] + 0.5 + queries[:, QUERY_OFFSET]
        centers = positions * model.card.preprocessing["stride"] + corner
        is_valid = (start - _WINDOW_OVERLAP <= centers) & (centers < stop + _WINDOW_OVERLAP)
        located = np.column_stack([centers, queries[:, QUERY_OFFSET.start :]])
        window_queries.append(located[is_valid.all(1)])
    return mask_logits, np.vstack(window_queries)


def _remove_duplicates(detections: Detections) -> Detections:
    if len(detections) < 2:
        return detections
    distances, indexes = detections.neighbors
    ranks = detections.presence.argsort(kind="stable").argsort()
    is_duplicate = distances < _DUPLICATE_DISTANCE * detections.sizes.mean(1, keepdims=True)
    return detections.select_cells(~(is_duplicate & (ranks[indexes] > ranks[:, None])).any(1))
