"""The options that apply to one scan, after any table lookup."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from foveal.errors import InputError, UsageError
from foveal.tasks.fetal_head.scan_tables import ScanTable, open_table, parse_age, parse_pixel_size

type ValueOrTable = float | str | os.PathLike[str] | None


@dataclass(frozen=True)
class ScanOptions:
    """The field names are stored with each result."""

    pixel_size: float | None = None  # mm
    pixel_size_from: str | None = None  # "option", or "table" even if the table lacks this scan
    age: float | None = None  # weeks
    full_frame: bool = False

    @classmethod
    def from_path(
        cls,
        scan_path: Path | None,
        pixel_size: ValueOrTable,
        age: ValueOrTable,
        full_frame: bool = False,
        reference: str | None = None,
    ) -> Self:
        sources = OptionSources.from_values(pixel_size, age, reference)
        size = sources.pixel_size
        weeks = sources.age
        size_source = None if size is None else "option"
        if isinstance(size, ScanTable):
            size = size.find_metadata(_require_path(scan_path)).pixel_size
            size_source = "table"
        if isinstance(weeks, ScanTable):
            weeks = weeks.find_metadata(_require_path(scan_path)).age
        return cls(size, size_source, weeks, full_frame)


@dataclass(frozen=True)
class OptionSources:
    """The options of a run, each parsed to a number or opened as a table."""

    pixel_size: float | ScanTable | None
    age: float | ScanTable | None
    reference: ScanTable | None

    @classmethod
    def from_values(
        cls, pixel_size: ValueOrTable, age: ValueOrTable, reference: str | None
    ) -> Self:
        """An omitted `pixel_size` or `age` comes from another option's table, if that has it."""
        try:
            size = _parse_value_or_table(pixel_size, parse_pixel_size)
            weeks = _parse_value_or_table(age, parse_age)
            reference_table = None if reference is None else _open_existing_table(reference, True)
            if isinstance(size, ScanTable) and "pixel size" not in size.headings:
                raise _create_header_error(size.path, "pixel size (mm)")
            if isinstance(weeks, ScanTable) and not weeks.has_ages:
                raise _create_header_error(weeks.path, "gestational age")
        except InputError as error:
            raise UsageError(str(error)) from error
        tables = [table for table in (size, reference_table) if isinstance(table, ScanTable)]
        if size is None:
            size = next((table for table in tables if "pixel size" in table.headings), None)
        if weeks is None:
            weeks = next((table for table in tables if table.has_ages), None)
        return cls(size, weeks, reference_table)


def _parse_value_or_table(
    value: ValueOrTable, parse_value: Callable[[str], float]
) -> float | ScanTable | None:
    if value is None:
        return None
    path = Path(str(value))
    is_path = (value and path.exists()) or re.search(r"\.[a-z]{3,4}$", path.name, re.I)
    if isinstance(value, int | float) or not is_path:
        return parse_value(str(value))
    return _open_existing_table(str(value), False)


def _open_existing_table(path: str, is_reference: bool) -> ScanTable:
    if not Path(path).is_file():
        raise InputError(f"there is no table {path}")
    if not (table := open_table(Path(path), is_reference)):
        columns = "HC (mm)" if is_reference else "pixel size (mm),gestational age"
        raise _create_header_error(Path(path), columns)
    return table


def _create_header_error(path: Path, columns: str) -> InputError:
    return InputError(f'{path} must be CSV with a header row such as "filename,{columns}"')


def _require_path(scan_path: Path | None) -> Path:
    if scan_path is None:
        raise UsageError("a table needs a file name: for an array, give pixel_size and age values")
    return scan_path
