"""Inputs and table readers for tests of output directories."""

import csv
from functools import cache
from pathlib import Path

from support import add_noise, get_photo, save_image
from support.samples import fetal_head, malaria


def read_rows(path="out/results.csv"):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_column(name, path="out/results.csv"):
    """Return the cells of one column, by the cell in the first column."""
    return {next(iter(row.values())): row[name] for row in read_rows(path)}


def save_photo(path, seed=0):
    return save_image(path, add_noise(get_photo(32, 40), seed=seed))


def save_field(path, variant=0):
    """Save a small smear. Each variant has different bytes."""
    return save_image(path, _render_field(variant))


def save_scan(path, variant=0):
    pixels = fetal_head.get_scan().copy()
    pixels[0, 0] = variant
    return save_image(path, pixels[:, ::-1] if variant % 2 else pixels)


@cache
def _render_field(variant):
    pixels = malaria.get_smear(3, 3 + variant % 3)[0].copy()
    pixels[0, 0, 0] = variant
    return pixels
