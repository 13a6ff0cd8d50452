import cv2
import numpy as np
import pytest
import tifffile
from support.samples.malaria import get_smear

import foveal
from foveal.tasks.malaria.inference.cleanup import remove_overlays
from foveal.tasks.malaria.inference.preprocess import Field


def get_counts(image):
    result = foveal.count_cells(image)
    return result.red_cells, result.infected


@pytest.mark.parametrize("sigma", [4, 6])
def test_count_cells_rejects_defocused_field(sigma):
    result = foveal.count_cells(cv2.GaussianBlur(get_smear(6, 8)[0], (0, 0), sigma))
    assert (result.status, result.infected) == ("no_result", None)
    assert "too blurred" in result.message


def test_count_cells_measures_quality():
    image = get_smear(6, 8)[0]
    sharp = foveal.count_cells(image)
    dim = foveal.count_cells(image // 5)
    assert sharp.warnings == ()
    assert sharp.stain_density == pytest.approx(0.3, abs=0.06)
    assert sharp.exposure_percent == pytest.approx(90, abs=2)
    assert dim.blur_percent == pytest.approx(sharp.blur_percent, rel=0.1)
    assert "underexposed" in dim.warnings[0]


def test_count_cells_normalizes_dark_stain():
    image, cells = get_smear(6, 8)
    transmittance = np.minimum(image / np.median(image[:3], (0, 1)), 1)
    result = foveal.count_cells((230 * transmittance ** [10, 3.2, 3.5]).astype(np.uint8))
    assert result.red_cells == len(cells)


@pytest.mark.parametrize("color", [(255, 255, 255), (255, 255, 0), (255, 0, 0)])
def test_count_cells_ignores_burnt_in_text(color):
    image = (get_smear(7, 9, 0)[0] * 0.85).astype(np.uint8)
    annotated = cv2.putText(image.copy(), "2026-03-08 100x oil", (10, 55), 0, 1, color, 2)
    assert get_counts(annotated) == get_counts(image)


@pytest.mark.parametrize("level", [45, 128, 240, 255])
def test_count_cells_finds_field_in_screenshot(level):
    image = get_smear(7, 9, 0)[0]
    screenshot = np.full((800, 1300, 3), level, np.uint8)
    screenshot[:50] = 40, 80, 160
    screenshot[150 : 150 + len(image), 400 : 400 + image.shape[1]] = image
    for y in range(100, 700, 40):
        cv2.putText(screenshot, "Exposure 120 ms", (20, y), 0, 0.7, (0, 0, 0), 2)
    assert get_counts(screenshot) == get_counts(image)


def test_remove_overlays_leaves_plain_field_unchanged():
    field = Field(get_smear()[0])
    assert remove_overlays(field) is field


def test_count_cells_merges_color_planes(tmp_path):
    image = get_smear(3, 4, 0.3)[0]
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, np.moveaxis(image, 2, 0), imagej=True, metadata={"axes": "CYX"})
    assert get_counts(path) == get_counts(image)
    assert foveal.count_cells(path).warnings == ()


@pytest.mark.parametrize(
    ("name", "red_cells", "infected"),
    [
        ("burnt-in-text/white.jpg", 104, 1),
        ("white-surround/white.jpg", 91, 1),
        ("screenshot/screenshot.jpg", 163, 1),
        ("channel-planes/composite.tif", 19, 1),
        ("out-of-focus/control.jpg", 230, 5),
        ("out-of-focus/blurred.jpg", None, None),
    ],
)
def test_count_cells_matches_control_of_real_case(real_data, name, red_cells, infected):
    path = real_data.parent / "cases" / f"smear-{name}"
    if not path.exists():
        pytest.skip("the cases are not beside the data")
    assert get_counts(path) == (red_cells and pytest.approx(red_cells, rel=0.02), infected)
