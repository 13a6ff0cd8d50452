"""YOLO: a text file for each image, with normalized coordinates, and a file of class names."""

from functools import cache
from pathlib import Path

import numpy as np
import yaml

from foveal.datasets.annotations.shapes import ImageAnnotations, Shape
from foveal.errors import InputError, prefix_errors, wrap_parse_errors
from foveal.io.medical.reader import read_scan
from foveal.io.tables import parse_number, read_text

NAME_FILES = ("data.yaml", "dataset.yaml", "classes.txt", "obj.names", "classes.names")
_MAX_OVERSHOOT = 0.5  # a shape may extend past the edge, but a pixel coordinate lies far outside


class YoloReader:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._get_class_names = cache(self._find_names)

    def read_annotations(self, file: Path, image: Path) -> ImageAnnotations | None:
        """Return the annotations, or None for a text file that is not in this format."""
        rows = [
            (line_number, line.split())
            for line_number, line in enumerate(read_text(file).splitlines(), 1)
        ]
        rows = [(line_number, tokens) for line_number, tokens in rows if tokens]
        names = self._get_class_names(file.parent)
        if names is None:
            if any(len(tokens) >= 5 and tokens[0].isdecimal() for _, tokens in rows):
                raise InputError(
                    f"YOLO's class names are missing: add {' or '.join(NAME_FILES[::2])}"
                )
            return None
        size = read_scan(image).frames[0].shape[::-1]
        shapes = []
        for line_number, tokens in rows:
            with prefix_errors(f"line {line_number}"):
                shapes.append(_parse_shape(tokens, names, np.array(size)))
        return ImageAnnotations(file, image.name, tuple(shapes))

    def _find_names(self, directory: Path) -> dict[int, str] | None:
        for file in filter(Path.is_file, (directory / name for name in NAME_FILES)):
            with prefix_errors(file):
                return _read_names(file)
        return (
            None
            if directory in (self._root, directory.parent)
            else self._get_class_names(directory.parent)
        )


def _read_names(file: Path) -> dict[int, str]:
    text = read_text(file)
    if file.suffix != ".yaml":
        return dict(enumerate(filter(None, map(str.strip, text.splitlines()))))
    with wrap_parse_errors("the file has no list of names", detailed=False):
        names = yaml.safe_load(text)["names"]
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(index): str(name) for index, name in pairs}


def _parse_shape(tokens: list[str], names: dict[int, str], size: np.ndarray) -> Shape:
    try:
        index, *values = map(parse_number, tokens)
    except ValueError as error:
        raise InputError(f'"{error}" is not a number') from error
    if index not in names:
        raise InputError(f"class {tokens[0]} has no name")
    if len(values) == 5:  # a box, and a score or a track
        values.pop()
    if (
        len(values) < 4
        or len(values) % 2
        or not all(-_MAX_OVERSHOOT <= value <= 1 + _MAX_OVERSHOOT for value in values)
    ):
        raise InputError("expected a class, then a box or a polygon in normalized coordinates")
    points = np.reshape(values, (-1, 2)) * size
    if len(points) > 2:
        return Shape.from_points(names[int(index)], "area", points)
    return Shape.from_points(names[int(index)], "box", points[0] + np.outer((-0.5, 0.5), points[1]))
