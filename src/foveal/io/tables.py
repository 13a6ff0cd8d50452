"""CSV tables: read as spreadsheets save them, and written so that they are safe to open in one."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from foveal.errors import InputError
from foveal.io.files import iter_numbered_names

MAX_TABLE_BYTES = 200_000_000
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_DELIMITERS = ",;\t|"
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?", re.I)
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
_MAX_HEADER_ROW = 50

type Row = tuple[int, dict[str, str]]  # the line number, and the cells by column name
type ColumnPatterns = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Table:
    """The requested columns of a CSV file, and the cells of all its other columns."""

    headings: dict[str, str]  # by column name, as `normalize_heading` returns them
    rows: list[Row]
    extra_headings: tuple[str, ...] = ()  # of the other columns, as written
    extra_cells: dict[int, dict[str, str]] = field(default_factory=dict)  # by line, then heading


def read_table(path: Path, columns: ColumnPatterns) -> Table | None:
    """Read the columns whose headings match the patterns, skipping title rows and empty rows.

    A column's later patterns apply only if its earlier ones match nothing. The header is the first
    row that has the first column and one other. Without a header, rows of a name and a number are
    read as the first two columns, and any other table gives None.
    """
    text = read_text(path)
    for delimiter in _DELIMITERS:
        rows = _parse_rows(text, delimiter)
        for _, header in islice(rows, _MAX_HEADER_ROW):
            if indexes := _match_columns(header, columns):
                return _build_table(header, indexes, rows)
    for delimiter in _DELIMITERS:
        pairs = list(_parse_rows(text, delimiter))
        if pairs and all(len(cells) == 2 and _NUMBER.fullmatch(cells[1]) for _, cells in pairs):
            body = [(line, dict(zip(columns, cells, strict=False))) for line, cells in pairs]
            return Table(dict.fromkeys(body[0][1], ""), body)
    return None


def read_rows(path: Path, cell_pattern: str) -> list[tuple[int, list[str]]]:
    """Return the line numbers and cells of a headerless table, if a cell matches the pattern."""
    text = read_text(path)
    if not re.search(cell_pattern, text, re.I):
        return []
    for delimiter in _DELIMITERS:
        rows = list(_parse_rows(text, delimiter))
        if any(re.fullmatch(cell_pattern, cell, re.I) for _, cells in rows for cell in cells[1:]):
            return rows
    return []


def parse_number(text: str) -> float:
    """Parse a number with a decimal point or a decimal comma, or raise ValueError."""
    if not _NUMBER.fullmatch(text.strip()):
        raise ValueError(text)
    return float(text.replace(",", "."))


def normalize_heading(heading: str) -> str:
    """Return the heading as lowercase words that are separated by single spaces."""
    return " ".join(re.findall(r"[^\W_]+", heading.casefold()))


def write_table(path: Path, columns: Iterable[str], rows: Iterable[Mapping[str, object]]) -> None:
    # Without the byte order mark, Excel decodes non-ASCII text incorrectly.
    with path.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file:
        names = list(columns)
        writer = csv.DictWriter(file, names)
        for row in chain([dict(zip(names, names, strict=True))], rows):  # headings may be a user's
            writer.writerow({name: _escape_formula(value) for name, value in row.items()})


def read_text(path: Path) -> str:
    from charset_normalizer import from_path

    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"the table exceeds the limit of {MAX_TABLE_BYTES // 10**6} MB")
    # A short UTF-8 table often scores better in another encoding, so valid UTF-8 takes priority.
    matches = from_path(path, cp_isolation=_ENCODINGS, threshold=1)
    return str(min(matches, key=lambda m: "utf_8" not in m.could_be_from_charset, default=""))


def _parse_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield reader.line_num, stripped
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} is not valid CSV: {error}") from error


def _match_columns(header: list[str], columns: ColumnPatterns) -> dict[str, int]:
    """Return each column's index, or an empty dict if this row is not the header."""
    headings = [normalize_heading(cell) for cell in header]
    matches = {
        name: indexes
        for name, patterns in columns.items()
        for pattern in reversed(patterns)
        if (indexes := [i for i, text in enumerate(headings) if re.fullmatch(pattern, text)])
    }
    if len(matches) < 2 or next(iter(columns)) not in matches:
        return {}
    for name, indexes in matches.items():
        if len(indexes) > 1:
            candidates = " and ".join(f'"{headings[index]}"' for index in indexes)
            raise InputError(f"the columns {candidates} could each be the {name}: keep one")
    return {name: indexes[0] for name, indexes in matches.items()}


def _build_table(
    header: list[str], indexes: dict[str, int], body: Iterable[tuple[int, list[str]]]
) -> Table:
    extra_indexes: dict[str, int] = {}
    for index, heading in enumerate(header):
        if heading and index not in indexes.values():
            name = next(name for name in iter_numbered_names(heading) if name not in extra_indexes)
            extra_indexes[name] = index
    rows = []
    extra_cells = {}
    for line, cells in body:
        if any(cells[len(header) :]):  # for example, an unquoted decimal comma
            raise InputError(
                f"line {line} has more cells than the header: quote cells that contain commas"
            )
        cells += [""] * (len(header) - len(cells))
        rows.append((line, {name: cells[index] for name, index in indexes.items()}))
        extra_cells[line] = {name: cells[index] for name, index in extra_indexes.items()}
    headings = {name: normalize_heading(header[index]) for name, index in indexes.items()}
    return Table(headings, rows, tuple(extra_indexes), extra_cells)


def _escape_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES) else value
