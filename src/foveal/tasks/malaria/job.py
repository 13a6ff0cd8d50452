"""The batch job of `foveal malaria`."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

from foveal.imaging.drawing import write_mask, write_png
from foveal.io.images.image import ImageData
from foveal.io.images.read_write import convert_cmyk_to_rgb, read_image
from foveal.runtime.model import Model
from foveal.task_api.job import (
    Job,
    Outcome,
    ProgressCallback,
    ResultContext,
    Summary,
    SummaryInput,
    Writer,
)
from foveal.tasks.malaria.inference.export import write_cell_table, write_coco
from foveal.tasks.malaria.inference.overlay import PALETTE, draw_gallery, draw_overlay
from foveal.tasks.malaria.inference.predict import add_page_warning, count_field
from foveal.tasks.malaria.inference.preprocess import Field
from foveal.tasks.malaria.inference.result import CellCount
from foveal.tasks.malaria.inference.slides import get_slide_context, summarize_slides
from foveal.tasks.malaria.options import MalariaOptions

type FieldInput = tuple[Path, ImageData]


@dataclass(frozen=True)
class FieldOptions:
    """The options that affect a count. Changing the others does not require a recount."""

    cell_diameter: float | None


class MalariaJob(Job[MalariaOptions, FieldOptions, FieldInput]):
    FIELDS = CellCount.get_record_field_names()
    SUMMARY_FIELDS: ClassVar = {
        "red_cells": "Red cells",
        "infected": "Infected",
        "parasitaemia_percent": "Parasitemia, %",
        "interval_low_percent": "95% from",
        "interval_high_percent": "95% to",
        "confidence": "Confidence",
    }

    def get_output_suffixes(self, path: Path, options: MalariaOptions) -> dict[str, str]:
        images = {"mask": "_mask.png", "overlay": "_overlay.jpg", "gallery": "_gallery.png"}
        return images | {"table": "_cells.csv", "coco": "_coco.json"}

    def resolve_options(self, path: Path, options: MalariaOptions) -> FieldOptions:
        return FieldOptions(options.cell_diameter)

    def read_input(self, path: Path, options: FieldOptions) -> FieldInput:
        return path, convert_cmyk_to_rgb(read_image(path)).merge_color_planes()

    def process_input(
        self,
        loaded: FieldInput,
        model: Model,
        options: FieldOptions,
        on_progress: ProgressCallback,
    ) -> Outcome:
        source, image = loaded
        field = Field.from_image(image)
        result = count_field(field, model, options.cell_diameter)
        return build_outcome(source, field, add_page_warning(result, image))

    def get_context(
        self, path: Path, options: MalariaOptions, previous: ResultContext
    ) -> ResultContext:
        return get_slide_context(path, options, previous)

    def summarize_results(self, results: Iterable[SummaryInput]) -> Summary:
        return summarize_slides(results)


def build_outcome(source: Path, field: Field, result: CellCount) -> Outcome:
    writers: dict[str, Writer] = {
        "mask": lambda path: write_mask(result.mask, PALETTE, path),
        "gallery": lambda path: write_png(draw_gallery(field, result), path),
        "table": partial(write_cell_table, result),
        "coco": partial(write_coco, result, source),
    }
    return result.to_outcome(writers, partial(draw_overlay, field, result))
