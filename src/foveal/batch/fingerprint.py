"""Recognizing a file's content without reading it on every run."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class FileFingerprint:
    """Identifies a file by its metadata while it is untouched, and by its hash after a copy."""

    state: tuple[int, ...]  # size, modification time and inode
    sha256: str
    # The files that are read with it, by their path relative to its directory.
    dependencies: Mapping[str, FileFingerprint] = field(default_factory=dict)

    @classmethod
    def from_path(cls, path: Path, dependency_paths: Iterable[Path] = ()) -> FileFingerprint:
        dependencies = {
            _get_relative_name(dependency, path.parent): cls.from_path(dependency)
            for dependency in dependency_paths
        }
        return cls(_get_file_state(path), _hash_file(path), dependencies)

    def matches_file(self, path: Path) -> bool:
        return self.refresh_state(path) is not None

    def refresh_state(self, path: Path) -> FileFingerprint | None:
        """Return this fingerprint with the current metadata, or None if the content differs."""
        try:
            state = _get_file_state(path)
        except FileNotFoundError, NotADirectoryError:
            return None
        if state != self.state and not (
            state[0] == self.state[0] and path.is_file() and _hash_file(path) == self.sha256
        ):
            return None
        dependencies = dict(self.dependencies)
        for name, fingerprint in self.dependencies.items():
            if (dependency := path.parent / name).parent.exists():  # else its drive is unplugged
                if not (refreshed := fingerprint.refresh_state(dependency)):
                    return None
                dependencies[name] = refreshed
        return FileFingerprint(state, self.sha256, dependencies)


def _get_relative_name(path: Path, directory: Path) -> str:
    path = path.parent.resolve() / path.name
    directory = directory.resolve()
    if path.drive == directory.drive:
        path = Path(os.path.relpath(path, directory))
    return path.as_posix()


def _get_file_state(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ino


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
