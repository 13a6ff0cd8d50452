"""Cell classes, and the label formats of the public datasets: IML's, NIH's and Pascal VOC."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum
from functools import lru_cache
from math import nan
from pathlib import Path
from typing import Any, Self
from xml.etree import ElementTree

import numpy as np

from foveal.datasets.annotations.shapes import ImageAnnotations, Shape
from foveal.errors import InputError, prefix_errors
from foveal.io.tables import parse_number, read_rows
from foveal.tasks.malaria.inference.classification import STAGES

NO_STAGE = -1
# Three of NIH's files have a repeated digit in the height.
_CORRECTED_NIH_SIZES = {(5312, 29888): (5312, 2988)}

type Point = tuple[float, float]


class CellClass(Enum):
    """Each value is a pattern for the class's names, in lower case and without spaces."""

    UNINFECTED = (
        "uninfected|unparasiti[sz]ed|healthy|normal(cell)?|rbcs?|red(blood)?cells?|uncategori[sz]ed"
        "|(erythro|macro|micro|sphero|stomato|ovalo|schisto|ellipto)cytes?|hypochromia"
        "|(target|burr|teardrop)(cells?)?"
    )
    INFECTED = "infected|parasiti[sz]ed|(ring|trophozoite|schizont|gametocyte)s?"
    UNSURE = "difficult|unclear|unsure"
    OTHER = "wbcs?|white(blood)?cells?|leu[ck]ocytes?|platelets?|debris"


@lru_cache(256)
def parse_cell_class(name: str) -> CellClass:
    letters = re.sub(r"[\W_]", "", name.lower())
    for cell_class in CellClass:
        if re.fullmatch(cell_class.value, letters):
            return cell_class
    raise InputError(
        f'unknown class "{name}": use uninfected, infected, unsure, white cell or platelet'
    )


@dataclass(frozen=True)
class Label:
    cell_class: CellClass
    x: float  # of the center, in pixels from the image's corner
    y: float
    width: float = nan  # NaN for a point
    height: float = nan
    outline: tuple[Point, ...] = ()
    stage_index: int = NO_STAGE  # into STAGES

    @classmethod
    def from_shape(cls, shape: Shape) -> Self:
        cell_class = parse_cell_class(shape.name)
        points = shape.outline
        (x, y), (width, height) = (points.min(0) + points.max(0)) / 2, np.ptp(points, axis=0)
        if shape.shape_type == "box":
            label = cls(cell_class, x, y, width, height)
        elif len(points) < 3:
            label = cls(cell_class, x, y)
        else:
            label = cls(cell_class, x, y, width, height, tuple(map(tuple, points.tolist())))
        stage = shape.class_name.removesuffix("s")
        return replace(label, stage_index=STAGES.index(stage)) if stage in STAGES else label

    @classmethod
    def from_box(
        cls, cell_class: CellClass, left: float, top: float, width: float, height: float
    ) -> Self:
        return cls(cell_class, left + width / 2, top + height / 2, width, height)

    @property
    def is_infected(self) -> bool:
        return self.cell_class is CellClass.INFECTED


def read_smear_annotations(path: Path, document: object) -> Iterator[ImageAnnotations]:
    """Yield the annotations in parsed JSON or XML, or in a text file if `document` is None."""
    if document is None:
        yield from _read_nih(path)
    elif isinstance(document, ElementTree.Element) and document.tag == "annotation":
        shapes = tuple(map(_parse_voc_box, document.iterfind("object")))
        yield ImageAnnotations(path, path.name, shapes)
    elif isinstance(document, list) and any(
        isinstance(record, dict) and "image_name" in record for record in document
    ):
        for record in document:
            shapes = tuple(map(_parse_iml_box, record["objects"]))
            yield ImageAnnotations(path, record["image_name"], shapes)


def _parse_iml_box(record: dict[str, Any]) -> Shape:
    left, top, width, height = (float(record["bbox"][key]) for key in "xywh")
    return Shape.from_points(record["type"], "box", (left, top, left + width, top + height))


def _parse_voc_box(element: ElementTree.Element) -> Shape:
    corners = [element.findtext(f"bndbox/{name}", "") for name in ("xmin", "ymin", "xmax", "ymax")]
    return Shape.from_points(element.findtext("name", ""), "box", list(map(float, corners)))


def _read_nih(path: Path) -> Iterator[ImageAnnotations]:
    """Read `count,width,height`, then `id,class,comment,Point|Polygon,n,x1,y1,...` rows."""
    shapes = []
    size = None
    for line_number, cells in read_rows(path, r"point|polygon"):
        values = list(filter(None, cells))
        if len(cells) > 5 and cells[3].lower() in ("point", "polygon"):
            with prefix_errors(f"line {line_number}"):
                shapes.append(_parse_nih_shape(cells))
        elif shapes or len(values) > 5:
            raise InputError(f"line {line_number} is neither a point nor a polygon")
        elif len(values) == 3 and all(map(str.isdigit, values)):
            size = (int(values[1]), int(values[2]))
            size = _CORRECTED_NIH_SIZES.get(size, size)
    if shapes:
        yield ImageAnnotations(path, path.name, tuple(shapes), size, as_stored=True)


def _parse_nih_shape(cells: list[str]) -> Shape:
    try:
        point_count, *coordinates = (parse_number(cell) for cell in cells[4:] if cell)
    except ValueError as error:
        raise InputError(f'"{error}" is not a number') from error
    if len(coordinates) != 2 * point_count:
        raise InputError(f"{len(coordinates)} coordinates for {cells[4]} points")
    parse_cell_class(cells[1])  # An unknown class is reported with its line number.
    return Shape.from_points(cells[1], "area" if point_count > 2 else "point", coordinates)
