"""The image-derived fields, on a ring of known thickness and on the phantom."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.dicom import region, write_dicom
from support.samples.fetal_head import get_scan

import foveal
from foveal.tasks.fetal_head.data.synthetic import BONE_THICKNESS, SKULL
from foveal.tasks.fetal_head.inference.quality import SkullProfiles


def render_ring(skull, thickness):
    y, x = np.mgrid[:540, :800].astype(np.float32)
    distance = skull.compute_distance(x, y)
    coverage = (0.5 - distance).clip(0, 1) * (distance + thickness + 0.5).clip(0, 1)
    return cv2.GaussianBlur(40 + 180 * coverage, (0, 0), 1).astype(np.uint8)


@given(st.floats(6, 20), st.floats(-30, 30), st.sampled_from([1, 1.5]))
def test_measure_far_wall_finds_inner_edge(thickness, angle, aspect):
    skull = replace(SKULL, angle=angle)
    frame = cv2.resize(render_ring(skull, thickness), None, fx=1, fy=1 / aspect)
    matrix = np.array([[1, 0, 0], [0, 1 / aspect, 0.5 / aspect - 0.5]])
    profiles = SkullProfiles.from_frame(frame, skull.apply_transform(matrix), aspect)
    assert profiles.measure_far_wall() * skull.minor == pytest.approx(thickness, abs=0.6)
    assert profiles.visible_fraction == 1


def test_measure_far_wall_rejects_unclear_edge():
    frame = render_ring(SKULL, 12)
    assert SkullProfiles.from_frame(frame[:440], SKULL, 1).measure_far_wall() is None
    frame[290:] = 40
    profiles = SkullProfiles.from_frame(frame, SKULL, 1)
    assert profiles.measure_far_wall() is None
    assert profiles.visible_fraction == pytest.approx(0.5, abs=0.03)
    vertical = replace(SKULL, angle=80)
    assert (
        SkullProfiles.from_frame(render_ring(vertical, 12), vertical, 1).measure_far_wall() is None
    )


def test_measure_head_reports_quality_of_phantom():
    result = foveal.measure_head(get_scan(), 0.14)
    expected_mm = 0.14 * SKULL.minor * (1 - BONE_THICKNESS)
    assert result.bpd_outer_inner_mm == pytest.approx(expected_mm, abs=0.8)
    assert result.cephalic_index == pytest.approx(100 * SKULL.minor / SKULL.major, abs=2)
    assert result.magnification_percent == pytest.approx(100 * 348 / 540, abs=2)
    assert result.skull_visible_percent > 80
    assert 0 < result.hc_spread_percent < 2


def test_measure_head_confidence_falls_with_hidden_skull():
    shadowed = get_scan().copy()
    shadowed[:, :260] //= 12
    shadowed[:, 540:] //= 12
    result = foveal.measure_head(shadowed)
    assert result.skull_visible_percent < 60
    assert result.confidence < foveal.measure_head(get_scan()).confidence - 0.05


def test_measure_head_magnification_is_relative_to_region(tmp_path):
    screen = np.pad(get_scan(), ((0, 260), (0, 200)))
    path = write_dicom(tmp_path / "a", screen, region(0, 0, 799, 539, 0.14))
    assert foveal.measure_head(path).magnification_percent == pytest.approx(64.4, abs=2)
