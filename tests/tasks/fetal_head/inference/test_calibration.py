"""Which pixel size is used, from real DICOM files."""

import cv2
import numpy as np
import pytest
from support import save_image
from support.dicom import region, write_dicom
from support.samples.fetal_head import get_scan

import foveal

FULL_FRAME = (0, 0, 799, 539)
LEFT_PANEL = (0, 0, 150, 539)
RIGHT_PANEL = (151, 0, 799, 539)
INSET = (350, 250, 450, 330)
OVERSIZED = (0, 0, 1023, 767)


@pytest.mark.parametrize(
    ("regions", "spacing", "pixel_size", "expected_source", "expected_size"),
    [
        ([region(*FULL_FRAME, 0.2)], [0.2, 0.2], 0.1, "dicom_region", 0.2),
        ([region(*LEFT_PANEL, 0.3), region(*RIGHT_PANEL, 0.2)], None, None, "dicom_region", 0.2),
        ([region(*INSET, 0.3), region(*FULL_FRAME, 0.2)], None, None, "dicom_region", 0.2),
        ([], [0.25, 0.25], 0.1, "dicom_pixel_spacing", 0.25),
        ([region(*OVERSIZED, 0.2)], [0.25, 0.25], None, "dicom_pixel_spacing", 0.25),
        ([region(*OVERSIZED, 0.2)], None, 0.1, "option", 0.1),
        ([region(*OVERSIZED, 0.2)], [0.2, 0.2], None, None, None),
        ([region(*LEFT_PANEL, 0.2)], None, None, None, None),
        ([region(*FULL_FRAME, 0.2), region(*FULL_FRAME, 0.3)], None, None, None, None),
        ([], [1, 1], None, None, None),
    ],
)
def test_select_calibration_follows_precedence(
    tmp_path, regions, spacing, pixel_size, expected_source, expected_size
):
    path = write_dicom(tmp_path / "a", get_scan(), *regions, PixelSpacing=spacing)
    result = foveal.measure_head(path, pixel_size)
    assert result.scale_source == expected_source
    if expected_size:
        assert result.hc_mm == pytest.approx(expected_size * result.hc_px, abs=0.02)
    else:
        assert result.hc_mm is None
        assert "set pixel_size" in result.warnings[0]


def test_measure_head_corrects_non_square_pixels(tmp_path):
    square = foveal.measure_head(get_scan())
    resized = cv2.resize(get_scan(), (500, 540), interpolation=cv2.INTER_AREA)
    path = write_dicom(tmp_path / "a", resized, region(0, 0, 499, 539, 0.16, 0.1))
    result = foveal.measure_head(path)
    expected = 0.1 * np.array([square.hc_px, square.ellipse.minor, square.ellipse.major])
    assert (result.hc_mm, result.bpd_mm, result.ofd_mm) == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize(("pixel_size", "expected_size"), [(None, None), (0.1, None), (0.14, 0.14)])
def test_select_calibration_does_not_choose_between_conflicting_scales(
    tmp_path, pixel_size, expected_size
):
    path = write_dicom(
        tmp_path / "a", get_scan(), region(*FULL_FRAME, 0.2), PixelSpacing=[0.14, 0.14]
    )
    result = foveal.measure_head(path, pixel_size)
    assert result.pixel_width_mm == expected_size
    expected_texts = [] if expected_size else ["PixelSpacing, 0.14 mm", "region, 0.2 mm"]
    assert all(text in result.warnings[0] for text in expected_texts)
    assert bool(result.warnings) == bool(expected_texts)


def test_measure_head_applies_and_reports_unequal_resolutions(tmp_path):
    resized = cv2.resize(get_scan(), (400, 540), interpolation=cv2.INTER_AREA)
    result = foveal.measure_head(save_image(tmp_path / "a.tif", resized, dpi=(150, 300)), 0.28)
    assert result.hc_mm == pytest.approx(foveal.measure_head(get_scan(), 0.14).hc_mm, rel=0.005)
    assert "aspect ratio of 0.5" in result.warnings[0]
