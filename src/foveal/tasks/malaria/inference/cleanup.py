"""Removing what software added to a field: a page or window around it, and burnt-in text."""

import cv2
import numpy as np

from foveal.tasks.malaria.inference.preprocess import BLACK_LEVEL, Field, compute_intensity

_MIN_FLAT_AREA = 0.015  # as a fraction of the image, like the next two
_MIN_FIELD_AREA = 0.06
_MAX_TEXT_AREA = 0.04  # a larger saturated area is overexposure
_MIN_SOLIDITY = 0.85
_SATURATED_LEVEL = 235
_MIN_TEXT_TRANSMITTANCE = 1.12  # Nothing on a slide is brighter than the glass.
_KERNEL = np.ones((3, 3), np.uint8)


def remove_overlays(field: Field) -> Field:
    """Return the field on black, with any bright text inpainted."""
    return field if field.is_small else _inpaint_text(_blacken_surround(field))


def _blacken_surround(field: Field) -> Field:
    """Retain the largest solid region that perfectly uniform areas enclose, if there is one."""
    uniform_mask = _find_uniform_areas(field.thumbnail)
    if not (compute_intensity(field.thumbnail)[uniform_mask] >= BLACK_LEVEL).any():
        return field
    content = cv2.morphologyEx(
        (~uniform_mask).view(np.uint8), cv2.MORPH_OPEN, _KERNEL, iterations=5
    )
    contours, _ = cv2.findContours(content, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return field
    contour = max(contours, key=cv2.contourArea)
    hull = cv2.convexHull(contour)[:, 0]
    area = cv2.contourArea(contour)
    is_field = area >= max(_MIN_FIELD_AREA * content.size, _MIN_SOLIDITY * cv2.contourArea(hull))
    hull_mask = cv2.fillConvexPoly(np.zeros_like(content), hull, 1) > 0
    # Uniform glass inside the hull is part of the field, and so is no surround.
    if not is_field or uniform_mask[~hull_mask].sum() < 0.5 * uniform_mask.sum():
        return field
    last_index = np.array(content.shape[::-1]) - 1
    vertices = np.select([hull == 0, hull == last_index], [0, last_index + 1], hull + 0.5)
    if cv2.contourArea(hull) < 0.9 * np.ptp(hull, axis=0).prod():
        # The convex hull of a curved border includes a margin of the surround.
        offsets = vertices - vertices.mean(0)
        vertices -= offsets / np.linalg.norm(offsets, axis=1, keepdims=True)
    mask = np.zeros(field.pixels.shape[:2], np.uint8)
    cv2.fillConvexPoly(mask, np.rint(vertices * field.size / (last_index + 1)).astype(np.int32), 1)
    return Field(cv2.bitwise_and(field.pixels, field.pixels, mask=mask))


def _find_uniform_areas(pixels: np.ndarray) -> np.ndarray:
    """Return the large areas of one color. Real glass has noise and an illumination gradient."""
    is_flat = compute_intensity(cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, _KERNEL)) <= 1
    _, components, statistics, _ = cv2.connectedComponentsWithStats(is_flat.view(np.uint8))
    uniform_mask = np.zeros_like(is_flat)
    large_indexes = np.flatnonzero(statistics[1:, cv2.CC_STAT_AREA] > _MIN_FLAT_AREA * is_flat.size)
    for index in large_indexes + 1:
        component = components == index
        low, high = np.percentile(pixels[component][::5], [5, 95], axis=0)
        if (high - low).max() < 1:
            # Compression artifacts disturb the area's last few pixels before an edge.
            is_near = cv2.dilate(component.view(np.uint8), _KERNEL, iterations=4) > 0
            uniform_mask |= is_near & (cv2.inRange(pixels, low - 6, high + 6) > 0)
    return uniform_mask


def _inpaint_text(field: Field) -> Field:
    """Inpaint saturated pixels that are brighter than the glass. The network ignores black text."""
    limits = np.maximum(_MIN_TEXT_TRANSMITTANCE * field.background, _SATURATED_LEVEL).clip(0, 255)
    mask = cv2.bitwise_not(cv2.inRange(field.pixels, np.zeros(3), limits))
    if not 0 < cv2.countNonZero(mask) < _MAX_TEXT_AREA * cv2.contourArea(field.aperture):
        return field
    mask = cv2.dilate(mask, _KERNEL, iterations=2)
    pixels = field.pixels.copy()
    # OpenCV's working memory is proportional to the image, so each object gets its own window.
    for contour in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(contour)
        window = np.s_[max(top - 4, 0) : top + height + 4, max(left - 4, 0) : left + width + 4]
        pixels[window] = cv2.inpaint(pixels[window], mask[window], 3, cv2.INPAINT_TELEA)
    return Field(pixels)
