"""Reading, correcting and summarizing the results in an output directory."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING, Any, Self, TypeVar, get_type_hints

from foveal.batch import tables
from foveal.batch.manifest import OutputManifest
from foveal.batch.output_paths import DirectoryPlan
from foveal.batch.query import ResultPage, ResultQuery
from foveal.batch.record import Record, StoredResult
from foveal.batch.report import write_report
from foveal.batch.result_writer import RecordTransform, ResultWriter
from foveal.batch.stages import WorkItem
from foveal.errors import FovealError, ModelError, UsageError
from foveal.runtime.model import Model, ModelFile
from foveal.task_api.job import Summary, SummaryFigure, SummaryInput
from foveal.task_api.options import Options
from foveal.task_api.task import AnyTask
from foveal.tasks import TASKS

if TYPE_CHECKING:
    from foveal.task_api.settings import RequestModel
    from foveal.task_api.web_adapter import ProcessedInput


@dataclass(frozen=True)
class Reports:
    """The files that summarize an output directory."""

    report: Path | None = None
    tables: list[Path] = field(default_factory=list)
    summaries: dict[str, Summary] = field(default_factory=dict)  # by task name


class OutputDirectory:
    """An output directory, created if necessary and locked until it is closed. Thread-safe.

    `on_wait` is called repeatedly while another run holds the lock, and may raise to give up.
    `redact_record` is applied to each record before it is stored for the tables and the report.
    """

    def __init__(
        self,
        path: Path,
        on_wait: Callable[[], None] = lambda: None,
        redact_record: RecordTransform = lambda record: record,
    ) -> None:
        if path.is_file():
            raise UsageError(f"output must be a directory, but {path} is a file")
        path.mkdir(parents=True, exist_ok=True)
        self.path = path
        self.redact_record = redact_record
        self.manifest = OutputManifest(path, on_wait)
        self._write_lock = RLock()  # writes to one path share a temporary file

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._write_lock:
            self.manifest.close()

    def list_task_names(self) -> list[str]:
        counts = self.manifest.count_results()
        return [name for name in TASKS if name in counts]

    def query_results(self, query: ResultQuery) -> ResultPage:
        return self.manifest.query_results(query)

    def query_ids(self, query: ResultQuery) -> list[int]:
        """Return the ids of all matches in order, ignoring `offset` and `limit`."""
        return self.manifest.query_ids(query)

    def get_result(self, result_id: int) -> StoredResult:
        """Raise KeyError for an unknown `result_id`."""
        return self.manifest.get_result(result_id)

    def get_thumbnail(self, result_id: int) -> bytes | None:
        result = self.get_result(result_id)
        if not result.outputs:
            return None
        return self.manifest.get_thumbnail(result.task_name, result.source)

    def load_input(self, result_id: int) -> ProcessedInput[Any]:
        """Decode the input again, with the options that its record stores."""
        from foveal.task_api.web_adapter import ProcessedInput

        result = self._get_current_result(result_id)
        task = TASKS[result.task_name]
        loaded = task.job.read_input(result.source, _parse_options(task, result.record))
        return ProcessedInput(loaded, result.record.fields, result.outputs)

    def find_model(self, result_id: int) -> Path:
        """Return the model file that produced a result."""
        result = self.get_result(result_id)
        identity = result.record.model
        for path in (result.model_path, *TASKS[result.task_name].models.list_presets().values()):
            if path and path.is_file() and ModelFile.from_path(path).identity == identity:
                return path
        raise ModelError(
            f"the model {identity['name']} ({identity['hash'][:12]}) that produced this result "
            "is not available: pass it with --model, or run the input again with --overwrite"
        )

    def get_correction(self, result_id: int) -> dict[str, Any] | None:
        result = self.get_result(result_id)
        if not (result.record.corrected and result.fingerprint):
            return None
        sha256 = result.fingerprint.sha256
        return self.manifest.find_correction(result.task_name, result.source, sha256)

    def set_correction(
        self, result_id: int, model: Model, correction: RequestModel | None
    ) -> StoredResult:
        """Store `correction` and rewrite the outputs. None restores the result of `model`.

        The tables and the report are not updated until `write_reports` is called.
        """
        with self._write_lock:
            result = self._get_current_result(result_id)
            task = TASKS[result.task_name]
            item = self._build_work_item(task, result)
            redact_record = partial(self._redact_correction, result.record)
            writer = ResultWriter(task, model, result.model_path, self.manifest, redact_record)
            stored = None if correction is None else correction.model_dump(mode="json")
            writer.apply_correction(item, result.record, stored)
            return self.get_result(result_id)

    def set_reviewed(self, result_id: int, is_reviewed: bool) -> StoredResult:
        self.manifest.set_reviewed(result_id, is_reviewed)
        return self.get_result(result_id)

    def summarize_results(self, task_name: str) -> Summary:
        return TASKS[task_name].job.summarize_results(
            SummaryInput(
                result.source,
                result.record.status,
                result.record.fields,
                result.record.options,
                result.context or {},
                result.content_hash,
            )
            for result in self.manifest.iter_results(task_name)
        )

    def write_reports(self) -> Reports:
        """Rewrite the tables, the figures and the report from the results of every task."""
        manifest = self.manifest
        with self._write_lock:
            summaries = {name: self.summarize_results(name) for name in self.list_task_names()}
            table_paths = [tables.write_results_table(manifest, summaries)]
            figure_paths = {}
            for task_name, summary in summaries.items():
                for stem, rows in summary.tables.items():
                    if rows:
                        table_paths.append(tables.write_task_table(manifest, task_name, stem, rows))
                for figure in summary.figures:
                    figure_paths[figure.stem] = self._write_figure(figure)
            report = write_report(manifest, summaries, figure_paths)
            tables.remove_stale_summaries(manifest, [report, *table_paths, *figure_paths.values()])
        return Reports(report, table_paths, summaries)

    def _write_figure(self, figure: SummaryFigure) -> Path:
        return tables.write_summary_file(
            self.manifest,
            f"{figure.stem}.png",
            lambda path: figure.draw().savefig(path, format="png"),
        )

    def _get_current_result(self, result_id: int) -> StoredResult:
        result = self.get_result(result_id)
        name = result.record.input
        if result.record.status == "error":
            raise FovealError(f"{name} has no result: {result.record.message}")
        if not result.source.exists():
            raise FovealError(f"{name} is not available: it was moved, or its drive is unplugged")
        if result.fingerprint and not result.fingerprint.matches_file(result.source):
            raise FovealError(f"{name} has changed since it was processed")
        return result

    def _build_work_item(self, task: AnyTask, result: StoredResult) -> WorkItem[Any]:
        # Version 1 stored only the names of the files that it wrote.
        output_paths = dict(result.output_paths)
        if result.context is None and not output_paths:
            plan = DirectoryPlan(
                [result.source], self.manifest, task.name, task.job, task.options_type()
            )
            output_paths = dict(plan[0].output_paths)
        for path in output_paths.values():
            if path.exists() and not self.manifest.get_unmodified_file(path):
                raise FovealError(
                    f"{self.manifest.get_relative_name(path)} was modified outside Foveal: "
                    "move it away to correct this result"
                )
        options = _parse_options(task, result.record)
        return WorkItem(result.source, output_paths, options, result.root, result.context)

    def _redact_correction(self, previous: Record, record: Record) -> Record:
        """Retain the paths as the original run spelled them."""
        record = self.redact_record(record)
        outputs = {name: previous.outputs.get(name, path) for name, path in record.outputs.items()}
        return replace(record, input=previous.input, outputs=outputs)


def _parse_options(task: AnyTask, record: Record) -> Options:
    """Rebuild the resolved options, whose type is the return annotation of `resolve_options`."""
    from pydantic import TypeAdapter

    resolved_type = get_type_hints(task.job.resolve_options)["return"]
    if isinstance(resolved_type, TypeVar):
        resolved_type = task.options_type
    options: Options = TypeAdapter(resolved_type).validate_python(record.options)
    return options
