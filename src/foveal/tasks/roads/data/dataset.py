"""Finding labeled scenes: images with masks or annotations, and rasters with centerlines."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from foveal.datasets.annotations.discovery import find_annotations
from foveal.datasets.annotations.shapes import ImageAnnotations, rasterize_shapes
from foveal.datasets.discovery import list_files
from foveal.datasets.pairing import get_directory_key, get_pairing_key, is_label
from foveal.datasets.validation import record_dataset_error
from foveal.errors import InputError, prefix_errors
from foveal.io.geo.formats import is_raster_file
from foveal.io.geo.raster import open_raster
from foveal.io.medical.reader import read_labels
from foveal.tasks.roads.data.labels import (
    LINE_WIDTH_M,
    VECTOR_SUFFIXES,
    rasterize_lines,
    read_scene_lines,
)
from foveal.tasks.roads.data.metadata import find_metadata
from foveal.tasks.roads.inference.preprocess import Scene
from foveal.tasks.roads.options import SceneOptions

_ROAD_CLASS_NAME = re.compile(r"\w*(road|street|highway|track)s?")


@dataclass(frozen=True)
class Example:
    image_path: Path
    label_paths: tuple[Path, ...]  # one mask or annotation file, or files of centerlines
    dataset_name: str
    subject: str  # equal for overlapping images, which must stay in the same split
    options: SceneOptions
    annotations: ImageAnnotations | None = None

    def open_scene(self) -> Scene:
        with prefix_errors(self.image_path):
            scene = Scene(open_raster(self.image_path), self.options)
            if not scene.has_imagery:
                raise InputError("the scene has no imagery")
        return scene

    def read_centerlines(self, scene: Scene) -> np.ndarray | None:
        """Return LineStrings in the scene's pixels, or None if the labels are not centerlines."""
        if not _is_vector_file(self.label_paths[0]):
            return None
        with prefix_errors(self.image_path):
            return read_scene_lines(scene, self.label_paths)

    def read_mask(self, scene: Scene) -> np.ndarray:
        """Return the labels as a boolean mask on the scene's grid."""
        if (lines := self.read_centerlines(scene)) is not None:
            return rasterize_lines(lines, scene)
        if self.annotations:
            with prefix_errors(self.image_path):
                return _rasterize_annotations(self.annotations, scene)
        with prefix_errors(self.label_paths[0]):
            values = np.atleast_3d(read_labels(self.label_paths[0])).max(2)
            if values.shape != scene.shape[:2]:
                raise InputError(
                    f"the mask is {values.shape[1]}×{values.shape[0]}, "
                    f"but its image is {scene.shape[1]}×{scene.shape[0]}"
                )
        return np.asarray(values > values.max() / 2)  # edges may be anti-aliased


def find_examples(root: Path, options: SceneOptions) -> list[Example]:
    """Return the labeled scenes below `root`. A directory without any labels is skipped."""
    images: dict[Path, list[Path]] = defaultdict(list)
    masks: dict[Path, dict[Path, Path]] = defaultdict(dict)
    vectors: dict[Path, list[Path]] = defaultdict(list)
    paths = list_files(root)
    rasters = dict.fromkeys(p for p in paths if not _is_vector_file(p) and is_raster_file(p))
    annotations = find_annotations(root, paths, list(rasters))
    annotation_masks = {path for item in annotations.values() for path in item.mask_files}
    for path in paths:
        relative_path = path.relative_to(root)
        key = get_directory_key(relative_path)
        if _is_vector_file(path):
            vectors[key].append(path)
        elif path in rasters and path not in annotation_masks:
            if path not in annotations and is_label(relative_path):
                masks[key][get_pairing_key(relative_path)] = path
            else:
                images[key].append(path)

    get_metadata = cache(find_metadata)
    examples = []
    for key, image_paths in images.items():
        if not (masks[key] or vectors[key]) and annotations.keys().isdisjoint(image_paths):
            continue
        for path in image_paths:
            with record_dataset_error():
                shapes = annotations.get(path)
                mask_path = masks[key].get(get_pairing_key(path.relative_to(root)))
                label_path = shapes.file if shapes else mask_path
                label_paths = (label_path,) if label_path else tuple(vectors[key])
                if not label_paths:
                    raise InputError(f"{path} has no mask or labels of the same name")
                metadata = get_metadata(path.parent)
                subject = metadata.get_group(path.stem)
                resolved = replace(options, resolution=options.resolution or metadata.resolution)
                examples.append(
                    Example(path, label_paths, metadata.name, subject, resolved, shapes)
                )
    if not examples:
        raise InputError(
            f"found no labeled scenes in {root}: expected images/ next to masks/, ID_sat.jpg next "
            "to ID_mask.png, GeoTIFFs next to GeoJSON lines, or exported annotations"
        )
    return examples


def _rasterize_annotations(annotations: ImageAnnotations, scene: Scene) -> np.ndarray:
    height, width = scene.shape[:2]
    annotations.check_size(height, width)
    shapes = (*annotations.shapes, *annotations.crowds)  # COCO exports masks as crowd regions
    for shape in shapes:
        if not _ROAD_CLASS_NAME.fullmatch(shape.class_name):
            raise InputError(f'unknown class "{shape.name}" in {annotations.file.name}: use road')
    line_width = LINE_WIDTH_M / scene.reference.resolution
    return rasterize_shapes(shapes, height, width, line_width)


def _is_vector_file(path: Path) -> bool:
    return path.suffix.lower() in VECTOR_SUFFIXES
