"""The second stage: classifying each candidate cell again, at a higher resolution."""

from dataclasses import dataclass

import cv2
import numpy as np

from foveal.runtime.card import ModelCard
from foveal.runtime.model import Model
from foveal.tasks.malaria.inference.detection import Detections
from foveal.tasks.malaria.inference.preprocess import Field, resize_by_factor

STAGES = ("ring", "trophozoite", "schizont", "gametocyte")
CROP_SIZE = 96
CROP_CELL_DIAMETER = 60
_CLASSIFIER_OUTPUT = 2
_MIN_STAGE_PROBABILITY = 0.7
_MIN_STAGE_PRECISION = 80  # percent
_MIN_CANDIDATE_LOGIT = -3.0  # the detector's; the classifier changes no decision below it
_CLASSIFIER_WEIGHT = 0.6  # in the mean of the two networks' logits
_UNCERTAIN_LOGIT = 2.5  # a cell closer than this to 0 is classified in every rotation


@dataclass(frozen=True)
class Classifications:
    infection_logits: np.ndarray
    stage_probabilities: np.ndarray  # N×4, in the order of STAGES; 0 where not classified


def list_reliable_stages(card: ModelCard) -> list[str]:
    """Return the stages whose precision on the validation split is sufficient to report them."""
    return [s for s in STAGES if card.scores.get(f"{s}_precision", 0) >= _MIN_STAGE_PRECISION]


def select_stage(probabilities: np.ndarray) -> str | None:
    """Return the most probable stage, or None if it is not probable enough."""
    is_confident = probabilities.max() >= _MIN_STAGE_PROBABILITY
    return STAGES[probabilities.argmax()] if is_confident else None


def classify_cells(
    field: Field, model: Model, detections: Detections, cell_diameter: float
) -> Classifications:
    """Return the mean of both networks' logits, or the detector's if there is no classifier."""
    logits = detections.infection_logits.copy()
    stage_probabilities = np.zeros((len(detections), len(STAGES)))
    if not model.card.configuration.get("classifier"):
        return Classifications(logits, stage_probabilities)
    centers = detections.to_field(detections.centers)
    crop_size = round(cell_diameter * CROP_SIZE / CROP_CELL_DIAMETER)
    for index in np.flatnonzero(logits > _MIN_CANDIDATE_LOGIT):
        crop = crop_square(field.pixels, centers[index] - crop_size / 2, crop_size)
        features = field.compute_features(resize_by_factor(crop, CROP_SIZE / crop_size))
        views = []
        for rotation_count in range(4):
            views += model.run_tile(np.rot90(features, rotation_count), _CLASSIFIER_OUTPUT)
            outputs = np.mean(views, axis=0)
            logit = logits[index] + _CLASSIFIER_WEIGHT * (outputs[0] - logits[index])
            if abs(logit) > _UNCERTAIN_LOGIT:
                break
        logits[index] = logit
        odds = np.exp(outputs[1:] - outputs[1:].max())
        stage_probabilities[index] = odds / odds.sum()
    return Classifications(logits, stage_probabilities)


def crop_square(pixels: np.ndarray, corner_xy: np.ndarray, size: int) -> np.ndarray:
    """Return the square from the nearest pixel to `corner_xy`, with black beyond the image."""
    corner = np.rint(corner_xy).astype(int)
    left, top = np.minimum(corner.clip(0), np.subtract(pixels.shape[1::-1], 1))
    matrix = np.column_stack([np.eye(2), (left, top) - corner])
    return cv2.warpAffine(pixels[top : top + size, left : left + size], matrix, (size, size))
