"""The paper's classical baselines, untuned. Each gives a mask, to which an ellipse is fitted."""

from collections.abc import Callable

import cv2
import numpy as np
from skimage.segmentation import flood

from foveal.tasks.fetal_head.inference.ellipse import Ellipse

_MIN_COMPONENT_AREA = 0.3  # relative to the largest component


def _segment_by_threshold(pixels: np.ndarray) -> np.ndarray:
    return cv2.threshold(pixels, 0, 1, cv2.THRESH_OTSU)[1]


def _segment_by_region_growing(pixels: np.ndarray) -> np.ndarray:
    seed = (pixels.shape[0] // 2, pixels.shape[1] // 2)
    return np.asarray(flood(pixels.astype(np.float32), seed, tolerance=float(pixels.std())))


def _segment_by_kmeans(pixels: np.ndarray) -> np.ndarray:
    values = pixels.reshape(-1, 1).astype(np.float32)
    terciles = np.digitize(values, np.quantile(values, [1 / 3, 2 / 3])).astype(np.int32)
    criteria = (cv2.TERM_CRITERIA_MAX_ITER, 10, 0)
    _, labels, centers = cv2.kmeans(values, 3, terciles, criteria, 1, cv2.KMEANS_USE_INITIAL_LABELS)
    return np.asarray(labels.reshape(pixels.shape) == centers.argmax())


BASELINES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "threshold": _segment_by_threshold,
    "region growing": _segment_by_region_growing,
    "k-means": _segment_by_kmeans,
}


def fit_baseline_ellipse(name: str, frame: np.ndarray) -> Ellipse | None:
    mask = BASELINES[name](cv2.GaussianBlur(frame, (0, 0), len(frame) / 150)).astype(np.uint8)
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return None
    min_area = _MIN_COMPONENT_AREA * max(map(cv2.contourArea, contours))
    points = np.vstack([contour for contour in contours if cv2.contourArea(contour) >= min_area])
    return Ellipse.fit_points(cv2.convexHull(points).reshape(-1, 2))
