"""`measure_head`, with the shipped model."""

from dataclasses import FrozenInstanceError, replace

import cv2
import numpy as np
import pytest
from skimage import data
from support.dicom import write_dicom
from support.samples.fetal_head import get_scan

import foveal
from foveal.io.medical.reader import read_scan
from foveal.io.medical.scan import Scan
from foveal.tasks.fetal_head.data.synthetic import SKULL
from foveal.tasks.fetal_head.inference.loader import MODELS
from foveal.tasks.fetal_head.inference.predict import measure_ellipse, measure_scan
from foveal.tasks.fetal_head.scan_options import ScanOptions


@pytest.fixture(scope="module")
def baseline():
    return foveal.measure_head(get_scan())


@pytest.fixture(scope="module")
def float32_model():
    return MODELS.load_model().to_float32()


def test_measure_head_matches_phantom():
    result = foveal.measure_head(get_scan(), 0.14, age="20+0")
    assert (result.status, result.view, result.frame, result.warnings) == ("ok", "head", 0, ())
    expected = 0.14 * np.array([SKULL.perimeter, SKULL.minor, SKULL.major])
    assert (result.hc_mm, result.bpd_mm, result.ofd_mm) == pytest.approx(expected, rel=0.02)
    assert result.ga_days == pytest.approx(139, abs=2)
    assert result.hc_z_score == pytest.approx((result.hc_mm - 172.48) / 7.44, abs=0.01)
    assert 30 < result.hc_centile < 70
    assert result.aop_deg is None
    assert (result.mask != SKULL.render_mask(540, 800)).mean() < 0.012
    with pytest.raises(FrozenInstanceError):
        result.hc_mm = 1


def test_measure_head_without_scale_gives_only_pixels(baseline):
    assert baseline.hc_px == pytest.approx(SKULL.perimeter, rel=0.02)
    assert "set pixel_size" in baseline.warnings[0]
    for name in ("hc_mm", "bpd_mm", "ofd_mm", "ga_days", "scale_source"):
        assert getattr(baseline, name) is None


def test_measure_head_omits_age_outside_formula_range():
    result = foveal.measure_head(get_scan(), 0.04, age=12)
    assert result.hc_mm < 68
    assert (result.ga_days, result.hc_z_score) == (None, None)
    assert [warning.split(":")[0] for warning in result.warnings] == ["no age", "no centile"]


@pytest.mark.parametrize(
    ("transform", "scale_factor"),
    [
        (lambda pixels: pixels[:, ::-1], 1),
        (lambda pixels: np.dstack([pixels, pixels * 0.8, pixels * 0.5]) * 13.0, 1),
        (lambda pixels: np.pad(pixels, ((300, 240), (900, 220))), 1),
        (lambda pixels: cv2.resize(pixels, None, fx=5, fy=5), 5),
        (lambda pixels: cv2.resize(pixels, (320, 216), interpolation=cv2.INTER_AREA), 0.4),
    ],
    ids=["mirrored", "tinted floats", "padded", "upsampled", "downsampled"],
)
def test_measure_head_is_invariant_to_presentation(baseline, transform, scale_factor):
    result = foveal.measure_head(transform(get_scan()))
    assert result.hc_px == pytest.approx(scale_factor * baseline.hc_px, rel=0.01)


def test_measure_head_extrapolates_truncated_skull(baseline):
    result = foveal.measure_head(get_scan()[:420])
    assert result.hc_px == pytest.approx(baseline.hc_px, rel=0.025)
    assert result.mask.shape == (420, 800)
    assert "outside the frame" in " ".join(result.warnings)


@pytest.mark.parametrize(
    "image",
    [
        data.astronaut(),
        data.coffee(),
        data.coins(),
        data.moon(),
        np.random.default_rng(0).integers(0, 256, (300, 400), np.uint8),
        *(np.zeros(shape, np.uint8) for shape in ((540, 800), (1, 1))),
        np.eye(4),
        np.arange(50_000.0)[None],
        np.full((64, 64), np.nan),
    ],
)
def test_measure_head_rejects_other_images(image):
    result = foveal.measure_head(image, 0.1)
    assert result.status == "no_result"
    assert result.message
    assert 0 <= result.confidence <= 1
    assert (result.hc_px, result.hc_mm, result.view, result.mask) == (None,) * 4


