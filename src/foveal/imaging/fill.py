"""Filling samples that are not imagery, so that their values affect no neighbor."""

import cv2
import numpy as np


def fill_from_nearest(pixels: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    """Return a copy of H×W×C `pixels` in which invalid samples have the nearest valid value.

    `valid_mask` is H×W×C or H×W×1. A channel without a valid sample becomes 0.
    """
    filled = pixels.copy()
    mask_count = valid_mask.shape[2]
    for index, channels in enumerate(np.split(filled, mask_count, axis=2)):
        is_invalid = ~valid_mask[..., index]
        if is_invalid.all():
            channels[:] = 0
        elif is_invalid.any():
            _, labels = cv2.distanceTransformWithLabels(
                is_invalid.astype(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
            )
            channels[is_invalid] = channels[~is_invalid][
                labels[is_invalid] - 1
            ]  # labels start at 1
    return filled
