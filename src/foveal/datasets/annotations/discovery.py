"""Finding the annotation files of a dataset by their content, and the image of each."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from os.path import commonpath
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

from foveal.datasets.annotations import labelme
from foveal.datasets.annotations.coco import read_coco
from foveal.datasets.annotations.shapes import ImageAnnotations
from foveal.datasets.annotations.yolo import YoloReader
from foveal.datasets.validation import record_dataset_error
from foveal.errors import InputError, prefix_errors, wrap_parse_errors

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio adds one to each file name

# Reads a task-specific format, from a path and its parsed JSON or XML (None for a text file).
type CustomReader = Callable[[Path, Any], Iterable[ImageAnnotations]]


def find_annotations(
    root: Path,
    files: Sequence[Path],
    images: Sequence[Path],
    read_custom: CustomReader = lambda path, parsed: (),
) -> dict[Path, ImageAnnotations]:
    """Return the annotations in `files`, by the path in `images` that they describe."""
    images_by_stem = defaultdict(list)
    for image in images:
        images_by_stem[image.stem.casefold()].append(image)
    yolo = YoloReader(root)

    def list_candidates(stem: str) -> list[Path]:
        original_stem = _UPLOAD_PREFIX.sub("", unquote(stem))
        return images_by_stem[stem.casefold()] or images_by_stem[original_stem.casefold()]

    def find_image(file: Path, image_name: str) -> Path:
        reference = PureWindowsPath(image_name)  # accepts both separators
        expected_path = file.parent.joinpath(*reference.parts)
        return _select_image(list_candidates(reference.stem), file, expected_path)

    annotations_by_image: dict[Path, ImageAnnotations] = {}
    for file in files:
        entries = []
        with record_dataset_error():
            with prefix_errors(file), wrap_parse_errors("corrupt labels"):
                entries = list(_parse_annotations(file, read_custom))
            if not entries and file.suffix.lower() == ".txt" and list_candidates(file.stem):
                image = find_image(file, file.name)
                with prefix_errors(file):
                    entries = list(filter(None, [yolo.read_annotations(file, image)]))
        for annotations in entries:
            with record_dataset_error():
                image = find_image(file, annotations.image_name)
                # With two exports of the same labels, an empty one must not replace the other.
                if annotations.shapes or image not in annotations_by_image:
                    annotations_by_image[image] = annotations
    return annotations_by_image


def _parse_annotations(file: Path, read_custom: CustomReader) -> Iterator[ImageAnnotations]:
    match file.suffix.lower():
        case ".json":
            parsed = json.loads(file.read_bytes())
            if isinstance(parsed, dict) and "annotations" in parsed:
                yield from read_coco(parsed, file)
            elif isinstance(parsed, dict) and "shapes" in parsed:
                yield labelme.read_json(parsed, file)
            else:
                yield from read_custom(file, parsed)
        case ".xml":
            root = ElementTree.parse(file).getroot()
            if root.tag == "annotation" and root.find("imagesize") is not None:
                yield labelme.read_xml(root, file)
            else:
                yield from read_custom(file, root)
        case ".txt":
            yield from read_custom(file, None)


def _select_image(candidates: list[Path], file: Path, expected_path: Path) -> Path:
    """Return `expected_path` if it exists, or else the candidate with the most similar path."""
    if expected_path in candidates:
        return expected_path
    if not candidates:
        raise InputError(f"{file} labels {expected_path.stem}, but there is no such image")

    def compute_similarity(image: Path) -> tuple[int, int]:
        common_length = len(commonpath([image.absolute(), file.absolute()]))
        return common_length, len(set(image.parent.parts) & set(expected_path.parent.parts))

    similarities = list(map(compute_similarity, candidates))
    if similarities.count(max(similarities)) > 1:
        raise InputError(f"{file} labels {expected_path.stem}, but several images have that name")
    return candidates[similarities.index(max(similarities))]
