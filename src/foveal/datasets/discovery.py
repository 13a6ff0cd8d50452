"""Listing the files of a dataset."""

from pathlib import Path

from foveal.errors import InputError
from foveal.io.files import iter_files
from foveal.io.formats import is_image_file


def list_files(directory: Path) -> list[Path]:
    """Return the files below `directory` at any depth, except those of training runs."""
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory")
    return [path for path in iter_files(directory) if not is_run_artifact(path, directory)]


def list_images(directory: Path) -> list[Path]:
    return list(filter(is_image_file, list_files(directory)))


def is_run_artifact(path: Path, root: Path) -> bool:
    """Return whether `path` is in a run directory, which a user may keep among the data."""
    return any(name.endswith(".run") for name in path.relative_to(root).parent.parts)
