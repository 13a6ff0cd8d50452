"""DICOM images and their calibration. No patient attribute is ever read."""

import re
from math import isclose, isfinite
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.filereader import read_file_meta_info
from pydicom.pixels.decoders.base import Decoder
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut, apply_voi

from foveal.errors import InputError, wrap_parse_errors
from foveal.io.diagnostics import ignore_warnings
from foveal.io.images.image import check_size
from foveal.io.medical.dicom_codecs import create_decoder
from foveal.io.medical.scan import Region, Scan, Spacing, check_frame_count, to_grayscale

# DICOM PS3.3, C.8.5.5.1
_SPATIAL_FORMAT_2D = 1
_UNIT_CENTIMETER = 3
_DEFERRED_BYTES = 4096
_RELATIVE_TOLERANCE = 0.01
# These give a pixel's shape, but not its size in the patient.
_ASPECT_KEYWORDS = ("PixelAspectRatio", "ImagerPixelSpacing", "NominalScannedPixelSpacing")
_IMAGE_CLASS_NAME = re.compile("Image|Volume Storage|Parametric Map")
_MAX_8_BIT_WINDOW_WIDTH = 192  # a wider window barely changes an 8-bit image
_MIN_WINDOW_COVERAGE = 0.5  # of the pixels above the minimum; a window that clips more is stale


def may_contain_image(path: Path) -> bool:
    """Return False for the reports and DICOMDIR files that scanners export beside their images."""
    try:
        with ignore_warnings(module="pydicom"):
            sop_class = read_file_meta_info(path).MediaStorageSOPClassUID
        return bool(_IMAGE_CLASS_NAME.search(sop_class.name)) or not sop_class.keyword
    except Exception:  # reading the file will report the cause
        return True


def read_dicom(path: Path) -> Scan:
    # pydicom's warnings and errors may quote attribute values.
    with (
        ignore_warnings(module="pydicom"),
        wrap_parse_errors("corrupt or truncated DICOM file", detailed=False),
    ):
        dataset = pydicom.dcmread(path, force=True, defer_size=_DEFERRED_BYTES)
        return _build_scan(_decode_frames(dataset), dataset)


def _decode_frames(dataset: Dataset) -> list[np.ndarray]:
    if "Rows" not in dataset:
        raise InputError("the DICOM file contains no image, or is truncated")
    frame_count = int(dataset.get("NumberOfFrames") or 1)
    check_size(dataset.Rows * dataset.Columns * frame_count)
    check_frame_count(frame_count)
    decoded = _select_decoder(dataset).iter_array(dataset)
    frames = [_convert_frame(pixels, dataset, index) for index, (pixels, _) in enumerate(decoded)]
    if len(frames) < frame_count:
        raise InputError(f"truncated DICOM file: it has {len(frames)} of {frame_count} frames")
    return frames


def _select_decoder(dataset: Dataset) -> Decoder:
    if not (syntax := dataset.file_meta.get("TransferSyntaxUID")):  # old scanners omit it
        is_implicit, _ = dataset.original_encoding
        syntax = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    try:
        return create_decoder(syntax)
    except NotImplementedError:
        name = syntax.name if syntax.keyword else "a private transfer syntax"
        raise InputError(f"DICOM in {name} is not supported: export it uncompressed") from None


def _get_frame_attributes(dataset: Dataset, keyword: str, frame_index: int) -> Dataset:
    """Return an enhanced DICOM file's functional group `keyword`, or else the dataset itself."""
    per_frame = dataset.get("PerFrameFunctionalGroupsSequence") or []
    shared = dataset.get("SharedFunctionalGroupsSequence") or []
    for groups in (*per_frame[frame_index : frame_index + 1], *shared):
        if items := groups.get(keyword):
            item: Dataset = items[0]
            return item
    return dataset


def _convert_frame(pixels: np.ndarray, dataset: Dataset, frame_index: int) -> np.ndarray:
    photometric = dataset.PhotometricInterpretation
    if photometric == "PALETTE COLOR":
        return to_grayscale(apply_color_lut(pixels, dataset)[..., :3])
    if pixels.ndim == 3:
        return to_grayscale(pixels)
    padding = dataset.get("PixelPaddingValue")
    valid_mask = pixels != padding if isinstance(padding, int) else None
    frame = to_grayscale(_apply_window(pixels, dataset, frame_index), valid_mask)
    if photometric != "MONOCHROME1" and dataset.get("PresentationLUTShape") != "INVERSE":
        return frame
    return to_grayscale(~frame, valid_mask)


