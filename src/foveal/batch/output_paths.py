"""Assigning output paths that collide with no input and with no output of another input.

Paths are computed on demand, so that a large batch starts at once. They depend on the list of
inputs and on the names that earlier runs reserved, but not on the progress of this run.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from itertools import count, takewhile
from pathlib import Path
from typing import Any, Protocol

from foveal.batch import inputs
from foveal.batch.inputs import InputDirectory, InputFile
from foveal.batch.manifest import OutputManifest
from foveal.batch.record import InputRoot, OutputFile
from foveal.batch.schema import normalize_name
from foveal.errors import FovealError, format_error
from foveal.io.files import iter_numbered_names
from foveal.task_api.job import Job, MergedInput
from foveal.task_api.options import Options

# Digits are not an extension, as in DICOM files named 1.2.840.5.
_EXTENSIONS = re.compile(r"(?<=.)(\.(?!\d+(\.|$))[^.]*)+$", re.S)
_MAX_LABEL_LENGTH = 40


@dataclass(frozen=True)
class PlannedInput:
    source: Path
    root: InputRoot | None = None
    output_paths: Mapping[str, Path] = field(default_factory=dict)  # by output type
    error: str | None = None  # why no output paths could be assigned
    merged: MergedInput | None = None  # the content to write to `source` first


class Plan(Protocol):
    skipped_count: int  # of earlier outputs that were found among the inputs
    merged_sources: Sequence[Path]

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> PlannedInput: ...

    def is_input(self, path: Path) -> bool:
        """Return whether `path` is an input, under any name."""


@dataclass
class FilePlan[OptionsT: Options]:
    """One input, whose only output the user named."""

    source: Path
    output: Path
    job: Job[OptionsT, Any, Any]
    options: OptionsT
    skipped_count: int = 0
    merged_sources: Sequence[Path] = ()

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: int) -> PlannedInput:
        try:
            suffixes = self.job.get_output_suffixes(self.source, self.options)
        except (FovealError, OSError) as error:
            return PlannedInput(self.source, error=format_error(error))
        # Any further outputs are sidecar files, whose suffixes may repeat the first output's.
        main_suffix = next(iter(suffixes.values()))
        output_paths = {
            name: self.output.with_suffix(suffix.replace(main_suffix, self.output.suffix, 1))
            for name, suffix in suffixes.items()
        }
        return PlannedInput(self.source, output_paths=output_paths)

    def is_input(self, path: Path) -> bool:
        return _get_file_id(path) == _get_file_id(self.source) is not None


@dataclass(frozen=True)
class _Destination:
    """The directory that receives the outputs of one input directory."""

    path: Path
    resolved_path: Path
    key: str  # the normalized `resolved_path`
    stem_suffix: str  # distinguishes an output from the input beside it


class DirectoryPlan[OptionsT: Options]:
    """Mirrors the tree of the inputs in the manifest's directory."""

    def __init__(
        self,
        arguments: Sequence[Path],
        manifest: OutputManifest,
        task_name: str,
        job: Job[OptionsT, Any, Any],
        options: OptionsT,
        overwrite: bool = False,
    ) -> None:
        self._manifest = manifest
        self._task_name = task_name
        self._job = job
        self._options = options
        self._overwrite = overwrite
        self._common_depth = _get_common_depth(arguments)
        self._get_destination = cache(self._compute_destination)
        self._get_input_names = lru_cache(8)(self._list_input_names)
        self._get_group_plan = lru_cache(64)(lambda key: self._plan_group(self._groups[key]))

        discovered_files = inputs.find_input_files(arguments, job.accepts_file)
        self._protected_files = inputs.exclude_earlier_outputs(
            discovered_files, arguments, manifest
        )
        self._all_files = inputs.exclude_output_directory(
            self._protected_files, arguments, manifest.directory
        )
        self.skipped_count = len(
            inputs.exclude_output_directory(discovered_files, arguments, manifest.directory)
        ) - len(self._all_files)

        self._merged_names: set[str] = set()  # normalized, of merged inputs and their outputs
        self._merged_inputs = list(self._plan_merged_inputs())
        self.merged_sources: Sequence[Path] = [item.source for item in self._merged_inputs]
        members = {
            path for item in self._merged_inputs if item.merged for path in item.merged.members
        }
        self._files = self._all_files
        if members:
            self._files = [file for file in self._all_files if file.path not in members]

        group_sizes = Counter(map(self._get_group_key, self._files))
        self._groups: dict[str, list[InputFile]] = defaultdict(list)  # with two or more inputs
        if len(group_sizes) < len(self._files):
            for file in self._files:
                if group_sizes[key := self._get_group_key(file)] > 1:
                    self._groups[key].append(file)

    def __len__(self) -> int:
        return len(self._merged_inputs) + len(self._files)

    def __getitem__(self, index: int) -> PlannedInput:
        if index < len(self._merged_inputs):
            return self._merged_inputs[index]
        file = self._files[index - len(self._merged_inputs)]
        if self._groups and (key := self._get_group_key(file)) in self._groups:
            return self._get_group_plan(key)[file]
        return self._plan_group([file])[file]

    def is_input(self, path: Path) -> bool:
        return _get_file_id(path) in self._input_ids

    @cached_property
    def _input_ids(self) -> set[int]:
        return {file_id for file in self._protected_files if (file_id := _get_file_id(file.path))}

    @cached_property
    def _group_keys(self) -> set[str]:
        return set(map(self._get_group_key, self._files))

    @cached_property
    def _directories_by_key(self) -> dict[str, set[InputDirectory]]:
        directories = defaultdict(set)
        for directory in {file.directory for file in self._all_files}:
            directories[normalize_name(str(directory.absolute_path))].add(directory)
        return directories

    def _get_group_key(self, file: InputFile) -> str:
        """Return the key of the collision group: only inputs in one group compete for a name."""
        base_name = _EXTENSIONS.sub("", normalize_name(file.name))
        return f"{self._get_destination(file.directory).key}/{base_name}"

    def _compute_destination(self, directory: InputDirectory) -> _Destination:
        parts = directory.absolute_path.parts[self._common_depth :]
        path = self._manifest.directory.joinpath(*(part.strip(":\\/") for part in parts))
        resolved = path.resolve()
        stem_suffix = f"_{self._task_name}" if resolved == directory.absolute_path else ""
        return _Destination(path, resolved, normalize_name(str(resolved)), stem_suffix)

    def _list_input_names(self, directory_key: str) -> set[str]:
        if not (directories := self._directories_by_key.get(directory_key)):
            return set()
        files = self._all_files
        return {normalize_name(file.name) for file in files if file.directory in directories}

    def _plan_group(self, group: list[InputFile]) -> dict[InputFile, PlannedInput]:
        plan = {}
        suffixes = {}
        for file in group:
            try:
                suffixes[file] = self._job.get_output_suffixes(file.path, self._options)
            except (FovealError, OSError) as error:
                plan[file] = PlannedInput(file.path, file.directory.root, error=format_error(error))
        reserved_stems = {
            file: self._list_reserved_stems(file, suffixes[file]) for file in suffixes
        }

        def get_priority(file: InputFile) -> tuple[bool, bool]:
            return not reserved_stems[file], file.path.suffix not in suffixes[file].values()

        taken_names: set[str] = set()
        for file in sorted(suffixes, key=get_priority):
            destination = self._get_destination(file.directory)
            stems = [*reserved_stems[file]]
            output_paths = self._assign_paths(file, destination, stems, suffixes[file], taken_names)
            plan[file] = PlannedInput(file.path, file.directory.root, output_paths)
        return plan

    def _list_reserved_stems(self, file: InputFile, suffixes: Mapping[str, str]) -> list[str]:
        """Return the stems that earlier runs gave this input, so that its names stay stable."""
        destination = self._get_destination(file.directory)
        stems = (
            path.name.removesuffix(suffix)
            for path in self._manifest.list_output_paths(self._task_name, file.path)
            for suffix in suffixes.values()
            if path.name.endswith(suffix) and path.parent == destination.resolved_path
        )
        return list(dict.fromkeys(stems))

    def _assign_paths(
        self,
        file: InputFile,
        destination: _Destination,
        stems: list[str],
        suffixes: Mapping[str, str],
        taken_names: set[str],
    ) -> dict[str, Path]:
        """Use the first free one of `stems`, or else of the stems that the input's name gives."""
        default_stems = _iter_stems(file.path, destination.stem_suffix)
        is_labeled = False
        while True:
            stem = stems.pop(0) if stems else next(default_stems)
            paths = {name: destination.path / (stem + suffix) for name, suffix in suffixes.items()}
            names = {normalize_name(path.name) for path in paths.values()}
            excluded = taken_names, self._get_input_names(destination.key), self._merged_names
            if not all(map(names.isdisjoint, excluded)):
                continue
            if not (owner := self._find_other_owner(file.path, paths)):
                taken_names |= names
                return paths
            if not is_labeled:
                is_labeled = True
                stems += self._list_labeled_stems(file, stem, owner)

    def _list_labeled_stems(self, file: InputFile, stem: str, owner: OutputFile) -> list[str]:
        """Return `stem` with the task or the input directory appended, unless it could collide."""
        is_same_input = owner.source == self._manifest.resolve_path(file.path)
        label = self._task_name if is_same_input else file.directory.absolute_path.name
        labeled_stem = f"{stem}_{label[:_MAX_LABEL_LENGTH].replace('.', '_')}"
        key = self._get_group_key(InputFile(file.directory, labeled_stem))
        return [] if key in self._group_keys else [labeled_stem]

    def _find_other_owner(self, source: Path, paths: Mapping[str, Path]) -> OutputFile | None:
        """Return an entry that reserves one of `paths` for another input or task."""
        for path in paths.values():
            for owner in self._manifest.list_colliding_files(path, self._task_name, source):
                if not self._can_take_over(source, path, owner):
                    return owner
        return None

    def _can_take_over(self, source: Path, path: Path, owner: OutputFile) -> bool:
        if owner.source is None:
            return False
        is_same_task = owner.task_name in (self._task_name, None)
        if owner.source == self._manifest.resolve_path(source):
            return is_same_task
        if os.path.lexists(owner.source):
            return False
        fingerprint = owner.source_fingerprint
        if is_same_task and fingerprint and fingerprint.matches_file(source):
            return True  # the input was moved
        if self._manifest.find_result(owner.task_name or self._task_name, owner.source):
            return False  # its directory is unavailable
        return self._overwrite or not path.exists()

    def _plan_merged_inputs(self) -> Iterator[PlannedInput]:
        directory = self._manifest.directory
        input_names = self._get_input_names(normalize_name(str(directory.resolve())))
        sources = (file.path for file in self._all_files)
        for merged in self._job.merge_inputs(sources, directory, self._options):
            suffixes = self._job.get_output_suffixes(merged.members[0], self._options)
            file_names = iter_numbered_names(Path(merged.name).stem, Path(merged.name).suffix)
            for source in map(directory.joinpath, file_names):
                paths = {name: directory / (source.stem + end) for name, end in suffixes.items()}
                names = {normalize_name(path.name) for path in (source, *paths.values())}
                if (
                    names.isdisjoint(input_names | self._merged_names)
                    and not self._merges_other_inputs(source, merged)
                    and not self._find_other_owner(source, paths)
                ):
                    break
            self._merged_names |= names
            root = InputRoot.from_path(directory.resolve())
            yield PlannedInput(source, root, paths, merged=merged)

    def _merges_other_inputs(self, path: Path, merged: MergedInput) -> bool:
        """Return whether `path` is the merged input of other files, which were not deleted."""
        members = set(map(self._manifest.resolve_path, merged.members))
        return any(
            owner.source is not None
            and owner.source not in members
            and (owner.source.exists() or not owner.source.parent.exists())
            for owner in self._manifest.list_colliding_files(path)
        )


def _get_file_id(path: Path) -> int | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino << 64 | status.st_dev


def _get_common_depth(arguments: Sequence[Path]) -> int:
    """Return the number of leading path components that the existing arguments share."""
    directories = [
        path.resolve() if path.is_dir() else path.parent.resolve()
        for path in arguments
        if path.exists()
    ]
    levels = zip(*(directory.parts for directory in directories), strict=False)
    return len(list(takewhile(lambda names: len(set(names)) == 1, levels)))


def _iter_stems(source: Path, stem_suffix: str) -> Iterator[str]:
    """Yield candidate stems, all of which stay within the input's collision group."""
    has_extension = bool(source.suffix) and not source.suffix[1:].isdecimal()
    if has_extension:
        yield source.stem + stem_suffix
    yield source.name + stem_suffix
    separator = "-" if has_extension else ".n"
    yield from (f"{source.name}{stem_suffix}{separator}{number}" for number in count(2))
