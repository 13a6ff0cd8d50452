"""The overlay by which a user checks a result. It redacts everything but the anatomy."""

from dataclasses import astuple
from math import ceil

import cv2
import numpy as np
from contourpy import contour_generator

from foveal.imaging.drawing import Color, draw_polylines
from foveal.io.medical.scan import Scan
from foveal.tasks.fetal_head.inference.calibration import find_image_region
from foveal.tasks.fetal_head.inference.result import HeadMeasurement
from foveal.tasks.fetal_head.inference.segmentation import HEAD_LABEL, SYMPHYSIS_LABEL

PALETTE = ((0, 0, 0), (0, 200, 255), (255, 130, 200))  # background, head, symphysis
_CALIPER_COLOR = (255, 210, 0)
_ANATOMY_MARGIN = 0.05  # relative to the anatomy's size; it shows the skull's outer edge
_TEXT_MARGIN = 0.1  # the fraction of the frame, at each border, where scanners burn in text


def draw_overlay(scan: Scan, result: HeadMeasurement, full_frame: bool = False) -> np.ndarray:
    """Return the measured frame with the result drawn on it, as H×W×3 uint8."""
    assert result.frame is not None and result.mask is not None
    frame = scan.frames[result.frame]
    visible_pixels = frame if full_frame else redact_frame(scan, frame, result.mask)
    overlay = cv2.cvtColor(visible_pixels, cv2.COLOR_GRAY2RGB)
    if result.ellipse:
        _draw_lines(overlay, [result.ellipse.sample_outline()], PALETTE[HEAD_LABEL], is_closed=True)
        # With non-square pixels, the head's physical axes differ from the drawn ellipse's.
        endpoints = result.ellipse.apply_scale(1, scan.aspect).sample_outline(4) / (1, scan.aspect)
        _draw_calipers(overlay, endpoints[::2])
        _draw_calipers(overlay, endpoints[1::2])
    else:
        for label in (HEAD_LABEL, SYMPHYSIS_LABEL):
            _draw_lines(overlay, find_outlines(result.mask == label), PALETTE[label], True)
        if result.aop_points:
            _draw_calipers(overlay, np.array(astuple(result.aop_points)))
    _draw_caption(overlay, result)
    return overlay


def find_outlines(mask: np.ndarray) -> list[np.ndarray]:
    """Return N×2 contours along pixel edges. OpenCV's contours are half a pixel further in."""
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    cropped = np.pad(mask[top : top + height, left : left + width] > 0, 1)
    contours = contour_generator(z=cropped, line_type="Separate").lines(0.5)
    return [np.asarray(contour) + np.array([left - 1, top - 1]) for contour in contours]


def redact_frame(scan: Scan, frame: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return `frame` with 0 beyond a margin around `mask`, and outside its DICOM region."""
    margin = _ANATOMY_MARGIN * np.sqrt(np.count_nonzero(mask))
    left, top, width, height = cv2.boundingRect(mask)
    window = tuple(
        slice(max(start - ceil(margin), 0), start + length + ceil(margin))
        for start, length in ((top, height), (left, width))
    )
    distances = cv2.distanceTransform((mask[window] == 0).view(np.uint8), cv2.DIST_L2, 5)
    visible_mask = np.zeros(mask.shape, bool)
    visible_mask[window] = distances <= margin
    if scan.regions and (region := find_image_region(scan, max(find_outlines(mask), key=len))):
        rows, columns = np.ogrid[: frame.shape[0], : frame.shape[1]]
        visible_mask &= (region.top <= rows) & (rows <= region.bottom)
        visible_mask &= (region.left <= columns) & (columns <= region.right)
    redacted: np.ndarray = _remove_border_text(frame) * visible_mask
    return redacted


def _remove_border_text(frame: np.ndarray) -> np.ndarray:
    """Remove thin strokes near the borders, where text can overlap the head. Bone remains."""
    stroke_width = 2 * (min(frame.shape) // 200) + 3
    kernel = np.ones((stroke_width, stroke_width), np.uint8)
    opened = cv2.morphologyEx(frame, cv2.MORPH_OPEN, kernel)
    filtered = cv2.blur(opened, (3 * stroke_width, 3 * stroke_width))
    interior = tuple(
        slice(round(_TEXT_MARGIN * length), round((1 - _TEXT_MARGIN) * length))
        for length in frame.shape
    )
    filtered[interior] = frame[interior]
    return filtered


def _draw_lines(
    overlay: np.ndarray, lines: list[np.ndarray], color: Color, is_closed: bool = False
) -> None:
    draw_polylines(overlay, lines, color, max(len(overlay) // 600, 1), is_closed)


def _draw_calipers(overlay: np.ndarray, points: np.ndarray) -> None:
    offsets = np.eye(2) * len(overlay) / 80
    crosses = [np.array([point - offset, point + offset]) for point in points for offset in offsets]
    _draw_lines(overlay, [points, *crosses], _CALIPER_COLOR)


def _draw_caption(overlay: np.ndarray, result: HeadMeasurement) -> None:
    values = {
        "HC {:.1f} mm": result.hc_mm,
        "HC {:.0f} px, no scale": None if result.hc_mm else result.hc_px,
        "BPD {:.1f} mm": result.bpd_mm,
        "OFD {:.1f} mm": result.ofd_mm,
        "GA {0[0]}w {0[1]}d": result.ga_days and divmod(round(result.ga_days), 7),
        "AoP {:.0f} deg": result.aop_deg,
        "Plane: {}": result.plane,
    }
    lines = [template.format(value) for template, value in values.items() if value]
    font = cv2.FONT_HERSHEY_SIMPLEX
    font_scale = max(min(overlay.shape[:2]) / 1150, 0.33)
    for row, text in enumerate(reversed([*lines, "Research only"])):
        origin = (round(14 * font_scale), len(overlay) - round(font_scale * (16 + 36 * row)))
        cv2.putText(overlay, text, origin, font, font_scale, _CALIPER_COLOR, 1, cv2.LINE_AA)
