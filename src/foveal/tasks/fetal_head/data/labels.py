"""Interpreting masks and annotated shapes as a head ellipse, or as a head and a symphysis."""

import re

import cv2
import numpy as np

from foveal.datasets.annotations.shapes import ImageAnnotations, rasterize_shapes
from foveal.errors import InputError
from foveal.tasks.fetal_head.inference.ellipse import Ellipse
from foveal.tasks.fetal_head.inference.segmentation import HEAD_LABEL, SYMPHYSIS_LABEL

_CLASS_PATTERNS = {
    HEAD_LABEL: "(fo?etal)?(head|skull)(circumference)?|hc|fh",
    SYMPHYSIS_LABEL: "(pubic)?symphysis(pubis)?|ps",
}
_MIN_SYMPHYSIS_AREA = 0.005  # relative to the head's


def rasterize_annotations(annotations: ImageAnnotations, height: int, width: int) -> np.ndarray:
    annotations.check_size(height, width)
    labels = np.zeros((height, width), np.uint8)
    for shape in annotations.shapes:
        for label, pattern in _CLASS_PATTERNS.items():
            if re.fullmatch(pattern, shape.class_name):
                labels[rasterize_shapes([shape], height, width)] = label
                break
        else:
            raise InputError(
                f'unknown class "{shape.name}" on {annotations.image_name}: use head or symphysis'
            )
    if not (labels == HEAD_LABEL).any():
        raise InputError(f"no head is outlined on {annotations.image_name}")
    return labels


def split_intrapartum_labels(labels: np.ndarray) -> np.ndarray | None:
    """Return H×W×2 masks of the head and the symphysis, or None for the head view.

    The head is the larger of two labels, whatever their values or colors. A label inside the head
    is a brain structure.
    """
    codes = labels @ 256.0 ** np.arange(3) if labels.ndim == 3 else labels
    values, areas = np.unique(codes[codes > 0], return_counts=True)
    if len(values) != 2 or areas.min() <= _MIN_SYMPHYSIS_AREA * areas.max():
        return None
    head, symphysis = (codes == value for value in values[np.argsort(-areas)])
    hull = cv2.convexHull(cv2.findNonZero(head.view(np.uint8)))
    center_xy = np.argwhere(symphysis).mean(0)[::-1].tolist()
    is_outside_head = cv2.pointPolygonTest(hull, center_xy, False) < 0
    return np.dstack([head, symphysis]) if is_outside_head else None


def fit_head_ellipse(labels: np.ndarray) -> Ellipse:
    """Fit all pixels of an outline, or the boundary of a filled mask within the image."""
    threshold = np.median(labels[labels > 0]) // 2  # ignores anti-aliasing and JPEG artifacts
    mask = (labels > threshold).astype(np.uint8)
    points = cv2.findNonZero(mask).reshape(-1, 2).astype(float)
    is_filled = len(points) > cv2.contourArea(cv2.convexHull(points.astype(np.int32))) / 2
    if is_filled:
        edges = [np.argwhere(np.diff(mask, axis=axis)) + np.eye(2)[axis] / 2 for axis in (0, 1)]
        points = np.vstack(edges)[:, ::-1]
    if not (ellipse := Ellipse.fit_points(points)):
        raise InputError("no ellipse fits the mask")
    return ellipse
