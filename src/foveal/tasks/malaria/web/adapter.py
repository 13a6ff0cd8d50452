"""Cell counting in the web UI."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pydantic

from foveal.errors import InputError
from foveal.imaging.drawing import write_png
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
from foveal.tasks.malaria.inference.classification import STAGES
from foveal.tasks.malaria.inference.predict import recount_cells
from foveal.tasks.malaria.inference.preprocess import Field
from foveal.tasks.malaria.inference.result import Cell
from foveal.tasks.malaria.inference.slides import find_slide
from foveal.tasks.malaria.job import FieldInput, FieldOptions, build_outcome

_MIN_GALLERY_SUSPICION = 0.1

_Probability = Annotated[float, pydantic.Field(ge=0, le=1)]


class CellCorrection(RequestModel):
    outline: list[tuple[float, float]] = pydantic.Field(min_length=3, max_length=10_000)
    suspicion: _Probability  # Above 0.5, the cell is infected.
    score: _Probability = 1
    cut: bool = False
    stage: str | None = None
    model_suspicion: _Probability | None = None  # set once the user has decided the cell's class


class FieldCorrection(RequestModel):
    """The field names are stored in manifests."""

    cells: list[CellCorrection] = pydantic.Field(max_length=50_000)
    # These default to the values of the result that is corrected.
    false_alarm_percent: float | None = pydantic.Field(None, ge=0, le=100)
    cell_diameter_px: float | None = pydantic.Field(None, gt=0)


class MalariaAdapter(CorrectableAdapter[FieldInput, FieldOptions, FieldCorrection]):
    TRAINING_HINT = "It learns from every cell of those fields."
    correction_type = FieldCorrection

    def build_view(self, processed: ProcessedInput[FieldInput]) -> View:
        field = _get_field(processed)
        shapes: dict[str, Any] = {"cells": []}
        if processed.outputs:
            annotations = json.loads(processed.outputs["coco"].read_bytes())["annotations"]
            shapes["aperture"] = field.aperture.tolist()
            shapes["cells"] = [
                {"outline": np.reshape(annotation["segmentation"], (-1, 2)).tolist()}
                | {key: cell.get(key) for key in ("suspicion", "score", "cut", "stage")}
                for cell, annotation in zip(processed.fields["cells"], annotations, strict=True)
            ]
        image = WindowedImage.from_array(field.pixels)
        return View({"field": image}, field.pixels.shape[:2], shapes)

    def complete_correction(
        self, correction: FieldCorrection, fields: Mapping[str, Any]
    ) -> FieldCorrection:
        if all(cell.cut for cell in correction.cells):
            raise InputError("cells must include at least one red cell that is not truncated")
        names = ("false_alarm_percent", "cell_diameter_px")
        defaults = {name: fields[name] for name in names if getattr(correction, name) is None}
        if None in defaults.values():
            raise InputError("only a field that was counted can be corrected")
        return correction.model_copy(update=defaults)

    def apply_correction(
        self,
        processed: ProcessedInput[FieldInput],
        model: Model,
        options: FieldOptions,
        correction: FieldCorrection,
    ) -> Outcome:
        correction = self.complete_correction(correction, processed.fields)
        field = _get_field(processed)
        cells = [_build_cell(cell, field) for cell in correction.cells]
        overrides = correction.model_dump(exclude={"cells"})
        result = recount_cells(field, cells, {**processed.fields, **overrides})
        return build_outcome(processed.loaded[0], field, replace(result, message=CORRECTED_MESSAGE))

    def get_gallery_key(self, source: Path, context: Mapping[str, Any]) -> object:
        """Return the slide, or for a field that is not pooled, its directory."""
        slide = find_slide(source, context)
        return slide.key if slide else source.parent

    def list_gallery_items(
        self, fields: Mapping[str, Any], correction: Mapping[str, Any] | None
    ) -> Sequence[Mapping[str, Any]]:
        items = []
        for index, cell in enumerate(fields["cells"] or ()):
            model_suspicion = (
                correction["cells"][index].get("model_suspicion") if correction else None
            )
            is_decided = model_suspicion is not None
            if not cell["cut"] and (is_decided or cell["suspicion"] >= _MIN_GALLERY_SUSPICION):
                items.append(
                    {
                        "box": cell["box"],
                        "suspicion": model_suspicion if is_decided else cell["suspicion"],
                        "accepted": cell["label"] == "infected",
                        "decided": is_decided,
                    }
                )
        return sorted(items, key=lambda item: -item["suspicion"])

    def write_example(
        self, processed: ProcessedInput[FieldInput], directory: Path, stem: str
    ) -> None:
        coco = json.loads(processed.outputs["coco"].read_bytes())
        coco["images"][0]["file_name"] = f"{stem}.png"
        coco["info"]["description"] = f"Model-labelled by Foveal, then {CORRECTED_MESSAGE}."
        write_png(_get_field(processed).pixels, directory / f"{stem}.png")
        (directory / f"{stem}.json").write_text(json.dumps(coco), "utf-8")


def _get_field(processed: ProcessedInput[FieldInput]) -> Field:
    return Field.from_image(processed.loaded[1])


def _build_cell(correction: CellCorrection, field: Field) -> Cell:
    outline = np.clip(correction.outline, 0, field.size).astype(np.float32)
    cell = Cell.from_outline(outline, correction.suspicion, correction.cut)
    stage = correction.stage if cell.label == "infected" and correction.stage in STAGES else None
    return replace(cell, score=correction.score, stage=stage)
