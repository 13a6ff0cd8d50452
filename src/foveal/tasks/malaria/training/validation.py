"""Scores on the validation split, and the calibration that it determines."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from foveal.datasets.validation import load_valid_items
from foveal.runtime.model import Engine, Model
from foveal.tasks.malaria.data.dataset import Example
from foveal.tasks.malaria.data.labels import NO_STAGE, CellClass
from foveal.tasks.malaria.evaluation.metrics import compute_precision_recall, match_centers
from foveal.tasks.malaria.inference.classification import (
    CROP_CELL_DIAMETER,
    STAGES,
    classify_cells,
    select_stage,
)
from foveal.tasks.malaria.inference.detection import detect_cells, detect_segmented_cell
from foveal.tasks.malaria.inference.parasitemia import InputType
from foveal.tasks.malaria.inference.preprocess import Field
from foveal.tasks.malaria.training.pseudo_labels import label_field

_FIELD_THRESHOLDS = np.arange(-1, 4.1, 0.25)
_SINGLE_THRESHOLDS = np.arange(-2, 2.1, 0.25)
_MAX_FALSE_POSITIVE_RATE = 0.002  # in fields, so that a negative slide reads negative
_SCORE_TOLERANCE = 0.003
_MAX_FIELDS = 100  # of each dataset
_MAX_SEGMENTED_CELLS = 350  # of each class, for infected and for uninfected patients
_MIN_NEGATIVES = {"field": 500, "single": 50}
_MIN_POSITIVES = {"field": 20, "single": 50}
_MISSED_LOGIT = -20.0
_MIN_STAGE_PREDICTIONS = 10
_CALIBRATION_NAMES = (
    "threshold",
    "false_alarms",
    "uninfected_cells",
    "slide_false_alarm_percent",
    "miss_percent",
)


@dataclass(frozen=True)
class _ValidationField:
    example: Example
    field: Field  # at the classifier's cell diameter
    scale_factor: float  # from the labels' pixels


class CellPredictions(NamedTuple):
    """The predictions for labelled red cells, with a row for each in every array."""

    logits: np.ndarray  # _MISSED_LOGIT if the cell was not detected
    is_infected: np.ndarray
    subjects: np.ndarray
    stage_labels: np.ndarray
    stage_probabilities: np.ndarray

    @property
    def is_detected(self) -> np.ndarray:
        return self.logits > _MISSED_LOGIT


type _Row = tuple[float, bool, str, int, np.ndarray]


class ValidationSet:
    def __init__(self, examples: Sequence[Example]) -> None:
        infected = {e.subject for e in examples if e.cell_class is CellClass.INFECTED}
        groups: dict[object, list[Example]] = defaultdict(list)
        for example in (example for example in examples if example.cell_class or example.labels):
            cell_key = (example.cell_class, example.subject in infected)
            groups[cell_key if example.cell_class else example.dataset_name].append(example)
        self._fields: list[_ValidationField] = []
        self._cells: list[tuple[Example, Field]] = []
        for group in groups.values():
            if group[0].cell_class:
                selected = _subsample_evenly(group, _MAX_SEGMENTED_CELLS)
                self._cells += load_valid_items(lambda e: (e, e.read_field()), selected)
            else:
                self._fields += load_valid_items(_load_field, _subsample_evenly(group, _MAX_FIELDS))
        self._cache: tuple[Engine, dict[InputType, CellPredictions]] | None = None

    def calibrate_model(self, model: Model) -> dict[str, float]:
        """Return the card's thresholds and error rates.

        Too few cells cannot calibrate an input type, so an existing calibration is then retained.
        """
        scores = model.card.scores
        stage_keys = (f"{stage}_precision" for stage in STAGES)
        calibration = {key: scores[key] for key in stage_keys if key in scores}
        calibration |= _measure_stage_precisions(self.predict_cells(model)["field"])
        for input_type, cells in self.predict_cells(model).items():
            is_sufficient = (
                cells.is_infected.sum() >= _MIN_POSITIVES[input_type]
                and (~cells.is_infected).sum() >= _MIN_NEGATIVES[input_type]
            )
            if is_sufficient:
                threshold = _select_threshold(cells, input_type)
            elif f"{input_type}_threshold" not in scores:
                threshold = 0
            else:
                keys = (f"{input_type}_{name}" for name in _CALIBRATION_NAMES)
                calibration |= {key: scores[key] for key in keys if key in scores}
                continue
            entries = {"threshold": threshold} | _measure_errors(cells, threshold, input_type)
            calibration |= {f"{input_type}_{name}": float(value) for name, value in entries.items()}
        return calibration

    def compute_scores(self, model: Model) -> dict[str, float]:
        """Return percentages at the card's thresholds. `score` is 100 less the mean error."""
        scores = {}
        for input_type, cells in self.predict_cells(model).items():
            if input_type == "field" and len(cells.logits):
                scores["cell_recall"] = float(100 * cells.is_detected.mean())
            threshold = model.card.scores.get(f"{input_type}_threshold", 0)
            if cells.is_infected.any():
                precision, recall = compute_precision_recall(cells.logits, cells.is_infected)
                scores[f"{input_type}_ap"] = float(100 * precision @ np.diff(recall, prepend=0))
                scores[f"{input_type}_f1"] = 100 * _compute_f1(cells, threshold)
            elif len(cells.logits):
                scores[f"{input_type}_specificity"] = float(
                    100 * np.mean(cells.logits <= threshold)
                )
        errors = [100.5 - score for score in scores.values()] or [100]
        return {"score": float(100 - np.exp(np.log(errors).mean()))} | scores

    def predict_cells(self, model: Model) -> dict[InputType, CellPredictions]:
        """Return the predictions, which calibration and scoring share for one engine."""
        if not self._cache or self._cache[0] is not model.engine:
            field_rows = [row for field in self._fields for row in _predict_field(field, model)]
            cell_rows = [_predict_segmented_cell(*cell, model) for cell in self._cells]
            self._cache = (
                model.engine,
                {"field": _stack_rows(field_rows), "single": _stack_rows(cell_rows)},
            )
        return self._cache[1]


