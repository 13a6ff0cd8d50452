"""Measuring the fetal head in a scan."""

import os
from dataclasses import astuple, replace
from pathlib import Path
from typing import cast

import numpy as np

from foveal.errors import InputError
from foveal.io.images.read_write import ImageInput
from foveal.io.medical.reader import load_scan
from foveal.io.medical.scan import Scan
from foveal.runtime.loader import ModelPath
from foveal.runtime.model import Model
from foveal.tasks.fetal_head.inference import biometry
from foveal.tasks.fetal_head.inference.calibration import select_calibration
from foveal.tasks.fetal_head.inference.ellipse import Ellipse
from foveal.tasks.fetal_head.inference.frame_selection import select_frame
from foveal.tasks.fetal_head.inference.loader import MODELS
from foveal.tasks.fetal_head.inference.overlay import draw_overlay
from foveal.tasks.fetal_head.inference.postprocess import is_too_elongated
from foveal.tasks.fetal_head.inference.preprocess import is_inside_frame
from foveal.tasks.fetal_head.inference.quality import SkullProfiles, compute_magnification
from foveal.tasks.fetal_head.inference.result import HeadMeasurement, PlaneName
from foveal.tasks.fetal_head.inference.segmentation import (
    Segmentation,
)
from foveal.tasks.fetal_head.inference.views import Plane, View
from foveal.tasks.fetal_head.scan_options import ScanOptions, ValueOrTable

_LOW_CONFIDENCE = 0.7
_MAX_OUTLINE_OUTSIDE_FRAME = 0.02
_MAX_STABLE_DEGREES = 170
_PLAUSIBLE_HC_MM = (25, 450)


def measure_head(
    image: ImageInput,
    pixel_size: ValueOrTable = None,
    *,
    age: ValueOrTable = None,
    preset: str | None = None,
    model: ModelPath | None = None,
    device: str = "cpu",
    threads: int | None = None,
) -> HeadMeasurement:
    """Measure the fetal head in an ultrasound scan. This is a research tool, not a diagnosis.

    Args:
        image: A DICOM, MetaImage or image file, or an H×W or H×W×C array (RGB) in any range.
        pixel_size: Millimeters per pixel, or a CSV table of file names and sizes. A DICOM file's
            calibration takes precedence over a number. Without a scale, millimeters are None.
        age: The known gestational age in weeks (20.5 or "20+3"), or a table, for the HC centile.
        preset: The name of a shipped model; "default" if omitted.
        model: A file from `foveal train`, instead of a shipped model.
        device: "cpu", or with PyTorch "cuda", "cuda:N" or "torch-cpu".
        threads: The number of CPU threads; all cores if omitted.

    Returns:
        The measurements of the best frame, or the status "no_result" and the reason.

    The method is FGA-Net: Nagabotu et al. 2026, doi:10.11591/ijai.v15.i1.pp841-851.
    """
    path = Path(image) if isinstance(image, str | os.PathLike) else None
    options = ScanOptions.from_path(path, pixel_size, age)
    scan = load_scan(image)
    result = measure_scan(scan, MODELS.load_model(model, device, threads, preset), options)
    return result.with_overlay_source(_draw_input_overlay, image)


def measure_scan(scan: Scan, model: Model, options: ScanOptions) -> HeadMeasurement:
    candidate = select_frame(scan, model)
    segmentation = candidate.segmentation
    if reason := candidate.rejection_reason:
        confidence = round(1 - segmentation.confidence, 3)
        return HeadMeasurement(status="no_result", message=reason, confidence=confidence)
    frame = scan.frames[candidate.frame_index]
    mask = segmentation.render_labels(*frame.shape)
    mask.flags.writeable = False
    confidence = round(candidate.confidence, 3)
    result = HeadMeasurement(
        status="ok",
        confidence=confidence,
        frame=candidate.frame_index,
        mask=mask,
        warnings=scan.warnings,
    )
    if confidence < _LOW_CONFIDENCE:
        result = result.with_warning("low confidence: check the overlay")
    if not (segmentation.skull and candidate.profiles):
        return _add_progression_angle(result, segmentation, scan.aspect)
    result = _add_network_checks(result, segmentation, frame, scan.aspect)
    return _add_skull_measurements(result, segmentation.skull, candidate.profiles, scan, options)


def measure_ellipse(
    scan: Scan,
    ellipse: Ellipse,
    frame_index: int,
    options: ScanOptions,
    plane: PlaneName | None = None,
) -> HeadMeasurement:
    """Return the measurements of a skull that a user outlined. `plane` is the model's."""
    skull = ellipse.apply_scale(1, 1)  # This orders the axes.
    frame = scan.frames[frame_index]
    mask = skull.render_mask(*frame.shape).view(np.uint8)
    if not mask.any():
        raise InputError("the ellipse is outside the scan")
    result = HeadMeasurement(
        status="ok", confidence=None, frame=frame_index, mask=mask, warnings=scan.warnings
    )
    result = _add_plane(result, Plane[plane.upper()] if plane else None)
    profiles = SkullProfiles.from_frame(frame, skull, scan.aspect)
    return _add_skull_measurements(result, skull, profiles, scan, options)


