"""Clinical formulas: gestational age, the growth standard and the angle of progression."""

from dataclasses import dataclass
from math import atan2, cos, degrees, log, sin
from statistics import NormalDist

import cv2
import numpy as np

HADLOCK_RANGE_MM = (68, 360)
INTERGROWTH_RANGE_WEEKS = (14, 40)


@dataclass(frozen=True)
class AnglePoints:
    """The three (x, y) points that define the angle of progression."""

    upper: tuple[float, float]  # the superior end of the symphysis
    lower: tuple[float, float]  # its inferior end, which is the vertex
    tangent: tuple[float, float]  # on the head


@dataclass(frozen=True)
class ProgressionAngle:
    degrees: float
    points: AnglePoints


def estimate_age_weeks(hc_mm: float) -> float | None:
    """Return the age by Hadlock et al. 1984, Radiology 152(2), or None outside its range."""
    if not HADLOCK_RANGE_MM[0] <= hc_mm <= HADLOCK_RANGE_MM[1]:
        return None
    hc_cm = hc_mm / 10
    return 8.96 + 0.540 * hc_cm + 0.0003 * hc_cm**3


def compute_hc_distribution(weeks: float) -> NormalDist | None:
    """Return the INTERGROWTH-21st distribution of HC in mm, or None outside its range.

    The source is Papageorghiou et al. 2014, Lancet 384(9946).
    """
    if not INTERGROWTH_RANGE_WEEKS[0] <= weeks <= INTERGROWTH_RANGE_WEEKS[1]:
        return None
    log_weeks = log(weeks)
    mean = -28.2849 + weeks**2 * (1.69267 - 0.397485 * log_weeks)
    std = 1.98735 + weeks**3 * (0.0136772 - 0.00726264 * log_weeks + 0.000976253 * log_weeks**2)
    return NormalDist(mean, std)


def compute_progression_angle(
    symphysis: np.ndarray, head: np.ndarray, is_mirrored: bool = False, aspect: float = 1.0
) -> ProgressionAngle | None:
    """Return the angle of progression from the N×2 outlines `symphysis` and `head`.

    The inferior end of the symphysis is on the right, unless `is_mirrored`. The result is None if
    that end is inside the head, where no tangent exists.
    """
    scale = np.array([-1 if is_mirrored else 1, aspect])
    symphysis = (symphysis * scale).astype(np.float32)
    head = (head * scale).astype(np.float32)
    moments = cv2.moments(symphysis)
    if not moments["m00"]:
        return None
    center = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    orientation = atan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2
    axis = np.array([cos(orientation), sin(orientation)])
    projections = (symphysis - center) @ axis
    upper = center + projections.min() * axis
    lower = center + projections.max() * axis
    if cv2.pointPolygonTest(cv2.convexHull(head), lower.tolist(), False) >= 0:
        return None

    # Each ray from the vertex is a complex number whose argument is 0 towards the superior end,
    # and increases through the head to its leading edge.
    rays = (head - lower) @ np.array([-axis[0] - 1j * axis[1], -axis[1] + 1j * axis[0]])
    mean_ray = rays.mean()
    angles = np.angle(mean_ray) % (2 * np.pi) + np.angle(rays / mean_ray)
    points = np.array([upper, lower, head[angles.argmax()]]) / scale
    angle_points = AnglePoints(*map(tuple, points.round(2).tolist()))
    return ProgressionAngle(degrees(angles.max()), angle_points)
