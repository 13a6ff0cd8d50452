"""The metrics of cells and of slides, for each dataset in a directory."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import cv2
import numpy as np

from foveal.evaluation.runner import Evaluation, EvaluationRun
from foveal.task_api.agreement import plot_bland_altman
from foveal.task_api.result import serialize_value
from foveal.tasks.malaria.data.dataset import Example, find_examples
from foveal.tasks.malaria.data.labels import CellClass, Label
from foveal.tasks.malaria.evaluation.metrics import (
    compute_average_precisions,
    get_box_centers,
    match_centers,
)
from foveal.tasks.malaria.evaluation.plots import plot_precision_recall
from foveal.tasks.malaria.inference.parasitemia import Parasitemia
from foveal.tasks.malaria.inference.predict import count_field
from foveal.tasks.malaria.inference.preprocess import Field
from foveal.tasks.malaria.inference.result import Cell, CellCount

_MISSED_SCORE = -1.0


def evaluate_dataset(run: EvaluationRun) -> Evaluation:
    examples = run.iter_examples(
        find_examples(run.directory), lambda example: example.path, lambda example: example.subject
    )
    datasets: dict[str, _DatasetScores] = defaultdict(_DatasetScores)
    for example, model in examples:
        image = example.read_field()
        datasets[example.dataset_name].add_result(example, image, count_field(image, model))
    rows = [{"data": name} | scores.compute_row() for name, scores in datasets.items()]
    curves = {name: np.reshape(scores.infections, (-1, 2)) for name, scores in datasets.items()}
    figures = {"precision-recall": plot_precision_recall(curves)}
    slide_pairs = {
        f"{name}: parasitemia per slide, %": [(total.percent, label) for total, label in slides]
        for name, scores in datasets.items()
        if (slides := scores.list_slides())
    }
    if slide_pairs:
        figures["bland-altman"] = plot_bland_altman(slide_pairs)
    return Evaluation(rows, figures)


@dataclass
class _SlideFields:
    records: list[dict[str, float]] = field(default_factory=list)  # of the counted fields
    is_infected: list[bool] = field(default_factory=list)  # for each labelled cell


@dataclass
class _DatasetScores:
    is_rejected: list[bool] = field(default_factory=list)  # for each image
    is_detected: list[bool] = field(default_factory=list)  # for each labelled cell
    is_correct: list[bool] = field(default_factory=list)  # for each labelled cell
    has_label: list[bool] = field(default_factory=list)  # for each counted cell
    count_errors: list[float] = field(default_factory=list)
    mask_ious: list[float] = field(default_factory=list)
    infections: list[tuple[float, bool]] = field(default_factory=list)  # score and label
    boxes: list[tuple[Sequence[Label], Sequence[Cell]]] = field(default_factory=list)
    slides: dict[str, _SlideFields] = field(default_factory=lambda: defaultdict(_SlideFields))

    def add_result(self, example: Example, image: Field, result: CellCount) -> None:
        self.is_rejected.append(result.status != "ok")
        if not example.is_smear:
            return
        labels = _get_red_cell_labels(example, image)
        self._add_matches(labels, result)
        if labels:
            self.count_errors.append(abs((result.red_cells or 0) - len(labels)) / len(labels))
        if (mask := _get_reference_mask(example, image, labels)) is not None:
            intersection = np.count_nonzero(mask & (result.mask > 0))
            self.mask_ious.append(float(intersection / np.count_nonzero(mask | result.mask)))
        if all(label.width > 0 for label in labels):
            self.boxes.append((labels, result.cells))
        if example.patient and example.annotations:
            slide = self.slides[example.patient]
            slide.is_infected += [label.is_infected for label in labels]
            if result.status == "ok":
                slide.records.append(serialize_value(result) | {"cells": None})

    def list_slides(self) -> list[tuple[Parasitemia, float]]:
        """Return the predicted and the labelled parasitemia of each patient with a count."""
        return [
            (Parasitemia.from_records(slide.records), 100 * fmean(slide.is_infected))
            for slide in self.slides.values()
            if slide.records and slide.is_infected
        ]

    def compute_row(self) -> dict[str, object]:
        precision = [is_infected for score, is_infected in self.infections if score > 0.5]
        recall = [score > 0.5 for score, is_infected in self.infections if is_infected]
        negatives = [score for score, is_infected in self.infections if not is_infected]
        slides = self.list_slides()
        negative_slides = [total for total, label in slides if not label]
        samples: dict[str, Sequence[float]] = {
            "declined": self.is_rejected,
            "cell_recall": self.is_detected,
            "cell_precision": self.has_label,
            "count_error": self.count_errors,
            "iou": self.mask_ious,
            "dice": [2 * iou / (1 + iou) for iou in self.mask_ious],
            "map50": compute_average_precisions(self.boxes),
            "accuracy": self.is_correct,
            "precision": precision,
            "recall": recall,
            "f1": [*precision, *recall] if recall else [],  # 2·TP / (predicted + labelled)
            "false_alarms": [score > 0.5 for score in negatives if score != _MISSED_SCORE],
            "slide_error": [abs(total.percent - label) / 100 for total, label in slides],
            "slide_sensitivity": [
                total.exceeds_false_positives for total, label in slides if label
            ],
            "slide_specificity": [not total.exceeds_false_positives for total in negative_slides],
            "interval_coverage": [total.low <= label <= total.high for total, label in slides],
            "worst_negative_slide": sorted(total.percent / 100 for total in negative_slides)[-1:],
        }
        counts = {"pictures": len(self.is_rejected), "cells": len(self.is_detected)}
        percentages = {
            name: round(100 * fmean(values), 2) if values else None
            for name, values in samples.items()
        }
        slide_counts = {"slides": len(slides), "negative_slides": len(negative_slides)}
        return {**counts, "infected": len(recall), **percentages, **slide_counts}

    def _add_matches(self, labels: Sequence[Label], result: CellCount) -> None:
        centers = np.array([(label.x, label.y) for label in labels])
        cell_indexes, label_indexes = match_centers(
            get_box_centers(result.cells), centers, result.cell_diameter_px or 1
        )
        matches = dict(zip(label_indexes.tolist(), cell_indexes.tolist(), strict=True))
        for index, label in enumerate(labels):
            cell = result.cells[matches[index]] if index in matches else None
            self.is_detected.append(bool(cell))
            if label.cell_class is not CellClass.UNSURE:
                score = cell.suspicion if cell else _MISSED_SCORE
                self.infections.append((score, label.is_infected))
                self.is_correct.append(bool(cell) and (score > 0.5) == label.is_infected)
        matched_indexes = set(matches.values())
        for index, cell in enumerate(result.cells):
            if not cell.cut:
                self.has_label.append(index in matched_indexes)
                if index not in matched_indexes:
                    self.infections.append((cell.suspicion, False))


def _get_red_cell_labels(example: Example, image: Field) -> list[Label]:
    """A segmented cell's box is that of the pixels that are not black."""
    if example.cell_class:
        box = cv2.boundingRect(image.compute_foreground_mask())
        return [Label.from_box(example.cell_class, *box)]
    return [label for label in example.labels if label.cell_class is not CellClass.OTHER]


def _get_reference_mask(
    example: Example, image: Field, labels: Sequence[Label]
) -> np.ndarray | None:
    if example.cell_class:
        return image.compute_foreground_mask() if image.may_be_segmented_cell else None
    if not (labels and all(label.outline for label in labels)):
        return None
    mask = np.zeros(image.pixels.shape[:2], np.uint8)
    for label in labels:
        cv2.fillPoly(mask, [np.rint(label.outline).astype(np.int32)], 1)
    return mask
