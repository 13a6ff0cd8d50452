"""Matching detected cells to labels, and the metrics of the matches."""

from collections.abc import Sequence
from contextlib import redirect_stdout

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from foveal.tasks.malaria.data.labels import CellClass, Label
from foveal.tasks.malaria.inference.result import Cell

_MAX_MATCH_DISTANCE = 0.6  # cell diameters
_COCO_CLASSES = (CellClass.UNINFECTED, CellClass.INFECTED)


def match_centers(
    predicted: np.ndarray, reference: np.ndarray, cell_diameter: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indexes of the predicted and of the reference centers that match one to one."""
    distances = cdist(predicted.reshape(-1, 2), reference.reshape(-1, 2)) / cell_diameter
    rows, columns = linear_sum_assignment(np.where(distances < _MAX_MATCH_DISTANCE, distances, 1e3))
    is_match = distances[rows, columns] < _MAX_MATCH_DISTANCE
    return rows[is_match], columns[is_match]


def get_box_centers(cells: Sequence[Cell]) -> np.ndarray:
    boxes = np.array([cell.box for cell in cells]).reshape(-1, 4)
    return np.asarray(boxes[:, :2] + boxes[:, 2:] / 2)


def compute_average_precisions(
    images: Sequence[tuple[Sequence[Label], Sequence[Cell]]],
) -> list[float]:
    """Return COCO's AP at an IoU of 0.5, for each class that has labels.

    As in DETR's evaluation, a box is a candidate for every class, with that class's probability.
    """
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    references: list[dict[str, object]] = []
    predictions: list[dict[str, object]] = []
    for image_id, (labels, cells) in enumerate(images):
        for label in (label for label in labels if label.cell_class in _COCO_CLASSES):
            box = [label.x - label.width / 2, label.y - label.height / 2, label.width, label.height]
            category_id = _COCO_CLASSES.index(label.cell_class)
            references.append({"image_id": image_id, "category_id": category_id, "bbox": box})
        for cell in cells:
            presence = cell.score / max(cell.suspicion, 1 - cell.suspicion)
            common = {"image_id": image_id, "bbox": list(cell.box)}
            for category_id, probability in enumerate((1 - cell.suspicion, cell.suspicion)):
                score = presence * probability
                predictions.append({**common, "category_id": category_id, "score": score})
    if not references:
        return []
    datasets = COCO(), COCO()
    with redirect_stdout(None):  # pycocotools prints its progress
        for coco, boxes in zip(datasets, (references, predictions), strict=True):
            coco.dataset = {
                "images": [{"id": image_id} for image_id in range(len(images))],
                "categories": [{"id": 0}, {"id": 1}],
                "annotations": [
                    box | {"id": box_id, "area": 1, "iscrowd": 0}
                    for box_id, box in enumerate(boxes, 1)
                ],
            }
            coco.createIndex()
        evaluator = COCOeval(*datasets, "bbox")
        evaluator.params.iouThrs = np.array([0.5])
        evaluator.params.maxDets = [len(predictions) + 1]
        evaluator.params.areaRng = evaluator.params.areaRng[:1]
        evaluator.evaluate()
        evaluator.accumulate()
    precisions = evaluator.eval["precision"][0, :, :, 0, 0].mean(0)
    return [float(precision) for precision in precisions if precision >= 0]


def compute_precision_recall(
    scores: np.ndarray, is_infected: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return both after each cell, by descending score. Ties count against the model."""
    true_positives = is_infected[np.lexsort((is_infected, -scores))].cumsum()
    precision = true_positives / np.arange(1, len(true_positives) + 1)
    return precision, true_positives / true_positives[-1]
