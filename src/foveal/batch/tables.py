"""Writing the files that summarize an output directory: results.csv and a task's own tables."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from foveal.batch.fingerprint import FileFingerprint
from foveal.batch.manifest import OutputManifest
from foveal.batch.record import OutputFile, Record
from foveal.batch.schema import SUMMARY_ROLE, VERSION_1_TABLE_ROLE
from foveal.io.atomic import atomic_write
from foveal.io.files import iter_numbered_names
from foveal.io.tables import write_table
from foveal.task_api.job import Summary, TableRows

_LEADING_COLUMNS = ("input", "status", "message", "warnings")
_EXTRA_COLUMN_PREFIX = "table_"  # for an extra column whose name results.csv already uses


def write_results_table(manifest: OutputManifest, summaries: Mapping[str, Summary]) -> Path:
    """Write results.csv in two passes over the manifest, so that memory stays bounded."""
    columns = dict.fromkeys(_LEADING_COLUMNS)
    for record in manifest.iter_records():
        columns |= dict.fromkeys(_build_row(record))
    extra_names = dict.fromkeys(
        name
        for summary in summaries.values()
        for extra_cells in summary.extra_columns.values()
        for name in extra_cells
    )
    extra_headings = {}
    for name in extra_names:
        heading = name
        while heading in columns:
            heading = _EXTRA_COLUMN_PREFIX + heading
        columns[heading] = None
        extra_headings[name] = heading

    def iter_rows() -> Iterator[dict[str, Any]]:
        if not extra_headings:
            yield from map(_build_row, manifest.iter_records())
            return
        for result in manifest.iter_results():
            summary = summaries.get(result.task_name, Summary())
            cells = summary.extra_columns.get(result.source, {})
            yield _build_row(result.record) | {extra_headings[name]: cells[name] for name in cells}

    # A batch in another thread may add a column between the two passes.
    rows = ({name: row.get(name) for name in columns} for row in iter_rows())
    return write_summary_file(
        manifest, "results.csv", lambda path: write_table(path, columns, rows)
    )


def write_task_table(manifest: OutputManifest, task_name: str, stem: str, rows: TableRows) -> Path:
    columns = dict.fromkeys(name for row in rows for name in row)
    return write_summary_file(
        manifest,
        f"{stem}.csv",
        lambda path: write_table(path, columns, rows),
        replace_version_1_table=not manifest.has_version_1_results(task_name),
    )


def write_summary_file(
    manifest: OutputManifest,
    name: str,
    write_file: Callable[[Path], None],
    replace_version_1_table: bool = False,
) -> Path:
    """Write to `name`, or to the next numbered name if the user wrote or edited that file."""
    roles = {SUMMARY_ROLE, VERSION_1_TABLE_ROLE} if replace_version_1_table else {SUMMARY_ROLE}

    def is_replaceable(path: Path) -> bool:
        if not path.exists():
            return not any(owner.source for owner in manifest.list_colliding_files(path))
        file = manifest.get_unmodified_file(path)
        return file is not None and file.role in roles

    names = iter_numbered_names(Path(name).stem, Path(name).suffix)
    path = next(filter(is_replaceable, map(manifest.directory.joinpath, names)))
    with atomic_write(path) as temporary_path:
        write_file(temporary_path)
        path.unlink(missing_ok=True)  # after a kill, it would be mistaken for an edited file
        fingerprint = FileFingerprint.from_path(temporary_path)
        manifest.put_file(path, OutputFile(SUMMARY_ROLE, fingerprint=fingerprint))
    return path


def remove_stale_summaries(manifest: OutputManifest, current_paths: Iterable[Path]) -> None:
    """Delete the summary files of earlier runs, except those that the user has edited."""
    retained_paths = set(map(manifest.resolve_path, current_paths))
    for path in manifest.list_summary_paths():
        if path not in retained_paths and manifest.get_unmodified_file(path):
            path.unlink()
            manifest.delete_file(path)


def _build_row(record: Record) -> dict[str, Any]:
    return {
        "input": record.input,
        "status": record.status,
        "message": record.message,
        "warnings": "; ".join(record.warnings),
        **{
            name: json.dumps(value) if isinstance(value, dict) else value
            for name, value in record.fields.items()
            if not isinstance(value, list)
        },
        **record.outputs,
        **record.options,
        "model": record.model["name"],
        "model_hash": record.model["hash"],
        **({"corrected": True} if record.corrected else {}),
    }
