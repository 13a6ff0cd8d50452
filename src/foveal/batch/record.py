"""The result of one input, as a batch reports it and as the manifest stores it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any

from foveal.batch.fingerprint import FileFingerprint
from foveal.task_api.job import ResultContext, Status


class Severity(IntEnum):
    """The order in which results need attention. The values are stored in the manifest."""

    ERROR = 0
    NO_RESULT = 1
    WARNING = 2
    OK = 3


@dataclass(frozen=True)
class Record:
    input: str  # the path as the user typed it
    status: Status
    model: dict[str, str]  # its name and hash
    options: dict[str, Any]
    fields: dict[str, Any]  # task-specific
    message: str | None = None
    warnings: list[str] = field(default_factory=list)
    outputs: dict[str, str] = field(default_factory=dict)  # by output type
    relative_outputs: dict[str, str] = field(default_factory=dict)  # to the output directory
    reused: bool = False  # an earlier run wrote the outputs, and they are still current
    corrected: bool = False  # a user's correction replaced the model's result

    @property
    def severity(self) -> Severity:
        if self.status == "ok":
            return Severity.WARNING if self.warnings else Severity.OK
        return Severity.ERROR if self.status == "error" else Severity.NO_RESULT

    def to_json(self) -> dict[str, Any]:
        """Return the documented record that `--json` prints."""
        return {
            "input": self.input,
            "status": self.status,
            "model": self.model,
            "options": self.options,
            "message": self.message,
            "warnings": self.warnings,
            "outputs": self.outputs,
            "reused": self.reused,
            "corrected": self.corrected,
            **self.fields,
        }


@dataclass(frozen=True)
class InputRoot:
    """The directory argument, mount point or link target under which an input was found."""

    path: Path
    identity: str | None  # device and inode; None if a version 1 manifest did not store it

    @classmethod
    def from_path(cls, path: Path) -> InputRoot | None:
        """Return None if the directory does not exist."""
        try:
            status = path.stat()
        except OSError:
            return None
        return cls(path, f"{status.st_dev}:{status.st_ino}")

    def is_on_same_device(self, other: InputRoot) -> bool:
        if self.identity is None or other.identity is None:
            return True
        return self.identity.partition(":")[0] == other.identity.partition(":")[0]


@dataclass(frozen=True)
class StoredResult:
    """A row of the manifest. Its paths are absolute."""

    task_name: str
    source: Path
    record: Record
    fingerprint: FileFingerprint | None = None  # of the input; None after an error
    root: InputRoot | None = None
    context: ResultContext | None = None  # None if a version 1 manifest did not store it
    output_paths: Mapping[str, Path] = field(default_factory=dict)  # reserved, even if unwritten
    model_path: Path | None = None  # None for a preset
    is_reviewed: bool = False
    # The manifest maintains the remaining fields.
    id: int = 0
    revision: int = 0  # incremented whenever the record changes
    is_missing: bool = False  # the input was deleted or moved, so the tables omit it

    @property
    def content_hash(self) -> str | None:
        return self.fingerprint.sha256 if self.fingerprint else None

    @property
    def outputs(self) -> dict[str, Path]:
        """Return the output files that were written, by output type."""
        return {name: self.output_paths[name] for name in self.record.relative_outputs}


@dataclass(frozen=True)
class OutputFile:
    """The provenance of a file in an output directory."""

    role: str  # an output type, or one of the roles in `schema`
    task_name: str | None = None
    source: Path | None = None  # None for a table or a report
    fingerprint: FileFingerprint | None = None  # None if the name is only reserved
    source_fingerprint: FileFingerprint | None = None
    record: Record | None = None
