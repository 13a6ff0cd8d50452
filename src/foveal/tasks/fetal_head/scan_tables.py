"""Tables that give a scan's pixel size, age, labels or manual measurements, by file name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from math import isfinite
from pathlib import Path

from foveal.errors import InputError, prefix_errors
from foveal.io.file_rows import FILE_COLUMN, FileRows
from foveal.io.tables import Table, parse_number, read_table

_MAX_AGE_WEEKS = 45
_MILLIMETERS_PER_UNIT = {r"cm|centi\w+": 10.0, r"[uμ]m|micro\w+": 0.001, r"mm|milli\w+": 1.0}
_UNIT = r"(mm|cm|[uμ]m|\w+met(er|re)s?|microns?)"
_UNIT_SUFFIX = rf"( ?[xy])?( in)?( ?{_UNIT})?(( per)? p(ixel|x))?"
_AGE = r"(known ?)?(e?ga|gest(ation(al)?)? ?age|gestation)"
_AT_SCAN = r"( at (the )?(time of )?(scan|exam\w*|ultrasound|us|visit))?"
_WEEKS = r"(weeks?|wks?|w)"
_DAYS = r"(days?|d)"
_MANUAL = r"(manual|reference|ref|measured|true|gt|sonographer|caliper)"
_SUBJECT = r"(patient|subject|participant) ?(num|number|no|id)?"

_COMMON_COLUMNS = {
    "pixel size": (
        rf"(pixel|px) ?(size|spacing)s?{_UNIT_SUFFIX}|{_UNIT}( per)? ?p(ixel|x)",
        rf"(spacing|resolution|scale){_UNIT_SUFFIX}|size( in)? {_UNIT}(( per)? p(ixel|x))?",
    ),
    "unit": (r"((pixel ?)?(size|spacing) )?units?",),
    "age": (
        rf"{_AGE}{_AT_SCAN}( in)?( ?{_WEEKS}( and| plus)?( ?{_DAYS})?)?{_AT_SCAN}",
        rf"(age )?{_WEEKS}( ?{_DAYS})?",
        r"(?!.*\b(birth|delivery|outcome)\b)(?!(?!.*\bw).*\b(days?|d)\b).*\b(e?ga|gest\w*)\b.*",
    ),
    "days": (
        rf"{_AGE}{_AT_SCAN}( in| plus)? ?{_DAYS}{_AT_SCAN}",
        r"(?!.*\b(birth|delivery|outcome|w\w*)\b)(?=.*\b(days?|d)\b).*\b(e?ga|gest\w*)\b.*",
        rf"(plus |age )?{_DAYS}",
    ),
    "site": (r"cent(er|re)", r"site"),
}
_COLUMNS = (
    FILE_COLUMN
    | _COMMON_COLUMNS
    | {"plane": ("plane",), "brain plane": ("brain plane",), "subject": (_SUBJECT, "group")}
)
_MEASUREMENT_COLUMNS = {
    field_name: (
        rf"{_MANUAL} ({names})( in)?( ?{unit})?|({names})( {unit})? {_MANUAL}( {unit})?",
        rf"({names})( in)?( ?{unit})?",
    )
    for field_name, names, unit in (
        ("hc_mm", "hc|head circumference", _UNIT),
        ("bpd_mm", "(bpd|biparietal diameter)( outer( to)? outer| oo)?", _UNIT),
        ("bpd_outer_inner_mm", "(bpd|biparietal diameter) (outer( to)? inner|oi)", _UNIT),
        ("ofd_mm", "ofd|occipito ?frontal diameter", _UNIT),
        ("aop_deg", "aop|angle of progression", "deg(rees)?"),
    )
}
_REFERENCE_COLUMNS = FILE_COLUMN | _MEASUREMENT_COLUMNS | _COMMON_COLUMNS | {"subject": (_SUBJECT,)}


@dataclass(frozen=True)
class ScanMetadata:
    pixel_size: float | None = None  # mm
    age: float | None = None  # weeks
    plane: str | None = None
    brain_plane: str | None = None
    subject: str | None = None
    site: str | None = None
    measurements: tuple[tuple[str, float], ...] = ()  # by the result's field name
    table_path: Path | None = None


class ScanTable:
    def __init__(self, path: Path, table: Table) -> None:
        self.path = path
        self.headings = table.headings
        self.rows = FileRows(path, table, self._parse_row)

    @property
    def has_ages(self) -> bool:
        """A column named only "days" complements the weeks, and is no age by itself."""
        return "age" in self.headings or not re.fullmatch(
            rf"((plus |age )?{_DAYS})?", self.headings.get("days", "")
        )

    def find_metadata(self, scan_path: Path) -> ScanMetadata:
        return self.rows.find_row(scan_path) or ScanMetadata()

    def _parse_row(self, cells: dict[str, str]) -> ScanMetadata:
        measurements = tuple(
            (name, self._parse_measurement(cells, name))
            for name in _MEASUREMENT_COLUMNS
            if name in cells
        )
        return ScanMetadata(
            self._parse_length(cells, "pixel size") if "pixel size" in cells else None,
            self._parse_age(cells) if self.has_ages else None,
            cells.get("plane"),
            cells.get("brain plane"),
            cells.get("subject"),
            cells.get("site"),
            measurements,
            self.path,
        )

    def _parse_measurement(self, cells: dict[str, str], column: str) -> float:
        if column.endswith("_mm"):
            return self._parse_length(cells, column)
        try:
            return parse_number(re.sub(r"\s*(°|deg(rees)?)$", "", cells[column]))
        except ValueError as error:
            raise InputError(f"an angle must be in degrees, got {cells[column]}") from error

    def _parse_length(self, cells: dict[str, str], column: str) -> float:
        """Return millimeters. A unit column applies to lengths that state no unit themselves."""
        name = "a pixel size" if column == "pixel size" else f'"{self.headings[column]}"'
        unit = self.headings[column]
        unit_cell = _normalize_text(cells.get("unit", ""))
        if unit_cell and not re.fullmatch(f"{_WEEKS}|{_DAYS}", unit_cell):
            factors = [
                _find_unit_factor(_normalize_text(cells[key])) or _find_unit_factor(heading)
                for key, heading in self.headings.items()
                if key in cells and (key == "pixel size" or key.endswith("_mm"))
            ]
            factor = _find_unit_factor(unit_cell)
            if not factor or not {None, factor} & set(factors):
                raise InputError(
                    f'"{self.headings["unit"]}" must be mm, cm or µm, and agree with '
                    f'"{self.headings[column]}", got {cells["unit"]}'
                )
            unit = unit if _find_unit_factor(unit) else unit_cell
        return _parse_millimeters(cells[column], unit, name)

    def _parse_age(self, cells: dict[str, str]) -> float | None:
        if "age" not in cells:
            if "days" not in cells:
                return None
            if (weeks := parse_age(cells["days"], "days")) < 1:
                raise InputError(f'"{self.headings["days"]}" is {cells["days"]}, without weeks')
            return weeks
        heading = self.headings["age"]
        if re.fullmatch(_DAYS, _normalize_text(cells.get("unit", ""))):
            heading += " days"
        weeks = parse_age(cells["age"], heading)
        if "days" not in cells:
            return weeks
        # The days are either the remainder after the completed weeks, or the total.
        if match := re.fullmatch(r"\+?(\d+)([.,]0*)? ?(d[a-z]*)?", _normalize_text(cells["days"])):
            days = int(match[1])
            if days < 7 and (weeks.is_integer() or round(weeks % 1 * 7) == days):
                return int(weeks) + days / 7
            if days >= 7 and abs(days / 7 - weeks) < 1:
                return days / 7
        raise InputError(
            f'"{self.headings["age"]}" is {cells["age"]}, and "{self.headings["days"]}" is '
            f"{cells['days']}: days must be from 0 to 6, or the same age in days"
        )


def open_table(path: Path, is_reference: bool = False) -> ScanTable | None:
    """Return the table, or None without a known header. It is cached until the file changes."""
    status = path.stat()
    return _read_scan_table(path.absolute(), is_reference, (status.st_mtime_ns, status.st_size))


def create_metadata_lookup(files: Iterable[Path]) -> Callable[[Path], ScanMetadata]:
    """Return a lookup in the tables among `files` that are in a scan's directory or above it.

    The nearest table takes precedence.
    """
    tables_by_directory = defaultdict(list)
    for path in files:
        table = open_table(path) if path.suffix.lower() == ".csv" else None
        if table and any(table.headings.values()):
            tables_by_directory[path.parent].append(table)

    def find_metadata(scan_path: Path) -> ScanMetadata:
        tables = [table for parent in scan_path.parents for table in tables_by_directory[parent]]
        merged = ScanMetadata()
        with prefix_errors(scan_path):
            for table in reversed(tables):
                values = vars(table.find_metadata(scan_path))
                merged = replace(merged, **{key: value for key, value in values.items() if value})
        return merged

    return find_metadata


def parse_pixel_size(text: str) -> float:
    """Return millimeters from text such as "0.14" or "140 µm"."""
    return _parse_millimeters(text, "", "a pixel size")


def parse_age(text: str, heading: str = "") -> float:
    """Return weeks from text such as "20.5", "20+3", "20w3d" or "143d".

    `heading` gives the unit of a bare number. If it names weeks and days, "20.3" is 20+3.
    """
    text = _normalize_text(text).replace(" ", "")
    has_days = re.search(r"\bw?d\b|days?", heading)
    has_weeks = re.search(r"\bw|weeks?|wks?", heading)
    is_weeks_and_days = has_days and has_weeks
    separator = r"\+|w[a-z]*[+,]?" + (r"|[.,:/]" if is_weeks_and_days else "")
    try:
        if match := re.fullmatch(rf"(\d+)(?:{separator})([0-6])(?:d[a-z]*|/7)?", text):
            weeks = int(match[1]) + int(match[2]) / 7
        else:
            number, unit = re.split(r"(w[a-z]*|d[a-z]*|)$", text, maxsplit=1)[:2]
            if is_weeks_and_days and not number.isdigit():
                raise InputError(f'"{heading}" must have days from 0 to 6, got {text}')
            is_days = unit.startswith("d") or (has_days and not has_weeks and not unit)
            weeks = parse_number(number) / (7 if is_days else 1)
        if 0 < weeks <= _MAX_AGE_WEEKS:
            return weeks
    except ValueError as error:
        if isinstance(error, InputError):
            raise
    raise InputError(f"an age must be up to {_MAX_AGE_WEEKS} weeks, as 20.5 or 20+3, got {text}")


def _parse_millimeters(text: str, default_unit: str, name: str) -> float:
    pattern = r"(.*?)\s*(mm|cm|[uμ]m)?(\s*/\s*(px|pixel))?"
    match = re.fullmatch(pattern, _normalize_text(text), re.S)
    assert match
    try:
        length = parse_number(match[1]) * (_find_unit_factor(match[2] or default_unit) or 1)
        if isfinite(length) and length > 0:
            return length
    except ValueError:
        pass
    raise InputError(f"{name} must be a number of millimeters above 0, got {text}")


def _find_unit_factor(text: str) -> float | None:
    units = _MILLIMETERS_PER_UNIT.items()
    return next((mm for unit, mm in units if re.search(rf"({unit})(\b|p)", text)), None)


@lru_cache(64)
def _read_scan_table(path: Path, is_reference: bool, _file_version: object) -> ScanTable | None:
    with prefix_errors(path):
        table = read_table(path, _REFERENCE_COLUMNS if is_reference else _COLUMNS)
        return ScanTable(path, table) if table else None


def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
