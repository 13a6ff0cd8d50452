"""The manifest of an output directory: its results, corrections and the provenance of its files."""

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from foveal.batch import schema
from foveal.batch.database import Database
from foveal.batch.fingerprint import FileFingerprint
from foveal.batch.query import ResultPage, ResultQuery
from foveal.batch.record import InputRoot, OutputFile, Record, Severity, StoredResult
from foveal.io.atomic import commit_file, get_temporary_path
from foveal.task_api.job import ResultContext

_PAGE_SIZE = 256  # rows
_SCALAR_COLUMNS = """id, source, task, revision, is_reviewed, is_missing, source_fingerprint,
    root, root_identity, context, output_names, model_path, record, NULL AS list_fields"""


class OutputManifest:
    """Locks `directory` until it is closed. If `directory` is None, nothing is persisted."""

    def __init__(self, directory: Path | None, on_wait: Callable[[], None] = lambda: None) -> None:
        self._database = Database(directory, on_wait)
        self._execute = self._database.execute
        self._encode_path = self._database.encode_path
        self._decode_path = self._database.decode_path
        self.directory = self._database.directory
        self.is_persistent = directory is not None

    def close(self) -> None:
        self._database.close()

    def transaction(self) -> AbstractContextManager[None]:
        return self._database.transaction()

    def resolve_path(self, path: Path) -> Path:
        """Return `path` as stored results spell it."""
        return self._decode_path(self._encode_path(path))

    def get_relative_name(self, path: Path) -> str:
        return os.fsdecode(self._encode_path(path))

    # Files

    def get_unmodified_file(self, path: Path) -> OutputFile | None:
        """Return None if Foveal did not write `path`, or if it has been modified since."""
        rows = self._execute("SELECT * FROM files WHERE name = ?", self._encode_path(path))
        if not (rows and (file := self._decode_file(rows[0])) and file.fingerprint):
            return None
        if file.fingerprint.matches_file(path):
            return file
        if file.fingerprint.matches_file(get_temporary_path(path)):
            commit_file(path)  # The process was killed between `put_file` and the rename.
            return file
        return None

    def list_colliding_files(
        self, path: Path, task_name: str | None = None, source: Path | None = None
    ) -> list[OutputFile]:
        """Return the entries that equal `path` ignoring case, except the outputs of `source`."""
        rows = self._execute(
            "SELECT * FROM files WHERE collision_key = ? AND ((task, source) = (?, ?)) IS NOT TRUE",
            schema.get_collision_key(self._encode_path(path)),
            task_name,
            source and self._encode_path(source),
        )
        return [self._decode_file(row) for row in rows]

    def list_output_paths(self, task_name: str, source: Path) -> list[Path]:
        """Return the names that are reserved for `source`."""
        rows = self._execute(
            "SELECT name FROM files WHERE source = ? AND task = ? ORDER BY name",
            self._encode_path(source),
            task_name,
        )
        return [self._decode_path(name) for (name,) in rows]

    def list_summary_paths(self) -> list[Path]:
        rows = self._execute(
            "SELECT name FROM files WHERE source IS NULL AND role = ?", schema.SUMMARY_ROLE
        )
        return [self._decode_path(name) for (name,) in rows]

    def list_merged_paths(self) -> list[Path]:
        rows = self._execute("SELECT name FROM files WHERE role = ?", schema.MERGED_INPUT_ROLE)
        return [self._decode_path(name) for (name,) in rows]

    def iter_file_roles(self) -> Iterator[tuple[bytes, bytes | None, str]]:
        """Yield the stored name, source and role of every file."""
        return (tuple(row) for row in self._execute("SELECT name, source, role FROM files"))

    def put_file(self, path: Path, file: OutputFile) -> None:
        """Call this before the file is renamed to `path`, so that no output lacks provenance.

        If the name passes from another input, that input's result is deleted.
        """
        name = self._encode_path(path)
        source = file.source and self._encode_path(file.source)
        with self.transaction():
            for previous_owner in self._execute(
                "SELECT source, task FROM files WHERE name = ? AND source != ?", name, source
            ):
                self._execute("DELETE FROM results WHERE source = ? AND task = ?", *previous_owner)
            self._execute(
                "INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)",
                name,
                schema.get_collision_key(name),
                file.role,
                file.task_name,
                source,
                schema.encode_provenance(file),
            )

    def delete_file(self, path: Path) -> None:
        self._execute("DELETE FROM files WHERE name = ?", self._encode_path(path))

    # Results

    def put_result(self, result: StoredResult) -> None:
        """Insert or replace a result. A reused record retains its review."""
        root = result.root
        output_names = {
            name: self.get_relative_name(path) for name, path in result.output_paths.items()
        }
        columns = {
            "source": self._encode_path(result.source),
            "task": result.task_name,
            "is_missing": False,
            "root": root and self._encode_path(root.path),
            "root_identity": root and root.identity,
            "context": None if result.context is None else json.dumps(result.context),
            "output_names": json.dumps(output_names),
            "model_path": result.model_path and self._encode_path(result.model_path),
            **schema.encode_fingerprint_columns(result.fingerprint),
            **schema.encode_record_columns(result.record),
        }
        names = ", ".join(columns)
        new_values = ", ".join(f"excluded.{name}" for name in columns)
        # A resumed run repeats most rows, and the condition avoids writing them again.
        self._execute(
            f"""INSERT INTO results (is_reviewed, {names}) VALUES (?{", ?" * len(columns)})
            ON CONFLICT DO UPDATE SET ({names}) = ({new_values}),
                revision = revision + NOT (? AND record = excluded.record),
                is_reviewed = iif(?, is_reviewed, excluded.is_reviewed)
            WHERE NOT ? OR ({names}) IS NOT ({new_values})""",
            result.is_reviewed,
            *columns.values(),
            *[result.record.reused] * 3,
        )

    def get_result(self, result_id: int) -> StoredResult:
        """Raise KeyError for an unknown `result_id`."""
        rows = self._execute("SELECT * FROM results WHERE id = ? AND NOT is_missing", result_id)
        if not rows:
            raise KeyError(result_id)
        return self._decode_result(rows[0])

    def find_result(self, task_name: str, source: Path) -> StoredResult | None:
        """Return the result for `source` with empty list fields, unless it is marked missing."""
        rows = self._execute(
            f"SELECT {_SCALAR_COLUMNS} FROM results "
            "WHERE source = ? AND task = ? AND NOT is_missing",
            self._encode_path(source),
            task_name,
        )
        return self._decode_result(rows[0]) if rows else None

    def get_context(self, task_name: str, source: Path) -> ResultContext:
        statement = "SELECT context FROM results WHERE source = ? AND task = ? AND NOT is_missing"
        rows = self._execute(statement, self._encode_path(source), task_name)
        context: ResultContext = json.loads(rows[0]["context"] or "{}") if rows else {}
        return context

    def iter_results(
        self, task_name: str | None = None, include_missing: bool = False
    ) -> Iterator[StoredResult]:
        """Yield results in path order, with empty list fields."""
        condition = "task = coalesce(?, task) AND (? OR NOT is_missing)"
        rows = self._iter_rows(_SCALAR_COLUMNS, condition, task_name, include_missing)
        return map(self._decode_result, rows)

    def iter_records(self) -> Iterator[Record]:
        """Yield only the records of `iter_results`, which is several times faster."""
        for row in self._iter_rows("source, task, record", "NOT is_missing"):
            yield schema.decode_record_columns(row["record"], None)

    def iter_previews(
        self, task_name: str, severity: Severity
    ) -> Iterator[tuple[Record, bytes | None]]:
        """Yield the records of one task and severity, each with its thumbnail."""
        columns = """source, task, record, (SELECT jpeg FROM thumbnails
            WHERE (thumbnails.source, thumbnails.task) = (results.source, results.task)) AS jpeg"""
        condition = "task = ? AND severity = ? AND NOT is_missing"
        for row in self._iter_rows(columns, condition, task_name, severity):
            yield schema.decode_record_columns(row["record"], None), row["jpeg"]

    def count_results(self) -> dict[str, dict[Severity, int]]:
        """Return the number of results of each task and severity."""
        counts: dict[str, dict[Severity, int]] = defaultdict(dict)
        for task_name, severity, count in self._execute(
            "SELECT task, severity, count(*) FROM results WHERE NOT is_missing GROUP BY 1, 2"
        ):
            counts[task_name][Severity(severity)] = count
        return dict(counts)

    def has_version_1_results(self, task_name: str) -> bool:
        statement = "SELECT 1 FROM results WHERE task = ? AND context IS NULL AND NOT is_missing"
        return bool(self._execute(f"{statement} LIMIT 1", task_name))

    def query_ids(self, query: ResultQuery) -> list[int]:
        condition, parameters = query.build_condition()
        statement = f"SELECT id FROM results WHERE {condition} ORDER BY {query.build_ordering()}"
        return [result_id for (result_id,) in self._execute(statement, *parameters)]

    def query_results(self, query: ResultQuery) -> ResultPage:
        columns = "*" if query.include_lists else _SCALAR_COLUMNS
        with self.transaction():
            result_ids = self.query_ids(query)
            rows = [
                self._execute(f"SELECT {columns} FROM results WHERE id = ?", result_id)[0]
                for result_id in result_ids[query.offset : query.offset + query.limit]
            ]
        return ResultPage(len(result_ids), [self._decode_result(row) for row in rows])

    def get_max_id(self) -> int:
        return int(self._execute("SELECT coalesce(max(id), 0) FROM results")[0][0])

    def has_newer_copy(self, result: StoredResult, min_id: int) -> bool:
        """Return whether a result from `min_id` onward has the same task and input content."""
        rows = self._execute(
            "SELECT 1 FROM results WHERE source_hash = ? AND task = ? AND id >= ? LIMIT 1",
            result.content_hash,
            result.task_name,
            min_id,
        )
        return bool(rows)

    def delete_result(self, result_id: int) -> None:
        """Remove a row from the tables. Its output files and its correction remain."""
        self._execute("DELETE FROM results WHERE id = ?", result_id)

    def set_missing(self, result_id: int, is_missing: bool) -> None:
        self._execute("UPDATE results SET is_missing = ? WHERE id = ?", is_missing, result_id)

    def set_reviewed(self, result_id: int, is_reviewed: bool) -> None:
        self._execute("UPDATE results SET is_reviewed = ? WHERE id = ?", is_reviewed, result_id)

    def set_fingerprint(self, result_id: int, fingerprint: FileFingerprint) -> None:
        stored = schema.encode_fingerprint_columns(fingerprint)["source_fingerprint"]
        self._execute("UPDATE results SET source_fingerprint = ? WHERE id = ?", stored, result_id)

    # Thumbnails and corrections

    def get_thumbnail(self, task_name: str, source: Path) -> bytes | None:
        statement = "SELECT jpeg FROM thumbnails WHERE source = ? AND task = ?"
        rows = self._execute(statement, self._encode_path(source), task_name)
        return rows[0]["jpeg"] if rows else None

    def put_thumbnail(self, task_name: str, source: Path, jpeg: bytes) -> None:
        statement = "INSERT OR REPLACE INTO thumbnails VALUES (?, ?, ?)"
        self._execute(statement, self._encode_path(source), task_name, jpeg)

    def find_correction(self, task_name: str, source: Path, sha256: str) -> dict[str, Any] | None:
        """Return the correction of this input. That of a moved input passes to its new path."""
        name = self._encode_path(source)
        for owner, correction_json in self._execute(
            "SELECT source, correction FROM corrections WHERE source_hash = ? AND task = ? "
            "ORDER BY source != ?",
            sha256,
            task_name,
            name,
        ):
            correction: dict[str, Any] = json.loads(correction_json)
            if owner == name:
                return correction
            previous = self.find_result(task_name, self._decode_path(owner))
            if not (previous and previous.content_hash == sha256 and previous.source.exists()):
                with self.transaction():
                    self.put_correction(task_name, self._decode_path(owner), sha256, None)
                    self.put_correction(task_name, source, sha256, correction)
                return correction
        return None

    def put_correction(
        self, task_name: str, source: Path, sha256: str, correction: dict[str, Any] | None
    ) -> None:
        key = sha256, task_name, self._encode_path(source)
        if correction is None:
            statement = "DELETE FROM corrections WHERE (source_hash, task, source) = (?, ?, ?)"
            self._execute(statement, *key)
        else:
            statement = "INSERT OR REPLACE INTO corrections VALUES (?, ?, ?, ?)"
            self._execute(statement, *key, json.dumps(correction))

    def _iter_rows(
        self, columns: str, condition: str, *parameters: object
    ) -> Iterator[sqlite3.Row]:
        """Yield rows of `results` in path order, without holding the connection in between."""
        statement = f"""SELECT {columns} FROM results WHERE (source, task) > (?, ?) AND {condition}
            ORDER BY source, task LIMIT {_PAGE_SIZE}"""
        last_key = b"", ""
        while rows := self._execute(statement, *last_key, *parameters):
            yield from rows
            last_key = rows[-1]["source"], rows[-1]["task"]

    def _decode_file(self, row: sqlite3.Row) -> OutputFile:
        return replace(
            schema.decode_provenance(row["role"], row["provenance"]),
            task_name=row["task"],
            source=row["source"] and self._decode_path(row["source"]),
        )

    def _decode_result(self, row: sqlite3.Row) -> StoredResult:
        output_names: dict[str, str] = json.loads(row["output_names"])
        return StoredResult(
            task_name=row["task"],
            source=self._decode_path(row["source"]),
            record=schema.decode_record_columns(row["record"], row["list_fields"]),
            fingerprint=row["source_fingerprint"]
            and schema.decode_fingerprint(json.loads(row["source_fingerprint"])),
            root=row["root"] and InputRoot(self._decode_path(row["root"]), row["root_identity"]),
            context=row["context"] and json.loads(row["context"]),
            output_paths={
                output_type: self._decode_path(os.fsencode(name))
                for output_type, name in output_names.items()
            },
            model_path=row["model_path"] and self._decode_path(row["model_path"]),
            id=row["id"],
            revision=row["revision"],
            is_reviewed=bool(row["is_reviewed"]),
            is_missing=bool(row["is_missing"]),
        )
