"""Annotated shapes. Points are (x, y) in pixels from the image's top left corner."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import cv2
import numpy as np

from foveal.errors import InputError

_MAX_COORDINATE = 1e7

type ShapeType = Literal["area", "box", "line", "point"]


@dataclass(frozen=True, eq=False)
class Shape:
    name: str  # the class, as the file spells it
    shape_type: ShapeType
    parts: tuple[np.ndarray, ...] = ()  # each N×2; a box is two corners
    read_mask: Callable[[], np.ndarray] | None = None  # for an area stored as an H×W mask

    @classmethod
    def from_points(cls, name: object, shape_type: ShapeType, *parts: object) -> Self:
        arrays = tuple(np.array(part, float).reshape(-1, 2) for part in parts)
        if not all(len(part) and (np.abs(part) < _MAX_COORDINATE).all() for part in arrays):
            raise ValueError("a shape has no valid coordinates")
        return cls(str(name), shape_type, arrays)

    @property
    def class_name(self) -> str:
        """The name in lower case, without spaces or punctuation."""
        return re.sub(r"[\W_]", "", self.name.lower())

    @property
    def outline(self) -> np.ndarray:
        """The N×2 outline of the largest part."""
        if not self.read_mask:
            return max(self.parts, key=len)
        mask = self.read_mask().astype(np.uint8)
        contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        if not contours:
            raise InputError(f'a mask of "{self.name}" is empty')
        return np.asarray(max(contours, key=cv2.contourArea)[:, 0] + 0.5)


@dataclass(frozen=True)
class ImageAnnotations:
    """The annotations of one image."""

    file: Path
    image_name: str  # as the annotation file spells it
    shapes: tuple[Shape, ...]
    size: tuple[int, int] | None = None  # width and height
    patient: str | None = None
    as_stored: bool = False  # whether the coordinates ignore the EXIF orientation
    mask_files: tuple[Path, ...] = ()
    crowds: tuple[Shape, ...] = ()  # COCO's regions of a class that are not single objects

    def __post_init__(self) -> None:
        if not isinstance(self.image_name, str):
            raise TypeError("an image name is not a string")

    def check_size(self, height: int, width: int) -> None:
        if self.size and self.size != (width, height):
            raise InputError(
                f"the image is {width}×{height}, but its labels in {self.file.name} are for "
                f"{self.size[0]}×{self.size[1]}"
            )


def rasterize_shapes(
    shapes: Iterable[Shape], height: int, width: int, line_width: float = 0
) -> np.ndarray:
    """Return a boolean H×W mask. Without `line_width`, a line is the outline of an area."""
    import shapely
    from rasterio.features import rasterize

    mask = np.zeros((height, width), np.uint8)
    polygons = []
    for shape in shapes:
        if shape.shape_type in ("box", "point"):
            raise InputError(f'"{shape.name}" must be an area, got a {shape.shape_type}')
        if shape.read_mask:
            if (shape_mask := shape.read_mask()).shape != mask.shape:
                raise InputError(f'the mask of "{shape.name}" is for an image of another size')
            mask |= shape_mask
        if shape.shape_type == "line" and line_width:
            lines = (shapely.LineString(part) for part in shape.parts if len(part) > 1)
            polygons += [line.buffer(line_width / 2) for line in lines]
        else:
            polygons += [shapely.Polygon(part) for part in shape.parts if len(part) > 2]
    if polygons:
        rasterize(polygons, out=mask)  # tests pixel centers; OpenCV would add half a pixel
    return mask.view(bool)
