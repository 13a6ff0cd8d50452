"""Fetal head measurement in the web UI."""

import csv
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydantic import Field

from foveal.errors import InputError
from foveal.imaging.drawing import write_png
from foveal.io.medical.scan import Scan
from foveal.runtime.model import Model
from foveal.task_api.job import Outcome
from foveal.task_api.settings import RequestModel
from foveal.task_api.web_adapter import (
    CORRECTED_MESSAGE,
    CorrectableAdapter,
    ProcessedInput,
    View,
    WindowedImage,
)
from foveal.tasks.fetal_head.inference.ellipse import Ellipse
from foveal.tasks.fetal_head.inference.overlay import find_outlines
from foveal.tasks.fetal_head.inference.predict import measure_ellipse, measure_scan
from foveal.tasks.fetal_head.inference.segmentation import HEAD_LABEL, SYMPHYSIS_LABEL
from foveal.tasks.fetal_head.job import build_outcome
from foveal.tasks.fetal_head.scan_options import ScanOptions
from foveal.tasks.fetal_head.scan_tables import parse_pixel_size

_PIXEL_SIZE_TABLE_NAME = "pixel_sizes.csv"


class EllipseCorrection(RequestModel):
    x: float
    y: float
    major: float = Field(ge=4, le=1e5)
    minor: float = Field(ge=4, le=1e5)
    angle: float


class HeadCorrection(RequestModel):
    """The field names are stored in manifests."""

    ellipse: EllipseCorrection | None = None  # If None, the model's is used, and is unreviewed.
    pixel_size: float | None = None
    frame: int | None = Field(None, ge=0)  # of the ellipse; by default, that of the result


class FetalHeadAdapter(CorrectableAdapter[Scan, ScanOptions, HeadCorrection]):
    TRAINING_HINT = "It learns from those that have an ellipse."
    correction_type = HeadCorrection

    def build_view(self, processed: ProcessedInput[Scan]) -> View:
        frame = _get_frame(processed)
        shapes: dict[str, Any] = {"aspect": processed.loaded.aspect}
        if processed.fields["view"] == "intrapartum":
            with Image.open(processed.outputs["mask"]) as image:
                mask = np.asarray(image)
            shapes["outlines"] = [
                [line.tolist() for line in find_outlines(mask == label)]
                for label in (HEAD_LABEL, SYMPHYSIS_LABEL)
            ]
        return View({"scan": WindowedImage.from_array(frame)}, frame.shape, shapes)

    def complete_correction(
        self, correction: HeadCorrection, fields: Mapping[str, Any]
    ) -> HeadCorrection:
        if fields["view"] == "intrapartum":
            raise InputError("an intrapartum view has no ellipse to correct")
        if correction.ellipse and correction.frame is None:
            return correction.model_copy(update={"frame": fields["frame"] or 0})
        return correction

    def confirms_result(self, correction: HeadCorrection) -> bool:
        return correction.ellipse is not None

    def apply_correction(
        self,
        processed: ProcessedInput[Scan],
        model: Model,
        options: ScanOptions,
        correction: HeadCorrection,
    ) -> Outcome:
        scan = processed.loaded
        if correction.pixel_size is not None:
            pixel_size = parse_pixel_size(str(correction.pixel_size))
            options = replace(options, pixel_size=pixel_size, pixel_size_from="option")
        if not correction.ellipse:
            return build_outcome(scan, measure_scan(scan, model, options), options)
        frame_index = correction.frame or 0
        if frame_index >= len(scan.frames):
            raise InputError(f"frame must be below {len(scan.frames)}, got {frame_index}")
        is_same_frame = frame_index == processed.fields.get("frame")
        plane = processed.fields.get("plane") if is_same_frame else None
        ellipse = Ellipse(**dict(correction.ellipse))
        result = measure_ellipse(scan, ellipse, frame_index, options, plane)
        return build_outcome(scan, replace(result, message=CORRECTED_MESSAGE), options)

    def is_training_example(self, fields: Mapping[str, Any]) -> bool:
        return fields["ellipse"] is not None

    def write_example(self, processed: ProcessedInput[Scan], directory: Path, stem: str) -> None:
        fields = processed.fields
        frame = _get_frame(processed)
        mask = Ellipse(**fields["ellipse"]).render_mask(*frame.shape) * np.uint8(255)
        for name, pixels in (("images", frame), ("masks", mask)):
            (directory / name).mkdir(exist_ok=True)
            write_png(pixels, directory / name / f"{stem}.png")
        # The table has one size for each image, so it cannot describe non-square pixels.
        if fields["pixel_width_mm"] and fields["pixel_width_mm"] == fields["pixel_height_mm"]:
            table_path = directory / _PIXEL_SIZE_TABLE_NAME
            with table_path.open("a", encoding="utf-8", newline="") as file:
                writer = csv.writer(file)
                if not file.tell():
                    writer.writerow(["filename", "pixel size (mm)"])
                writer.writerow([f"{stem}.png", fields["pixel_width_mm"]])


def _get_frame(processed: ProcessedInput[Scan]) -> np.ndarray:
    frame_index: int = processed.fields["frame"] or 0
    return processed.loaded.frames[frame_index]
