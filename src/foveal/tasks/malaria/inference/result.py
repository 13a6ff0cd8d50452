"""The result of counting one field."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Self

import numpy as np

from foveal.imaging.drawing import fill_polygon
from foveal.task_api.result import NOT_RECORDED, PredictionResult

MASK_UNINFECTED = 1
MASK_INFECTED = 2
MASK_TRUNCATED = 3


@dataclass(frozen=True)
class Cell:
    """One red cell. Coordinates are pixels from the image's top left corner.

    Attributes:
        box: The bounding box as x, y, width and height.
        label: "infected" or "uninfected".
        score: The confidence, from 0 to 1, that this is a red cell with this label.
        cut: Whether about a third or more lies outside the field, which excludes it from counts.
        suspicion: The infection score from 0 to 1. The label is "infected" above 0.5.
        outline: The N×2 polygon of (x, y) points.
        stage: "ring", "trophozoite", "schizont" or "gametocyte"; None if the cell is uninfected,
            if the model is unsure, or if it has no stage classifier.
    """

    box: tuple[int, int, int, int]
    label: Literal["uninfected", "infected"]
    score: float
    cut: bool
    suspicion: float
    outline: np.ndarray = field(repr=False, compare=False, metadata=NOT_RECORDED)
    stage: str | None = None

    @classmethod
    def from_outline(
        cls, outline: np.ndarray, infection_score: float, is_truncated: bool, presence: float = 1
    ) -> Self:
        """Return the cell whose box, label and score follow from these values."""
        (left, right), (top, bottom) = (
            (round(min(values)), round(max(values))) for values in outline.T.tolist()
        )
        return cls(
            box=(left, top, max(right - left, 1), max(bottom - top, 1)),
            label="infected" if infection_score > 0.5 else "uninfected",
            score=round(presence * max(infection_score, 1 - infection_score), 5),
            cut=is_truncated,
            suspicion=round(infection_score, 5),
            outline=outline,
        )

    @property
    def mask_value(self) -> int:
        """The cell's value in `CellCount.mask`."""
        if self.cut:
            return MASK_TRUNCATED
        return MASK_INFECTED if self.label == "infected" else MASK_UNINFECTED


@dataclass(frozen=True, kw_only=True)
class CellCount(PredictionResult):
    """The cells and the parasitemia of one field. A value that is not known is None.

    Attributes:
        shape: The image's height and width.
        red_cells: The number of red cells, infected or not, without those that are cut.
        infected: The number of those that are infected.
        cut_cells: The number of cells that the field's border cuts.
        parasitaemia_percent: `infected` over `red_cells`, for all stages together.
        interval_low_percent: The lower limit of its 95% interval.
        interval_high_percent: The upper limit of its 95% interval.
        above_false_alarms: Whether false positives alone are unlikely to explain `infected`.
        false_alarm_percent: The false-positive rate that the interval allows for.
        cell_diameter_px: The median cell diameter, or the one that was requested.
        miss_percent: The fraction of infected cells that the interval assumes to be missed.
        gametocytes: The number of infected cells with gametocytes, if the model tells them apart.
        asexual_parasitaemia_percent: The parasitemia without those cells.
        blur_percent: The Gaussian sigma of the cells' edges, relative to the cell diameter.
        exposure_percent: The green level of the background, relative to white.
        stain_density: The optical density of a typical red cell, averaged over RGB.
        overlap_percent: The fraction of cells that overlap another.
        confidence: The lowest `score` of a counted cell, from 0 to 1.
        cells: The cells, from top to bottom.
    """

    shape: tuple[int, int] = field(metadata=NOT_RECORDED)
    red_cells: int | None = None
    infected: int | None = None
    cut_cells: int | None = None
    parasitaemia_percent: float | None = None
    interval_low_percent: float | None = None
    interval_high_percent: float | None = None
    above_false_alarms: bool | None = None
    false_alarm_percent: float | None = None
    cell_diameter_px: float | None = None
    miss_percent: float | None = None
    gametocytes: int | None = None
    asexual_parasitaemia_percent: float | None = None
    blur_percent: float | None = None
    exposure_percent: float | None = None
    stain_density: float | None = None
    overlap_percent: float | None = None
    confidence: float | None = None
    cells: tuple[Cell, ...] = field(default=(), repr=False)

    @cached_property
    def mask(self) -> np.ndarray:
        """H×W uint8: 0 background, 1 uninfected, 2 infected, 3 cut."""
        mask = np.zeros(self.shape, np.uint8)
        for cell in sorted(self.cells, key=lambda cell: cell.mask_value == MASK_INFECTED):
            fill_polygon(mask, _inset_outline(cell.outline), cell.mask_value, antialias=False)
        return mask


def _inset_outline(outline: np.ndarray) -> np.ndarray:
    """Move the outline half a pixel inward, since OpenCV also fills the pixels on it."""
    low = outline.min(0)
    high = outline.max(0)
    return np.asarray(outline - (outline - (low + high) / 2) / np.maximum(high - low, 1) - 0.5)
