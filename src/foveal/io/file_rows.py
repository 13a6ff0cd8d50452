"""Matching files to the rows of a user's table."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foveal.errors import InputError, prefix_errors
from foveal.io.tables import Table, normalize_heading

FILE_COLUMN = {
    "file name": (
        r"(file|image|img|scan|picture|photo|field) ?(file)? ?(name|path)?",
        r"name|path|((image|scan) )?id",
    )
}
_DIRECTORY_HEADING = re.compile(
    r"((file|image|img|scan|source|input|parent|relative|full|patient|subject|slide) ?)?"
    r"((?P<sub>sub) ?)?(folder|directory|dir|path) ?(name|path)?"
)
_MISSING_VALUES = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "unknown"}
# A repeated header in concatenated tables, or a summary row.
_NON_FILE_ROW = re.compile(r"(file|image)[ _]?name|((grand |sub)?totals?|sum|mean|average):?", re.I)
_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{1,4}$")

type PathParts = tuple[str, ...]


@dataclass(frozen=True)
class _Entry[ValueT]:
    parts: PathParts
    line: int
    value: ValueT
    directory: str  # as written in the directory columns


class FileRows[ValueT: Hashable]:
    """A table's rows, indexed by their file name and any directory column.

    Attributes:
        extra_headings: The headings of the columns that were neither requested nor directories.
    """

    def __init__(self, path: Path, table: Table, parse: Callable[[dict[str, str]], ValueT]) -> None:
        """`parse` receives the requested cells of a row, without the missing values."""
        self.path = path
        self._table = table
        directory_headings = _find_directory_headings(table)
        self.extra_headings = tuple(h for h in table.extra_headings if h not in directory_headings)
        self._entries_by_stem: dict[str, list[_Entry[ValueT]]] = defaultdict(list)
        self._directories: set[str] = set()
        self._root_cache: dict[Path, bool] = {}
        for line, cells in table.rows:
            present = {key: text for key, text in cells.items() if not is_missing_value(text)}
            if "file name" not in present or _NON_FILE_ROW.fullmatch(present["file name"]):
                continue
            with prefix_errors(f"line {line}"):
                value = parse(present)
            directory = "/".join(
                filter(None, (table.extra_cells[line][h] for h in directory_headings))
            )
            parts = _join_parts(_split_path(directory), _split_path(present["file name"]) or ("",))
            if directory and len(parts) > 1:
                self._directories.add(parts[0])
            self._entries_by_stem[_get_stem(parts[-1])].append(
                _Entry(parts, line, value, directory)
            )

    def check_conflicts(self) -> None:
        """Raise InputError if two rows give different values for one path."""
        for entries in self._entries_by_stem.values():
            first_entries: dict[PathParts, _Entry[ValueT]] = {}
            for entry in entries:
                first = first_entries.setdefault(entry.parts, entry)
                if first.value != entry.value:
                    raise InputError(
                        f"lines {first.line} and {entry.line} disagree on {entry.parts[-1]}"
                    )

    def find_row(self, file: Path) -> ValueT | None:
        """Return the value of the row that matches the longest tail of the file's path.

        Letter case and the file's suffix need not match.
        """
        entry = self._find_entry(file)
        return entry.value if entry else None

    def find_extra_cells(self, file: Path) -> dict[str, str]:
        """Return the cells under `extra_headings` of the file's row; empty without a row."""
        entry = self._find_entry(file)
        if not entry:
            return {}
        return {h: self._table.extra_cells[entry.line][h] for h in self.extra_headings}

    def _find_entry(self, file: Path) -> _Entry[ValueT] | None:
        file = Path(os.path.normpath(file.absolute()))
        parts = _split_path(str(file)) or ("",)
        entries = self._entries_by_stem.get(_get_stem(parts[-1]), [])
        candidates = [
            ((len(entry.parts), entry.parts[-1] == parts[-1]), entry)
            for entry in entries
            if _is_equal_directory(parts[-len(entry.parts) : -1], entry.parts[:-1])
            and (len(entry.parts) > 1 or self._is_root_directory(file.parent))
        ]
        if not candidates and entries and all(map(_has_missing_absolute_directory, entries)):
            raise InputError(
                f"line {entries[0].line} of {self.path} lists this file in {entries[0].directory}, "
                "which does not exist here: use relative paths in the directory column"
            )
        best_score = max((score for score, _ in candidates), default=None)
        best = {entry.value: entry for score, entry in candidates if score == best_score}
        if len(best) > 1:
            first, second, *_ = best.values()
            raise InputError(
                f"lines {first.line} and {second.line} of {self.path} disagree on this file"
            )
        return next(iter(best.values()), None)

    def _is_root_directory(self, directory: Path) -> bool:
        """Return whether rows with an empty directory cell describe the files in `directory`."""
        if not self._directories or directory.resolve() == self.path.parent.resolve():
            return True
        if directory not in self._root_cache:
            names = os.listdir(directory) if directory.is_dir() else []  # noqa: PTH208
            self._root_cache[directory] = not self._directories.isdisjoint(map(_fold_case, names))
        return self._root_cache[directory]


def is_missing_value(text: str) -> bool:
    """Return whether a cell is empty, or is a placeholder such as "N/A"."""
    return text.casefold() in _MISSING_VALUES


def _find_directory_headings(table: Table) -> list[str]:
    """Return the headings of the directory column and of the subdirectory column, if present."""
    headings_by_level: dict[bool, str] = {}
    for heading in table.extra_headings:
        if match := _DIRECTORY_HEADING.fullmatch(normalize_heading(heading)):
            first = headings_by_level.setdefault(bool(match["sub"]), heading)
            if first != heading:
                raise InputError(
                    f'the columns "{first}" and "{heading}" could each be the directory: keep one'
                )
    return [headings_by_level[level] for level in sorted(headings_by_level)]


def _has_missing_absolute_directory(entry: _Entry[Any]) -> bool:
    """Return whether the row was written for another machine, or before the files were moved."""
    return (
        bool(re.match(r"[\\/]|[A-Za-z]:", entry.directory)) and not Path(entry.directory).exists()
    )


def _fold_case(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _split_path(path: str) -> PathParts:
    parts = re.split(r"[\\/]+", _fold_case(path))
    return tuple(part for part in parts if part not in ("", ".", ".."))


def _join_parts(directory: PathParts, file: PathParts) -> PathParts:
    """Join the two cells, either of which may already contain the other."""
    if (
        directory
        and _SUFFIX.search(directory[-1])
        and _get_stem(directory[-1]) == _get_stem(file[-1])
    ):
        directory = directory[:-1]
    parents = file[:-1]
    if parents and directory[-len(parents) :] == parents:
        return (*directory, file[-1])
    return file if parents[-len(directory) :] == directory else (*directory, *file)


def _is_equal_directory(first: PathParts, second: PathParts) -> bool:
    return list(map(_strip_zeros, first)) == list(map(_strip_zeros, second))


def _get_stem(name: str) -> str:
    return _strip_zeros(_SUFFIX.sub("", name))


def _strip_zeros(name: str) -> str:
    return name.lstrip("0") if name.isdigit() else name  # spreadsheets drop leading zeros
