"""The stored format of `.foveal.sqlite`, and its migration from version 1.

Every stored table, column and JSON key is spelled out here, so that renaming a field in the code
cannot change the format. Paths are relative to the output directory, so that inputs and outputs
can be moved together, and are stored as bytes, since a file name need not be valid Unicode.
"""

import json
import os
import posixpath
import sqlite3
import unicodedata
from collections import defaultdict
from dataclasses import replace
from typing import Any

from foveal.batch.fingerprint import FileFingerprint
from foveal.batch.record import OutputFile, Record

MANIFEST_NAME = ".foveal.sqlite"
FORMAT_VERSION = 2

# The roles of files that are not the output of one input.
SUMMARY_ROLE = "@summary"  # a table, a figure or the report
MERGED_INPUT_ROLE = "@merged"
# Version 1 did not store the options behind a task's table, so it cannot be derived again.
VERSION_1_TABLE_ROLE = "@version-1-table"

_SCHEMA = (
    """CREATE TABLE files (
        name BLOB PRIMARY KEY,
        collision_key BLOB NOT NULL,
        role TEXT NOT NULL,
        task TEXT,
        source BLOB,
        provenance TEXT NOT NULL
    )""",
    "CREATE INDEX files_by_collision_key ON files (collision_key)",
    "CREATE INDEX files_by_source ON files (source)",
    # `list_fields` is large, and comes last so that queries need not read it.
    """CREATE TABLE results (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        source BLOB NOT NULL,
        task TEXT NOT NULL,
        revision INTEGER NOT NULL DEFAULT 0,
        is_reviewed INTEGER NOT NULL DEFAULT 0,
        is_missing INTEGER NOT NULL DEFAULT 0,
        severity INTEGER NOT NULL,
        source_hash TEXT,
        source_fingerprint TEXT,
        root BLOB,
        root_identity TEXT,
        context TEXT,
        output_names TEXT NOT NULL,
        model_path BLOB,
        record TEXT NOT NULL,
        list_fields TEXT NOT NULL,
        UNIQUE (source, task)
    )""",
    "CREATE INDEX results_by_hash ON results (source_hash)",
    """CREATE TABLE IF NOT EXISTS thumbnails (
        source BLOB, task TEXT, jpeg BLOB NOT NULL, PRIMARY KEY (source, task)
    )""",
    """CREATE TABLE corrections (
        source_hash TEXT, task TEXT, source BLOB, correction TEXT NOT NULL,
        PRIMARY KEY (source_hash, task, source)
    )""",
)


def upgrade_schema(connection: sqlite3.Connection, version: int) -> None:
    """Create the current schema, migrating any rows. The caller holds a transaction."""
    if version == 1:
        connection.execute("ALTER TABLE files RENAME TO files_1")
        connection.execute("ALTER TABLE results RENAME TO results_1")
    for statement in _SCHEMA:
        connection.execute(statement)
    if version == 1:
        _migrate_version_1(connection)
        connection.execute("DROP TABLE files_1")
        connection.execute("DROP TABLE results_1")
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def normalize_name(name: str) -> str:
    """Return a key that is equal for names that Windows or macOS treats as one file."""
    return unicodedata.normalize("NFC", name).casefold()


def get_collision_key(name: bytes) -> bytes:
    return os.fsencode(normalize_name(os.fsdecode(name)))


def encode_record(record: Record) -> dict[str, Any]:
    return {
        "input": record.input,
        "status": record.status,
        "model": record.model,
        "options": record.options,
        "fields": record.fields,
        "message": record.message,
        "warnings": record.warnings,
        "outputs": record.outputs,
        "places": record.relative_outputs,
        "corrected": record.corrected,
    }


def decode_record(stored: dict[str, Any]) -> Record:
    return Record(
        input=stored["input"],
        status=stored["status"],
        model=stored["model"],
        options=stored["options"],
        fields=stored["fields"],
        message=stored["message"],
        warnings=stored["warnings"],
        outputs=stored["outputs"],
        relative_outputs=stored["places"],
        corrected=stored.get("corrected", False),
    )


def encode_record_columns(record: Record) -> dict[str, Any]:
    """Return the columns of `results` that derive from the record."""
    list_fields = {name: value for name, value in record.fields.items() if isinstance(value, list)}
    scalar_record = replace(record, fields=record.fields | {name: [] for name in list_fields})
    return {
        "severity": record.severity.value,
        "record": json.dumps(encode_record(scalar_record)),
        "list_fields": json.dumps(list_fields),
    }


def decode_record_columns(record_json: str, list_fields_json: str | None) -> Record:
    stored = json.loads(record_json)
    if list_fields_json:
        stored["fields"] |= json.loads(list_fields_json)
    return decode_record(stored)


