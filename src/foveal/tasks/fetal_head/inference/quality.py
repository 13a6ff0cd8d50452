"""Measurements from the image around a fitted skull: its visibility, size and inner edge."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from foveal.io.medical.scan import Scan
from foveal.tasks.fetal_head.inference.calibration import find_image_region
from foveal.tasks.fetal_head.inference.ellipse import Ellipse
from foveal.tasks.fetal_head.inference.preprocess import is_inside_frame

_RAY_COUNT = 180
_MAX_REMAP_SIZE = 32_000
# Distances along each ray, inward from the outline and relative to the minor axis.
_DEPTH_STEP = 0.0025
_DEPTHS = np.arange(-0.02, 0.17, _DEPTH_STEP)
_BONE_STOP = int(np.searchsorted(_DEPTHS, 0.06))
_BRAIN_START = int(np.searchsorted(_DEPTHS, 0.09))
_MIN_VISIBLE_CONTRAST = 0.15  # relative to the brightest bone
_MIN_EDGE_CONTRAST = 0.3
_WALL_RAY_RADIUS = 4  # rays on each side of the minor axis
_MIN_AXIS_COSINE = 0.7  # between the minor axis and the beam; bone along the beam has no edge
_WALL_THICKNESS_RANGE = (0.005, 0.08)


@dataclass(frozen=True)
class SkullProfiles:
    """The intensity along rays that cross the outline perpendicularly."""

    intensities: np.ndarray  # by ray, then by depth
    normals: np.ndarray  # each ray's outward (x, y) direction, in physical space
    is_inside: np.ndarray  # whether each ray meets the outline inside the frame

    @classmethod
    def from_frame(cls, frame: np.ndarray, skull: Ellipse, aspect: float) -> Self:
        physical_skull = skull.apply_scale(1, aspect)
        outline = physical_skull.sample_outline(_RAY_COUNT)
        tangents = np.roll(outline, -1, 0) - np.roll(outline, 1, 0)
        normals = tangents[:, ::-1] * (1, -1) / np.hypot(*tangents.T)[:, None]
        offsets = physical_skull.minor * _DEPTHS
        x = outline[:, :1] - normals[:, :1] * offsets
        y = (outline[:, 1:] - normals[:, 1:] * offsets) / aspect
        # cv2.remap is limited to 32767 pixels along an axis, so large frames are subsampled.
        stride = max(frame.shape) // _MAX_REMAP_SIZE + 1
        map_x, map_y = np.array([x, y], np.float32) / stride
        samples = cv2.remap(frame[::stride, ::stride], map_x, map_y, cv2.INTER_LINEAR)
        intensities = cv2.blur(samples.astype(np.float32), (3, 3))
        return cls(intensities, normals, is_inside_frame(outline / (1, aspect), frame))

    @cached_property
    def _bone_intensity(self) -> float:
        """The intensity of the brightest tenth of the skull."""
        peaks = np.sort(self.intensities[:, :_BONE_STOP].max(1))
        return max(float(peaks[-_RAY_COUNT // 10]), 1)

    @property
    def visible_fraction(self) -> float:
        """The fraction of the outline where bone is brighter than the brain inside it."""
        peaks = self.intensities[:, :_BONE_STOP].max(1)
        contrast = (peaks - self.intensities[:, _BRAIN_START:].mean(1)) / self._bone_intensity
        return float((self.is_inside & (contrast > _MIN_VISIBLE_CONTRAST)).mean())

    def measure_far_wall(self) -> float | None:
        """Return the depth of the far wall's inner edge, relative to the minor axis.

        The edge is at half the bone's contrast to the brain. The result is None if it is unclear.
        """
        minor_axis_rays = (_RAY_COUNT // 4, 3 * _RAY_COUNT // 4)
        near_ray, far_ray = sorted(minor_axis_rays, key=lambda ray: self.normals[ray, 1])
        rays = slice(far_ray - _WALL_RAY_RADIUS, far_ray + _WALL_RAY_RADIUS + 1)
        is_inside = self.is_inside[near_ray] and self.is_inside[rays].all()
        if not is_inside or self.normals[far_ray, 1] < _MIN_AXIS_COSINE:
            return None
        profile = self.intensities[rays].mean(0)
        peak_index = int(profile[:_BONE_STOP].argmax())
        brain_intensity = np.median(profile[_BRAIN_START:])
        if profile[peak_index] - brain_intensity < _MIN_EDGE_CONTRAST * self._bone_intensity:
            return None
        threshold = (profile[peak_index] + brain_intensity) / 2
        index = peak_index + int((profile[peak_index:] < threshold).argmax())
        overshoot = (threshold - profile[index]) / (profile[index - 1] - profile[index])
        depth = float(_DEPTHS[index] - _DEPTH_STEP * overshoot)
        return depth if _WALL_THICKNESS_RANGE[0] <= depth <= _WALL_THICKNESS_RANGE[1] else None


def compute_magnification(scan: Scan, frame: np.ndarray, skull: Ellipse) -> float:
    """Return the skull's extent relative to the image, along the axis where that is larger.

    The image is the DICOM region that contains the skull, or else the frame.
    """
    outline = skull.sample_outline()
    size: tuple[int, ...] = frame.shape[::-1]
    if region := find_image_region(scan, outline):
        size = (region.right - region.left + 1, region.bottom - region.top + 1)
    return float((np.ptp(outline, axis=0) / size).max())