def _subsample_evenly(examples: list[Example], max_count: int) -> list[Example]:
    return examples[:: -(-len(examples) // max_count)]


def _load_field(example: Example) -> _ValidationField:
    field = example.read_field()
    pixels = label_field(field, example.labels).high_resolution
    return _ValidationField(example, Field(pixels), pixels.shape[1] / field.size[0])


def _predict_field(item: _ValidationField, model: Model) -> list[_Row]:
    classes = (CellClass.INFECTED, CellClass.UNINFECTED)
    labels = [label for label in item.example.labels if label.cell_class in classes]
    centers = np.array([(label.x, label.y) for label in labels]) * item.scale_factor
    detections = detect_cells(item.field, model, CROP_CELL_DIAMETER)
    cell_indexes, label_indexes = match_centers(
        detections.to_field(detections.centers), centers, CROP_CELL_DIAMETER
    )
    matched = detections.select_cells(cell_indexes)
    classified = classify_cells(item.field, model, matched, CROP_CELL_DIAMETER)
    logits = np.full(len(labels), _MISSED_LOGIT)
    logits[label_indexes] = classified.infection_logits.clip(_MISSED_LOGIT + 1)
    stages = np.zeros((len(labels), len(STAGES)))
    stages[label_indexes] = classified.stage_probabilities
    return [
        (logits[index], label.is_infected, item.example.subject, label.stage_index, stages[index])
        for index, label in enumerate(labels)
    ]


def _predict_segmented_cell(example: Example, field: Field, model: Model) -> _Row:
    detections = detect_segmented_cell(field, model)
    logits = classify_cells(field, model, detections, field.aperture_diameter).infection_logits
    logit = logits[0] if len(logits) else _MISSED_LOGIT
    is_infected = example.cell_class is CellClass.INFECTED
    return logit, is_infected, example.subject, NO_STAGE, np.zeros(len(STAGES))


def _stack_rows(rows: Sequence[_Row]) -> CellPredictions:
    dtypes = (float, bool, str, int, float)
    return CellPredictions(
        *(np.array([row[index] for row in rows], dtype) for index, dtype in enumerate(dtypes))
    )


def _compute_f1(cells: CellPredictions, threshold: float) -> float:
    is_positive = cells.logits > threshold
    true_positives = (is_positive & cells.is_infected).sum()
    return float(2 * true_positives / (is_positive.sum() + cells.is_infected.sum()))


def _select_threshold(cells: CellPredictions, input_type: InputType) -> float:
    """Return the highest threshold whose score is nearly the best.

    The score of fields is F1, within a limit on false positives. That of segmented cells is the
    balanced accuracy, since a cell that someone selected is as probably infected as not.
    """
    if input_type == "field":
        negatives = cells.logits[~cells.is_infected]
        min_threshold = np.quantile(negatives, 1 - _MAX_FALSE_POSITIVE_RATE)
        thresholds = _FIELD_THRESHOLDS.clip(min(min_threshold, _FIELD_THRESHOLDS[-1]))
        scores = np.array([_compute_f1(cells, threshold) for threshold in thresholds])
    else:
        thresholds = _SINGLE_THRESHOLDS
        is_correct = (cells.logits > thresholds[:, None]) == cells.is_infected
        sensitivity = is_correct[:, cells.is_infected].mean(1)
        scores = (sensitivity + is_correct[:, ~cells.is_infected].mean(1)) / 2
    return float(thresholds[scores >= scores.max() - _SCORE_TOLERANCE].max())


def _measure_errors(
    cells: CellPredictions, threshold: float, input_type: InputType
) -> dict[str, float]:
    is_negative = cells.is_detected & ~cells.is_infected
    if input_type == "single":
        # Some cells of infected patients are wrongly labelled uninfected.
        is_healthy = is_negative & ~np.isin(cells.subjects, cells.subjects[cells.is_infected])
        is_negative = is_healthy if is_healthy.any() else is_negative
    is_false_positive = cells.logits[is_negative] > threshold
    errors = {"false_alarms": is_false_positive.sum(), "uninfected_cells": is_negative.sum()}
    if input_type == "field" and is_negative.any() and cells.is_infected.any():
        slide_rate = _estimate_slide_rate(is_false_positive, cells.subjects[is_negative])
        errors["slide_false_alarm_percent"] = 100 * slide_rate
        errors["miss_percent"] = 100 * np.mean(cells.logits[cells.is_infected] <= threshold)
    return errors


def _estimate_slide_rate(is_false_positive: np.ndarray, subjects: np.ndarray) -> float:
    """Return the 95th percentile of the false-positive rate over slides.

    False positives cluster by slide. The variance between slides is that of their observed rates,
    less the binomial sampling variance, which the interval already contains.
    """
    _, indexes, counts = np.unique(subjects, return_inverse=True, return_counts=True)
    rates = np.bincount(indexes, is_false_positive) / counts
    mean = is_false_positive.mean()
    variance = np.average((rates - mean) ** 2 - mean * (1 - mean) / counts, weights=counts)
    return float(mean + 1.645 * np.sqrt(max(variance, 0)))


def _measure_stage_precisions(cells: CellPredictions) -> dict[str, float]:
    """Return the precision of each stage that is predicted often enough on labelled cells."""
    outcomes = defaultdict(list)
    for index in np.flatnonzero(cells.stage_labels != NO_STAGE):
        if stage := select_stage(cells.stage_probabilities[index]):
            outcomes[stage].append(stage == STAGES[cells.stage_labels[index]])
    return {
        f"{stage}_precision": float(100 * np.mean(is_correct))
        for stage, is_correct in outcomes.items()
        if len(is_correct) >= _MIN_STAGE_PREDICTIONS
    }
