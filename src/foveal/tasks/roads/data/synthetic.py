"""A synthetic aerial view of a village with known roads, for the demo and the tests."""

from itertools import pairwise

import cv2
import numpy as np
import shapely
from numpy.random import Generator
from shapely import affinity

from foveal.datasets.sampling import sample_smooth_noise
from foveal.imaging.drawing import Color, fill_polygon

RESOLUTION = 0.5
_JUNCTION_SPACING = 230  # pixels
_FIELD_COLORS = ((96, 112, 62), (118, 122, 74), (140, 122, 88), (78, 100, 58), (126, 108, 80))
_ROOF_COLORS = ((168, 92, 70), (196, 196, 192), (110, 112, 122), (150, 110, 88))
_PAVED_COLOR = (150, 148, 146)
_UNPAVED_COLOR = (190, 174, 150)
_TREE_COLOR = np.array((52, 82, 44))
_SHADOW_COLOR = (38, 44, 42)
_NOISE_SCALES = (1, 4, 40)  # pixels
_NOISE_STD = 4


def generate_village(size: int = 1024, seed: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a uint8 RGB image, its boolean road mask, and its centerlines in pixels."""
    rng = np.random.default_rng(seed)
    streets = _generate_streets(size, rng)
    image = _render_fields(size, rng)
    mask = np.zeros((size, size), np.uint8)
    for index, street in enumerate(streets):
        surface = street.buffer(rng.uniform(6, 8))
        _fill_shape(image, surface, _UNPAVED_COLOR if index % 4 == 3 else _PAVED_COLOR)
        _fill_shape(mask, surface, 255)
    network = shapely.multilinestrings(streets)
    for street in streets:
        _draw_houses(image, street, network, rng)
    for tree in shapely.points(rng.uniform(0, size, (size**2 // 1500, 2))):
        if (radius := rng.uniform(3, 9)) < network.distance(tree) - 2:
            _draw_with_shadow(
                image, tree.buffer(radius), tuple(rng.uniform(0.7, 1.2) * _TREE_COLOR)
            )
    noise = sum(
        _NOISE_STD * sample_smooth_noise(rng, size, size // scale + 1)[..., None]
        for scale in _NOISE_SCALES
    )
    image = cv2.GaussianBlur((image + noise).clip(0, 255).astype(np.uint8), (0, 0), 0.7)
    lines = shapely.get_parts(shapely.intersection(streets, shapely.box(0, 0, size, size)))
    return image, mask > 127, lines[shapely.length(lines) > 0]


def _generate_streets(size: int, rng: Generator) -> list[shapely.LineString]:
    """Return a jittered grid that extends past the image, with some streets removed."""
    positions = np.arange(-0.5, size / _JUNCTION_SPACING + 1) * _JUNCTION_SPACING
    grid = np.dstack(np.meshgrid(positions, positions))
    grid += rng.uniform(-45, 45, grid.shape)
    fractions = np.linspace(0, 1, 12)[:, None]
    streets = []
    for index, row in enumerate((*grid, *grid.swapaxes(0, 1))):
        for start, end in pairwise(row):
            if index % 2 or rng.random() < 0.6:
                bend = fractions * (1 - fractions) * rng.uniform(-70, 70, 2)
                streets.append(shapely.LineString(start * (1 - fractions) + end * fractions + bend))
    return streets


def _render_fields(size: int, rng: Generator) -> np.ndarray:
    image = np.zeros((size, size, 3), np.uint8)
    sites = shapely.multipoints(rng.uniform(0, size, (size**2 // 14_000 + 3, 2)))
    for cell in shapely.voronoi_polygons(sites, extend_to=shapely.box(0, 0, size, size)).geoms:
        _fill_shape(image, cell.buffer(1), _FIELD_COLORS[rng.integers(len(_FIELD_COLORS))])
    return image


def _draw_houses(
    image: np.ndarray, street: shapely.LineString, network: shapely.Geometry, rng: Generator
) -> None:
    for distance in np.arange(20, street.length - 20, 38):
        position = np.array(street.interpolate(distance).coords[0])
        dx, dy = street.interpolate(distance + 1).coords[0] - position
        center = position + np.array([-dy, dx]) * rng.choice((-1, 1)) * rng.uniform(26, 34)
        half_size = rng.uniform((9, 7), (14, 10))
        house = shapely.box(*center - half_size, *center + half_size)
        house = affinity.rotate(house, np.arctan2(dy, dx), use_radians=True)
        if rng.random() < 0.75 and network.distance(house) > 12:
            _draw_with_shadow(image, house, _ROOF_COLORS[rng.integers(len(_ROOF_COLORS))])


def _draw_with_shadow(image: np.ndarray, shape: shapely.Polygon, color: Color) -> None:
    _fill_shape(image, affinity.translate(shape, 3, -3), _SHADOW_COLOR)
    _fill_shape(image, shape, color)


def _fill_shape(image: np.ndarray, shape: shapely.Polygon, color: Color) -> None:
    fill_polygon(image, shapely.get_coordinates(shape.exterior) - 0.5, color)
