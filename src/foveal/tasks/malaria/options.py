"""The options of `foveal malaria`."""

import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING

from foveal.errors import InputError, UsageError, prefix_errors
from foveal.task_api.options import WebParameter, define_option

if TYPE_CHECKING:
    from foveal.io.file_rows import FileRows

MIN_CELL_DIAMETER = 10  # pixels
DEFAULT_RED_CELLS_PER_UL = 5_000_000
DIRECTORY_RULES = ("folder", "folders", "directory")
NO_POOLING = "none"
_IDENTIFIER_COLUMNS = {
    column: (rf"({synonyms}) ?(name|id|code|num|number|no)?",)
    for column, synonyms in (
        ("slide", "slide|smear"),
        ("sample", "sample|specimen"),
        ("patient", "patient|subject|participant|donor|case"),
    )
}


def _check_slide_pattern(pattern: str) -> str:
    if pattern.count("{slide}") != 1:
        raise UsageError(f"slide_pattern must contain {{slide}} once, got {pattern}")
    return pattern


@dataclass(frozen=True)
class MalariaOptions:
    cell_diameter: float | None = define_option(
        None,
        "Cell diameter, pixels",
        "Red cell diameter; estimated if omitted.",
        metavar="PX",
        limits=(MIN_CELL_DIAMETER, None),
    )
    slides: str | None = define_option(
        None,
        "Each directory is one slide",
        "Which fields to pool: those of each directory, those that match a name pattern such as "
        "'{slide}_*', or those that a CSV table of files and slides assigns.",
        metavar="folder|PATTERN|TABLE",
        file_suffixes=(".csv", ".tsv", ".txt"),
        web=(
            WebParameter(
                bool,
                "Adds up its fields. Files chosen one by one count as one directory.",
                name="pool",
                convert=lambda pool: "folder" if pool else None,
            ),
            WebParameter(
                str,
                "Pools the fields whose names match, such as {slide}_*.",
                name="slide_pattern",
                title="Slide name pattern",
                convert=_check_slide_pattern,
            ),
        ),
    )
    red_cells_per_ul: float | None = define_option(
        None,
        "Red cells per µL",
        "The blood's red cell count, for parasites per µL; 5,000,000 if omitted.",
        metavar="COUNT",
        limits=(1e5, 2e7),
    )

    def __post_init__(self) -> None:
        if self.cell_diameter is not None and not MIN_CELL_DIAMETER <= self.cell_diameter < inf:
            raise UsageError(
                f"cell_diameter must be at least {MIN_CELL_DIAMETER} pixels, "
                f"got {self.cell_diameter:g}"
            )
        if self.red_cells_per_ul is not None and not 1e5 <= self.red_cells_per_ul <= 2e7:
            raise UsageError(
                f"red_cells_per_ul must be a count such as 4500000, got {self.red_cells_per_ul:g}"
            )
        if self.slides is None or self.slides.lower() in (*DIRECTORY_RULES, NO_POOLING):
            return
        if is_slide_table(self.slides):
            read_slide_table(Path(self.slides))  # An error is reported before any input is read.
        elif self.slides.count("{slide}") != 1:
            raise UsageError(
                "slides must be folder, none, a pattern with one {slide}, or an existing table, "
                f"got {self.slides}"
            )


def is_slide_table(slides: str) -> bool:
    """A pattern is never opened as a file, since a web client may have sent it."""
    is_rule = "{slide}" in slides or slides.lower() in (*DIRECTORY_RULES, NO_POOLING)
    return not is_rule and Path(slides).is_file()


def read_slide_table(path: Path) -> FileRows[tuple[str, ...]]:
    """Return each file's patient, sample and slide, as far as the table has those columns."""
    status = path.stat()
    return _read_slide_table(path.absolute(), (status.st_mtime_ns, status.st_size))


def normalize_name(name: str) -> str:
    """Return a key that is equal for names that differ only in letter case or spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


@lru_cache(1)
def _read_slide_table(path: Path, _file_version: object) -> FileRows[tuple[str, ...]]:
    from foveal.io.file_rows import FILE_COLUMN, FileRows
    from foveal.io.tables import read_table

    first_names: dict[str, str] = {}
    columns_by_slide: dict[str, list[str]] = {}

    def parse_row(cells: dict[str, str]) -> tuple[str, ...]:
        columns = [column for column in reversed(_IDENTIFIER_COLUMNS) if column in cells]
        names = [first_names.setdefault(normalize_name(cells[c]), cells[c]) for c in columns]
        if "slide" in cells and columns_by_slide.setdefault(names[-1], columns) != columns:
            raise InputError(f'only some rows of slide "{names[-1]}" name its patient or sample')
        return tuple(names)

    try:
        with prefix_errors(path):
            if not (table := read_table(path, FILE_COLUMN | _IDENTIFIER_COLUMNS)):
                raise InputError('the table must be CSV with a header row such as "filename,slide"')
            rows = FileRows(path, table, parse_row)
            rows.check_conflicts()
    except InputError as error:
        raise UsageError(str(error)) from error
    return rows
