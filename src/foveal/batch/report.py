"""Writing report.html, a single file that opens offline."""

import os
from base64 import b64encode
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from foveal.batch.manifest import OutputManifest
from foveal.batch.record import Record, Severity
from foveal.batch.tables import write_summary_file
from foveal.task_api.job import ReportTable, Summary
from foveal.task_api.task import AnyTask
from foveal.tasks import TASKS

if TYPE_CHECKING:
    from jinja2 import Template

THEME_PATH = Path(__file__).with_name("templates") / "theme.css"
MAX_ROWS = 20_000  # per task; results.csv has them all
ROWS_PER_PAGE = 100
_MAX_SUMMARY_TABLE_ROWS = 500
_MAX_LISTED_SETTINGS = 8  # a table of options may give every input different ones
_SEVERITY_LABELS = {
    Severity.ERROR: "Failed",
    Severity.NO_RESULT: "No result",
    Severity.WARNING: "Check",
    Severity.OK: "Done",
}


def write_report(
    manifest: OutputManifest, summaries: Mapping[str, Summary], figure_paths: Mapping[str, Path]
) -> Path:
    """Write a section for each task with results. `figure_paths` has a PNG for each figure's stem.

    Rows are streamed from the manifest, so that memory stays bounded.
    """
    counts = manifest.count_results()
    sections = [
        _Section(task, counts[name], summaries.get(name, Summary()), figure_paths, manifest)
        for name, task in TASKS.items()
        if name in counts
    ]

    def write_html(path: Path) -> None:
        with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
            file.writelines(
                _load_template().generate(sections=sections, rows_per_page=ROWS_PER_PAGE)
            )

    return write_summary_file(manifest, "report.html", write_html)


@dataclass
class _Section:
    """The template's view of one task."""

    task: AnyTask
    severity_counts: Mapping[Severity, int]
    summary: Summary
    figure_paths: Mapping[str, Path]
    manifest: OutputManifest
    # The distinct models and options, which `iter_rows` collects.
    settings: list[tuple[dict[str, str], dict[str, Any]]] = field(default_factory=list)

    @property
    def status_counts(self) -> dict[str, int]:
        return {_SEVERITY_LABELS[key]: count for key, count in sorted(self.severity_counts.items())}

    @property
    def omitted_count(self) -> int:
        return max(sum(self.severity_counts.values()) - MAX_ROWS, 0)

    def iter_figures(self) -> Iterator[tuple[str, str]]:
        for figure in self.summary.figures:
            content = self.figure_paths[figure.stem].read_bytes()
            yield figure.caption, _encode_data_uri(content, "png")

    def iter_tables(self) -> Iterator[dict[str, Any]]:
        for table in self.summary.report_tables:
            if table.rows:
                yield {
                    "title": table.title,
                    "columns": list(dict.fromkeys(name for row in table.rows for name in row)),
                    "has_previews": bool(table.sources),
                    "rows": islice(self._iter_table_rows(table), _MAX_SUMMARY_TABLE_ROWS),
                    "omitted_count": max(len(table.rows) - _MAX_SUMMARY_TABLE_ROWS, 0),
                }

    def iter_rows(self) -> Iterator[dict[str, Any]]:
        previews = chain.from_iterable(
            self.manifest.iter_previews(self.task.name, severity)
            for severity in sorted(self.severity_counts)
        )
        for record, jpeg in islice(previews, MAX_ROWS):
            self._collect_settings(record)
            links = _get_links(record)
            yield {
                "record": record,
                "severity": record.severity.value,
                "status": _SEVERITY_LABELS[record.severity],
                "preview": _build_preview(links, jpeg),
                "links": links,
            }

    def _iter_table_rows(self, table: ReportTable) -> Iterator[dict[str, Any]]:
        for cells, source in zip_longest(table.rows, table.sources):
            preview = None
            if source and (result := self.manifest.find_result(self.task.name, source)):
                jpeg = self.manifest.get_thumbnail(self.task.name, source)
                preview = _build_preview(_get_links(result.record), jpeg)
            yield {"cells": cells, "preview": preview}

    def _collect_settings(self, record: Record) -> None:
        if record.status == "error" or len(self.settings) >= _MAX_LISTED_SETTINGS:
            return
        options = {name: value for name, value in record.options.items() if value not in (None, "")}
        if (record.model, options) not in self.settings:
            self.settings.append((record.model, options))


def _get_links(record: Record) -> dict[str, str]:
    """Return relative URLs, so that the output directory can be moved."""
    return {name: "./" + quote(os.fsencode(path)) for name, path in record.relative_outputs.items()}


def _build_preview(links: Mapping[str, str], jpeg: bytes | None) -> dict[str, str] | None:
    if not (links and jpeg):
        return None
    link = links.get("overlay") or next(iter(links.values()))
    return {"thumbnail": _encode_data_uri(jpeg, "jpeg"), "link": link}


def _encode_data_uri(content: bytes, image_format: str) -> str:
    return f"data:image/{image_format};base64,{b64encode(content).decode()}"


def _format_value(value: object) -> str:
    """Show a number with four significant digits, or with all its integer digits."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


@cache
def _load_template() -> Template:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("foveal.batch", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_value"] = _format_value
    return environment.get_template("report.html")
