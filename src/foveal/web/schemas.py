"""Runs, results and models as the HTTP API returns them, without the workspace's paths."""

from typing import Any

from foveal.batch.record import StoredResult
from foveal.task_api.options import OptionField
from foveal.task_api.settings import list_file_options
from foveal.task_api.task import AnyTask
from foveal.task_api.web_adapter import CorrectableAdapter
from foveal.web.model_catalog import ModelCatalog, build_run_settings_model
from foveal.web.results import RunResults, format_revision
from foveal.web.run import Run


def serialize_task(task: AnyTask, catalog: ModelCatalog) -> dict[str, Any]:
    default_path = catalog.default_paths.get(task.name)
    return {
        "name": task.name,
        "title": task.title,
        "summary": task.summary,
        "notice": task.notice,
        "settings": build_run_settings_model(task).model_json_schema()["properties"],
        "attachments": {
            name: _serialize_attachment(option)
            for name, option in list_file_options(task.options_type).items()
        },
        "default_model": default_path and default_path.stem,
        "fields": task.job.FIELDS,
        "summary_fields": task.job.SUMMARY_FIELDS,
        "correctable": isinstance(task.web_adapter, CorrectableAdapter),
        "training_hint": task.web_adapter.TRAINING_HINT,
    }


def _serialize_attachment(option: OptionField) -> dict[str, Any]:
    spec = option.spec
    # The title of an option that is also a setting describes that setting, not the file.
    title = f"{option.name.replace('_', ' ').capitalize()} table" if spec.web else spec.title
    return {
        "title": title,
        "description": None if spec.web else spec.help,
        "suffixes": spec.file_suffixes,
    }


def serialize_run_header(run: Run) -> dict[str, Any]:
    """Return what is known without opening the run's manifest."""
    stored = run.stored
    return {
        "id": run.id,
        "task": stored.task,
        "name": stored.name,
        "created": stored.created,
        "state": stored.state,
        "message": stored.message,
        "done": stored.processed_count + run.input_progress,
        "total": run.file_count if stored.input_count is None else stored.input_count,
        "output_directory": stored.output_directory,
    }


def serialize_run_status(results: RunResults) -> dict[str, Any]:
    run = results.run
    # The state is read before the counts, so that a run never seems done with results missing.
    header = serialize_run_header(run) | {"revision": results.revision}
    counts = results.count_results()
    if run.is_external:
        header |= {"done": counts["results"], "total": counts["results"]}
    expected_count = run.stored.expected_file_count or 0
    return header | {
        "settings": run.stored.settings,
        "attachments": {option: path.name for option, path in run.list_attachments().items()},
        "counts": counts,
        "skipped_count": len(run.skipped_files),
        "missing_count": max(expected_count - run.file_count - len(run.skipped_files), 0),
        "expected_count": run.stored.expected_file_count,
        "mixed": run.has_mixed_results,
    }


def serialize_run(results: RunResults, first_index: int = 0) -> dict[str, Any]:
    status = serialize_run_status(results)
    is_busy = status["state"] in ("waiting", "running")
    # During a rerun, the results after the current input are still those of the previous run.
    end_index = int(results.run.stored.processed_count if is_busy else status["counts"]["results"])
    listed = results.list_results(first_index, end_index - first_index)
    return status | {
        "tables": {} if is_busy else results.summarize_results().tables,
        "results": [
            omit_lists(serialize_result(results.run, index, result))
            for index, result in enumerate(listed, first_index)
        ],
    }


def serialize_result(run: Run, index: int, result: StoredResult) -> dict[str, Any]:
    record = run.redact_record(result.record)
    url = f"/api/runs/{run.id}/results/{index}"
    return record.to_json() | {
        "options": {
            name: run.redact_text(value) if isinstance(value, str) else value
            for name, value in record.options.items()
        },
        "index": index,
        "url": url,
        "outputs": {name: f"{url}/outputs/{name}" for name in result.outputs},
        "reviewed": result.is_reviewed,
        "revision": format_revision(result),
    }


def omit_lists(result: dict[str, Any]) -> dict[str, Any]:
    """Return `result` without its long lists, such as a field's cells."""
    return {
        key: value
        for key, value in result.items()
        if key == "warnings" or not isinstance(value, list)
    }
