"""Writes the training data of the shipped restoration models.

    python benchmarks/prepare_restoration_data.py PHOTOS W2S OUTPUT

PHOTOS has one directory per lossless dataset, and W2S has `noisy` and `clean` directories. BSDS500
and PolyU come from FOVEAL_DATA.
"""

import pydoc_data.topics
import shutil
import sys
from itertools import islice
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from restoration_accuracy import PHOTOS, read_w2s_pairs

IMAGE_SIZE = 768
FONT_PATHS = [
    path
    for path in sorted(Path(matplotlib.get_data_path(), "fonts/ttf").glob("*.ttf"))
    if path.stem.startswith(("DejaVu", "STIXGeneral", "cmr", "cmss", "cmtt"))
    and not path.stem.endswith("Display")
]
WORDS = " ".join(pydoc_data.topics.topics.values()).split()


def sample_color(rng: np.random.Generator, is_light: bool) -> tuple[int, ...]:
    values = rng.integers(0, 130, 3) if rng.random() < 0.5 else np.full(3, rng.integers(0, 60))
    return tuple((255 - values if is_light else values).tolist())


def draw_page(rng: np.random.Generator) -> Image.Image:
    """Draw text and line art, anti-aliased by downsampling from twice the size."""
    size, top = 2 * IMAGE_SIZE, 0
    image = Image.new("RGB", (size, size))
    draw = ImageDraw.Draw(image)
    while top < size:
        is_light, font_size = rng.random() < 0.7, int(np.exp(rng.uniform(np.log(36), np.log(150))))
        font = ImageFont.truetype(FONT_PATHS[rng.integers(len(FONT_PATHS))], font_size)
        draw.rectangle((0, top, size, size), sample_color(rng, is_light))
        color = sample_color(rng, not is_light)
        for _ in range(rng.integers(1, 4)):
            start = rng.integers(len(WORDS) - 30)
            draw.text((rng.integers(40), top), " ".join(WORDS[start : start + 30]), color, font)
            top += round(font_size * rng.uniform(1.1, 1.5))
    for _ in range(rng.integers(0, 14)):
        left, top, right, bottom = *rng.integers(0, size // 2, 2), *rng.integers(size // 2, size, 2)
        shape = (draw.line, draw.ellipse, draw.rectangle)[rng.integers(3)]
        color = {"fill" if shape == draw.line else "outline": sample_color(rng, False)}
        shape((left, top, right, bottom), width=int(rng.integers(3, 14)), **color)
    return image.reduce(2)


def draw_spots(rng: np.random.Generator) -> Image.Image:
    """Draw point sources and filaments under a Gaussian point spread function."""
    canvas = np.zeros((512, 512), np.float32)
    count = int(np.exp(rng.uniform(np.log(40), np.log(2500))))
    canvas[tuple(rng.integers(0, 512, (2, count)))] = rng.uniform(0.2, 1, count)
    psf_sigma = float(np.exp(rng.uniform(np.log(0.9), np.log(6))))
    for _ in range(rng.integers(0, 25) * (rng.random() < 0.4)):
        angles = rng.uniform(0, 7) + np.cumsum(rng.normal(0, 0.08, 80))
        points = rng.uniform(0, 512, 2) + 4 * np.cumsum(np.c_[np.cos(angles), np.sin(angles)], 0)
        cv2.polylines(canvas, [points.astype(np.int32)], False, rng.uniform(0.1, 0.4) / psf_sigma)
    canvas = cv2.GaussianBlur(canvas, (0, 0), psf_sigma)
    return Image.fromarray(np.rint(255 * canvas / canvas.max()).astype(np.uint8))


def save_image(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def main(photos: Path, w2s: Path, output: Path) -> None:
    # BSDS500's test split trains too, so it must not be in a directory named as a test split.
    for name in ("bsds_train", "bsds_test"):
        shutil.copytree(PHOTOS / "train" / name, output / "photos/bsds_train", dirs_exist_ok=True)
    shutil.copytree(PHOTOS / "real_noise/polyu", output / "pairs/polyu")
    for path in sorted(photos.glob("*/*")):
        image = Image.open(path)
        image = image if image.mode == "L" else image.convert("RGB")
        if path.parent.name == "clic2025":  # halving sharpens these large photographs
            image = image.reduce(2)
        save_image(image, output / "photos" / path.parent.name / f"{path.stem}.png")
    named_pairs = zip(sorted((w2s / "noisy").iterdir()), read_w2s_pairs(w2s), strict=True)
    for path, pair in islice(named_pairs, 0, None, 4):
        for role, pixels in zip(("noisy", "clean"), pair, strict=True):
            save_image(
                Image.fromarray(pixels[..., 0]), output / f"pairs/w2s/{path.stem}_{role}.png"
            )
    for name, draw_image, count in (("graphics", draw_page, 20), ("spots", draw_spots, 40)):
        for index in range(count):
            image = draw_image(np.random.default_rng(index))
            save_image(image, output / "generated" / f"generated_{name}" / f"{name}_{index:02}.png")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
