"""A field's focus, exposure, stain and crowding."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from foveal.tasks.malaria.inference.detection import Detections
from foveal.tasks.malaria.inference.preprocess import Field, compute_intensity, resize_by_factor

# NIH's training fields measure under 5.9. With added blur, they lose half their parasites from 6.4.
MAX_BLUR_PERCENT = 6.1
_MARGINAL_BLUR_PERCENT = 5.6
_EXPOSURE_RANGE_PERCENT = (25, 99.5)
_STAIN_DENSITY_RANGE = (0.08, 1.2)
_MAX_OVERLAP_PERCENT = 60
_OVERLAP_DISTANCE = 0.8  # cell diameters between two centers
_MEASURED_DIAMETER = 40  # pixels; the blur is measured at this cell size
_PROBE_SIGMA = 1.5  # pixels


@dataclass(frozen=True)
class FieldQuality:
    """The field names are those of `CellCount`."""

    blur_percent: float
    exposure_percent: float
    stain_density: float
    overlap_percent: float

    @classmethod
    def from_detections(cls, detections: Detections, field: Field) -> Self:
        distances = detections.neighbors[0][:, 1:].min(1, initial=np.inf)
        is_overlapping = distances < _OVERLAP_DISTANCE * detections.sizes.mean(1)
        return cls(
            blur_percent=round(_measure_blur(detections), 2),
            exposure_percent=round(float(field.background[1]) / 2.55, 1),
            stain_density=round(float(field.cell_density.mean()), 2),
            overlap_percent=round(100 * float(is_overlapping.mean()), 1),
        )

    def list_warnings(self) -> list[str]:
        warnings = {
            "the focus is marginal, so small parasites may be missed": (
                self.blur_percent > _MARGINAL_BLUR_PERCENT
            ),
            "the field is underexposed, so noise may hide or imitate parasites": (
                self.exposure_percent < _EXPOSURE_RANGE_PERCENT[0]
            ),
            "the background is saturated, so pale parasites may be missed": (
                self.exposure_percent > _EXPOSURE_RANGE_PERCENT[1]
            ),
            "the stain is very pale, so parasites may be missed": (
                self.stain_density < _STAIN_DENSITY_RANGE[0]
            ),
            "the stain is very dark, so parasites may be missed": (
                self.stain_density > _STAIN_DENSITY_RANGE[1]
            ),
            "most cells overlap, so the count is unreliable: use a thinner part of the smear": (
                self.overlap_percent > _MAX_OVERLAP_PERCENT
            ),
        }
        return [warning for warning, applies in warnings.items() if applies]


def _measure_blur(detections: Detections) -> float:
    """Return the Gaussian sigma of the cells' edges, as a percentage of the cell diameter.

    A further blur lowers the gradient of a sharp edge more than that of a blurred one. The ratio
    of the two gradients gives the sigma, whatever the edge's contrast.
    """
    scale_factor = _MEASURED_DIAMETER / float(np.median(detections.sizes))
    pixels = resize_by_factor(detections.canvas, scale_factor)
    is_cell = (cv2.resize(detections.mask_logits, pixels.shape[1::-1]) > 0).view(np.uint8)
    kernel = np.ones((5, 5), np.uint8)
    # A field stop may be sharp when the specimen is not.
    intensity = compute_intensity(pixels)
    interior = cv2.erode((intensity > 0.15 * intensity.max()).view(np.uint8), kernel, iterations=3)
    edge_mask = cv2.morphologyEx(is_cell, cv2.MORPH_GRADIENT, kernel) > 0
    edge_mask &= (interior > 0) | (not interior[edge_mask].any())
    if not edge_mask.any():
        return 0
    # The first blur suppresses noise and compression artifacts, which would pass for sharpness.
    green = cv2.GaussianBlur(pixels[..., 1].astype(np.float32), (0, 0), 0.6)
    sharp, blurred = (
        np.percentile(
            cv2.magnitude(cv2.Sobel(plane, -1, 1, 0), cv2.Sobel(plane, -1, 0, 1))[edge_mask], 80
        )
        for plane in (green, cv2.GaussianBlur(green, (0, 0), _PROBE_SIGMA))
    )
    sigma = _PROBE_SIGMA / np.sqrt(max((sharp / max(blurred, 1e-6)) ** 2 - 1, 0.01))
    return float(100 * sigma / _MEASURED_DIAMETER)
