"""Keeping stored results consistent with inputs that were deleted, moved or replaced."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from foveal.batch.manifest import OutputManifest
from foveal.batch.record import InputRoot, Record, StoredResult
from foveal.errors import FovealError
from foveal.task_api.job import AnyJob

_CHANGED_MESSAGE = "the input has changed since it was processed: run it again with --overwrite"


class InputTracker:
    """Checks the input of every stored result on creation.

    The result of a deleted input is only marked missing: its output files and its correction
    remain, and it reappears if the input does. If an input's whole root directory is unavailable,
    as on an unplugged drive, its result stays in the tables.
    """

    def __init__(self, manifest: OutputManifest, arguments: Sequence[Path]) -> None:
        self._manifest = manifest
        self._min_new_id = manifest.get_max_id() + 1
        self._searched_roots = [
            root
            for path in arguments
            if path.is_dir() and (root := InputRoot.from_path(path.resolve()))
        ]
        self._confirmed_roots: set[InputRoot | None] = set()
        self._unavailable_results: list[StoredResult] = []
        self._missing_count = 0
        self.has_changes = False
        with manifest.transaction():
            results = manifest.iter_results(include_missing=True)
            absent_results = [result for result in results if not self._check_input(result)]
            is_root_available = cache(self._is_root_available)
            for result in absent_results:
                if result.is_missing:
                    continue
                # A link that no longer resolves may point to an unplugged drive.
                if is_root_available(result.root) and not result.source.is_symlink():
                    self._mark_missing(result)
                else:
                    self._unavailable_results.append(result)

    def remove_moved_results(self) -> None:
        """Call this after the run. An unavailable input was moved if it reappeared elsewhere."""
        unavailable_results = []
        with self._manifest.transaction():
            for result in self._unavailable_results:
                if self._manifest.has_newer_copy(result, self._min_new_id):
                    self._manifest.set_missing(result.id, True)
                else:
                    unavailable_results.append(result)
        self._unavailable_results = unavailable_results

    def list_notes(self) -> list[str]:
        notes = []
        if self._missing_count:
            notes.append(
                f"{self._missing_count} earlier input(s) no longer exist, and were removed from "
                "the tables; their output files remain"
            )
        if results := self._unavailable_results:
            notes.append(
                f"{len(results)} earlier input(s), such as {results[0].record.input}, remain in "
                "the tables although their directory is unavailable"
            )
        return notes

    def _check_input(self, result: StoredResult) -> bool:
        """Update the result of an input that exists. Return False if it does not."""
        try:
            result.source.stat()
            if not result.fingerprint:
                if result.source.is_dir():  # it was absent or unreadable when it got an error row
                    self._manifest.set_missing(result.id, True)
                return True
            fingerprint = result.fingerprint.refresh_state(result.source)
        except FileNotFoundError, NotADirectoryError:
            return False
        except OSError:  # an input that cannot be read now may well be intact
            return True
        if fingerprint:
            self._confirmed_roots.add(result.root)
            if fingerprint != result.fingerprint:
                self._manifest.set_fingerprint(result.id, fingerprint)
            if result.is_missing:
                self._manifest.set_missing(result.id, False)
                self.has_changes = True
        elif not result.is_missing:
            self._invalidate_result(result)
        return True

    def _is_root_available(self, root: InputRoot | None) -> bool:
        """Return whether the absence of a file below `root` means that it was deleted."""
        if root is None or root in self._confirmed_roots:
            return True
        if not (current := InputRoot.from_path(root.path)):
            return any(
                root.path.is_relative_to(searched.path) and root.is_on_same_device(searched)
                for searched in self._searched_roots
            )
        if root.identity is None:
            return os.access(root.path, os.R_OK) and any(root.path.iterdir())
        # An empty mount point, or another drive at the same path, has another identity.
        return current == root

    def _mark_missing(self, result: StoredResult) -> None:
        self._manifest.set_missing(result.id, True)
        self._missing_count += result.record.status != "error"
        self.has_changes = True

    def _invalidate_result(self, result: StoredResult) -> None:
        previous = result.record
        fields = dict.fromkeys(previous.fields)
        record = Record(
            previous.input, "error", previous.model, previous.options, fields, _CHANGED_MESSAGE
        )
        self._manifest.put_result(
            replace(result, record=record, fingerprint=None, is_reviewed=False)
        )
        self.has_changes = True


def remove_superseded_results(
    manifest: OutputManifest, task_name: str, job: AnyJob, merged_sources: Sequence[Path]
) -> None:
    """List either a merged input or its members, since both would count the same area twice.

    The `merged_sources` of the current run supersede their members. Any other merged input is
    superseded once all its members have results of their own.
    """

    def find_valid_result(path: Path) -> StoredResult | None:
        result = manifest.find_result(task_name, path)
        return result if result and result.record.status != "error" else None

    current_paths = set(map(manifest.resolve_path, merged_sources))
    for path in manifest.list_merged_paths():
        if not (merged_result := find_valid_result(path)):
            continue
        with suppress(FovealError, OSError):  # the members may be on an unplugged drive
            members = filter(job.accepts_file, job.list_dependencies(path))
            member_results = list(map(find_valid_result, members))
            if path in current_paths:
                for result in filter(None, member_results):
                    manifest.delete_result(result.id)
            elif member_results and all(member_results):
                manifest.delete_result(merged_result.id)
