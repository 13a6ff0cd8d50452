"""Finding labeled scans: HC18, PSFHS, images with masks, annotation exports and plane tables."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from foveal.datasets.annotations.discovery import find_annotations
from foveal.datasets.annotations.shapes import ImageAnnotations
from foveal.datasets.discovery import list_files
from foveal.datasets.pairing import get_pairing_key, is_label, strip_role
from foveal.datasets.validation import record_dataset_error
from foveal.errors import InputError, prefix_errors
from foveal.io.medical.reader import is_scan_file, read_labels, read_scan
from foveal.tasks.fetal_head.data.labels import (
    fit_head_ellipse,
    rasterize_annotations,
    split_intrapartum_labels,
)
from foveal.tasks.fetal_head.inference.ellipse import Ellipse
from foveal.tasks.fetal_head.inference.segmentation import HEAD_LABEL, SYMPHYSIS_LABEL
from foveal.tasks.fetal_head.inference.views import Plane, View
from foveal.tasks.fetal_head.scan_tables import ScanMetadata, create_metadata_lookup

_SUBJECT_IN_NAME = re.compile(r"\d+(?=_\d*hc$)|patient\d+(_[a-z]{3}(?=_))?")
_NEGATIVE_VIEWS = {view.name.lower(): view for view in View if not view.has_head}
_PLANE_PATTERNS = {
    Plane.TRANSTHALAMIC: r"thalam|^tt$",
    Plane.TRANSVENTRICULAR: r"ventric|^tv$",
    Plane.TRANSCEREBELLAR: r"cerebell|^tc$",
}


@dataclass(frozen=True)
class Example:
    image: Path
    mask: Path | None
    view: View  # with a mask, its content overrides this
    dataset_name: str
    subject: str
    pixel_size: float | None
    plane: Plane | None = None
    annotations: ImageAnnotations | None = None  # if `mask` is a file of shapes

    def read_scan(self) -> LabeledScan:
        with prefix_errors(self.image):
            frame = read_scan(self.image).frames[0]
        if not self.mask:
            return LabeledScan(self, frame, self.view)
        with prefix_errors(self.mask):
            if self.annotations:
                labels = rasterize_annotations(self.annotations, *frame.shape)
            else:
                labels = read_labels(self.mask)
            if labels.shape[:2] != frame.shape:
                raise InputError(f"its size differs from that of {self.image.name}")
            if (masks := split_intrapartum_labels(labels)) is not None:
                return LabeledScan(self, frame, View.INTRAPARTUM, masks=masks * np.uint8(255))
            if not (labels > 0).any():
                return LabeledScan(self, frame, View.OTHER)
            head = fit_head_ellipse(np.atleast_3d(labels).max(2))
            return LabeledScan(self, frame, View.HEAD, head)


@dataclass(frozen=True)
class LabeledScan:
    example: Example
    frame: np.ndarray
    view: View
    head: Ellipse | None = None  # in the head view
    masks: np.ndarray | None = None  # in the intrapartum view: H×W×2 (head, symphysis), 0 or 255

    @property
    def is_outlined(self) -> bool:
        return self.head is not None or self.masks is not None

    @property
    def mask(self) -> np.ndarray:
        """A uint8 mask of HEAD_LABEL and SYMPHYSIS_LABEL."""
        if self.head:
            return self.head.render_mask(*self.frame.shape).view(np.uint8)
        assert self.masks is not None
        return np.asarray((self.masks > 0) @ np.array([HEAD_LABEL, SYMPHYSIS_LABEL]), np.uint8)

    @cached_property
    def bounding_points(self) -> np.ndarray:
        """N×2 points with the same bounding box as the anatomy."""
        if self.head:
            return self.head.sample_outline()
        assert self.masks is not None
        x, y, width, height = cv2.boundingRect(self.masks.max(2))
        return np.array([(x - 0.5, y - 0.5), (x + width - 0.5, y + height - 0.5)])


def find_examples(directory: Path) -> list[Example]:
    """Return the labeled scans. A subdirectory without labels, like HC18's test set, is skipped."""
    files = list_files(directory)
    find_metadata = create_metadata_lookup(files)
    scan_paths = list(filter(is_scan_file, files))
    annotations = find_annotations(directory, files, scan_paths)
    masks_by_image = _pair_masks(directory, scan_paths, annotations)
    masked_directories = {path.parent for path, mask in masks_by_image.items() if mask}
    examples = []
    for path, mask in masks_by_image.items():
        # An export also lists the scans that are not annotated yet, so no shapes means no label.
        shapes = annotations[path] if path in annotations and annotations[path].shapes else None
        label_path = shapes.file if shapes else mask
        with record_dataset_error():
            if example := _create_example(path, label_path, find_metadata(path), directory):
                examples.append(replace(example, annotations=shapes))
            elif path.parent in masked_directories:
                raise InputError(f"{path} has no mask, unlike other scans in its directory")
    if not examples:
        raise InputError(f"{directory} contains no scans with masks or plane labels")
    return examples


