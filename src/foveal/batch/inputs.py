"""Finding a batch's inputs. There may be millions, so each is only a directory and a name."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from foveal.batch.manifest import OutputManifest
from foveal.batch.record import InputRoot
from foveal.batch.schema import MANIFEST_NAME, MERGED_INPUT_ROLE, get_version_1_role
from foveal.io.files import iter_file_names
from foveal.task_api.job import IMAGE_OUTPUT_TYPE

type FileKey = tuple[Path, str]  # a resolved directory and a file name
type StoredFile = tuple[bytes, bytes | None, str]  # name, source and role


@dataclass(frozen=True, eq=False)
class InputDirectory:
    path: Path  # as the user typed it
    absolute_path: Path  # below the resolved argument, without following further links
    resolved_path: Path  # a link may lead anywhere, such as into an output directory
    root: InputRoot | None


class InputFile(NamedTuple):
    directory: InputDirectory
    name: str

    @property
    def path(self) -> Path:
        return self.directory.path / self.name

    @property
    def key(self) -> FileKey:
        return self.directory.resolved_path, self.name


def find_input_files(
    arguments: Sequence[Path], accepts_file: Callable[[Path], bool]
) -> list[InputFile]:
    """Return each file that is named in `arguments` or accepted below one of them, once."""

    @cache
    def get_directory(path: Path, absolute_path: Path, argument: Path) -> InputDirectory:
        root = InputRoot.from_path(_find_root(absolute_path, argument))
        return InputDirectory(path, absolute_path, absolute_path.resolve(), root)

    files: list[InputFile] = []
    for argument in arguments:
        if not argument.is_dir():
            parent = argument.parent.resolve()
            files.append(InputFile(get_directory(argument.parent, parent, parent), argument.name))
            continue
        resolved = argument.resolve()
        for path, names in iter_file_names(argument):
            absolute_path = Path(os.path.normpath(resolved / os.path.relpath(path, argument)))
            directory = get_directory(path, absolute_path, resolved)
            files += (InputFile(directory, name) for name in names if accepts_file(path / name))
    if len(arguments) == 1:
        return files
    unique_files: dict[FileKey, InputFile] = {}
    for file in files:
        unique_files.setdefault((file.directory.absolute_path, file.name), file)
    return list(unique_files.values())


def exclude_output_directory(
    files: list[InputFile], arguments: Sequence[Path], output_directory: Path
) -> list[InputFile]:
    """Drop the files that were found only because `output_directory` is inside an argument."""
    resolved = output_directory.resolve()
    for path in arguments:
        if resolve_parent(path).is_relative_to(resolved) or path.resolve() == resolved:
            return files
    return _exclude_subtree(files, resolved)


def exclude_earlier_outputs(
    files: list[InputFile], arguments: Sequence[Path], manifest: OutputManifest
) -> list[InputFile]:
    """Drop the files that a manifest records as outputs, unless they are meant as inputs.

    An output is an input if an argument names it, or if it is a restored image that another
    output directory holds and whose own input lies outside the arguments.
    """
    output_directory = manifest.directory.resolve()
    searched_directories = {path.resolve() for path in arguments if path.is_dir()}
    directories = {
        parent
        for directory in {file.directory for file in files}
        for path in (directory.absolute_path, directory.resolved_path)
        for parent in (path, *path.parents)
    }

    @cache
    def is_searched(directory: Path) -> bool:
        return not searched_directories.isdisjoint((directory, *directory.parents))

    outputs: dict[FileKey, tuple[FileKey | None, bool]] = {}
    for directory in {directory.resolve() for directory in directories}:
        is_in_output = directory == output_directory
        stored_files = manifest.iter_file_roles() if is_in_output else _read_file_roles(directory)
        if stored_files is None:
            # Another run is writing there, so its outputs cannot be listed.
            if is_searched(directory.parent):
                files = _exclude_subtree(files, directory)
            continue
        get_key = _create_key_decoder(directory)
        for name, source, role in stored_files:
            is_chainable = not is_in_output and role in (IMAGE_OUTPUT_TYPE, MERGED_INPUT_ROLE)
            outputs[get_key(name)] = get_key(source) if source else None, is_chainable
    if not outputs:
        return files

    explicit_keys = {(path.parent, path.name) for path in map(resolve_parent, arguments)}
    discovered_keys = {file.key for file in files}

    def is_earlier_output(key: FileKey) -> bool:
        if key not in outputs:
            return False
        source_key, is_chainable = outputs[key]
        if source_key in discovered_keys:
            return True
        if key in explicit_keys:
            return False
        return not (is_chainable and source_key) or is_searched(source_key[0])

    return [file for file in files if not is_earlier_output(file.key)]


def resolve_parent(path: Path) -> Path:
    """Return the absolute `path` with links resolved, except for a link to the file itself."""
    return path.parent.resolve() / path.name


def _find_root(directory: Path, argument: Path) -> Path:
    """Return the innermost mount point or link target between `directory` and `argument`."""
    for path in (directory, *directory.parents):
        if path == argument or path.is_symlink() or os.path.ismount(path):
            return path.resolve()
    return directory


def _exclude_subtree(files: list[InputFile], subtree: Path) -> list[InputFile]:
    excluded = {
        directory
        for directory in {file.directory for file in files}
        if directory.absolute_path.is_relative_to(subtree)
    }
    return [file for file in files if file.directory not in excluded] if excluded else files


def _read_file_roles(directory: Path) -> Iterable[StoredFile] | None:
    """Read another output directory's manifest without migrating it. Return None on failure."""
    if not (directory / MANIFEST_NAME).is_file():
        return ()
    try:
        with closing(sqlite3.connect(directory / MANIFEST_NAME, timeout=0)) as connection:
            if connection.execute("PRAGMA user_version").fetchone()[0] > 1:
                return connection.execute("SELECT name, source, role FROM files").fetchall()
            rows = connection.execute("SELECT name, source, origin FROM files")
            return [(row[0], row[1], get_version_1_role(*row)) for row in rows]
    except sqlite3.Error:
        return None


def _create_key_decoder(directory: Path) -> Callable[[bytes], FileKey]:
    @cache
    def decode_parent(prefix: bytes) -> Path:
        return Path(os.path.normpath(directory / os.fsdecode(prefix)))

    def decode_key(stored_name: bytes) -> FileKey:
        prefix, _, name = stored_name.rpartition(b"/")
        return decode_parent(prefix), os.fsdecode(name)

    return decode_key
