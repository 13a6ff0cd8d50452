"""Committing results: renaming their files into place and recording them in the manifest."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foveal.batch import stages
from foveal.batch.fingerprint import FileFingerprint
from foveal.batch.manifest import OutputManifest
from foveal.batch.record import OutputFile, Record, StoredResult
from foveal.batch.stages import StagedResult, WorkItem
from foveal.errors import FovealError, format_error
from foveal.io.atomic import commit_file
from foveal.runtime.model import Model
from foveal.task_api.job import Job
from foveal.task_api.options import Options
from foveal.task_api.task import Task

if TYPE_CHECKING:
    from foveal.task_api.web_adapter import CorrectableAdapter

type RecordTransform = Callable[[Record], Record]


@dataclass
class ResultWriter[ResolvedT: Options, InputT]:
    task: Task[Any, ResolvedT, InputT]
    model: Model
    model_path: Path | None
    manifest: OutputManifest
    redact_record: RecordTransform  # applied to what the tables and the report show

    @cached_property
    def job(self) -> Job[Any, ResolvedT, InputT]:
        return self.task.job

    def commit_result(self, item: WorkItem[ResolvedT], staged: StagedResult) -> Record:
        """Commit the model's result, and then any stored correction of the same input."""
        if not staged.source_fingerprint:
            return self.store_failure(item, staged.outcome.message)
        try:
            record = self._commit_files(item, staged)
        except (FovealError, OSError) as error:
            return self.store_failure(item, format_error(error))
        return self.store_result(item, record, staged.source_fingerprint)

    def store_result(
        self, item: WorkItem[ResolvedT], record: Record, fingerprint: FileFingerprint
    ) -> Record:
        """Store a result whose files are in place, applying any correction that it lacks."""
        is_reviewed = False
        try:
            correction = self.manifest.find_correction(
                self.task.name, item.source, fingerprint.sha256
            )
            if correction is not None and not record.corrected:
                return self.apply_correction(item, record, correction)
            is_reviewed = self._confirms_result(correction)
        except Exception as error:
            # It stays stored, for a later run with options or a model that it fits.
            warning = f"the saved correction was not applied: {format_error(error)}"
            record = replace(record, warnings=[*record.warnings, warning])
        return self._try_put_result(item, record, fingerprint, is_reviewed)

    def store_failure(self, item: WorkItem[Any], message: str | None) -> Record:
        """Return an error record. The tables retain an earlier result that is still valid."""
        fields = dict.fromkeys(self.job.FIELDS)
        options = serialize_options(item.options)
        record = Record(str(item.source), "error", self.model.identity, options, fields, message)
        with suppress(FovealError):
            # The input tracker has already invalidated the result of an input that changed.
            previous = self.manifest.find_result(self.task.name, item.source)
            if previous and previous.record.status != "error":
                return record
        return self._try_put_result(item, record, None, is_reviewed=False)

    def apply_correction(
        self, item: WorkItem[ResolvedT], record: Record, correction: dict[str, Any] | None
    ) -> Record:
        """Replace `record` by its corrected version, or without `correction` by the model's."""
        loaded, fingerprint = stages.read_input(self.job, item)
        if correction is None:
            outcome = self.job.process_input(loaded, self.model, item.options, lambda _: None)
        else:
            from foveal.task_api.web_adapter import ProcessedInput

            adapter = self._get_correctable_adapter()
            outputs = {name: item.output_paths[name] for name in record.outputs}
            outcome = adapter.apply_correction(
                ProcessedInput(loaded, record.fields, outputs),
                self.model,
                item.options,
                adapter.correction_type.model_validate(correction),
            )
        staged = stages.stage_outputs(item, outcome, fingerprint)

        def put_correction() -> None:
            self.manifest.put_correction(
                self.task.name, item.source, fingerprint.sha256, correction
            )

        record = self._commit_files(item, staged, correction is not None, put_correction)
        self._put_result(item, record, fingerprint, self._confirms_result(correction))
        return record

    def _confirms_result(self, correction: dict[str, Any] | None) -> bool:
        if correction is None:
            return False
        adapter = self._get_correctable_adapter()
        return adapter.confirms_result(adapter.correction_type.model_validate(correction))

    def _get_correctable_adapter(self) -> CorrectableAdapter[InputT, ResolvedT, Any]:
        from foveal.task_api.web_adapter import CorrectableAdapter

        if not isinstance(adapter := self.task.web_adapter, CorrectableAdapter):
            raise FovealError(f"the results of {self.task.name} cannot be corrected")
        return adapter

    def _commit_files(
        self,
        item: WorkItem[ResolvedT],
        staged: StagedResult,
        corrected: bool = False,
        in_transaction: Callable[[], None] = lambda: None,
    ) -> Record:
        outcome = staged.outcome
        record = Record(
            input=str(item.source),
            status=outcome.status,
            model=self.model.identity,
            options=serialize_options(item.options),
            fields=dict.fromkeys(self.job.FIELDS) | dict(outcome.fields),
            message=outcome.message,
            warnings=list(outcome.warnings),
            corrected=corrected,
        )
        outputs = {name: item.output_paths[name] for name in staged.fingerprints}
        record = with_outputs(record, outputs, self.manifest)
        try:
            # An earlier run's output that this result lacks would be mistaken for part of it.
            stale_paths = [
                path
                for name, path in item.output_paths.items()
                if name not in outputs and self.manifest.get_unmodified_file(path)
            ]
            for path in stale_paths:
                path.unlink()
            with self.manifest.transaction():
                self._put_files(item, staged, record)
                in_transaction()
            for path in outputs.values():
                commit_file(path)
        except FovealError, OSError:
            stages.discard_outputs(item)
            raise
        return record

    def _put_files(self, item: WorkItem[ResolvedT], staged: StagedResult, record: Record) -> None:
        """Reserve every output name, since a correction may add the files that are absent."""
        for output_type, path in item.output_paths.items():
            fingerprint = staged.fingerprints.get(output_type)
            file = OutputFile(
                output_type,
                self.task.name,
                item.source,
                fingerprint,
                staged.source_fingerprint,
                record if fingerprint else None,
            )
            self.manifest.put_file(path, file)
        if staged.thumbnail:
            self.manifest.put_thumbnail(self.task.name, item.source, staged.thumbnail)

    def _try_put_result(
        self,
        item: WorkItem[Any],
        record: Record,
        fingerprint: FileFingerprint | None,
        is_reviewed: bool,
    ) -> Record:
        try:
            self._put_result(item, record, fingerprint, is_reviewed)
        except FovealError as error:
            return replace(record, warnings=[*record.warnings, f"not in the table: {error}"])
        return record

    def _put_result(
        self,
        item: WorkItem[Any],
        record: Record,
        fingerprint: FileFingerprint | None,
        is_reviewed: bool,
    ) -> None:
        self.manifest.put_result(
            StoredResult(
                self.task.name,
                item.source,
                self.redact_record(record),
                fingerprint,
                item.root,
                item.context,
                item.output_paths,
                self.model_path,
                is_reviewed,
            )
        )


def serialize_options(options: Options) -> dict[str, Any]:
    serialized: dict[str, Any] = json.loads(json.dumps(asdict(options), default=str))
    return serialized


def with_outputs(record: Record, outputs: Mapping[str, Path], manifest: OutputManifest) -> Record:
    return replace(
        record,
        outputs={name: str(path) for name, path in outputs.items()},
        relative_outputs={name: manifest.get_relative_name(path) for name, path in outputs.items()},
    )
