"""Deciding for each input whether it is processed, reused or rejected."""

import json
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from foveal.batch.fingerprint import FileFingerprint
from foveal.batch.output_paths import Plan, PlannedInput
from foveal.batch.record import OutputFile, Record
from foveal.batch.result_writer import ResultWriter, serialize_options, with_outputs
from foveal.batch.schema import MERGED_INPUT_ROLE
from foveal.batch.stages import Step, WorkItem
from foveal.errors import FovealError, format_error
from foveal.io.atomic import atomic_write
from foveal.task_api.job import MergedInput, ResultContext
from foveal.task_api.options import Options


@dataclass
class StepBuilder[OptionsT: Options, ResolvedT: Options]:
    plan: Plan
    writer: ResultWriter[ResolvedT, Any]
    options: OptionsT
    overwrite: bool

    def build_step(self, planned: PlannedInput) -> Step[ResolvedT]:
        unresolved_item = WorkItem(
            planned.source,
            planned.output_paths,
            self.options,
            planned.root,
            context={},
            needs_thumbnail=self.writer.manifest.is_persistent,
        )
        try:
            unresolved_item = replace(unresolved_item, context=self._get_context(planned.source))
            if planned.error:
                raise FovealError(planned.error)
            if planned.merged:
                self._write_merged_input(planned.source, planned.merged)
            item: WorkItem[Any] = unresolved_item
            item = replace(
                item, options=self.writer.job.resolve_options(planned.source, self.options)
            )
            reusable_files = self._find_reusable_files(item)
        except Exception as error:
            return partial(self.writer.store_failure, unresolved_item, format_error(error))
        return partial(self._reuse_result, item, reusable_files) if reusable_files else item

    def _get_context(self, source: Path) -> ResultContext:
        manifest = self.writer.manifest
        previous = {} if self.overwrite else manifest.get_context(self.writer.task.name, source)
        return self.writer.job.get_context(source.absolute(), self.options, previous)

    def _write_merged_input(self, path: Path, merged: MergedInput) -> None:
        if path.exists():
            if path.read_bytes() == merged.content:
                return
            self._check_not_input(path)
            if not self.overwrite:
                raise FovealError(f"{path} merges other inputs: pass --overwrite to replace it")
        manifest = self.writer.manifest
        with atomic_write(path) as temporary_path:
            temporary_path.write_bytes(merged.content)
            fingerprint = FileFingerprint.from_path(temporary_path)
            manifest.put_file(
                path, OutputFile(MERGED_INPUT_ROLE, None, merged.members[0], fingerprint)
            )

    def _find_reusable_files(self, item: WorkItem[ResolvedT]) -> dict[str, OutputFile]:
        """Return the outputs if all are current. Raise if one exists and may not be replaced."""
        existing = {name: path for name, path in item.output_paths.items() if path.exists()}
        if existing and not self.overwrite:
            files = {name: self._check_provenance(item, path) for name, path in existing.items()}
            if all(
                file.record and file.record.outputs.keys() == files.keys()
                for file in files.values()
            ):
                return files
        for path in existing.values():
            self._check_not_input(path)
        return {}

    def _check_provenance(self, item: WorkItem[ResolvedT], path: Path) -> OutputFile:
        file = self.writer.manifest.get_unmodified_file(path)
        if not (file and file.record and file.source_fingerprint):
            reason = "exists"
        elif file.record.model["hash"] != self.writer.model.identity["hash"]:
            reason = "was made with another model"
        elif not (fingerprint := file.source_fingerprint.refresh_state(item.source)):
            reason = "was made from another input, or an earlier version of this one"
        elif not _are_options_equal(file.record.options, item.options):
            reason = "was made with other options"
        else:
            return replace(file, source_fingerprint=fingerprint)
        self._check_not_input(path)
        raise FovealError(f"{path} {reason}: pass --overwrite to replace it")

    def _check_not_input(self, path: Path) -> None:
        if self.plan.is_input(path):
            raise FovealError(f"{path} is an input, and is never replaced")

    def _reuse_result(self, item: WorkItem[ResolvedT], files: Mapping[str, OutputFile]) -> Record:
        first_file = next(iter(files.values()))
        assert first_file.record and first_file.source_fingerprint
        stored = first_file.record
        record = replace(
            stored,
            input=str(item.source),
            options=serialize_options(item.options),
            fields=dict.fromkeys(self.writer.job.FIELDS) | stored.fields,
            reused=True,
        )
        outputs = {name: item.output_paths[name] for name in stored.outputs}
        try:
            self._transfer_files(item, files)
        except (FovealError, OSError) as error:
            return self.writer.store_failure(item, format_error(error))
        record = with_outputs(record, outputs, self.writer.manifest)
        return self.writer.store_result(item, record, first_file.source_fingerprint)

    def _transfer_files(self, item: WorkItem[ResolvedT], files: Mapping[str, OutputFile]) -> None:
        """Make the input the owner of the outputs that were written before it was moved."""
        manifest = self.writer.manifest
        task_name = self.writer.task.name
        source = manifest.resolve_path(item.source)
        for output_type, file in files.items():
            if (file.source, file.task_name) == (source, task_name):
                continue
            path = item.output_paths[output_type]
            manifest.put_file(path, replace(file, source=source, task_name=task_name))
            if file.source and (thumbnail := manifest.get_thumbnail(task_name, file.source)):
                manifest.put_thumbnail(task_name, source, thumbnail)


def _are_options_equal(stored: Mapping[str, Any], options: Options) -> bool:
    """An option that did not exist when `stored` was written counts as its default."""
    defaults = {
        option.name: json.loads(json.dumps(option.default, default=str))
        for option in fields(options)
        if option.name not in stored and option.default is not MISSING
    }
    return {**defaults, **stored} == serialize_options(options)
