"""Plane handling, with the shipped segmentation and a controlled plane classifier."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.samples.fetal_head import get_scan

from foveal.io.medical.scan import Scan
from foveal.tasks.fetal_head.inference.loader import MODELS
from foveal.tasks.fetal_head.inference.predict import measure_scan
from foveal.tasks.fetal_head.inference.views import Plane
from foveal.tasks.fetal_head.scan_options import ScanOptions

OPTIONS = ScanOptions(0.14, "option")


def create_model(classify_plane):
    model = MODELS.load_model()

    def run_network(pixels, output_index=None):
        plane_logits = np.eye(len(Plane), dtype=np.float32)[None, classify_plane(pixels[0])]
        return [*model.engine(pixels)[:2], plane_logits]

    return replace(model, engine=run_network)


@pytest.mark.parametrize("plane", Plane)
def test_measure_scan_warns_of_invalid_plane(plane):
    result = measure_scan(Scan([get_scan()]), create_model(lambda pixels: plane), OPTIONS)
    assert result.plane == plane.name.lower()
    has_warning = "invalid for biometry" in " ".join(result.warnings)
    assert has_warning == (result.plane in ("transcerebellar", "other"))


@pytest.mark.parametrize("is_marked_valid", [False, True])
def test_select_frame_prefers_valid_plane(is_marked_valid):
    marked = cv2.circle(get_scan().copy(), (400, 280), 25, 255, -1)
    frames = [get_scan()] * 5 + [marked] + [get_scan()] * 5

    def classify_plane(pixels):
        is_marked = pixels[len(pixels) // 2, len(pixels) // 2, 0] > 0.95
        return Plane.TRANSTHALAMIC if is_marked == is_marked_valid else Plane.TRANSCEREBELLAR

    result = measure_scan(Scan(frames), create_model(classify_plane), OPTIONS)
    assert result.plane == "transthalamic"
    assert (result.frame == 5) == is_marked_valid
