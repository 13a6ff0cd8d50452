"""The routes for tasks and runs. A run's ID authorizes access to that run."""

import asyncio
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse

from foveal.errors import InputError
from foveal.io.files import iter_files
from foveal.task_api.settings import RequestModel, list_file_options
from foveal.tasks import TASKS
from foveal.web import archives, limits, uploads
from foveal.web.dependencies import ResultsParameter, StateParameter, TaskParameter
from foveal.web.fine_tuning import Name
from foveal.web.schemas import serialize_result, serialize_run, serialize_run_status, serialize_task

router = APIRouter(prefix="/api")

SettingsBody = Annotated[dict[str, Any] | None, Body()]


class RenameRequest(RequestModel):
    name: Name


@router.get("/tasks")
def list_tasks(state: StateParameter) -> list[dict[str, Any]]:
    """Each task, with its settings as JSON Schema."""
    return [serialize_task(task, state.manager.catalog) for task in TASKS.values()]


@router.post("/tasks/{task}")
async def process_file(
    task: TaskParameter, request: Request, state: StateParameter, name: str = "upload"
) -> dict[str, Any]:
    """Process the file in the body, and return its record. Other query parameters are settings."""
    settings = {key: value for key, value in request.query_params.items() if key != "name"}
    manager = state.manager
    run_name = name[: limits.MAX_NAME_LENGTH]
    results = await asyncio.to_thread(
        manager.create_run, task, settings, run_name, is_evictable=True
    )
    run = results.run
    try:
        await upload_file(results, name, request)
        future = await asyncio.to_thread(manager.start_run, run)
        await asyncio.wait([asyncio.wrap_future(future)])
        if not run.stored.processed_count:
            raise HTTPException(422, run.stored.message or "the run was cancelled")
    except BaseException:
        await asyncio.to_thread(manager.delete_run, run)
        raise
    (result,) = await asyncio.to_thread(results.get_results, [0])
    return serialize_result(run, 0, result)


@router.post("/runs", status_code=201)
def create_run(
    task: TaskParameter,
    state: StateParameter,
    settings: SettingsBody = None,
    name: Annotated[Name | None, Query()] = None,
    file_count: Annotated[int | None, Query(ge=0)] = None,
) -> dict[str, Any]:
    """Create an empty run. With `file_count`, it reports the files that never arrive."""
    if (file_count or 0) > limits.MAX_FILES_PER_RUN:
        limit = limits.MAX_FILES_PER_RUN
        raise HTTPException(413, f"a run has at most {limit:,} files: use the command line")
    results = state.manager.create_run(task, settings or {}, name, expected_file_count=file_count)
    return serialize_run(results)


@router.put("/runs/{run}/files/{name:path}", status_code=204)
async def upload_file(results: ResultsParameter, name: str, request: Request) -> None:
    """Add the file in the body. `name` may include directories."""
    run = results.run
    try:
        path = uploads.sanitize_upload_path(name)
        run.check_new_file(path)
        parent = run.workspace.temporary_directory
        async with uploads.receive_file(request, parent, path.name) as received:
            await asyncio.to_thread(uploads.check_input_file, received, run.task)
            await asyncio.to_thread(run.add_file, received, path, name)
    except (InputError, HTTPException) as error:
        # After any other failure, such as a full disk, the file is missing and can be sent again.
        if isinstance(error, InputError) or error.status_code == 413:
            reason = error.detail if isinstance(error, HTTPException) else str(error)
            await asyncio.to_thread(run.skip_file, name, reason)
        raise


@router.get("/runs/{run}/files")
def list_files(results: ResultsParameter) -> dict[str, Any]:
    """The names of the uploaded files, and the reason for each skipped one."""
    run = results.run
    paths = iter_files(run.input_directory) if run.file_count else ()
    return {
        "uploaded": [run.get_file_name(path) for path in paths],
        "skipped": dict(run.skipped_files),
    }


