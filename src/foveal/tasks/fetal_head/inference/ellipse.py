"""Ellipse geometry. Points are (x, y), and pixel centers have integer coordinates."""

from dataclasses import dataclass
from math import atan2, cos, degrees, pi, radians, sin, sqrt
from typing import Self

import cv2
import numpy as np

_MIN_FIT_POINTS = 6


@dataclass(frozen=True)
class Ellipse:
    """An ellipse with its center at (`x`, `y`).

    `major` and `minor` are full axis lengths. `angle` is the direction of the major axis, in
    degrees from +x towards +y.
    """

    x: float
    y: float
    major: float
    minor: float
    angle: float

    @classmethod
    def fit_points(cls, points: np.ndarray) -> Self | None:
        """Return the least-squares ellipse through N×2 `points`, or None if they define none."""
        if len(points) < _MIN_FIT_POINTS:
            return None
        (x, y), (width, height), angle = cv2.fitEllipseDirect(points.astype(np.float32))
        if not (np.isfinite([x, y, width, height]).all() and min(width, height) > 0):
            return None
        return cls._from_matrix(cls(x, y, width, height, angle).affine_matrix)

    @classmethod
    def _from_matrix(cls, affine_matrix: np.ndarray) -> Self:
        directions, semi_axes, _ = np.linalg.svd(affine_matrix[:, :2])
        angle = degrees(atan2(directions[1, 0], directions[0, 0])) % 180
        return cls(*map(float, (*affine_matrix[:, 2], *(2 * semi_axes), angle)))

    @property
    def affine_matrix(self) -> np.ndarray:
        """The 2×3 matrix that maps the unit circle to this ellipse."""
        cosine = cos(radians(self.angle))
        sine = sin(radians(self.angle))
        linear = np.array([[cosine, -sine], [sine, cosine]]) * (self.major / 2, self.minor / 2)
        return np.column_stack([linear, (self.x, self.y)])

    @property
    def perimeter(self) -> float:
        """Ramanujan's second approximation."""
        h = ((self.major - self.minor) / (self.major + self.minor)) ** 2
        return pi * (self.major + self.minor) / 2 * (1 + 3 * h / (10 + sqrt(4 - 3 * h)))

    def apply_transform(self, matrix: np.ndarray) -> Self:
        """Return the ellipse under the 2×3 or 3×3 affine `matrix`, with its longer axis first."""
        return self._from_matrix(matrix[:2] @ np.vstack([self.affine_matrix, (0, 0, 1)]))

    def apply_scale(self, x_scale: float, y_scale: float) -> Self:
        return self.apply_transform(np.diag([x_scale, y_scale, 1]))

    def sample_outline(self, point_count: int = 360) -> np.ndarray:
        """Return N×2 points, from an end of the major axis. Four points are the axis endpoints."""
        angles = np.linspace(0, 2 * pi, point_count, endpoint=False)
        circle = np.column_stack([np.cos(angles), np.sin(angles), np.ones(point_count)])
        outline: np.ndarray = circle @ self.affine_matrix.T
        return outline

    def compute_distance(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the signed distance, negative inside. It is accurate only near the outline."""
        (xx, xy, x0), (yx, yy, y0) = cv2.invertAffineTransform(self.affine_matrix).tolist()
        u = xx * x + xy * y + x0
        v = yx * x + yy * y + y0
        radius = np.hypot(u, v) + 1e-9
        slope = np.hypot(u * (2 / self.major), v * (2 / self.minor)) / radius
        distance: np.ndarray = (radius - 1) / np.maximum(slope, 2 / self.major)
        return distance

    def render_mask(self, height: int, width: int) -> np.ndarray:
        """Return a boolean mask of the pixels whose centers are inside."""
        (xx, xy, x0), (yx, yy, y0) = cv2.invertAffineTransform(self.affine_matrix).tolist()
        # Each row meets the outline at the roots of a quadratic in x.
        u = xy * np.arange(height) + x0
        v = yy * np.arange(height) + y0
        coefficient = xx * xx + yx * yx
        centers = -(xx * u + yx * v) / coefficient
        half_widths = np.sqrt((centers**2 - (u * u + v * v - 1) / coefficient).clip(0))
        limits = np.floor([centers - half_widths + 1, centers + half_widths + 1])
        starts, stops = limits.clip(0, width).astype(int).tolist()
        mask = np.zeros((height, width), bool)
        for row, start, stop in zip(mask, starts, stops, strict=True):
            row[start:stop] = True
        return mask

    def render_coverage(self, height: int, width: int) -> np.ndarray:
        """Return the fraction of each pixel that is inside."""
        y, x = (axis.astype(np.float32) for axis in np.ogrid[:height, :width])
        coverage: np.ndarray = (0.5 - self.compute_distance(x, y)).clip(0, 1)
        return coverage
