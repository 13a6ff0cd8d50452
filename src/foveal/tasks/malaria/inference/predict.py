"""From a photograph of a thin smear to its red cells."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, fields, replace
from math import log
from typing import Any

import cv2
import numpy as np

from foveal.io.images.image import ImageData
from foveal.io.images.read_write import ImageInput, load_image
from foveal.runtime.card import ModelCard
from foveal.runtime.loader import ModelPath
from foveal.runtime.model import Model
from foveal.tasks.malaria.inference.classification import (
    classify_cells,
    list_reliable_stages,
    select_stage,
)
from foveal.tasks.malaria.inference.cleanup import remove_overlays
from foveal.tasks.malaria.inference.detection import (
    Detections,
    Region,
    apply_sigmoid,
    detect_cells,
    detect_segmented_cell,
)
from foveal.tasks.malaria.inference.loader import MODELS
from foveal.tasks.malaria.inference.overlay import draw_overlay
from foveal.tasks.malaria.inference.parasitemia import InputType, OperatingPoint, Parasitemia
from foveal.tasks.malaria.inference.postprocess import (
    MIN_EXPLAINED_EDGES,
    compute_explained_edges,
    compute_outlines,
)
from foveal.tasks.malaria.inference.preprocess import Field
from foveal.tasks.malaria.inference.quality import MAX_BLUR_PERCENT, FieldQuality
from foveal.tasks.malaria.inference.result import MASK_INFECTED, Cell, CellCount
from foveal.tasks.malaria.options import MIN_CELL_DIAMETER, MalariaOptions

_MIN_RELIABLE_DIAMETER = 25  # pixels; small parasites are not resolved in smaller cells
_NO_SMEAR_MESSAGE = "no thin smear found: this may be a thick smear, out of focus, or another image"
_TYPICAL_FIELD_DIAMETER = 18  # cell diameters
_PROBE_SIZE = 4.8  # cell diameters
_SEARCH_RATIO = 2.2  # the network measures cells from half to twice its native size
_MAX_LOG_DIAMETER_ERROR = 0.2
_CONFIDENT_EXPLAINED_EDGES = 0.75
_CONFIDENT_CELL_COUNT = 5


def count_cells(
    image: ImageInput,
    *,
    cell_diameter: float | None = None,
    preset: str | None = None,
    model: ModelPath | None = None,
    device: str = "cpu",
    threads: int | None = None,
) -> CellCount:
    """Outline the red cells in a Giemsa-stained thin smear, and classify each as infected or not.

    For research only: not a diagnosis. The method is RBC_Frame_Net (Shameem and Balakrishnan 2026,
    doi:10.11591/ijai.v15.i2.pp1486-1496).

    Args:
        image: An image file, or an H×W×3 RGB array, of a whole field or of one cell.
        cell_diameter: A red cell's diameter in pixels; estimated if omitted.
        preset: The name of a shipped model; "default" if omitted.
        model: A file from `foveal train`, instead of a shipped model.
        device: "cpu", or with PyTorch "cuda", "cuda:N" or "torch-cpu".
        threads: The number of CPU threads; all cores if omitted.

    Returns:
        The counts and the cells. `status` is "no_result" for an image that is not a thin smear,
        and for a field that is too blurred to count.
    """
    options = MalariaOptions(cell_diameter)
    loaded_model = MODELS.load_model(model, device, threads, preset)
    image_data = load_image(image).merge_color_planes()
    result = count_field(Field.from_image(image_data), loaded_model, options.cell_diameter)
    return add_page_warning(result, image_data).with_overlay_source(_draw_input_overlay, image)


def add_page_warning(result: CellCount, image: ImageData) -> CellCount:
    if len(image.pages) == 1:
        return result
    return _add_warning(result, f"only the first of {len(image.pages)} pages was counted")


def count_field(field: Field, model: Model, requested_diameter: float | None = None) -> CellCount:
    if field.size.min() < MIN_CELL_DIAMETER:
        return _reject_field(field, "the image is too small to contain a cell")
    if field.is_grayscale:
        return _reject_field(field, "the image is grayscale, so stain cannot be told from debris")
    allows_one_cell = not requested_diameter or requested_diameter > field.aperture_diameter / 2
    if field.may_be_segmented_cell and allows_one_cell:
        detections = detect_segmented_cell(field, model)
        if len(detections) and detections.presence[0] > 0.5:
            outlines = [field.compute_foreground_outline()]
            diameter = field.aperture_diameter
            return _build_result(field, model, "single", detections, outlines, [False], diameter)
    if _is_single_cell_model(model.card):
        return _reject_field(
            field, f"the model {model.card.name} was trained only on single cells on black"
        )
    return _count_smear(remove_overlays(field), model, requested_diameter)


def summarize_cells(
    field: Field,
    cells: Sequence[Cell],
    false_positive_percent: float,
    cell_diameter: float,
    miss_percent: float = 0,
    counts_gametocytes: bool = False,
) -> CellCount:
    """Return the counts of `cells`, of which at least one must not be truncated."""
    red_cell_count = sum(not cell.cut for cell in cells)
    infected_count = sum(cell.mask_value == MASK_INFECTED for cell in cells)
    parasitemia = Parasitemia.from_counts(
        infected_count, red_cell_count, false_positive_percent, miss_percent
    )
    result = CellCount(
        status="ok",
        shape=field.pixels.shape[:2],
        red_cells=red_cell_count,
        infected=infected_count,
        cut_cells=len(cells) - red_cell_count,
        parasitaemia_percent=parasitemia.percent,
        interval_low_percent=parasitemia.low,
        interval_high_percent=parasitemia.high,
        above_false_alarms=parasitemia.exceeds_false_positives,
        false_alarm_percent=false_positive_percent,
        cell_diameter_px=round(cell_diameter, 1),
        miss_percent=miss_percent,
        confidence=min(cell.score for cell in cells if not cell.cut),
        cells=tuple(cells),
    )
    if counts_gametocytes:
        count = sum(c.mask_value == MASK_INFECTED and c.stage == "gametocyte" for c in cells)
        percent = 100 * (infected_count - count) / red_cell_count
        result = replace(result, gametocytes=count, asexual_parasitaemia_percent=percent)
    if cell_diameter >= _MIN_RELIABLE_DIAMETER:
        return result
    warning = f"cells are only {cell_diameter:.0f} pixels across, so small parasites may be missed"
    return _add_warning(result, warning)


def recount_cells(field: Field, cells: Sequence[Cell], record: Mapping[str, Any]) -> CellCount:
    """Return the counts of corrected cells, with the error rates and quality in `record`."""
    result = summarize_cells(
        field,
        cells,
        record["false_alarm_percent"],
        record["cell_diameter_px"],
        record.get("miss_percent") or 0,
        counts_gametocytes=record.get("gametocytes") is not None,
    )
    quality: dict[str, Any] = {item.name: record.get(item.name) for item in fields(FieldQuality)}
    return replace(result, **quality)


def estimate_diameter(field: Field, model: Model) -> float | None:
    """Return the cell diameter that best explains a small region, or None if none finds cells."""
    best_diameter = None
    best_score = 0.0
    for initial_diameter in _iter_initial_diameters(field):
        if not (refined := _refine_diameter(field, model, initial_diameter)):
            continue
        diameter, detections = refined
        explained_edges = compute_explained_edges(detections, field)
        has_enough_cells = len(detections) >= _CONFIDENT_CELL_COUNT or field.is_small
        if explained_edges >= _CONFIDENT_EXPLAINED_EDGES and has_enough_cells:
            return diameter
        cell_count = len(detections)
        score = explained_edges * detections.presence.mean() * cell_count / (cell_count + 1)
        if score > best_score:
            best_diameter = diameter
            best_score = score
    return best_diameter


def _count_smear(field: Field, model: Model, requested_diameter: float | None) -> CellCount:
    if not (diameter := requested_diameter or estimate_diameter(field, model)):
        return _reject_field(field, _NO_SMEAR_MESSAGE)
    detections = detect_cells(field, model, diameter)
    if len(detections) and not requested_diameter:
        median_diameter = _get_median_diameter(detections)
        if not _is_close(median_diameter, diameter):
            detections = detect_cells(field, model, median_diameter)
    if not len(detections) or compute_explained_edges(detections, field) < MIN_EXPLAINED_EDGES:
        hint = f", or its cells are not {diameter:g} pixels across" if requested_diameter else ""
        return _reject_field(field, _NO_SMEAR_MESSAGE + hint)
    outlines, is_truncated = compute_outlines(detections, field)
    if is_truncated.all():
        return _reject_field(field, "every red cell is cut by the image's border")
    measured_diameter = _get_median_diameter(detections.select_cells(~is_truncated))
    diameter = requested_diameter or measured_diameter
    quality = FieldQuality.from_detections(detections, field)
    if quality.blur_percent > MAX_BLUR_PERCENT:
        reason = (
            f"too blurred to count: blur_percent is {quality.blur_percent:g}, and parasites are "
            f"missed above {MAX_BLUR_PERCENT:g}"
        )
        return replace(_reject_field(field, reason), **asdict(quality))
    truncated = is_truncated.tolist()
    result = _build_result(field, model, "field", detections, outlines, truncated, diameter)
    warnings = (*result.warnings, *quality.list_warnings())
    result = replace(result, warnings=warnings, **asdict(quality))
    if _is_close(measured_diameter, diameter):
        return result
    warning = f"the cells measure about {measured_diameter:.0f} pixels, not {diameter:g}"
    return _add_warning(result, warning)


def _build_result(
    field: Field,
    model: Model,
    input_type: InputType,
    detections: Detections,
    outlines: Sequence[np.ndarray],
    is_truncated: Sequence[bool],
    cell_diameter: float,
) -> CellCount:
    operating_point = OperatingPoint.from_card(model.card, input_type)
    classified = classify_cells(field, model, detections, cell_diameter)
    scores = apply_sigmoid(classified.infection_logits - operating_point.threshold).tolist()
    presence = detections.presence.tolist()
    reliable_stages = list_reliable_stages(model.card)
    cells = []
    for index, outline in enumerate(outlines):
        if not len(outline):
            continue
        cell = Cell.from_outline(outline, scores[index], is_truncated[index], presence[index])
        if cell.label == "infected":
            stage = select_stage(classified.stage_probabilities[index])
            cell = replace(cell, stage=stage if stage in reliable_stages else None)
        cells.append(cell)
    cells.sort(key=lambda cell: cell.box[1::-1])
    return summarize_cells(
        field,
        cells,
        operating_point.false_positive_percent,
        cell_diameter,
        operating_point.miss_percent,
        counts_gametocytes="gametocyte" in reliable_stages,
    )


def _is_single_cell_model(card: ModelCard) -> bool:
    """A recipe for single cells trains on fields if the data has no single cells."""
    shares = card.recipe.get("data", {}).get("shares", {})
    return set(shares) == {"single"} and not card.scores.get("field_uninfected_cells")


def _reject_field(field: Field, reason: str) -> CellCount:
    return CellCount(status="no_result", message=reason, shape=field.pixels.shape[:2])


def _add_warning(result: CellCount, warning: str) -> CellCount:
    return replace(result, warnings=(*result.warnings, warning))


def _draw_input_overlay(result: CellCount, image: ImageInput) -> np.ndarray:
    return draw_overlay(Field.from_image(load_image(image)), result)


def _get_median_diameter(detections: Detections) -> float:
    return max(float(np.median(detections.diameters)), MIN_CELL_DIAMETER)


def _is_close(diameter: float, other_diameter: float) -> bool:
    return abs(log(diameter / other_diameter)) < _MAX_LOG_DIAMETER_ERROR


def _iter_initial_diameters(field: Field) -> Iterator[float]:
    """Yield a geometric series of diameters, the most probable first."""
    typical_diameter = field.aperture_diameter / (2 if field.is_small else _TYPICAL_FIELD_DIAMETER)
    for exponent in sorted(range(-6, 7), key=abs):
        diameter = typical_diameter * _SEARCH_RATIO**exponent
        if 0.8 * MIN_CELL_DIAMETER <= diameter <= 1.15 * field.aperture_diameter:
            yield diameter


def _refine_diameter(
    field: Field, model: Model, diameter: float
) -> tuple[float, Detections] | None:
    """Detect again at the measured diameter until it converges, or return None."""
    for _ in range(3):
        region = _find_probe_region(field, diameter * _PROBE_SIZE)
        if not len(detections := detect_cells(field, model, diameter, region)):
            break
        measured_diameter = _get_median_diameter(detections)
        if _is_close(measured_diameter, diameter):
            return measured_diameter, detections
        diameter = measured_diameter
    return None


def _find_probe_region(field: Field, size: float) -> Region:
    """Return the square with the highest edge density, since cells may be sparse."""
    scale_factor = len(field.edge_map) / field.size[1]
    kernel_size = (max(round(size * scale_factor), 1),) * 2
    edge_density = cv2.blur(field.edge_map, kernel_size, borderType=cv2.BORDER_CONSTANT)
    center = (np.array(cv2.minMaxLoc(edge_density)[3]) + 0.5) / scale_factor
    region_size = np.minimum(round(size), field.size)
    left, top = np.clip(center - size / 2, 0, field.size - region_size).astype(int).tolist()
    return slice(top, top + region_size[1]), slice(left, left + region_size[0])
