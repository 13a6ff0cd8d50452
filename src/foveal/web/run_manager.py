"""The workspace's runs, and the queue that executes them."""

import secrets
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from threading import Lock
from typing import Any

from starlette.exceptions import HTTPException

from foveal.batch.output_directory import OutputDirectory
from foveal.batch.schema import MANIFEST_NAME
from foveal.errors import FovealError, UsageError
from foveal.task_api.task import AnyTask
from foveal.tasks import TASKS
from foveal.web import limits
from foveal.web.model_catalog import ModelCatalog
from foveal.web.results import RunResults
from foveal.web.run import Run
from foveal.web.tiles import ViewCache
from foveal.web.uploads import sanitize_file_name
from foveal.web.workspace import StoredRun


class RunManager:
    """A run's ID is a secret, because other users of the machine can reach the port."""

    def __init__(self, catalog: ModelCatalog) -> None:
        self.catalog = catalog
        self.views = ViewCache()
        self._results = {
            stored.id: RunResults(Run(stored, catalog))
            for stored in catalog.workspace.load_runs()
            if stored.task in TASKS
        }
        self._futures: dict[Run, Future[None]] = {}
        self._executor = ThreadPoolExecutor(1)  # One network already uses every core.
        self._lock = Lock()

    def resume_runs(self) -> None:
        """Continue whatever the previous server left unfinished."""
        for results in self.list_runs():
            run = results.run
            if run.is_busy:
                run.force_fields(state="waiting", processed_count=0)
                self._futures[run] = self._executor.submit(run.execute_batch)
            elif run.is_external and run.stored.has_stale_reports:
                self._executor.submit(results.try_flush_reports)

    def close(self) -> None:
        """Stop all work. Unfinished runs stay `waiting`, so the next server resumes them."""
        for run in list(self._futures):
            run.request_stop("waiting")
        self._executor.shutdown(cancel_futures=True)
        for results in self.list_runs():
            if results.run.is_external:
                results.try_flush_reports()

    def list_runs(self) -> list[RunResults]:
        return list(self._results.values())

    def get_run(self, run_id: str) -> RunResults:
        if not (results := self._results.get(run_id)):
            raise HTTPException(404, "there is no such run in this workspace")
        return results

    def create_run(
        self, task: AnyTask, settings: dict[str, Any], name: str | None = None, **fields: Any
    ) -> RunResults:
        """Return a new run. `fields` are those of `StoredRun`."""
        self._check_queue_length()
        if len(self._results) >= limits.MAX_RUNS:
            self._evict_run()
        stored = StoredRun(
            id=secrets.token_hex(16),
            task=task.name,
            name=name or task.title,
            created=time.time(),
            # A directory's name identifies a malaria slide.
            input_directory_name=sanitize_file_name(name or "files"),
            **fields,
        )
        run = Run(stored, self.catalog)
        run.save_fields(settings=run.validate_settings(settings))
        self._results[run.id] = RunResults(run)
        return self._results[run.id]

    def open_output_directory(self, path: Path) -> list[RunResults]:
        """Return a run for each task that a command has written to the directory."""
        if not (path / MANIFEST_NAME).is_file():
            raise UsageError(f"{path} is not an output directory: it has no {MANIFEST_NAME}")
        path = path.resolve()

        def raise_busy() -> None:
            raise FovealError(f"a command is writing to {path}: wait for it to end")

        with OutputDirectory(path, on_wait=raise_busy) as directory:
            task_names = [name for name in directory.list_task_names() if name in TASKS]
        if not task_names:
            raise UsageError(f"{path} has no results")
        existing = {
            results.run.task.name: results
            for results in self.list_runs()
            if results.run.output_directory == path
        }
        return [
            existing.get(name)
            or self.create_run(TASKS[name], {}, path.name, state="done", output_directory=str(path))
            for name in task_names
        ]

    def start_run(self, run: Run, settings: dict[str, Any] | None = None) -> Future[None]:
        if run.is_external:
            raise HTTPException(409, "a command made these results: run that command again")
        with run.lock_idle(), self._lock:
            self._check_queue_length()
            settings = run.stored.settings if settings is None else settings
            run.enqueue_batch(run.validate_settings(settings))
            self._futures = {key: item for key, item in self._futures.items() if not item.done()}
            self._futures[run] = self._executor.submit(run.execute_batch)
            return self._futures[run]

    def cancel_run(self, run: Run) -> None:
        with run.lock:
            if run.is_busy and (future := self._futures.get(run)):
                run.request_stop("cancelled")
                if future.cancel():
                    run.force_fields(state="cancelled")

    def delete_run(self, run: Run) -> None:
        """Delete the run's files in the workspace. A command's output directory is retained."""
        results = self.get_run(run.id)
        self.cancel_run(run)
        if (future := self._futures.get(run)) and not future.cancelled():
            future.result()
        if run.is_external:
            results.try_flush_reports()
        self.views.clear_views()
        with run.lock:
            run.is_deleted = True
            self._results.pop(run.id, None)
            run.workspace.delete_run(run.id)

    def _evict_run(self) -> None:
        """Make room, so that a script that never deletes its single-file runs keeps working."""
        for results in self.list_runs():
            if results.run.stored.is_evictable and results.run.stored.state == "done":
                return self.delete_run(results.run)
        raise HTTPException(429, f"the workspace has {limits.MAX_RUNS:,} runs: delete some")

    def _check_queue_length(self) -> None:
        waiting_count = sum(run.stored.state == "waiting" for run in list(self._futures))
        if waiting_count >= limits.MAX_WAITING_RUNS:
            raise HTTPException(429, f"{waiting_count} runs are waiting: try again later")
