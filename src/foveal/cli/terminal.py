"""Messages and progress on standard error, results on standard output."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic
from typing import Any

_MIN_LOG_INTERVAL_SECONDS = 10
_LOG_BACKOFF_FACTOR = 1.2

type ProgressSetter = Callable[[float, float], None]  # receives the completed and total amounts


def print_message(message: str) -> None:
    print(escape_unprintable(message), file=sys.stderr, flush=True)


def escape_unprintable(text: str) -> str:
    """Escape control characters, so that a file name cannot break a line or control a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def print_json(record: Mapping[str, Any]) -> None:
    print(json.dumps(record), flush=True)


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    """Print the columns that have a value, with the decimal points of each column aligned."""
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Column, Table

    names = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    columns = (
        Column(name, justify="left" if isinstance(rows[0][name], str) else "right")
        for name in names
    )
    table = Table(*columns, box=SIMPLE_HEAD)
    decimals = {name: max(_count_decimals(row[name]) for row in rows) for name in names}
    for row in rows:
        table.add_row(*(_format_cell(row[name], decimals[name]) for name in names))
    # At the terminal's width, rich would truncate the digits of a wide table.
    Console(markup=False, highlight=False, emoji=False, width=1000).print(table)


def _format_cell(value: object, decimals: int) -> str:
    if isinstance(value, float):
        return f"{value:.{decimals}f}"
    return "" if value is None else escape_unprintable(str(value))


def _count_decimals(value: object) -> int:
    return len(str(value).partition(".")[2]) if isinstance(value, float) else 0


@contextmanager
def show_progress(label: str, counted: bool = True) -> Iterator[ProgressSetter]:
    """Show progress and the remaining time, as a count if `counted` and else as a percentage."""
    if not sys.stderr.isatty():
        yield _create_progress_logger(label)
        return

    from rich import progress
    from rich.console import Console

    progress_bar = progress.Progress(
        progress.SpinnerColumn(),
        label,
        progress.BarColumn(),
        progress.MofNCompleteColumn() if counted else progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        "left",
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        speed_estimate_period=300,
    )
    with progress_bar:
        task_id = progress_bar.add_task(label, total=None)
        yield lambda completed, total: progress_bar.update(
            task_id, completed=completed, total=total
        )


def _create_progress_logger(label: str) -> ProgressSetter:
    """Return a setter that prints a line at increasing intervals, for log files."""
    start: tuple[float, float] | None = None  # time and amount; a resumed run starts above 0
    next_log_seconds = float(_MIN_LOG_INTERVAL_SECONDS)

    def log_progress(completed: float, total: float) -> None:
        nonlocal start, next_log_seconds
        start = start or (monotonic(), completed)
        start_time, start_amount = start
        elapsed_seconds = monotonic() - start_time
        if elapsed_seconds >= next_log_seconds and completed > start_amount:
            rate = (completed - start_amount) / elapsed_seconds
            remaining_time = timedelta(seconds=round(max(total - completed, 0) / rate))
            print_message(f"{label}: {completed / total:.0%}, {remaining_time} left")
            next_log_seconds = _LOG_BACKOFF_FACTOR * elapsed_seconds + _MIN_LOG_INTERVAL_SECONDS

    return log_progress