def _add_skull_measurements(
    result: HeadMeasurement,
    skull: Ellipse,
    profiles: SkullProfiles,
    scan: Scan,
    options: ScanOptions,
) -> HeadMeasurement:
    """Return `result` with every field that derives from `skull`."""
    ellipse = Ellipse(*(round(value, 2) for value in astuple(skull)))
    result = replace(result, view="head", ellipse=ellipse, hc_px=round(skull.perimeter, 2))
    result = _add_quality_fields(result, skull, profiles, scan)
    is_plausible = not is_too_elongated(skull, scan.aspect)
    if not is_plausible:
        result = result.with_warning("the ellipse is too elongated for a head: check the outline")
    calibration = select_calibration(scan, skull.sample_outline(), options)
    result = result.with_warning(calibration.warning)
    if not calibration.spacing:
        return result
    skull_mm = skull.apply_scale(*calibration.spacing)
    if not _PLAUSIBLE_HC_MM[0] <= skull_mm.perimeter <= _PLAUSIBLE_HC_MM[1]:
        is_plausible = False
        result = result.with_warning(
            f"an HC of {skull_mm.perimeter:.0f} mm is implausible: check the pixel size"
        )
    hc_mm = round(skull_mm.perimeter, 2)
    result = replace(
        result,
        scale_source=calibration.source,
        pixel_width_mm=calibration.spacing[0],
        pixel_height_mm=calibration.spacing[1],
        hc_mm=hc_mm,
        bpd_mm=round(skull_mm.minor, 2),
        ofd_mm=round(skull_mm.major, 2),
    )
    if not is_plausible:
        return result
    if wall_depth := profiles.measure_far_wall():
        result = replace(result, bpd_outer_inner_mm=round(skull_mm.minor * (1 - wall_depth), 2))
    return _add_centile(_add_estimated_age(result, hc_mm), hc_mm, options.age)


def _draw_input_overlay(result: HeadMeasurement, image: ImageInput) -> np.ndarray:
    return draw_overlay(load_scan(image), result)


def _add_plane(result: HeadMeasurement, plane: Plane | None) -> HeadMeasurement:
    if plane is None:
        return result
    result = replace(result, plane=cast(PlaneName, plane.name.lower()))
    if plane.is_valid_for_biometry:
        return result
    description = "a non-standard" if plane is Plane.OTHER else f"the {result.plane}"
    return result.with_warning(f"the scan shows {description} plane, which is invalid for biometry")


def _add_network_checks(
    result: HeadMeasurement, segmentation: Segmentation, frame: np.ndarray, aspect: float
) -> HeadMeasurement:
    result = _add_plane(result, segmentation.prediction.plane)
    if (segmentation.coarse or segmentation).prediction.count_heads() > 1:
        result = result.with_warning("the frame shows a second head: only the larger was measured")
    if (spread := segmentation.compute_hc_spread(frame, aspect)) is None:
        return result
    return replace(result, hc_spread_percent=round(100 * spread, 2))


def _add_quality_fields(
    result: HeadMeasurement, skull: Ellipse, profiles: SkullProfiles, scan: Scan
) -> HeadMeasurement:
    mask = result.mask
    assert mask is not None
    outside_fraction = 1 - is_inside_frame(skull.sample_outline(), mask).mean()
    if outside_fraction > _MAX_OUTLINE_OUTSIDE_FRAME:
        result = result.with_warning(
            f"{outside_fraction:.0%} of the skull is outside the frame, and is extrapolated"
        )
    physical_skull = skull.apply_scale(1, scan.aspect)
    return replace(
        result,
        cephalic_index=round(100 * physical_skull.minor / physical_skull.major, 1),
        skull_visible_percent=round(100 * profiles.visible_fraction, 1),
        magnification_percent=round(100 * compute_magnification(scan, mask, skull), 1),
    )


def _add_estimated_age(result: HeadMeasurement, hc_mm: float) -> HeadMeasurement:
    if weeks := biometry.estimate_age_weeks(hc_mm):
        return replace(result, ga_days=round(7 * weeks, 1))
    minimum, maximum = biometry.HADLOCK_RANGE_MM
    return result.with_warning(f"no age: the formula is for {minimum} to {maximum} mm")


def _add_centile(result: HeadMeasurement, hc_mm: float, weeks: float | None) -> HeadMeasurement:
    if weeks is None:
        return result
    if distribution := biometry.compute_hc_distribution(weeks):
        z_score = round(distribution.zscore(hc_mm), 2)
        centile = round(100 * distribution.cdf(hc_mm), 1)
        return replace(result, hc_z_score=z_score, hc_centile=centile)
    minimum, maximum = biometry.INTERGROWTH_RANGE_WEEKS
    return result.with_warning(f"no centile: the standard is for {minimum} to {maximum} weeks")


def _add_progression_angle(
    result: HeadMeasurement, segmentation: Segmentation, aspect: float
) -> HeadMeasurement:
    result = replace(result, view="intrapartum")
    if not (segmentation.head and segmentation.symphysis):
        return result.with_warning("no angle of progression: the pubic symphysis was not found")
    is_mirrored = segmentation.prediction.head_view is View.INTRAPARTUM_MIRRORED
    angle = biometry.compute_progression_angle(
        segmentation.symphysis.outline, segmentation.head.outline, is_mirrored, aspect
    )
    if not angle:
        return result.with_warning("no angle of progression: the symphysis ends within the head")
    if angle.degrees > _MAX_STABLE_DEGREES:
        result = result.with_warning(
            "the symphysis nearly touches the head, so the angle is unreliable"
        )
    return replace(result, aop_deg=round(angle.degrees, 1), aop_points=angle.points)
