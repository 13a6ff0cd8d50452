"""Both formats mask_name LabelMe: the program's JSON, and the XML that CVAT exports."""

from base64 import b64decode
from functools import partial
from io import BytesIO
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from PIL import Image

from foveal.datasets.annotations.shapes import ImageAnnotations, Shape, ShapeType
from foveal.errors import prefix_errors
from foveal.io.images.image import check_size
from foveal.io.medical.reader import read_labels

_SHAPE_TYPES: dict[str, ShapeType] = {
    "rectangle": "box",
    "line": "line",
    "linestrip": "line",
    "point": "point",
}
_UNIT_CIRCLE = np.exp(np.linspace(0, 2j * np.pi, 72, endpoint=False))


def read_json(document: dict[str, Any], file: Path) -> ImageAnnotations:
    width, height = int(document["imageWidth"]), int(document["imageHeight"])
    check_size(width * height)
    shapes = tuple(_parse_json_shape(item, height, width) for item in document["shapes"])
    return ImageAnnotations(file, document["imagePath"], shapes, (width, height))


def read_xml(root: Element, file: Path) -> ImageAnnotations:
    shapes = []
    masks = []
    for item in root.iterfind("object"):
        name = item.findtext("name", "").strip()
        if item.findtext("deleted", "0").strip() == "1":
            continue
        if mask_name := item.findtext("segm/mask"):
            candidates = (
                directory / PureWindowsPath(mask_name.strip()).name
                for directory in (file.parent, file.parent / "Masks")
            )
            masks.append(next(filter(Path.is_file, candidates), file.parent / mask_name.strip()))
            shapes.append(Shape(name, "area", read_mask=partial(_read_mask, masks[-1])))
            continue
        points = np.array(
            [[float(point.findtext(axis, "")) for axis in "xy"] for point in item.iter("pt")]
        )
        if item.findtext("type", "").strip() == "bounding_box":
            shapes.append(Shape.from_points(name, "box", (points.min(0), points.max(0))))
        else:
            shapes.append(Shape.from_points(name, "area", points))
    width, height = (root.findtext(f"imagesize/{tag}", "").strip() for tag in ("ncols", "nrows"))
    size = (int(width), int(height)) if width and height else None
    image_name = root.findtext("filename", file.name).strip()
    return ImageAnnotations(file, image_name, tuple(shapes), size, mask_files=tuple(masks))


def _parse_json_shape(item: dict[str, Any], height: int, width: int) -> Shape:
    shape_type = item.get("shape_type")
    (points,) = Shape.from_points("", "area", item["points"]).parts
    if shape_type == "circle":
        center, edge = points.view(complex)[:, 0]
        points = (center + abs(edge - center) * _UNIT_CIRCLE).view(float)
    elif shape_type == "rectangle":
        points = np.array([points.min(0), points.max(0)])
    elif shape_type == "mask":
        patch = Image.open(BytesIO(b64decode(item["mask"]))).convert("L")
        corner = tuple(int(value) for value in points[0])
        return Shape(
            str(item["label"]), "area", read_mask=partial(_paste_mask, patch, corner, height, width)
        )
    return Shape.from_points(item["label"], _SHAPE_TYPES.get(str(shape_type), "area"), points)


def _paste_mask(patch: Image.Image, corner: Any, height: int, width: int) -> np.ndarray:
    canvas = Image.new("L", (width, height))
    canvas.paste(patch, corner)
    return np.asarray(canvas) > 0


def _read_mask(path: Path) -> np.ndarray:
    with prefix_errors(path):
        return np.asarray(np.atleast_3d(read_labels(path)).any(2))
