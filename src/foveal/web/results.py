"""A run's results by index: queries, corrections, review flags, and the reports that follow."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from threading import Lock, Timer
from typing import Any, cast

from starlette.exceptions import HTTPException

from foveal.batch.output_directory import OutputDirectory
from foveal.batch.query import ResultQuery
from foveal.batch.record import StoredResult
from foveal.batch.schema import MANIFEST_NAME
from foveal.errors import FovealError, ModelError, format_error
from foveal.runtime.model import Model
from foveal.task_api.job import Summary
from foveal.task_api.web_adapter import CorrectableAdapter, ProcessedInput
from foveal.web.run import Run
from foveal.web.workspace import measure_directory_size

_logger = logging.getLogger(__name__)
_REPORT_DELAY_SECONDS = 1.0  # Writing the reports takes time proportional to the result count.


def format_revision(result: StoredResult) -> str:
    """Return a value that changes whenever the result at an index is replaced."""
    return f"{result.id}.{result.revision}"


class RunResults:
    """An index is a result's position in the order of first processing."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._query = ResultQuery(task_name=run.task.name)
        self._cache: dict[str, tuple[str, Any]] = {}
        self._gallery_items: dict[int, tuple[int, Sequence[Mapping[str, Any]]]] = {}
        self._report_timer: Timer | None = None
        self._report_lock = Lock()

    @property
    def revision(self) -> str:
        """Changes when the server, or a command that rewrites the report, changes any result."""
        report_time = 0
        if self.run.is_external:
            with suppress(OSError):
                report_time = (self.run.output_directory / "report.html").stat().st_mtime_ns
        return f"{self.run.change_count}.{report_time}"

    @property
    def has_manifest(self) -> bool:
        return self.run.is_external or (self.run.output_directory / MANIFEST_NAME).is_file()

    def query_indexes(self, **conditions: Any) -> list[int]:
        """Return the indexes that match the `ResultQuery` fields in `conditions`, in order."""
        if not self.has_manifest:
            return []
        with self.run.open_directory() as directory:
            all_ids = directory.query_ids(self._query)
            matching_ids = directory.query_ids(replace(self._query, **conditions))
        indexes = {result_id: index for index, result_id in enumerate(all_ids)}
        return [indexes[result_id] for result_id in matching_ids if result_id in indexes]

    def count_results(self) -> dict[str, int]:
        def query_counts() -> dict[str, int]:
            with self.run.open_directory() as directory:
                return {
                    name: len(directory.query_ids(query))
                    for name, query in (
                        ("results", self._query),
                        ("errors", replace(self._query, status="error")),
                        ("reviewed", replace(self._query, is_reviewed=True)),
                    )
                }

        if not self.has_manifest:
            return {"results": 0, "errors": 0, "reviewed": 0}
        return self._get_cached("counts", query_counts)

    def summarize_results(self) -> Summary:
        def query_summary() -> Summary:
            with self.run.open_directory() as directory:
                return directory.summarize_results(self.run.task.name)

        return self._get_cached("summary", query_summary) if self.has_manifest else Summary()

    def measure_size(self) -> int:
        return self._get_cached("size", lambda: measure_directory_size(self.run.directory))

    def list_results(self, offset: int, limit: int) -> Sequence[StoredResult]:
        """Return consecutive results, in which list fields such as `cells` are empty."""
        if limit <= 0 or not self.has_manifest:
            return []
        with self.run.open_directory() as directory:
            return directory.query_results(replace(self._query, offset=offset, limit=limit)).results

    def get_results(self, indexes: Sequence[int]) -> list[StoredResult]:
        if not indexes:
            return []
        with self.run.open_directory() as directory:
            ids = directory.query_ids(self._query)
            for index in indexes:
                if not 0 <= index < len(ids):
                    raise HTTPException(404, f"index must be below {len(ids)}, got {index}")
            return [directory.get_result(ids[index]) for index in indexes]

    @contextmanager
    def open_result(
        self, index: int, expected_revision: str | None = None
    ) -> Iterator[tuple[OutputDirectory, StoredResult]]:
        with self.run.open_directory() as directory:
            (result,) = self.get_results([index])
            if expected_revision not in (None, format_revision(result)):
                raise HTTPException(412, "the result was changed in another tab or by a rerun")
            try:
                yield directory, result
            except FovealError as error:
                raise HTTPException(400, self.run.redact_text(str(error))) from error

    def load_input(self, index: int) -> ProcessedInput[Any]:
        with self.open_result(index) as (directory, result):
            if result.record.status == "error":
                raise HTTPException(409, self.run.redact_text(result.record.message or ""))
            return directory.load_input(result.id)

    def set_correction(
        self, index: int, body: Mapping[str, Any] | None, expected_revision: str | None = None
    ) -> StoredResult:
        """Apply and store a correction. None restores the model's result."""
        adapter = self.run.task.web_adapter
        if not isinstance(adapter, CorrectableAdapter):
            raise HTTPException(409, "this task's results cannot be corrected")
        with self.run.lock_idle(), self.open_result(index, expected_revision) as opened:
            directory, result = opened
            if result.record.status == "error":
                raise HTTPException(409, "an input that failed cannot be corrected")
            correction = None
            if body is not None:
                correction = adapter.correction_type.model_validate(body)
                correction = adapter.complete_correction(correction, result.record.fields)
            with self._track_change():
                model = self._load_model(directory, result)
                directory.set_correction(result.id, model, correction)
                is_reviewed = correction is not None and adapter.confirms_result(correction)
                return directory.set_reviewed(result.id, is_reviewed)

    def set_reviewed(
        self, index: int, is_reviewed: bool, expected_revision: str | None = None
    ) -> StoredResult:
        with (
            self.run.lock,
            self.open_result(index, expected_revision) as (directory, result),
            self._track_change(),
        ):
            return directory.set_reviewed(result.id, is_reviewed)

    def list_gallery_items(self, index: int) -> list[dict[str, Any]]:
        """Return the items of every result that shares a gallery with the one at `index`."""
        adapter = self.run.task.web_adapter
        items = []
        with self.open_result(index) as (directory, selected):
            key = adapter.get_gallery_key(selected.source, selected.context or {})
            if key is None:
                raise HTTPException(404, "this task has no gallery")
            results = self.list_results(0, self.count_results()["results"])
            for result_index, result in enumerate(results):
                if adapter.get_gallery_key(result.source, result.context or {}) == key:
                    origin = {
                        "index": result_index,
                        "input": result.record.input,
                        "revision": format_revision(result),
                    }
                    items += [origin | dict(item) for item in self._get_items(directory, result)]
        return items

    def flush_reports(self) -> None:
        """Write the tables and the report now, if a change has made them stale."""
        with self.run.lock, self._report_lock:
            if self._report_timer:
                self._report_timer.cancel()
            if self.run.stored.has_stale_reports and not self.run.is_deleted:
                with self.run.open_directory() as directory:
                    directory.write_reports()
                self.run.force_fields(has_stale_reports=False)

    def try_flush_reports(self) -> None:
        """As `flush_reports`. After a failure they stay stale, and are written at the next try."""
        try:
            self.flush_reports()
        except (FovealError, HTTPException, OSError) as error:
            _logger.warning(
                "the tables of %s are stale: %s", self.run.stored.name, format_error(error)
            )

    @contextmanager
    def _track_change(self) -> Iterator[None]:
        # Stored first, so that the reports are rewritten even if the process is killed.
        if not self.run.stored.has_stale_reports:
            self.run.save_fields(has_stale_reports=True, is_evictable=False)
        try:
            yield
        finally:
            self.run.change_count += 1
            if self._report_timer:
                self._report_timer.cancel()
            if self.run.is_external:  # Those in the workspace are read only by a download.
                self._report_timer = Timer(_REPORT_DELAY_SECONDS, self.try_flush_reports)
                self._report_timer.daemon = True
                self._report_timer.start()

    def _load_model(self, directory: OutputDirectory, result: StoredResult) -> Model:
        run = self.run
        try:
            path = directory.find_model(result.id)
        except ModelError:
            path = run.catalog.resolve_path(run.task, {})
        return run.catalog.load_model(run.task, path)

    def _get_items(
        self, directory: OutputDirectory, result: StoredResult
    ) -> Sequence[Mapping[str, Any]]:
        revision, items = self._gallery_items.get(result.id, (None, ()))
        if revision != result.revision:
            items = self.run.task.web_adapter.list_gallery_items(
                directory.get_result(result.id).record.fields, directory.get_correction(result.id)
            )
            self._gallery_items[result.id] = (result.revision, items)
        return items

    def _get_cached[T](self, name: str, compute_value: Callable[[], T]) -> T:
        revision = self.revision
        if self._cache.get(name, (None,))[0] != revision:
            self._cache[name] = (revision, compute_value())
        return cast(T, self._cache[name][1])