def _apply_window(pixels: np.ndarray, dataset: Dataset, frame_index: int) -> np.ndarray:
    """Apply the modality transform, then the VOI table or the limits of the first window."""
    transform = _get_frame_attributes(dataset, "PixelValueTransformationSequence", frame_index)
    values = pixels
    if transform.get("ModalityLUTSequence") or transform.get("RescaleSlope"):
        values = apply_modality_lut(pixels, transform)
    voi = _get_frame_attributes(dataset, "FrameVOILUTSequence", frame_index)
    if voi.get("VOILUTSequence"):
        return apply_voi(np.rint(values).astype(np.int64), voi)
    center, width = (np.ravel(voi.get(key) or 0)[0] for key in ("WindowCenter", "WindowWidth"))
    is_8_bit = pixels.dtype == np.uint8
    unwindowed = pixels if is_8_bit else values
    if not 1 < width < (_MAX_8_BIT_WINDOW_WIDTH if is_8_bit else np.inf):
        return unwindowed
    low = float(center) - float(width) / 2
    high = low + float(width) - 1
    foreground = values[values > values.min()]
    covered_count = np.count_nonzero((low <= foreground) & (foreground <= high))
    if covered_count < _MIN_WINDOW_COVERAGE * foreground.size:
        return unwindowed
    return np.asarray(values.clip(low, high))


def _build_scan(frames: list[np.ndarray], dataset: Dataset) -> Scan:
    items = dataset.get("SequenceOfUltrasoundRegions") or ()
    regions = [region for item in items if (region := _parse_region(item, dataset))]
    spacing, warnings = _read_pixel_spacing(dataset, len(frames))
    shapes = {
        "the ultrasound region": next((r.spacing for r in regions if not r.exceeds_frame), None),
        "PixelSpacing": spacing,
        **{keyword: _read_row_first_pair(dataset, keyword) for keyword in _ASPECT_KEYWORDS},
    }
    aspects = [(name, shape[1] / shape[0]) for name, shape in shapes.items() if shape]
    source, aspect = aspects[0] if aspects else ("", 1.0)
    warnings += [
        f"{source} gives a pixel aspect ratio of {aspect:.4g}, which was used, "
        f"but {name} gives {other:.4g}"
        for name, other in aspects
        if not isclose(other, aspect, rel_tol=_RELATIVE_TOLERANCE)
    ]
    return Scan(frames, regions, spacing, aspect, tuple(warnings))


def _read_pixel_spacing(dataset: Dataset, frame_count: int) -> tuple[Spacing | None, list[str]]:
    """Return the PixelSpacing that all frames have, and a warning if the file states several."""
    sources = (
        _get_frame_attributes(dataset, "PixelMeasuresSequence", i) for i in range(frame_count)
    )
    stated = (_read_row_first_pair(source, "PixelSpacing") for source in (*sources, dataset))
    # Converters write 1\1 for an unknown spacing.
    spacings = sorted({spacing for spacing in stated if spacing and spacing != (1, 1)})
    if not spacings:
        return None, []
    if np.allclose(spacings, spacings[0], rtol=_RELATIVE_TOLERANCE / 10, atol=0):
        return spacings[0], []
    sizes = f"{spacings[0][0]:.4g} to {spacings[-1][0]:.4g} mm"
    return None, [f"the file states several values of PixelSpacing ({sizes}): none was used"]


def _parse_region(item: Dataset, dataset: Dataset) -> Region | None:
    units = {item.get("PhysicalUnitsXDirection"), item.get("PhysicalUnitsYDirection")}
    if item.get("RegionSpatialFormat") != _SPATIAL_FORMAT_2D or units != {_UNIT_CENTIMETER}:
        return None
    bounds = [item.get(f"RegionLocation{end}") for end in ("MinX0", "MinY0", "MaxX1", "MaxY1")]
    deltas = _parse_spacing(item.get("PhysicalDeltaX"), item.get("PhysicalDeltaY"))
    if None in bounds or not deltas:
        return None
    left, top, right, bottom = bounds
    # Some scanners write exclusive upper bounds.
    exceeds_frame = right > dataset.Columns or bottom > dataset.Rows
    return Region(left, top, right, bottom, (10 * deltas[0], 10 * deltas[1]), exceeds_frame)


def _read_row_first_pair(dataset: Dataset, keyword: str) -> Spacing | None:
    try:
        height, width = dataset.get(keyword)
    except TypeError, ValueError:
        return None
    return _parse_spacing(width, height)


def _parse_spacing(width: Any, height: Any) -> Spacing | None:
    sizes = abs(float(width or 0)), abs(float(height or 0))
    return sizes if all(isfinite(size) and size > 0 for size in sizes) else None
