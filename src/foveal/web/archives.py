"""Downloads of results, and the archive of corrections that trains a model and loads back."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory, mkstemp
from typing import IO, Any, Literal
from zipfile import ZipFile, is_zipfile

from pydantic import BaseModel, ValidationError
from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse

from foveal.batch.record import StoredResult
from foveal.errors import InputError, wrap_parse_errors
from foveal.io.files import iter_files
from foveal.web import limits
from foveal.web.results import RunResults
from foveal.web.run import Run
from foveal.web.uploads import sanitize_file_name

CORRECTIONS_NAME = "corrections.jsonl"
_SUMMARY_NAMES = ("results.csv", "report.html")
_MAX_STEM_LENGTH = 60


class ExportedCorrection(BaseModel):
    """One line of corrections.jsonl. The field names are the stored keys."""

    format: Literal[1] = 1
    task: str
    input: str
    sha256: str | None  # of the input file
    reviewed: bool
    correction: dict[str, Any] | None


def download_run(results: RunResults) -> FileResponse:
    run = results.run
    with run.lock_idle():
        if not results.count_results()["results"]:
            raise HTTPException(409, "the run has no results yet")
        results.flush_reports()
        files = iter_files(run.output_directory)
        return _create_zip(run, files, run.output_directory, f"{run.stored.name}_{run.task.name}")


def download_result(results: RunResults, index: int, revision: str | None) -> FileResponse:
    run = results.run
    with run.lock, results.open_result(index, revision) as (_, result):
        if not (files := list(result.outputs.values())):
            raise HTTPException(409, "this input has no outputs")
        stem = f"{result.source.stem}_{run.task.name}"
        if len(files) == 1:
            return download_output(run, result, files[0])
        return _create_zip(run, files, files[0].parent, stem)


def download_output(run: Run, result: StoredResult, path: Path) -> FileResponse:
    """Return an output file, under a name that cannot be mistaken for the input's."""
    if not path.is_file():
        raise HTTPException(404, f"{path.name} was moved or deleted")
    has_input_stem = path.stem == result.source.stem
    named = path.with_stem(f"{path.stem}_{run.task.name}") if has_input_stem else path
    return FileResponse(path, filename=named.name)


def download_corrections(results: RunResults) -> FileResponse:
    run = results.run
    with run.lock_idle(), TemporaryDirectory(dir=run.workspace.temporary_directory) as parent:
        indexes = {
            *results.query_indexes(is_reviewed=True),
            *results.query_indexes(is_corrected=True),
        }
        if not indexes:
            raise HTTPException(409, "no result has been reviewed or corrected yet")
        dataset = Path(parent, f"{run.task.name}-corrections")
        write_examples([results], dataset)
        with (
            run.open_directory() as directory,
            (dataset / CORRECTIONS_NAME).open("w", encoding="utf-8") as file,
        ):
            for result in results.get_results(sorted(indexes)):
                exported = ExportedCorrection(
                    task=run.task.name,
                    input=os.fsencode(result.record.input).decode(errors="replace"),
                    sha256=result.content_hash,
                    reviewed=result.is_reviewed,
                    correction=directory.get_correction(result.id),
                )
                file.write(exported.model_dump_json() + "\n")
        stem = f"{run.stored.name}_{dataset.name}"
        return _create_zip(run, iter_files(dataset), dataset.parent, stem)


def list_example_indexes(results: RunResults) -> list[int]:
    """Return the indexes of the reviewed results that can train a model."""
    indexes = results.query_indexes(is_reviewed=True, status="ok")
    listed = results.list_results(0, max(indexes, default=-1) + 1)
    is_example = results.run.task.web_adapter.is_training_example
    return [index for index in indexes if is_example(listed[index].record.fields)]


