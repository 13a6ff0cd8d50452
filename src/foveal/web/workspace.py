"""The private directory in which runs and fine-tuned models persist, and its stored format.

    workspace.sqlite              one JSON document for each run and each model
    runs/ID/inputs/NAME/          the uploaded inputs
    runs/ID/attachments/OPTION/   the uploaded file of an option, such as a table
    runs/ID/outputs/              an ordinary output directory, whose manifest has the corrections
    models/ID/                    a fine-tuned model, with its dataset until training ends
    temporary/                    partial uploads and downloads; emptied at startup

The field names of `StoredRun` and `StoredModel` are the stored keys: do not rename them.
"""

import errno
import os
import shutil
import sqlite3
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any, Literal

from platformdirs import user_data_path
from pydantic import BaseModel

from foveal.errors import FovealError

FORMAT_VERSION = 1
DATABASE_NAME = "workspace.sqlite"
_SCHEMA = f"""
BEGIN;
CREATE TABLE runs (id TEXT PRIMARY KEY, document TEXT NOT NULL);
CREATE TABLE models (id TEXT PRIMARY KEY, document TEXT NOT NULL);
CREATE TABLE renamed_files (run TEXT, path TEXT, name TEXT NOT NULL, PRIMARY KEY (run, path));
CREATE TABLE skipped_files (run TEXT, name TEXT, reason TEXT NOT NULL, PRIMARY KEY (run, name));
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""

type State = Literal["open", "waiting", "running", "done", "cancelled", "failed"]


class StoredRun(BaseModel):
    id: str
    task: str
    name: str
    created: float  # Unix time
    state: State = "open"
    message: str | None = None
    settings: dict[str, Any] = {}
    input_directory_name: str = "files"
    expected_file_count: int | None = None  # as the client announced it
    input_count: int | None = None  # known once the run has started
    processed_count: int = 0
    # A hash of the settings and model of all stored results, or "mixed" during a rerun.
    fingerprint: str | None = None
    has_stale_reports: bool = False
    is_evictable: bool = False  # made by a single request, and never reviewed or renamed
    output_directory: str | None = None  # the absolute path of a command's output directory


class StoredModel(BaseModel):
    id: str
    task: str
    name: str
    created: float
    state: State = "waiting"
    message: str | None = None
    run_ids: list[str]
    initial_settings: dict[str, str | None]  # the `preset` and `model` to start from
    minutes: float
    max_steps: int | None = None
    example_count: int = 0
    scores_before: dict[str, float | None] = {}
    scores_after: dict[str, float | None] = {}
    is_improved: bool | None = None


def get_default_workspace_path() -> Path:
    return user_data_path("foveal", appauthor=False) / "workspace"


def measure_directory_size(directory: Path) -> int:
    """Return the total bytes of the files below `directory`, which may change meanwhile."""
    size = 0
    for parent, _, names in os.walk(directory):
        for name in names:
            with suppress(FileNotFoundError):
                size += os.lstat(f"{parent}/{name}").st_size
    return size


class Workspace:
    """Holds an exclusive lock until `close`. Opening an existing workspace needs no disk space."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.temporary_directory = self.path / "temporary"
        self._lock = Lock()
        database_path = self.path / DATABASE_NAME
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        if not database_path.exists() and any(self.path.glob("[!.]*")):
            raise FovealError(f"{path} is not a workspace, and not empty: use a new directory")
        self.path.chmod(0o700)
        self._database = _open_database(database_path)
        self.temporary_directory.mkdir(exist_ok=True)
        self.clear_temporary_directory()

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def clear_temporary_directory(self) -> None:
        for path in self.temporary_directory.iterdir():
            with suppress(OSError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def get_run_directory(self, run_id: str) -> Path:
        return self.path / "runs" / run_id

    def get_model_directory(self, model_id: str) -> Path:
        return self.path / "models" / model_id

    def load_runs(self) -> list[StoredRun]:
        rows = self._execute("SELECT document FROM runs ORDER BY rowid")
        return [StoredRun.model_validate_json(document) for (document,) in rows]

    def load_models(self) -> list[StoredModel]:
        rows = self._execute("SELECT document FROM models ORDER BY rowid")
        return [StoredModel.model_validate_json(document) for (document,) in rows]

    def save_document(self, stored: StoredRun | StoredModel) -> None:
        table = "runs" if isinstance(stored, StoredRun) else "models"
        self._execute(
            f"INSERT INTO {table} VALUES (?, ?) "
            "ON CONFLICT DO UPDATE SET document = excluded.document",
            stored.id,
            stored.model_dump_json(),
        )

    def delete_run(self, run_id: str) -> None:
        """Delete the files first, which makes room for the transaction on a full disk."""
        with suppress(FileNotFoundError):
            shutil.rmtree(self.get_run_directory(run_id))
        self._execute("DELETE FROM renamed_files WHERE run = ?", run_id)
        self._execute("DELETE FROM skipped_files WHERE run = ?", run_id)
        self._execute("DELETE FROM runs WHERE id = ?", run_id)

    def delete_model(self, model_id: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.get_model_directory(model_id))
        self._execute("DELETE FROM models WHERE id = ?", model_id)

    def load_renamed_files(self, run_id: str) -> dict[str, str]:
        """Return the client's name for each upload that is stored under another path."""
        return dict(self._execute("SELECT path, name FROM renamed_files WHERE run = ?", run_id))

    def save_renamed_file(self, run_id: str, path: str, name: str) -> None:
        self._execute("INSERT OR REPLACE INTO renamed_files VALUES (?, ?, ?)", run_id, path, name)

    def load_skipped_files(self, run_id: str) -> dict[str, str]:
        """Return the reason for each upload that was rejected."""
        return dict(self._execute("SELECT name, reason FROM skipped_files WHERE run = ?", run_id))

    def save_skipped_file(self, run_id: str, name: str, reason: str) -> None:
        self._execute("INSERT OR REPLACE INTO skipped_files VALUES (?, ?, ?)", run_id, name, reason)

    def delete_skipped_file(self, run_id: str, name: str) -> None:
        self._execute("DELETE FROM skipped_files WHERE run = ? AND name = ?", run_id, name)

    def _execute(self, statement: str, *values: object) -> list[Any]:
        with self._lock:
            try:
                return self._database.execute(statement, values).fetchall()
            except sqlite3.OperationalError as error:
                code = errno.ENOSPC if error.sqlite_errorcode == sqlite3.SQLITE_FULL else errno.EIO
                raise OSError(code, f"cannot write to the workspace: {error}") from error


def _open_database(path: Path) -> sqlite3.Connection:
    try:
        database = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
    except sqlite3.Error as error:
        raise FovealError(f"cannot open {path}: {error}") from error
    try:
        # The lock is held until the connection closes, and ends with a killed process.
        database.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA secure_delete = ON; BEGIN EXCLUSIVE; COMMIT;"
        )
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if not version:
            database.executescript(_SCHEMA)
    except sqlite3.Error as error:
        database.close()
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise FovealError(
                f"another foveal serve is using {path.parent}: stop it, or pass --workspace"
            ) from error
        raise FovealError(f"cannot open {path}: {error}") from error
    if version > FORMAT_VERSION:
        database.close()
        raise FovealError(f"{path.parent} was written by a newer Foveal (format {version})")
    return database
