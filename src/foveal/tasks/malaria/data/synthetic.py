"""Synthetic cells, parasites and distractors, as optical density at the stored cell diameter."""

from collections.abc import Callable
from functools import cache
from math import pi

import cv2
import numpy as np
from numpy.random import Generator

from foveal.datasets.degradations import (
    add_gaussian_noise,
    apply_gaussian_blur,
    sample_log_uniform,
)
from foveal.datasets.sampling import sample_smooth_noise
from foveal.imaging.color import to_uint8
from foveal.tasks.malaria.data.scene import CELL_DIAMETER, Scene, Sprite, sample_transform

_CACHED_VARIANT_COUNT = 1500
_GRID_PITCH = 1.3 * CELL_DIAMETER
_RED_CELL_DENSITY = np.array([0.16, 0.5, 0.26], np.float32)
_GLASS_COLOR = np.array([0.92, 0.9, 0.88], np.float32)

type Renderer = Callable[[Generator], np.ndarray]


def render_smear(
    rows: int = 9, columns: int = 13, infected_fraction: float = 0.05, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return a uint8 thin smear and its cell table. A larger one also has a white cell."""
    rng = np.random.default_rng(seed)
    scene = Scene.create_blank(
        round(_GRID_PITCH * (rows + 0.4)), round(_GRID_PITCH * (columns + 0.9))
    )
    has_white_cell = min(rows, columns) > 4
    image_center = _GRID_PITCH * np.array([columns / 2, rows / 2])
    for row, column in np.ndindex(rows, columns):
        position = np.array([column + row % 2 / 2, row]) + 0.7 + rng.uniform(-0.18, 0.18, 2)
        center = _GRID_PITCH * position
        if has_white_cell and np.hypot(*(center - image_center)) < 1.3 * CELL_DIAMETER:
            continue
        cell = render_red_cell(rng, _RED_CELL_DENSITY * rng.uniform(0.9, 1.1))
        is_infected = rng.random() < infected_fraction
        transform = sample_transform(rng, rng.uniform(0.92, 1.05), 0.04)
        scene.add_cell(Sprite(cell.layers, is_infected), center, transform, 0.5)
        if is_infected:
            scene.add_absorber(render_parasite(rng), center, sample_transform(rng, 1))
    if has_white_cell:
        scene.add_absorber(render_white_cell(rng), image_center, np.eye(2))
    pixels = apply_gaussian_blur(np.exp(-scene.density) * _GLASS_COLOR, 0.7)
    return to_uint8(add_gaussian_noise(pixels, rng, 0.006)), scene.cells


def sample_cached(render: Renderer, rng: Generator) -> np.ndarray:
    """Return one of a fixed set of results of `render`, which is slower than compositing."""
    return _render_with_seed(render, int(rng.integers(_CACHED_VARIANT_COUNT)))


def sample_texture(rng: Generator, size: int, grain_size: float) -> np.ndarray:
    """Return smooth noise of about unit variance, with features of `grain_size` pixels."""
    return sample_smooth_noise(rng, size, int(size / grain_size) + 2)


def sample_cell_density(rng: Generator) -> np.ndarray:
    """Return a red cell's RGB optical density, from pink through gray to violet."""
    ratios = [rng.uniform(0.1, 1.0), 1, rng.uniform(0.15, 0.95)]
    return np.array(ratios, np.float32) * sample_log_uniform(rng, 0.17, 1.0)


def render_red_cell(rng: Generator, density: np.ndarray) -> Sprite:
    size = CELL_DIAMETER + 12
    coverage = _render_blob(rng, size, CELL_DIAMETER / 2, roughness=0.025)
    pallor = rng.uniform(0, 0.6) * _render_blob(rng, size, rng.uniform(6, 12), 0.15, softness=12)
    thickness = coverage * (1 - pallor) * (1 + 0.025 * sample_texture(rng, size, 5))
    return Sprite(np.dstack([thickness[..., None] * density, coverage]))


def render_parasite(rng: Generator) -> np.ndarray:
    """Return a ring or an amoeboid trophozoite: blue cytoplasm and a purple chromatin dot."""
    size = CELL_DIAMETER
    is_mature = rng.random() < 0.6
    radius = rng.uniform(9, 16) if is_mature else rng.uniform(5, 8)
    cytoplasm = _render_blob(rng, size, radius, 0.25 if is_mature else 0.08, softness=2)
    if is_mature:
        cytoplasm *= (0.7 + 0.55 * sample_texture(rng, size, 5)).clip(0, 1.4)
    else:
        cytoplasm -= np.roll(_render_blob(rng, size, radius - 1.7, 0.05), 1, 1) * cytoplasm
    chromatin = _render_blob(rng, size, rng.uniform(2, 3.8 if is_mature else 2.8), 0.15)
    chromatin = np.roll(chromatin, int(0.8 * radius), 1)
    blue = np.array([rng.uniform(0.6, 1.3), 1, rng.uniform(0, 0.35)]) * rng.uniform(0.3, 0.7)
    layers = _to_layers(cytoplasm, blue)
    layers += _to_layers(chromatin, _sample_purple(rng) * rng.uniform(0.7, 1.4))
    if is_mature and rng.random() < 0.6:  # Schüffner's dots
        dots = (sample_texture(rng, size, 1.7) - 0.5).clip(0) * _render_blob(rng, size, 21, 0.03)
        layers += _to_layers(dots, _sample_purple(rng) * rng.uniform(0.1, 0.35))
    return layers


def render_platelet(rng: Generator) -> np.ndarray:
    size = CELL_DIAMETER // 2 + 4
    body = _render_blob(
        rng, size, rng.uniform(3.5, 9), rng.uniform(0.05, 0.25), rng.uniform(1.5, 5)
    )
    granules = (1 + rng.uniform(0.1, 0.5) * sample_texture(rng, size, 2)).clip(0)
    return _to_layers(body * granules, _sample_purple(rng) * sample_log_uniform(rng, 0.3, 1.8))


def render_white_cell(rng: Generator) -> np.ndarray:
    size = 2 * CELL_DIAMETER
    lobe_count = rng.choice([1, 1, 3, 4])
    is_lobed = lobe_count > 1
    radius = CELL_DIAMETER * (rng.uniform(0.7, 0.9) if is_lobed else rng.uniform(0.5, 0.75))
    nucleus = np.zeros((size, size), np.float32)
    for angle in rng.uniform(0, 2 * pi) + np.arange(lobe_count) * rng.uniform(1, 1.5):
        lobe_radius = radius * (rng.uniform(0.28, 0.42) if is_lobed else rng.uniform(0.75, 0.95))
        offset = radius * (0.42 if is_lobed else 0.05) * np.array([np.cos(angle), np.sin(angle)])
        lobe = _render_blob(rng, size, lobe_radius, 0.08, 2)
        nucleus = np.maximum(nucleus, np.roll(lobe, np.rint(offset).astype(int), (0, 1)))
    cytoplasm = _render_blob(rng, size, radius, 0.04, 3)
    cytoplasm *= 1 + rng.uniform(0, 0.4) * sample_texture(rng, size, 2.5)
    nucleus *= 1 + 0.12 * sample_texture(rng, size, 6)
    layers = _to_layers(nucleus, _sample_purple(rng) * rng.uniform(1.0, 2.6))
    layers += _to_layers(cytoplasm, sample_cell_density(rng) * 0.5)
    return layers


def render_debris(rng: Generator) -> np.ndarray:
    """Return dust, a defocused particle, or precipitated stain."""
    size = CELL_DIAMETER
    choice = rng.random()
    gray = rng.uniform(0.75, 1.15, 3)
    if choice < 0.45:
        dust = _render_blob(rng, size, sample_log_uniform(rng, 1, 9), 0.4)
        return _to_layers(dust, gray * rng.uniform(0.4, 2))
    tint = gray if rng.random() < 0.5 else _sample_purple(rng)
    if choice < 0.75:
        particle = _render_blob(rng, size, rng.uniform(4, 12), 0.15, softness=rng.uniform(8, 18))
        return _to_layers(particle, tint * rng.uniform(0.15, 0.7))
    precipitate = (sample_texture(rng, size, 1.6) - rng.uniform(0.3, 1.6)).clip(0)
    precipitate *= _render_blob(rng, size, 16, 0.25, 6)
    return _to_layers(precipitate, tint * rng.uniform(0.4, 1.5))


def render_artifact(rng: Generator) -> np.ndarray:
    """Return a dot that is too small or faint for chromatin, a stain deposit, or a scratch."""
    size = CELL_DIAMETER // 2
    choice = rng.random()
    tint = _sample_purple(rng) + np.array([0, 0, rng.uniform(0, 0.6)])
    if choice < 0.4:
        radius = rng.uniform(0.5, 1.8)
        dot = _render_blob(rng, size, radius, 0.3)
        return _to_layers(dot, tint * rng.uniform(0.3, 1) / radius**0.7)
    if choice < 0.7:
        deposit = _render_blob(rng, size, rng.uniform(2, 7), 0.35, 4)
        deposit *= 1 + 0.5 * sample_texture(rng, size, 2.5)
        return _to_layers(deposit.clip(0), tint * rng.uniform(0.08, 0.35))
    x = np.linspace(-1, 1, 7)
    half_length = sample_log_uniform(rng, 2.5, 11)
    points = size / 2 + half_length * np.column_stack([x, rng.uniform(0, 0.3) * x**2])
    line = np.zeros((size, size), np.uint8)
    cv2.polylines(line, [np.rint(points).astype(np.int32)], False, 255, 1, cv2.LINE_AA)
    scratch = line / np.float32(255)
    scratch -= rng.uniform(0, 0.5) * np.roll(scratch, 2, 0)  # One edge refracts light.
    return _to_layers(scratch, tint * rng.uniform(0.4, 1.3) * (2.5 / half_length) ** 0.6)


def render_lysed_film(rng: Generator, size: int) -> np.ndarray:
    """Return the H×W×3 background of a thick smear, whose red cells are lysed."""
    grain_sizes = (sample_log_uniform(rng, 3, 10), sample_log_uniform(rng, 10, 50))
    textures = [rng.uniform(0.1, 0.5) * sample_texture(rng, size, grain) for grain in grain_sizes]
    thickness = np.maximum(1 + sum(textures), 0)
    return _to_layers(thickness, sample_cell_density(rng) * rng.uniform(0.2, 0.9))[..., :3]


@cache
def _render_with_seed(render: Renderer, seed: int) -> np.ndarray:
    return render(np.random.default_rng(seed)).astype(np.float32)


def _sample_purple(rng: Generator) -> np.ndarray:
    return np.array([rng.uniform(0.15, 0.85), 1, rng.uniform(0.1, 0.5)])


def _render_blob(
    rng: Generator, size: int, radius: float, roughness: float, softness: float = 1.5
) -> np.ndarray:
    offsets = np.arange(size, dtype=np.float32) - (size - 1) / 2
    radii = radius * (1 + roughness * sample_texture(rng, size, max(radius * 0.7, 1.5)))
    return np.asarray((0.5 + (radii - np.hypot(offsets, offsets[:, None])) / softness).clip(0, 1))


def _to_layers(thickness: np.ndarray, density: np.ndarray) -> np.ndarray:
    return np.asarray(thickness[..., None] * np.array([*density, 0], np.float32))
