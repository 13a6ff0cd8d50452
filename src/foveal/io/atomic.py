"""Atomic file writes: the target is either complete or unchanged."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def get_temporary_path(target: Path) -> Path:
    """Return a deterministic path, so that a rerun replaces what a killed process left."""
    key = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]
    return target.with_name(f".foveal-{key}.partial")


@contextmanager
def write_temporary(target: Path) -> Iterator[Path]:
    """Yield the temporary path of `target`, and delete that file if the block raises."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = get_temporary_path(target)
    try:
        temporary_path.unlink(missing_ok=True)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
    except BaseException as error:
        discard_temporary(target)
        if not isinstance(error, OSError):
            raise
        # NumPy reports a short write without its cause.
        cause = error.strerror or f"Incomplete write; the disk may be full ({error})"
        raise OSError(error.errno, cause, str(target)) from error


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `target` if the block succeeds."""
    with write_temporary(target) as temporary_path:
        yield temporary_path
    commit_file(target)


def commit_file(target: Path) -> None:
    """Rename the temporary file of `target` to `target`."""
    try:
        get_temporary_path(target).replace(target)
    except OSError as error:
        discard_temporary(target)
        raise OSError(error.errno, error.strerror, str(target)) from error


def discard_temporary(target: Path) -> None:
    with suppress(OSError):  # a read-only file system raises even for a missing file
        get_temporary_path(target).unlink()


def write_figure(figure: Figure, target: Path) -> None:
    with atomic_write(target) as temporary_path:
        figure.savefig(temporary_path, format="png")