def test_measure_head_selects_best_cine_frame(tmp_path, baseline):
    frames = [np.roll(get_scan(), 400, 1) // 3 for _ in range(12)]
    frames[3] = cv2.blur(get_scan(), (35, 35))
    frames[9] = get_scan()
    result = foveal.measure_head(write_dicom(tmp_path / "loop", np.stack(frames)))
    assert (result.frame, result.hc_px) == (9, baseline.hc_px)


def test_measure_ellipse_omits_age_for_implausible_shape():
    options = ScanOptions(0.14, "option", 20)
    assert measure_ellipse(Scan([get_scan()]), SKULL, 0, options).ga_days == pytest.approx(
        139, abs=1
    )
    result = measure_ellipse(Scan([get_scan()]), replace(SKULL, minor=46), 0, options)
    assert (result.ga_days, result.hc_centile) == (None, None)
    assert "too elongated" in result.warnings[0]


def test_measure_head_handles_mirrored_intrapartum_view(real_data):
    path = real_data / "fetal/psfhs/val/image_mha/03878.mha"
    result = foveal.measure_head(path, 0.5)
    assert (result.view, result.hc_px, result.hc_mm) == ("intrapartum", None, None)
    assert (result.mask == 1).sum() > 4 * (result.mask == 2).sum() > 0
    mirrored = foveal.measure_head(read_scan(path).frames[0][:, ::-1])
    assert mirrored.aop_deg == pytest.approx(result.aop_deg, abs=3)


def test_measure_head_hc_is_stable_under_reduced_precision(real_data, float32_model):
    paths = sorted((real_data / "fetal/hc18/val/training_set").glob("*HC.png"))
    expected = [measure_scan(read_scan(path), float32_model, ScanOptions()).hc_px for path in paths]
    errors = np.abs(np.divide([foveal.measure_head(path).hc_px for path in paths], expected) - 1)
    assert errors.mean() < 0.001
    assert errors.max() < 0.003


@pytest.mark.parametrize("name", ["04062.webp", "04681.webp", "04013.webp"])
def test_measure_head_angle_is_stable_under_reduced_precision(real_data, float32_model, name):
    path = real_data / "fetal/psfhs/val/image_mha" / name
    expected = measure_scan(read_scan(path), float32_model, ScanOptions())
    assert foveal.measure_head(path).aop_deg == pytest.approx(expected.aop_deg, abs=0.1)


def test_measure_head_warns_of_second_head():
    split_screen = np.hstack([get_scan()[:, 100:700], get_scan(seed=1)[:, 100:700]])
    result = foveal.measure_head(split_screen, 0.14)
    assert result.hc_px == pytest.approx(SKULL.perimeter, rel=0.02)
    assert "second head" in " ".join(result.warnings)


def test_measure_ellipse_keeps_plane_and_its_warning():
    result = measure_ellipse(Scan([get_scan()]), SKULL, 0, ScanOptions(0.14), "transcerebellar")
    assert result.plane == "transcerebellar"
    assert "invalid for biometry" in result.warnings[0]


@pytest.mark.parametrize("scale_factor", [0.92, 1.08])
def test_measure_head_ignores_misplaced_calipers(scale_factor):
    calipers = replace(SKULL, major=scale_factor * SKULL.major, minor=scale_factor * SKULL.minor)
    frame = get_scan().copy()
    for point in calipers.sample_outline(160).round().astype(int).tolist():
        cv2.circle(frame, point, 2, 230, -1)
    expected = foveal.measure_head(get_scan()).hc_px
    assert foveal.measure_head(frame).hc_px == pytest.approx(expected, rel=0.015)


def test_measure_head_reports_plane_of_phantom(baseline):
    assert baseline.plane == "transthalamic"
