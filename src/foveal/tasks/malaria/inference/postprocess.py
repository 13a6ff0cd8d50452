"""From detections to cell outlines, and the test of whether they amount to a thin smear."""

import cv2
import numpy as np

from foveal.tasks.malaria.inference.detection import Detections
from foveal.tasks.malaria.inference.preprocess import (
    Field,
    compute_gradient_magnitude,
    compute_intensity,
)

MIN_EXPLAINED_EDGES = 0.6
_MAX_CELL_TRANSMITTANCE = 0.96  # a blank square can be detected as one large cell
_MARGIN_KERNEL = np.ones((5, 5), np.uint8)  # at half resolution: an eighth of a cell on each side
_RAY_ANGLES = np.linspace(0, 2 * np.pi, 36, endpoint=False)
_RAY_DIRECTIONS = np.column_stack([np.cos(_RAY_ANGLES), np.sin(_RAY_ANGLES)])
_RAY_STEPS = np.linspace(0.55, 1.2, 14)  # fractions of the radius of the box's inscribed ellipse
_MAX_REMAP_ROWS = 30_000  # cv2.remap indexes rows in 16 bits
_MIN_VISIBLE_FRACTION = 0.72  # above 2/3, since the network underestimates a truncated cell's size


def compute_explained_edges(detections: Detections, field: Field) -> float:
    """Return the fraction of the image's edge pixels that lie on detected cells.

    It is nearly 1 in a thin smear. In other images a few round objects may be detected, but most
    edges remain.
    """
    size = detections.mask_logits.shape[::-1]
    pixels = cv2.resize(detections.canvas, size, interpolation=cv2.INTER_AREA)
    aperture_mask, cell_mask = np.zeros((2, *pixels.shape[:2]), np.uint8)
    aperture = np.rint(detections.from_field(field.aperture) / 2).astype(np.int32)
    cv2.fillConvexPoly(aperture_mask, aperture, 1)
    illuminated = np.minimum(aperture_mask, compute_intensity(pixels))
    interior = cv2.erode(illuminated, _MARGIN_KERNEL, iterations=2) > 0
    boxes = zip((detections.centers / 2).tolist(), (detections.sizes / 2).tolist(), strict=True)
    for center, cell_size in boxes:
        cv2.ellipse(cell_mask, (center, cell_size, 0), 1, -1)
    greens = pixels[..., 1][(cell_mask > 0) & interior][::3]
    if not len(greens) or np.percentile(greens, 25) > _MAX_CELL_TRANSMITTANCE * field.background[1]:
        return 0
    near_cells = (cv2.dilate(cell_mask, _MARGIN_KERNEL) > 0) & interior
    gradient = compute_gradient_magnitude(pixels)
    edges = (gradient >= 0.6 * np.percentile(gradient[near_cells][::3], 90)) & interior
    return float(np.count_nonzero(edges & near_cells) / np.count_nonzero(edges))


def compute_outlines(detections: Detections, field: Field) -> tuple[list[np.ndarray], np.ndarray]:
    """Return each cell's polygon in the field's pixels, and whether the aperture truncates it.

    A cell that lies wholly outside the aperture has an empty polygon.
    """
    ellipse_radii = 1 / np.linalg.norm(2 * _RAY_DIRECTIONS / detections.sizes[:, None], axis=2)
    radii = np.minimum(
        _measure_mask_radii(detections, ellipse_radii),
        _measure_neighbor_radii(detections, ellipse_radii),
    )
    outlines, ellipses = (
        detections.to_field(
            detections.centers[:, None] + lengths[..., None] * _RAY_DIRECTIONS
        ).astype(np.float32)
        for lengths in (radii, ellipse_radii)
    )
    polygons = list(outlines)
    visible_fractions = np.ones(len(detections))
    diameters = detections.diameters
    for index, center in enumerate(ellipses.mean(1).tolist()):
        if cv2.pointPolygonTest(field.aperture, center, True) >= 0.75 * diameters[index]:
            continue
        visible = _clip_to_aperture(ellipses[index], field)
        area = cv2.contourArea(visible) if len(visible) else 0
        visible_fractions[index] = area and area / cv2.contourArea(ellipses[index])
        if visible_fractions[index] >= 0.9:
            visible = _clip_to_aperture(cv2.convexHull(outlines[index])[:, 0], field)
        polygons[index] = visible
    return polygons, visible_fractions < _MIN_VISIBLE_FRACTION


def _clip_to_aperture(convex_polygon: np.ndarray, field: Field) -> np.ndarray:
    area, intersection = cv2.intersectConvexConvex(convex_polygon, field.aperture)
    return intersection.reshape(-1, 2) if area > 0 else convex_polygon[:0]


def _measure_mask_radii(detections: Detections, ellipse_radii: np.ndarray) -> np.ndarray:
    """Return the sub-pixel length of each ray inside the mask."""
    offsets = (ellipse_radii[..., None] * _RAY_STEPS)[..., None] * _RAY_DIRECTIONS[:, None]
    points = ((detections.centers[:, None, None] + offsets) / 2 - 0.5).astype(np.float32)
    chunk_count = len(detections) // _MAX_REMAP_ROWS + 1
    samples = [
        cv2.remap(detections.mask_logits, chunk, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        for chunk in np.array_split(points.reshape(len(detections), -1, 2), chunk_count)
    ]
    logits = np.vstack(samples).reshape(points.shape[:3])
    coverage = np.minimum.accumulate((0.5 + logits / 4).clip(0, 1), axis=2)
    step = _RAY_STEPS[1] - _RAY_STEPS[0]
    return np.asarray(ellipse_radii * (_RAY_STEPS[0] + step * (coverage.sum(2) - 0.5)))


def _measure_neighbor_radii(detections: Detections, ellipse_radii: np.ndarray) -> np.ndarray:
    """Return each ray's length up to the straight border that touching cells share."""
    distances, indexes = (values[:, 1:] for values in detections.neighbors)
    offsets = detections.centers[indexes] - detections.centers[:, None]
    directions = offsets / np.maximum(distances, 1)[..., None]
    sizes = detections.sizes.mean(1)
    border_distances = distances * sizes[:, None] / (sizes[:, None] + sizes[indexes])
    cosines = np.maximum(directions @ _RAY_DIRECTIONS.T, 1e-3)
    radii = (border_distances[..., None] / cosines).min(1, initial=np.inf)
    # Overlapping cells retain most of their shape.
    return np.asarray(np.maximum(radii, 0.85 * ellipse_radii))