@router.put("/runs/{run}/attachments/{option}", status_code=204)
async def upload_attachment(
    results: ResultsParameter, option: str, name: str, request: Request
) -> None:
    """Use the file in the body, such as a table of pixel sizes, as an option's value."""
    run = results.run
    suffixes = _get_attachment_suffixes(results, option)
    if Path(name).suffix.lower() not in suffixes:
        raise InputError(f"the file for {option} must end in {', '.join(suffixes)}, got {name}")
    parent = run.workspace.temporary_directory
    async with uploads.receive_file(request, parent, uploads.sanitize_file_name(name)) as received:
        await asyncio.to_thread(run.task.web_adapter.check_upload, received)
        await asyncio.to_thread(run.set_attachment, option, received)


@router.delete("/runs/{run}/attachments/{option}", status_code=204)
def delete_attachment(results: ResultsParameter, option: str) -> None:
    _get_attachment_suffixes(results, option)
    results.run.set_attachment(option, None)


@router.post("/runs/{run}/validate", status_code=204)
def validate_settings(results: ResultsParameter, settings: SettingsBody = None) -> None:
    """Check settings against the run's attachments, before a long upload."""
    results.run.validate_settings(settings or {})


@router.post("/runs/{run}/start", status_code=202)
def start_run(
    results: ResultsParameter, state: StateParameter, settings: SettingsBody = None
) -> dict[str, Any]:
    """Start, resume or repeat the run, with any new settings. Corrections are retained."""
    state.manager.start_run(results.run, settings)
    return serialize_run(results)


@router.get("/runs/{run}")
def get_run(results: ResultsParameter, first: Annotated[int, Query(ge=0)] = 0) -> dict[str, Any]:
    """The run's status and summary tables, and its results from the index `first` on."""
    return serialize_run(results, first)


@router.get("/runs/{run}/status")
def get_run_status(results: ResultsParameter) -> dict[str, Any]:
    """The run without its tables and results, which is fast enough to poll."""
    return serialize_run_status(results)


@router.get("/runs/{run}/summary")
def get_run_summary(results: ResultsParameter) -> dict[str, Any]:
    summary = results.summarize_results()
    return {"tables": summary.tables, "lines": list(map(results.run.redact_text, summary.lines))}


@router.patch("/runs/{run}")
def rename_run(results: ResultsParameter, request: RenameRequest) -> dict[str, Any]:
    results.run.save_fields(name=request.name, is_evictable=False)
    return serialize_run_status(results)


@router.post("/runs/{run}/cancel", status_code=202)
def cancel_run(results: ResultsParameter, state: StateParameter) -> dict[str, Any]:
    """Stop the run. Finished results are retained."""
    state.manager.cancel_run(results.run)
    return serialize_run(results)


@router.delete("/runs/{run}", status_code=204)
def delete_run(results: ResultsParameter, state: StateParameter) -> None:
    state.manager.delete_run(results.run)


@router.get("/runs/{run}/download")
def download_run(results: ResultsParameter) -> FileResponse:
    """The output directory as a ZIP file, with its tables and report."""
    return archives.download_run(results)


@router.get("/runs/{run}/corrections")
def download_corrections(results: ResultsParameter) -> FileResponse:
    """The reviewed results, as a ZIP file of a directory that `foveal train` reads."""
    return archives.download_corrections(results)


@router.post("/runs/{run}/corrections")
async def load_corrections(results: ResultsParameter, request: Request) -> dict[str, Any]:
    """Apply the downloaded corrections in the body to the inputs that have the same content."""
    parent = results.run.workspace.temporary_directory
    async with uploads.receive_file(request, parent, "corrections") as received:
        return await asyncio.to_thread(archives.load_corrections, results, received)


def _get_attachment_suffixes(results: ResultsParameter, option: str) -> list[str]:
    options = list_file_options(results.run.task.options_type)
    if option not in options:
        raise HTTPException(404, f"option must be one of {list(options)}, got {option!r}")
    return list(options[option].spec.file_suffixes)