def encode_fingerprint_columns(fingerprint: FileFingerprint | None) -> dict[str, Any]:
    return {
        "source_hash": fingerprint and fingerprint.sha256,
        "source_fingerprint": fingerprint and json.dumps(_encode_fingerprint(fingerprint)),
    }


def encode_provenance(file: OutputFile) -> str:
    return json.dumps(
        {
            "stamp": file.fingerprint and _encode_fingerprint(file.fingerprint),
            "source_stamp": file.source_fingerprint
            and _encode_fingerprint(file.source_fingerprint),
            "record": file.record and encode_record(file.record),
        }
    )


def decode_provenance(role: str, provenance_json: str) -> OutputFile:
    stored = json.loads(provenance_json)
    return OutputFile(
        role,
        fingerprint=stored["stamp"] and decode_fingerprint(stored["stamp"]),
        source_fingerprint=stored["source_stamp"] and decode_fingerprint(stored["source_stamp"]),
        record=stored["record"] and decode_record(stored["record"]),
    )


def get_version_1_role(name: bytes, source: bytes | None, provenance_json: str) -> str:
    if source is None:
        return SUMMARY_ROLE if name.startswith((b"results", b"report")) else VERSION_1_TABLE_ROLE
    if not (record := json.loads(provenance_json)["record"]):
        return MERGED_INPUT_ROLE
    file_name = posixpath.basename(os.fsdecode(name))
    relative_outputs: dict[str, str] = record["places"]
    return next(
        (role for role, path in relative_outputs.items() if posixpath.basename(path) == file_name),
        "",
    )


def _encode_fingerprint(fingerprint: FileFingerprint) -> dict[str, Any]:
    stored: dict[str, Any] = {"state": fingerprint.state, "sha256": fingerprint.sha256}
    if dependencies := fingerprint.dependencies:
        stored["dependencies"] = {
            name: _encode_fingerprint(dependencies[name]) for name in dependencies
        }
    return stored


def decode_fingerprint(stored: dict[str, Any]) -> FileFingerprint:
    dependencies = {
        name: decode_fingerprint(value) for name, value in stored.get("dependencies", {}).items()
    }
    return FileFingerprint(tuple(stored["state"]), stored["sha256"], dependencies)


def _migrate_version_1(connection: sqlite3.Connection) -> None:
    models_by_source: dict[bytes, dict[str, str]] = defaultdict(dict)
    for source, task, record_json in connection.execute("SELECT * FROM results_1"):
        models_by_source[source][task] = json.loads(record_json)["model"]["hash"]

    for name, source, provenance_json in connection.execute("SELECT * FROM files_1"):
        role = get_version_1_role(name, source, provenance_json)
        record = decode_provenance(role, provenance_json).record
        # Version 1 stored no task with a file, but the model identifies it.
        models = models_by_source.get(source, {}) if record else {}
        tasks = [task for task in models if record and models[task] == record.model["hash"]]
        connection.execute(
            "INSERT INTO files VALUES (?, ?, ?, ?, ?, ?)",
            [name, get_collision_key(name), role, next(iter(tasks), None), source, provenance_json],
        )

    for source, task, record_json in connection.execute("SELECT * FROM results_1 ORDER BY 1, 2"):
        record, fingerprint = _recover_result(connection, source, record_json)
        # The outputs mirror the tree below the input directory, so their depth locates it.
        depth = next(iter(record.relative_outputs.values()), "").count("/")
        columns = {
            "source": source,
            "task": task,
            "root": posixpath.normpath(posixpath.join(source, *[b".."] * (depth + 1))),
            "output_names": json.dumps(record.relative_outputs),
            **encode_fingerprint_columns(fingerprint),
            **encode_record_columns(record),
        }
        connection.execute(
            f"INSERT INTO results ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})",
            list(columns.values()),
        )


def _recover_result(
    connection: sqlite3.Connection, source: bytes, record_json: str
) -> tuple[Record, FileFingerprint | None]:
    """Return a version 1 record and the fingerprint of its input, if an output recorded it."""
    record = decode_record(json.loads(record_json))
    if not record.relative_outputs:
        return record, None
    name = os.fsencode(next(iter(record.relative_outputs.values())))
    row = connection.execute("SELECT source, origin FROM files_1 WHERE name = ?", [name]).fetchone()
    if not row:
        return record, None
    file = decode_provenance("", row[1])
    if file.record and (row[0] != source or file.record.model != record.model):
        # Version 1 let another input or task overwrite these outputs, so the links are wrong.
        warnings = [*record.warnings, "another run replaced the outputs: run this input again"]
        return replace(record, outputs={}, relative_outputs={}, warnings=warnings), None
    return record, file.source_fingerprint
