"""Images for checking a count: the outlined field, and a gallery of candidate cells."""

from math import ceil

import cv2
import numpy as np

from foveal.imaging.drawing import draw_polylines
from foveal.task_api.task import RESEARCH_ONLY
from foveal.tasks.malaria.inference.classification import crop_square
from foveal.tasks.malaria.inference.preprocess import Field, resize_by_factor
from foveal.tasks.malaria.inference.result import MASK_INFECTED, Cell, CellCount

# By mask value. Green and yellow contrast with every Giemsa tint, and also differ in lightness.
PALETTE = ((0, 0, 0), (0, 140, 110), (255, 214, 0), (130, 130, 130))

_CELL_DIAMETER_RANGE = (36, 64)  # the overlay is resized to keep cells within it
_MIN_WIDTH = 440  # for the caption
_LINE_HEIGHT = 22
_TILE_SIZE = 128
_MAX_COLUMNS = 8
_MAX_TILES = 400
_MIN_GALLERY_SCORE = 0.1
_BACKGROUND_COLOR = (24, 24, 24)
_TEXT_COLOR = (235, 235, 235)
_FONT = (cv2.FONT_HERSHEY_SIMPLEX, 0.5)


def draw_overlay(field: Field, result: CellCount) -> np.ndarray:
    assert result.cell_diameter_px
    scale_factor = np.clip(result.cell_diameter_px, *_CELL_DIAMETER_RANGE) / result.cell_diameter_px
    scale_factor = max(scale_factor, _MIN_WIDTH / field.size.max())
    image = resize_by_factor(field.pixels, scale_factor)
    for number, cell in sorted(enumerate(result.cells, 1), key=lambda pair: pair[1].suspicion):
        is_infected = cell.mask_value == MASK_INFECTED
        outline = [cell.outline * scale_factor - 0.5]
        color = PALETTE[cell.mask_value]
        if is_infected:
            draw_polylines(image, outline, _BACKGROUND_COLOR, 4, is_closed=True)
            left, top = (round(value * scale_factor) for value in cell.box[:2])
            _draw_label(image, str(number), left, max(top - 4, 14), color)
        draw_polylines(image, outline, color, 1 + is_infected, is_closed=True)
    counts = f"{result.infected} of {result.red_cells} red cells infected; {result.cut_cells} cut"
    return _add_caption(image, [counts, RESEARCH_ONLY])


def draw_gallery(field: Field, result: CellCount) -> np.ndarray:
    """Return the infected cells by descending score, then the nearest negatives."""
    candidates = [
        (number, cell)
        for number, cell in enumerate(result.cells, 1)
        if not cell.cut and cell.suspicion >= _MIN_GALLERY_SCORE
    ]
    candidates.sort(
        key=lambda pair: -pair[1].score if pair[1].label == "infected" else 1 - pair[1].suspicion
    )
    tiles = candidates[:_MAX_TILES]
    pitch_x = _TILE_SIZE + 4
    pitch_y = _TILE_SIZE + _LINE_HEIGHT + 4
    column_count = min(max(len(tiles), 1), _MAX_COLUMNS)
    shape = (ceil(len(tiles) / column_count) * pitch_y + 4, column_count * pitch_x + 4, 3)
    image = np.full(shape, _BACKGROUND_COLOR, np.uint8)
    for index, (number, cell) in enumerate(tiles):
        left = index % column_count * pitch_x + 4
        top = index // column_count * pitch_y + 4
        image[top : top + _TILE_SIZE, left : left + _TILE_SIZE] = _crop_tile(field, cell)
        is_infected = cell.label == "infected"
        text = f"{cell.score:.2f}" if is_infected else "not counted"
        color = PALETTE[MASK_INFECTED] if is_infected else _TEXT_COLOR
        _draw_text(image, f"{number}: {text}", left, top + _TILE_SIZE + 16, color)
    title = "Suspect cells, by number and score" if tiles else "No cell in this field is suspect."
    if len(tiles) < len(candidates):
        title += f" (the first {len(tiles)} of {len(candidates)})"
    return _add_caption(image, [title, RESEARCH_ONLY])


def _crop_tile(field: Field, cell: Cell) -> np.ndarray:
    left, top, width, height = cell.box
    size = round(1.3 * max(width, height))
    corner = np.array([left + (width - size) // 2, top + (height - size) // 2])
    interpolation = cv2.INTER_AREA if size > _TILE_SIZE else cv2.INTER_CUBIC
    crop = crop_square(field.pixels, corner, size)
    return cv2.resize(crop, (_TILE_SIZE, _TILE_SIZE), interpolation=interpolation)


def _add_caption(image: np.ndarray, lines: list[str]) -> np.ndarray:
    pad_right = max(_MIN_WIDTH - image.shape[1], 0)
    pad_bottom = _LINE_HEIGHT * len(lines) + 10
    padded = cv2.copyMakeBorder(
        image, 0, pad_bottom, 0, pad_right, cv2.BORDER_CONSTANT, value=_BACKGROUND_COLOR
    )
    for number, line in enumerate(lines, 1):
        _draw_text(padded, line, 6, len(image) + _LINE_HEIGHT * number, _TEXT_COLOR)
    return padded


def _draw_label(image: np.ndarray, text: str, x: int, y: int, color: tuple[int, ...]) -> None:
    (width, height), _ = cv2.getTextSize(text, *_FONT, 1)
    cv2.rectangle(image, (x - 2, y - height - 1), (x + width + 2, y + 3), _BACKGROUND_COLOR, -1)
    _draw_text(image, text, x, y, color)


def _draw_text(image: np.ndarray, text: str, x: int, y: int, color: tuple[int, ...]) -> None:
    cv2.putText(image, text, (x, y), *_FONT, color, 1, cv2.LINE_AA)
