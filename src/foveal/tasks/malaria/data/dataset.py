"""Finding labelled fields, segmented cells and negative images in a directory."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from os.path import commonpath
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from foveal.datasets.annotations.discovery import find_annotations
from foveal.datasets.annotations.shapes import ImageAnnotations
from foveal.datasets.discovery import list_files, list_images
from foveal.datasets.validation import record_dataset_error
from foveal.errors import InputError, prefix_errors
from foveal.io.images.read_write import load_image
from foveal.tasks.malaria.data.labels import CellClass, Label, read_smear_annotations
from foveal.tasks.malaria.inference.preprocess import Field

_NIH_PATIENT = re.compile(r"\d*(C\d+)(?!\d).*thin.*|\d*(C\d+)[A-Z_].*_cell_\d+", re.I)
_CLASS_DIRECTORIES = {
    "parasitized": CellClass.INFECTED,
    "parasitised": CellClass.INFECTED,
    "uninfected": CellClass.UNINFECTED,
}
_GENERIC_DIRECTORY = re.compile(
    r"train|val|valid|validation|test|images|img|jpegimages|(point|polygon) set", re.I
)
_ROTATION_COUNTS = {3: 2, 6: 1, 8: 3}  # the `np.rot90` that undoes each EXIF orientation
_GROUP_SIZE = 8  # Consecutive fields may overlap, so without patients they are split in groups.


@dataclass(frozen=True)
class Example:
    """A field with `annotations`, a segmented cell with `cell_class`, or else a negative image."""

    path: Path
    dataset_name: str
    patient: str | None
    group: str  # the unit of a split where the patient is unknown
    annotations: ImageAnnotations | None = None
    cell_class: CellClass | None = None
    labels: tuple[Label, ...] = ()

    @property
    def subject(self) -> str:
        return self.patient or self.group

    @property
    def is_smear(self) -> bool:
        return bool(self.annotations or self.cell_class)

    def read_field(self) -> Field:
        """Return the image on the grid of its labels."""
        field = Field.from_image(load_image(self.path))
        if not self.annotations:
            return field
        if self.annotations.as_stored or self.annotations.size not in (None, tuple(field.size)):
            field = Field(_undo_orientation(field.pixels, self.path))
        with prefix_errors(self.path):
            self.annotations.check_size(*field.pixels.shape[:2])
        return field


def find_examples(directory: Path) -> list[Example]:
    paths = list_images(directory)
    examples = {example.path: example for example in _iter_fields(directory, paths)}
    for path in (path for path in paths if path not in examples):
        parent = path.absolute().parent
        directory_names = (directory.name, *path.relative_to(directory).parent.parts)
        if cell_class := _CLASS_DIRECTORIES.get(parent.name.lower()):
            name = _get_dataset_name(parent.parent)
            examples[path] = Example(path, name, _parse_patient(path), path.stem, None, cell_class)
        elif "other" in map(str.lower, directory_names):
            examples[path] = Example(path, "other", None, path.stem)
    if not examples:
        raise InputError(
            f"{directory} contains no labelled smears: expected COCO, YOLO, LabelMe, IML, NIH or "
            "VOC label files, or directories named Parasitized and Uninfected"
        )
    return sorted(examples.values(), key=lambda example: example.path)


def _undo_orientation(upright: np.ndarray, path: Path) -> np.ndarray:
    with Image.open(path) as image:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return np.ascontiguousarray(np.rot90(upright, _ROTATION_COUNTS.get(orientation, 0)))


def _iter_fields(directory: Path, paths: list[Path]) -> Iterator[Example]:
    datasets = defaultdict(list)
    annotated = find_annotations(directory, list_files(directory), paths, read_smear_annotations)
    for path, annotations in annotated.items():
        root = Path(commonpath([annotations.file.absolute(), path.absolute()]))
        with record_dataset_error(), prefix_errors(annotations.file):
            labels = tuple(map(Label.from_shape, annotations.shapes))
            datasets[_get_dataset_name(root)].append((path, annotations, labels))
    for name, fields in datasets.items():
        group_size = _GROUP_SIZE if len(fields) > _GROUP_SIZE else 1
        for index, (path, annotations, labels) in enumerate(fields):
            patient = _parse_patient(path) or annotations.patient
            group = f"{name} {index // group_size}"
            yield Example(path, name, patient, group, annotations, labels=labels)


def _parse_patient(path: Path) -> str | None:
    """Return NIH's patient ID from the name of the file or of a directory above it."""
    matches = map(_NIH_PATIENT.fullmatch, (path.stem, *path.absolute().parent.parts[-2:]))
    return next(((match[1] or match[2]).upper() for match in matches if match), None)


def _get_dataset_name(directory: Path) -> str:
    return next(
        name
        for name in reversed(directory.resolve().parts)
        if not (_NIH_PATIENT.fullmatch(name) or _GENERIC_DIRECTORY.fullmatch(name))
    )
