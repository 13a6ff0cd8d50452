"""The fetal head task's steps in a batch."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import ClassVar

from foveal.imaging.drawing import write_mask
from foveal.io.medical.reader import is_scan_file, read_scan
from foveal.io.medical.scan import Scan
from foveal.runtime.model import Model
from foveal.task_api.job import Job, Outcome, ProgressCallback, ResultContext, Summary, SummaryInput
from foveal.tasks.fetal_head.cohort.summary import create_context, summarize_cohort
from foveal.tasks.fetal_head.inference.overlay import PALETTE, draw_overlay
from foveal.tasks.fetal_head.inference.predict import measure_scan
from foveal.tasks.fetal_head.inference.result import HeadMeasurement
from foveal.tasks.fetal_head.options import FetalHeadOptions
from foveal.tasks.fetal_head.scan_options import OptionSources, ScanOptions


class FetalHeadJob(Job[FetalHeadOptions, ScanOptions, Scan]):
    FIELDS = HeadMeasurement.get_record_field_names()
    SUMMARY_FIELDS: ClassVar = {
        "hc_mm": "HC, mm",
        "plane": "Plane",
        "bpd_mm": "BPD, mm",
        "ofd_mm": "OFD, mm",
        "ga_days": "Age, days",
        "hc_centile": "HC centile",
        "hc_px": "HC, pixels",
        "aop_deg": "Angle of progression, °",
        "confidence": "Confidence",
    }

    def accepts_file(self, path: Path) -> bool:
        return is_scan_file(path)

    def get_output_suffixes(self, path: Path, options: FetalHeadOptions) -> dict[str, str]:
        return {"mask": "_mask.png", "overlay": "_overlay.jpg"}

    def resolve_options(self, path: Path, options: FetalHeadOptions) -> ScanOptions:
        return ScanOptions.from_path(
            path, options.pixel_size, options.age, options.full_frame, options.reference
        )

    def get_context(
        self, path: Path, options: FetalHeadOptions, previous: ResultContext
    ) -> ResultContext:
        sources = OptionSources.from_values(options.pixel_size, options.age, options.reference)
        return create_context(path, sources, previous)

    def read_input(self, path: Path, options: ScanOptions) -> Scan:
        return read_scan(path)

    def process_input(
        self, scan: Scan, model: Model, options: ScanOptions, on_progress: ProgressCallback
    ) -> Outcome:
        return build_outcome(scan, measure_scan(scan, model, options), options)

    def summarize_results(self, results: Iterable[SummaryInput]) -> Summary:
        return summarize_cohort(results)


def build_outcome(scan: Scan, result: HeadMeasurement, options: ScanOptions) -> Outcome:
    writers = {} if result.mask is None else {"mask": partial(write_mask, result.mask, PALETTE)}
    return result.to_outcome(writers, partial(draw_overlay, scan, result, options.full_frame))