def write_examples(
    runs: Iterable[RunResults], dataset: Path, on_example: Callable[[], None] = lambda: None
) -> None:
    """Write the runs' reviewed results as a dataset directory that `foveal train` reads.

    An input that occurs twice is written once, or it could be both trained on and held out.
    """
    dataset.mkdir(parents=True)
    written_hashes = set()
    for results in runs:
        indexes = list_example_indexes(results)
        for index, result in zip(indexes, results.get_results(indexes), strict=True):
            content_hash = result.content_hash or f"{index:08x}"
            if content_hash not in written_hashes:
                written_hashes.add(content_hash)
                # The hash keeps names distinct when several downloads are trained on together.
                name = re.sub(r"\W+", "-", result.source.stem[:_MAX_STEM_LENGTH])
                stem = f"{name}-{content_hash[:8]}"
                results.run.task.web_adapter.write_example(results.load_input(index), dataset, stem)
            on_example()


def load_corrections(results: RunResults, path: Path) -> dict[str, Any]:
    """Apply the corrections in a downloaded archive to the inputs that have the same content."""
    run = results.run
    entries = _read_corrections(path)
    if other_task := next((item.task for item in entries if item.task != run.task.name), None):
        raise InputError(f"these corrections are for {other_task}, not {run.task.name}")
    loaded_count = 0
    skipped = {}
    with run.lock_idle(), run.open_directory():
        indexes_by_hash = defaultdict(list)
        for index, result in enumerate(results.list_results(0, results.count_results()["results"])):
            indexes_by_hash[result.content_hash].append(index)
        for entry in entries:
            if not (entry.sha256 and indexes_by_hash[entry.sha256]):
                skipped[entry.input] = "no input of this run has the same content"
                continue
            for index in indexes_by_hash[entry.sha256]:
                try:
                    if entry.correction is not None:
                        results.set_correction(index, entry.correction)
                    results.set_reviewed(index, entry.reviewed)
                    loaded_count += 1
                except HTTPException as error:
                    skipped[entry.input] = error.detail
                except ValidationError:
                    skipped[entry.input] = "the correction is malformed"
    return {"loaded": loaded_count, "skipped": skipped}


def _read_corrections(path: Path) -> list[ExportedCorrection]:
    message = f"the file must be a download of corrections, or its {CORRECTIONS_NAME}"
    with wrap_parse_errors(message, detailed=False):
        if not is_zipfile(path):
            with path.open("rb") as file:
                return _parse_corrections(file)
        with ZipFile(path) as archive:
            members = [
                item for item in archive.infolist() if Path(item.filename).name == CORRECTIONS_NAME
            ]
            if len(members) != 1 or members[0].file_size > limits.MAX_FILE_BYTES:
                raise InputError(message)
            with archive.open(members[0]) as member:
                return _parse_corrections(member)


def _parse_corrections(file: IO[bytes]) -> list[ExportedCorrection]:
    lines = iter(lambda: file.readline(limits.MAX_JSON_BYTES), b"")
    return [ExportedCorrection.model_validate(json.loads(line)) for line in lines if line.strip()]


def _create_zip(run: Run, files: Iterable[Path], root: Path, stem: str) -> FileResponse:
    descriptor, name = mkstemp(dir=run.workspace.temporary_directory)
    path = Path(name)
    try:
        with (
            os.fdopen(descriptor, "wb") as stream,
            ZipFile(stream, "w", strict_timestamps=False) as archive,
        ):
            for file in files:
                name = file.relative_to(root).as_posix()
                if name in _SUMMARY_NAMES and run.list_attachments():
                    # These list the options, and an attachment's path contains the run's ID.
                    text = run.redact_text(file.read_bytes().decode(errors="surrogateescape"))
                    archive.writestr(name, text.encode(errors="surrogateescape"))
                else:
                    archive.write(file, name)
    except BaseException:
        path.unlink()
        raise
    cleanup = BackgroundTask(path.unlink, missing_ok=True)
    return FileResponse(path, filename=f"{sanitize_file_name(stem)}.zip", background=cleanup)
