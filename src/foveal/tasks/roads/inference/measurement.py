"""The confidence and the width of each line, from the probability map. Lines are in meters."""

import numpy as np
from scipy import ndimage

from foveal.runtime.tiling import Windowed
from foveal.tasks.roads.inference.graph import get_normals, sample_segments
from foveal.tasks.roads.inference.probabilities import UINT8_MAX
from foveal.tasks.roads.inference.windows import group_points, read_points

DEFAULT_WIDTH_M = 5.0  # for drawing a line whose width is unknown
_SAMPLE_SPACING_M = 4.0
_PROFILE_STEP_M = 0.5
_PROFILE_RADIUS = 40  # steps on each side of the line
_BATCH_BLOCK_SIZE_M = 1000.0


def measure_lines(
    lines: np.ndarray, probabilities: Windowed, resolution: float, level: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each line's mean probability, and the median width of its cross-sections.

    A cross-section is the run of road pixels around the line. One that does not end on both sides,
    as at a junction, is ignored. The width is NaN for a line without any cross-section.
    """
    if not len(lines):
        return np.empty(0), np.empty(0)
    segments = sample_segments(lines, _SAMPLE_SPACING_M)
    distances = np.arange(-_PROFILE_RADIUS, _PROFILE_RADIUS + 1)[:, None] * _PROFILE_STEP_M
    levels = np.empty(len(segments.centers))
    widths = np.empty(len(segments.centers))
    for indexes in group_points(segments.centers, _BATCH_BLOCK_SIZE_M):
        normals = get_normals(segments.directions[indexes, None])
        points = segments.centers[indexes, None] + distances * normals
        profiles = read_points(probabilities, points / resolution)
        levels[indexes] = profiles[:, _PROFILE_RADIUS]
        # `argmin` is 0 both for a center off the road and for a run without an end.
        left = (profiles[:, _PROFILE_RADIUS::-1] >= level).argmin(1)
        right = (profiles[:, _PROFILE_RADIUS:] >= level).argmin(1)
        widths[indexes] = np.where(left * right, left + right - 1, 0) * _PROFILE_STEP_M
    line_indexes = segments.line_indexes
    weighted_sums = np.bincount(line_indexes, levels * segments.lengths)
    confidences = weighted_sums / np.bincount(line_indexes, segments.lengths) / UINT8_MAX
    medians = np.full(len(lines), np.nan)
    if len(measured := np.unique(line_indexes[widths > 0])):
        medians[measured] = ndimage.median(widths[widths > 0], line_indexes[widths > 0], measured)
    return confidences, medians
