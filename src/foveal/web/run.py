"""One run: its stored state, its uploaded files, and the batch that processes them."""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from threading import Event, RLock
from typing import Any

import numpy as np
from starlette.exceptions import HTTPException

from foveal.batch.output_directory import OutputDirectory
from foveal.batch.record import Record
from foveal.batch.run import Batch
from foveal.errors import FovealError, InputError, format_error
from foveal.io.files import iter_files
from foveal.runtime.model import Engine, Model, OutputIndex
from foveal.task_api.settings import build_options, list_file_options
from foveal.tasks import TASKS
from foveal.web import limits
from foveal.web.model_catalog import ModelCatalog, build_run_settings_model
from foveal.web.shared_directory import SharedDirectory
from foveal.web.workspace import State, StoredRun

_logger = logging.getLogger(__name__)
_MIXED_FINGERPRINT = "mixed"


class _BatchInterrupt(BaseException):
    """Not an Exception, which a batch would report as the failure of one input."""


@dataclass(frozen=True)
class _InterruptibleEngine:
    """Checks for a stop request before each inference, so that a large input stops promptly."""

    engine: Engine
    raise_if_stopped: Callable[[], None]

    def __call__(self, pixels: np.ndarray, output_index: OutputIndex = None) -> list[np.ndarray]:
        self.raise_if_stopped()
        return self.engine(pixels, output_index)

    @property
    def float32_engine(self) -> Engine:
        """Forwarded for `Model.to_float32`, so that results equal those of the command."""
        engine = getattr(self.engine, "float32_engine", self.engine)
        return self if engine is self.engine else replace(self, engine=engine)


