"""Filtering, sorting and paging the results of an output directory."""

import json
from dataclasses import dataclass
from typing import Any

from foveal.batch.record import Severity, StoredResult
from foveal.batch.schema import decode_record
from foveal.errors import UsageError
from foveal.task_api.job import Status

_STATUS_SEVERITIES = {
    "error": [Severity.ERROR],
    "no_result": [Severity.NO_RESULT],
    "ok": [Severity.WARNING, Severity.OK],
}
_SORT_COLUMNS = {"id": "id", "input": "source", "status": "severity", "reviewed": "is_reviewed"}


@dataclass(frozen=True, kw_only=True)
class ResultQuery:
    """A filter is ignored if it is None."""

    task_name: str | None = None
    status: Status | None = None
    has_warnings: bool | None = None
    is_reviewed: bool | None = None
    is_corrected: bool | None = None
    text: str = ""  # searched in the input's name, the message and the warnings, ignoring case
    max_confidence: float | None = None
    # "id", "input", "status", "reviewed", or a scalar field of the task. Nulls always come last.
    sort_by: str = "id"
    descending: bool = False
    offset: int = 0
    limit: int = 100
    include_lists: bool = False  # otherwise list-valued fields, such as cells, are empty

    def __post_init__(self) -> None:
        if not (self.sort_by.isidentifier() and self.sort_by.isascii()):
            raise UsageError(f"sort_by must be the name of a field, got {self.sort_by!r}")
        if self.offset < 0 or self.limit < 0:
            raise UsageError(
                f"offset and limit must not be negative, got {self.offset} and {self.limit}"
            )

    def build_condition(self) -> tuple[str, list[Any]]:
        """Return the SQL condition on `results`, and its parameters."""
        filters = {
            "task = ?": self.task_name,
            "(json_array_length(record, '$.warnings') > 0) = ?": self.has_warnings,
            "is_reviewed = ?": self.is_reviewed,
            "json_extract(record, '$.corrected') = ?": self.is_corrected,
            "json_extract(record, '$.fields.confidence') <= ?": self.max_confidence,
            "record_contains(record, ?)": self.text.casefold() or None,
        }
        active_filters = {sql: value for sql, value in filters.items() if value is not None}
        conditions = ["NOT is_missing", *active_filters]
        if self.status:
            severities = ", ".join(map(str, _STATUS_SEVERITIES[self.status]))
            conditions.append(f"severity IN ({severities})")
        return " AND ".join(conditions), list(active_filters.values())

    def build_ordering(self) -> str:
        key = _SORT_COLUMNS.get(self.sort_by, f"json_extract(record, '$.fields.{self.sort_by}')")
        return f"{key} {'DESC' if self.descending else 'ASC'} NULLS LAST, id"


@dataclass(frozen=True)
class ResultPage:
    total: int  # the number of matches on all pages
    results: list[StoredResult]


def record_contains(record_json: str, text: str) -> bool:
    """Implement the SQL function of that name. SQLite's own LIKE folds only ASCII letters."""
    record = decode_record(json.loads(record_json))
    return text in "\n".join([record.input, record.message or "", *record.warnings]).casefold()