def _pair_masks(
    root: Path, scan_paths: list[Path], annotations: dict[Path, ImageAnnotations]
) -> dict[Path, Path | None]:
    """Return each image among `scan_paths` with its mask file."""
    exported_masks = {path for entry in annotations.values() for path in entry.mask_files}
    keys_by_image = {}
    masks_by_key = {}
    for path in scan_paths:
        if path in exported_masks:
            continue
        relative_path = path.relative_to(root)
        if path not in annotations and is_label(relative_path):
            masks_by_key[get_pairing_key(relative_path)] = path
        else:
            keys_by_image[path] = get_pairing_key(relative_path)
    for key in masks_by_key.keys() - keys_by_image.values():
        with record_dataset_error():
            raise InputError(f"{masks_by_key[key]} is named as a mask, but has no scan to match")
    return {path: masks_by_key.get(key) for path, key in keys_by_image.items()}


def _create_example(
    image: Path, mask: Path | None, metadata: ScanMetadata, root: Path
) -> Example | None:
    root_name = root.resolve().name
    directory_names = (root_name, *image.relative_to(root).parent.parts)
    view = View.HEAD if mask else _infer_view(metadata, directory_names)
    if view is None:
        return None
    if metadata.subject:
        subject = f"{metadata.site or ''} {metadata.subject}".casefold()
    else:
        match = _SUBJECT_IN_NAME.match(image.stem.lower())
        subject = match[0] if match else image.stem.lower()
    # Table paths are absolute even if `root` is relative.
    label_directory = (metadata.table_path or mask or image).absolute().parent
    relative_directory = label_directory.relative_to(root.absolute())
    if not strip_role(relative_directory.name):
        relative_directory = relative_directory.parent
    dataset_name = (root_name / relative_directory).as_posix()
    plane = _parse_plane(metadata) if view is View.HEAD else None
    return Example(image, mask, view, dataset_name, subject, metadata.pixel_size, plane)


def _infer_view(metadata: ScanMetadata, directory_names: tuple[str, ...]) -> View | None:
    if metadata.plane:
        words = set(re.findall("[a-z]+", metadata.plane.lower()))
        if words & {"brain", "head"} or _match_plane(metadata.plane) is not None:
            return View.HEAD
        return next((view for word, view in _NEGATIVE_VIEWS.items() if word in words), View.OTHER)
    if _match_plane(metadata.brain_plane or "") is not None:
        return View.HEAD
    names = (name.lower() for name in directory_names)
    return next((_NEGATIVE_VIEWS[name] for name in names if name in _NEGATIVE_VIEWS), None)


def _parse_plane(metadata: ScanMetadata) -> Plane | None:
    if not metadata.brain_plane:
        return _match_plane(metadata.plane or "")
    if metadata.brain_plane.casefold() == "other":
        return Plane.OTHER
    if (plane := _match_plane(metadata.brain_plane)) is None:
        names = ", ".join(plane.name.lower() for plane in Plane)
        raise InputError(
            f'{metadata.table_path}: a brain plane must be {names}, got "{metadata.brain_plane}"'
        )
    return plane


def _match_plane(text: str) -> Plane | None:
    patterns = _PLANE_PATTERNS.items()
    return next((plane for plane, pattern in patterns if re.search(pattern, text, re.I)), None)
