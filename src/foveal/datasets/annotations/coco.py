"""COCO JSON: polygons, run-length masks, boxes and keypoints."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from foveal.datasets.annotations.shapes import ImageAnnotations, Shape
from foveal.errors import wrap_parse_errors
from foveal.io.images.image import check_size


def read_coco(document: dict[str, Any], file: Path) -> Iterator[ImageAnnotations]:
    class_names = {category["id"]: str(category["name"]) for category in document["categories"]}
    objects: dict[object, list[Shape]] = defaultdict(list)
    crowds: dict[object, list[Shape]] = defaultdict(list)
    for annotation in document["annotations"]:
        shape = _parse_shape(class_names[annotation["category_id"]], annotation)
        # CVAT sets iscrowd on every mask, and is the only exporter that adds attributes.
        is_crowd = bool(annotation.get("iscrowd")) and "attributes" not in annotation
        (crowds if is_crowd else objects)[annotation["image_id"]].append(shape)
    for image in document["images"]:
        size = (int(image["width"]), int(image["height"])) if image.get("width") else None
        patient = image.get("patient")
        yield ImageAnnotations(
            file,
            image["file_name"],
            tuple(objects[image["id"]]),
            size,
            patient and str(patient),
            crowds=tuple(crowds[image["id"]]),
        )


def _parse_shape(name: str, annotation: dict[str, Any]) -> Shape:
    if segmentation := annotation.get("segmentation"):
        if isinstance(segmentation, list):
            return Shape.from_points(name, "area", *segmentation)
        height, width = map(int, segmentation["size"])
        check_size(height * width)
        read_mask = partial(_decode_rle, segmentation["counts"], height, width)
        return Shape(name, "area", read_mask=read_mask)
    has_box = annotation.get("bbox") and not annotation.get("bbox_is_nominal")
    if annotation.get("keypoints") and not has_box:
        return Shape.from_points(name, "point", annotation["keypoints"][:2])
    left, top, box_width, box_height = map(float, annotation["bbox"])
    return Shape.from_points(name, "box", (left, top, left + box_width, top + box_height))


def _decode_rle(counts: str | list[int], height: int, width: int) -> np.ndarray:
    from pycocotools import mask

    rle = {"counts": counts, "size": [height, width]}
    with wrap_parse_errors("a run-length mask is corrupt", detailed=False):
        compressed = rle if isinstance(counts, str) else mask.frPyObjects(rle, height, width)
        return np.asarray(mask.decode(compressed) > 0)
