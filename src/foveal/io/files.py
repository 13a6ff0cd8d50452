"""Directory traversal, and numbered names for paths that are taken."""

import os
from collections.abc import Iterator
from itertools import count, groupby, islice
from pathlib import Path

_SYSTEM_DIRECTORIES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}


def iter_files(directory: Path) -> Iterator[Path]:
    """Yield every file below `directory` in name order, following symlinks except in cycles.

    A directory that cannot be listed is yielded itself, so that reading it reports the cause.
    """
    return (parent / name for parent, names in iter_file_names(directory) for name in names)


def iter_file_names(
    directory: Path, _ancestors: frozenset[Path] = frozenset()
) -> Iterator[tuple[Path, list[str]]]:
    """Yield the files of `iter_files` as consecutive groups of names in one directory."""
    resolved_directory = directory.resolve()
    if resolved_directory in _ancestors:
        return
    subdirectory_names = set()
    names = []
    try:
        with os.scandir(directory) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name in _SYSTEM_DIRECTORIES:
                    continue
                if entry.is_dir():
                    subdirectory_names.add(entry.name)
                if entry.is_dir() or entry.is_file() or entry.is_symlink():
                    names.append(entry.name)
    except OSError:
        yield directory.parent, [directory.name]
        return
    for is_directory, group in groupby(sorted(names), subdirectory_names.__contains__):
        if not is_directory:
            yield directory, list(group)
            continue
        for name in group:
            yield from iter_file_names(directory / name, _ancestors | {resolved_directory})


def iter_numbered_names(stem: str, suffix: str = "") -> Iterator[str]:
    """Yield `stem + suffix`, then the same with -2, -3 and so on appended to `stem`."""
    yield stem + suffix
    for number in count(2):
        yield f"{stem}-{number}{suffix}"


def find_unused_directory(directory: Path) -> Path:
    """Return the first of `directory`, `directory-2` and so on that is missing or empty."""
    if _is_unused(directory):
        return directory
    base = directory if directory.name else directory.resolve() / "foveal"
    numbered_names = islice(iter_numbered_names(base.name), 1, None)
    return next(filter(_is_unused, map(base.with_name, numbered_names)))


def _is_unused(directory: Path) -> bool:
    return not directory.exists() or (directory.is_dir() and not any(directory.iterdir()))
