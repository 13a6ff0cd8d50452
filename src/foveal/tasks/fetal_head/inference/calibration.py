"""Choosing the millimeters per pixel. No default is assumed."""

from dataclasses import dataclass, replace
from math import isclose

import numpy as np

from foveal.io.medical.scan import Region, Scan, Spacing
from foveal.tasks.fetal_head.scan_options import ScanOptions

NO_SCALE_WARNING = "no millimeters"
_RELATIVE_TOLERANCE = 0.01
_MIN_OUTLINE_IN_REGION = 0.5
_REGION_TIE_MARGIN = 0.1


@dataclass(frozen=True)
class Calibration:
    spacing: Spacing | None = None
    source: str | None = None
    warning: str | None = None
    conflicting_spacings: tuple[Spacing, ...] = ()  # if the file states several


def select_calibration(scan: Scan, outline: np.ndarray, options: ScanOptions) -> Calibration:
    """Return the first of: the scan's row in a table, the file's calibration, a given number."""
    from_file = _get_file_calibration(scan, outline)
    if from_file.conflicting_spacings:
        return _resolve_conflict(from_file, options, scan.aspect)
    if options.pixel_size is None:
        if from_file.spacing:
            return from_file
        if options.pixel_size_from:
            cause = "the table has no pixel size for this file: add one"
        else:
            cause = from_file.warning or "the file has no calibration"
            cause += ": set pixel_size to a number, or to a table of file names and sizes"
        return Calibration(warning=f"{NO_SCALE_WARNING}, since {cause}")

    spacing = (options.pixel_size, options.pixel_size * scan.aspect)
    from_options = Calibration(spacing, options.pixel_size_from)
    if not from_file.spacing:
        return from_options
    selected = from_options if from_options.source == "table" else from_file
    if _is_equal_spacing(from_file.spacing, spacing):
        return selected
    warning = (
        f"the file's pixel size is {from_file.spacing[0]:.4g} mm, not {options.pixel_size:.4g} mm: "
        f"the {'file' if selected is from_file else 'table'}'s was used"
    )
    return replace(selected, warning=warning)


def find_image_region(scan: Scan, outline: np.ndarray) -> Region | None:
    """Return the ultrasound region that shows the anatomy, unless it is stale."""
    regions = _find_containing_regions(scan, outline)
    return next((region for region in regions if not region.exceeds_frame), None)


def _find_containing_regions(scan: Scan, outline: np.ndarray) -> list[Region]:
    """Return the regions that contain the center of `outline` and most of it, unlike an inset."""
    fractions = {
        region: region.contains_points(outline).mean()
        for region in scan.regions
        if region.contains_points(outline.mean(0))
    }
    best_fraction = max(fractions.values(), default=0)
    min_fraction = max(best_fraction - _REGION_TIE_MARGIN, _MIN_OUTLINE_IN_REGION)
    return [region for region, fraction in fractions.items() if fraction >= min_fraction]


def _get_file_calibration(scan: Scan, outline: np.ndarray) -> Calibration:
    regions = _find_containing_regions(scan, outline)
    if spacings := [region.spacing for region in regions if not region.exceeds_frame]:
        if not all(_is_equal_spacing(spacing, spacings[0]) for spacing in spacings):
            return Calibration(warning="ultrasound regions of different scales contain the head")
        if scan.spacing and not _is_equal_spacing(scan.spacing, spacings[0]):
            warning = (
                f"the file's PixelSpacing, {_describe_spacing(scan.spacing, outline)}, disagrees "
                f"with its ultrasound region, {_describe_spacing(spacings[0], outline)}"
            )
            return Calibration(warning=warning, conflicting_spacings=(scan.spacing, spacings[0]))
        return Calibration(spacings[0], "dicom_region")
    # A PixelSpacing that repeats a stale region was not updated with the image either.
    stale_spacings = [region.spacing for region in scan.regions if region.exceeds_frame]
    if scan.spacing and not any(_is_equal_spacing(scan.spacing, stale) for stale in stale_spacings):
        return Calibration(scan.spacing, "dicom_pixel_spacing")
    if stale_spacings:
        return Calibration(warning="the ultrasound region exceeds the image, and so is stale")
    return Calibration(warning="no ultrasound region contains the head" if scan.regions else None)


def _resolve_conflict(conflict: Calibration, options: ScanOptions, aspect: float) -> Calibration:
    """Let the options choose. A bare number that matches neither scale is for other files."""
    if size := options.pixel_size:
        for spacing in conflict.conflicting_spacings:
            if isclose(spacing[0], size, rel_tol=_RELATIVE_TOLERANCE):
                return Calibration((size, size * spacing[1] / spacing[0]), options.pixel_size_from)
        if options.pixel_size_from == "table":
            warning = f"{conflict.warning}: the table's {size:.4g} mm was used"
            return Calibration((size, size * aspect), "table", warning)
    return Calibration(
        warning=f"{NO_SCALE_WARNING}, since {conflict.warning}: set pixel_size to the correct one"
    )


def _describe_spacing(spacing: Spacing, outline: np.ndarray) -> str:
    size = " × ".join(dict.fromkeys(f"{length:.4g}" for length in spacing))
    hc_mm = np.hypot(*((outline - np.roll(outline, 1, 0)) * spacing).T).sum()
    return f"{size} mm (HC {hc_mm:.1f} mm)"


def _is_equal_spacing(first: Spacing, second: Spacing) -> bool:
    return bool(np.allclose(first, second, rtol=_RELATIVE_TOLERANCE, atol=0))
