"""Agreement between a predicted mask and a reference mask."""

import cv2
import numpy as np


def compute_dice(predicted: np.ndarray, reference: np.ndarray) -> float:
    """Return the Dice coefficient of two boolean masks, in percent."""
    return float(200 * (predicted & reference).sum() / max(predicted.sum() + reference.sum(), 1))


def compute_mean_iou(predicted: np.ndarray, reference: np.ndarray) -> float:
    """Return the mean IoU in percent over the labels of either mask, including the background."""
    ious = []
    for label in range(max(predicted.max(), reference.max()) + 1):
        if union := ((predicted == label) | (reference == label)).sum():
            ious.append(100 * ((predicted == label) & (reference == label)).sum() / union)
    return float(np.mean(ious))


def compute_hausdorff_distance(predicted: np.ndarray, reference: np.ndarray) -> float:
    """Return the distance in pixels between the boundaries of two boolean masks."""
    from skimage.metrics import hausdorff_distance

    return float(hausdorff_distance(_find_boundary(predicted), _find_boundary(reference)))


def _find_boundary(mask: np.ndarray) -> np.ndarray:
    eroded = cv2.erode(mask.astype(np.uint8), np.ones((3, 3), np.uint8), borderValue=(0,))
    return np.asarray(mask & (eroded == 0))