class Run:
    """Hold `lock` to change the run or its results."""

    def __init__(self, stored: StoredRun, catalog: ModelCatalog) -> None:
        self.stored = stored
        self.id = stored.id
        self.task = TASKS[stored.task]
        self.catalog = catalog
        self.workspace = catalog.workspace
        self.directory = self.workspace.get_run_directory(stored.id)
        self.input_directory = self.directory / "inputs" / stored.input_directory_name
        self.output_directory = Path(stored.output_directory or self.directory / "outputs")
        self.input_progress = 0.0  # the completed fraction of the current input
        self.change_count = 0  # grows whenever a result may have changed
        self.is_deleted = False
        self.lock = RLock()
        self._shared_directory = SharedDirectory(self.output_directory, self.redact_record)
        self._stop_requested = Event()
        self._state_after_stop: State = "cancelled"

    @property
    def is_busy(self) -> bool:
        return self.stored.state in ("waiting", "running")

    @property
    def is_external(self) -> bool:
        """Whether it is a command's output directory, whose files are not in the workspace."""
        return self.stored.output_directory is not None

    @property
    def has_mixed_results(self) -> bool:
        return self.stored.fingerprint == _MIXED_FINGERPRINT

    @cached_property
    def file_count(self) -> int:
        """The number of uploaded files, sidecars included."""
        directory = self.input_directory
        return sum(1 for _ in iter_files(directory)) if directory.is_dir() else 0

    @cached_property
    def skipped_files(self) -> dict[str, str]:
        return self.workspace.load_skipped_files(self.id)

    @cached_property
    def _renamed_files(self) -> dict[str, str]:
        return self.workspace.load_renamed_files(self.id)

    def save_fields(self, **changes: Any) -> None:
        """Store the changes and then apply them, so that a failed write changes nothing."""
        with self.lock:
            if self.is_deleted:
                raise HTTPException(404, "the run was deleted")
            stored = self.stored.model_copy(update=changes)
            self.workspace.save_document(stored)
            self.stored = stored

    def force_fields(self, **changes: Any) -> None:
        """Apply the changes even on a full disk. The stored run then resumes at the next start."""
        with self.lock:
            with suppress(OSError, HTTPException):
                self.save_fields(**changes)
            self.stored = self.stored.model_copy(update=changes)

    @contextmanager
    def lock_idle(self) -> Iterator[None]:
        with self.lock:
            if self.is_busy:
                raise HTTPException(409, "the run is in progress: wait for it, or cancel it")
            yield

    @contextmanager
    def open_directory(self) -> Iterator[OutputDirectory]:
        if self.is_deleted:
            raise HTTPException(404, "the run was deleted")
        with self._shared_directory.open_directory() as directory:
            yield directory

    def check_new_file(self, relative_path: Path) -> None:
        if self.stored.state != "open":
            raise HTTPException(409, "the run has started, and accepts no more files")
        if self.file_count >= limits.MAX_FILES_PER_RUN:
            limit = limits.MAX_FILES_PER_RUN
            raise HTTPException(413, f"a run has at most {limit:,} files: use the command line")
        target = self.input_directory / relative_path
        if target.exists() or any(map(Path.is_file, target.parents)):
            raise InputError("another file in this run has that name")

    def add_file(self, received: Path, relative_path: Path, name: str) -> None:
        """Move an upload, which the client calls `name`, to `relative_path` among the inputs."""
        with self.lock:
            if self.is_deleted:
                raise HTTPException(404, "the run was deleted")
            self.check_new_file(relative_path)
            if (path_text := relative_path.as_posix()) != name:
                self.workspace.save_renamed_file(self.id, path_text, name)
                self._renamed_files[path_text] = name
            if self.skipped_files.pop(name, None):
                self.workspace.delete_skipped_file(self.id, name)
            target = self.input_directory / relative_path
            target.parent.mkdir(parents=True, exist_ok=True)
            received.replace(target)
            self.file_count += 1
            self.change_count += 1

    def skip_file(self, name: str, reason: str) -> None:
        with self.lock, suppress(OSError):
            if not self.is_deleted and len(self.skipped_files) < limits.MAX_FILES_PER_RUN:
                self.skipped_files[name] = reason
                self.workspace.save_skipped_file(self.id, name, reason)

    def list_attachments(self) -> dict[str, Path]:
        """Return the uploaded file of each option that has one."""
        return {
            option: path
            for option in list_file_options(self.task.options_type)
            for path in (self.directory / "attachments" / option).glob("*")
        }

    def set_attachment(self, option: str, received: Path | None) -> None:
        """Replace the option's file. An invalid file raises UsageError and replaces nothing."""
        directory = self.directory / "attachments" / option
        with self.lock_idle():
            if received:
                try:
                    self.task.options_type(**{option: str(received)})
                except FovealError as error:
                    message = str(error).replace(f"{received.parent}{os.sep}", "")
                    raise HTTPException(400, message) from error
            shutil.rmtree(directory, ignore_errors=True)
            if received:
                directory.mkdir(parents=True)
                received.replace(directory / received.name)

    def validate_settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Return the settings with their defaults, or raise for an invalid value."""
        settings = build_run_settings_model(self.task).model_validate(settings).model_dump()
        try:
            self._build_options(settings)
        except FovealError as error:
            raise HTTPException(400, self.redact_text(str(error))) from error
        self.catalog.resolve_path(self.task, settings)
        return settings

    def _build_options(self, settings: dict[str, Any]) -> Any:
        validated = build_run_settings_model(self.task).model_validate(settings)
        return build_options(self.task.options_type, validated, self.list_attachments())

    def redact_text(self, text: str) -> str:
        """Return `text` without the workspace's paths."""
        attachment_directories = (self.directory / "attachments").glob("*")
        directories = (self.input_directory, self.directory / "outputs", *attachment_directories)
        for directory in (*directories, self.workspace.path):
            text = text.replace(f"{directory}{os.sep}", "")
        return text

    def get_file_name(self, path: Path) -> str:
        """Return the client's name for the input at `path`."""
        is_upload = path.is_relative_to(self.input_directory)
        name = path.relative_to(self.input_directory).as_posix() if is_upload else path.name
        return self._renamed_files.get(name, name)

    def redact_record(self, record: Record) -> Record:
        """Return `record` with the client's file name, and without the workspace's paths."""
        if self.is_external:
            return record
        path = Path(record.input)
        return replace(
            record,
            input=self.get_file_name(path) if path.is_absolute() else record.input,
            message=record.message and self.redact_text(record.message),
            warnings=[self.redact_text(warning) for warning in record.warnings],
            outputs=record.relative_outputs,
        )

    def enqueue_batch(self, settings: dict[str, Any]) -> None:
        self.save_fields(state="waiting", message=None, settings=settings, processed_count=0)
        self._stop_requested.clear()

    def request_stop(self, state: State) -> None:
        """Make `execute_batch` return soon, with the run in `state`."""
        self._state_after_stop = state
        self._stop_requested.set()

    def execute_batch(self) -> None:
        changes: dict[str, Any]
        try:
            self._raise_if_stopped()
            self.force_fields(state="running", processed_count=0)
            changes = {"state": "done", "fingerprint": self._process_inputs()}
        except _BatchInterrupt:
            changes = {"state": self._state_after_stop}
        except Exception as error:
            _logger.debug("run failed", exc_info=True)
            changes = {"state": "failed", "message": self.redact_text(format_error(error))}
        self.input_progress = 0
        self.change_count += 1
        self.force_fields(**changes)

    def _process_inputs(self) -> str:
        """Run the batch to its end, and return the fingerprint of its results."""
        if not self.file_count:
            raise FovealError("the run has no file that this task reads")
        options = self._build_options(self.stored.settings)
        model_path = self.catalog.resolve_path(self.task, self.stored.settings)
        model = self.catalog.load_model(self.task, model_path)
        is_preset = model_path in self.task.models.list_presets().values()
        fingerprint = self._compute_fingerprint(model)
        overwrite = self.stored.fingerprint not in (None, fingerprint)
        self.save_fields(fingerprint=_MIXED_FINGERPRINT if overwrite else fingerprint)
        self.output_directory.mkdir(parents=True, exist_ok=True)

        def set_progress(fraction: float) -> None:
            self.input_progress = fraction

        with (
            self._shared_directory.open_directory(create=True) as directory,
            Batch(
                self.task,
                replace(model, engine=_InterruptibleEngine(model.engine, self._raise_if_stopped)),
                options,
                [self.input_directory],
                directory,
                overwrite=overwrite,
                on_progress=set_progress,
                model_path=None if is_preset else model_path,
            ) as batch,
        ):
            if not len(batch):
                raise FovealError("the run has no file that this task reads")
            self.force_fields(input_count=len(batch))
            for processed_count, _ in enumerate(batch, 1):
                with self.lock:
                    self.stored.processed_count = processed_count
                self.input_progress = 0
                self.change_count += 1
                if processed_count < len(batch):
                    self._raise_if_stopped()
        return fingerprint

    def _compute_fingerprint(self, model: Model) -> str:
        settings = {key: value for key, value in self.stored.settings.items() if value is not None}
        digest = hashlib.sha256(json.dumps([settings, model.identity], sort_keys=True).encode())
        for option, path in self.list_attachments().items():
            digest.update(f"{option}/{path.name}".encode())
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return digest.hexdigest()

    def _raise_if_stopped(self) -> None:
        if self._stop_requested.is_set():
            raise _BatchInterrupt
