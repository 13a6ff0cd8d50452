"""A simulated scan of a head with a known outline. The package ships no real scan."""

import cv2
import numpy as np

from foveal.imaging.color import to_uint8
from foveal.tasks.fetal_head.inference.ellipse import Ellipse

SKULL = Ellipse(400, 290, 440, 345, 170)
PIXEL_SIZE = 0.14  # mm, which corresponds to about 20 weeks
BONE_THICKNESS = 1 / 30  # relative to the minor axis
_SECTOR_APEX = (400, -330)
_SECTOR_HALF_ANGLE = 0.5  # radians
_MIN_DEPTH = 350
_MAX_DEPTH = 860
_DYNAMIC_RANGE_DB = 55
# The center and axes of each structure, relative to the skull's semi-axes, and its echo in dB.
_BRAIN_STRUCTURES = (
    ((0, 0, 1.85, 0.035), -22),  # falx
    ((0.32, 0, 0.24, 0.2), -27),  # the walls of the cavum septi pellucidi
    ((0.32, 0, 0.2, 0.13), -52),
    ((-0.08, 0.16, 0.42, 0.27), -44),  # thalami
    ((-0.08, -0.16, 0.42, 0.27), -44),
    ((-0.42, -0.46, 0.62, 0.27), -49),  # a ventricle and its choroid plexus
    ((-0.3, -0.47, 0.34, 0.2), -24),
    ((0.12, -0.7, 0.36, 0.06), -28),  # Sylvian fissure
)


def render_phantom(skull: Ellipse = SKULL, seed: int = 0) -> np.ndarray:
    """Return a 540×800 uint8 scan. `skull` is the outer edge of the bone."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:540, :800].astype(np.float32)
    depth = np.hypot(x - _SECTOR_APEX[0], y - _SECTOR_APEX[1])
    bearing = np.arctan2(x - _SECTOR_APEX[0], y - _SECTOR_APEX[1])

    def sample_polar_noise(beam_count: int, sample_count: int) -> np.ndarray:
        grid = rng.standard_normal((sample_count, beam_count), np.float32)
        map_x = beam_count * (bearing + 1) / 2
        return cv2.remap(grid, map_x, sample_count * depth / 1000, cv2.INTER_CUBIC)

    decibels = _render_echoes(skull, x, y, depth)
    decibels = decibels + 3 * sample_polar_noise(26, 30) + 2 * sample_polar_noise(50, 110)
    speckle = np.hypot(sample_polar_noise(170, 400), sample_polar_noise(170, 400))
    amplitude = cv2.GaussianBlur(10 ** (decibels / 20), (0, 0), 4, sigmaY=1.3)
    intensity = 1 + 20 * np.log10(amplitude * (0.35 + speckle) / 1.4) / _DYNAMIC_RANGE_DB
    sector = (np.abs(bearing) < _SECTOR_HALF_ANGLE) & (depth > _MIN_DEPTH) & (depth < _MAX_DEPTH)
    return to_uint8(intensity.clip(0, 1) ** 1.3 * sector)


def _render_echoes(skull: Ellipse, x: np.ndarray, y: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Return the mean echo of each pixel in dB."""
    distance = skull.compute_distance(x, y)
    decibels = np.where(depth < _MIN_DEPTH + 60, -24.0, -31.0).astype(np.float32)
    is_fluid = (distance < 60) & (np.abs(y - skull.y) < skull.minor / 3) & (x > skull.x)
    decibels[is_fluid] = -52
    decibels[distance < 8] = -30  # scalp
    decibels[distance < 0] = -39
    for (center_x, center_y, major, minor), echo in _BRAIN_STRUCTURES:
        structure = Ellipse(center_x, center_y, major, minor, 0).apply_transform(
            skull.affine_matrix
        )
        decibels[structure.render_mask(*x.shape)] = echo
    # Bone is a specular reflector, so its echo is strongest at normal incidence.
    normal_y, normal_x = np.gradient(distance)
    incidence = np.abs(normal_x * (x - _SECTOR_APEX[0]) + normal_y * (y - _SECTOR_APEX[1])) / depth
    is_bone = (distance < 0) & (distance > -skull.minor * BONE_THICKNESS)
    return np.where(is_bone, -24 + 23 * incidence, decibels)
