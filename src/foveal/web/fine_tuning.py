"""Fine-tuning on reviewed results. It runs `foveal train`, so the server never imports PyTorch."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Annotated, Any

from pydantic import Field, StringConstraints
from starlette.exceptions import HTTPException

from foveal.errors import FovealError, format_error, require_extra
from foveal.task_api.settings import RequestModel
from foveal.tasks import TASKS
from foveal.web import archives, limits
from foveal.web.run_manager import RunManager
from foveal.web.workspace import State, StoredModel

MIN_EXAMPLE_COUNT = 2  # one to train on, and one to hold out
_MAX_ERROR_LINES = 3

Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=limits.MAX_NAME_LENGTH)
]


class FineTuningRequest(RequestModel):
    name: Name
    runs: list[str] = Field(min_length=1)  # It starts from the model of the first.
    minutes: float = Field(5, gt=0, le=24 * 60)
    max_steps: int | None = Field(None, gt=0)


class _TrainingInterruptError(Exception):
    pass


@dataclass
class _TrainingJob:
    future: Future[None] | None = None
    process: subprocess.Popen[str] | None = None
    progress: float = 0.0
    stop_requested: Event = field(default_factory=Event)
    state_after_stop: State = "cancelled"

    def request_stop(self, state: State) -> None:
        self.state_after_stop = state
        self.stop_requested.set()
        if self.process:
            self.process.terminate()

    def raise_if_stopped(self) -> None:
        if self.stop_requested.is_set():
            raise _TrainingInterruptError


def get_unavailable_reason() -> str | None:
    """Return the instructions for installing the `train` extra, or None if it is installed."""
    try:
        require_extra("train", "Fine-tuning")
    except FovealError as error:
        return str(error)
    return None


class FineTuner:
    def __init__(self, manager: RunManager) -> None:
        self._manager = manager
        self._catalog = manager.catalog
        self._workspace = manager.catalog.workspace
        self._jobs: dict[str, _TrainingJob] = {}
        self._executor = ThreadPoolExecutor(1)
        self._catalog.fine_tuned |= {model.id: model for model in self._workspace.load_models()}

    def resume_training(self) -> None:
        """Continue, from its checkpoint, whatever the previous server left unfinished."""
        for model in self._catalog.fine_tuned.values():
            if model.state in ("waiting", "running"):
                self._submit_job(model)

    def close(self) -> None:
        for job in list(self._jobs.values()):
            job.request_stop("waiting")
        self._executor.shutdown(cancel_futures=True)

    def get_model(self, model_id: str) -> StoredModel:
        if not (model := self._catalog.fine_tuned.get(model_id)):
            raise HTTPException(404, "there is no such model in this workspace")
        return model

    def serialize_model(self, model: StoredModel) -> dict[str, Any]:
        job = self._jobs.get(model.id)
        document = model.model_dump(exclude={"run_ids", "initial_settings"})
        return document | {"progress": job.progress if job else 0}

    def start_training(self, request: FineTuningRequest) -> StoredModel:
        if reason := get_unavailable_reason():
            raise HTTPException(409, reason)
        runs = [self._manager.get_run(run_id) for run_id in dict.fromkeys(request.runs)]
        first_run = runs[0].run
        if any(results.run.task is not first_run.task for results in runs):
            raise HTTPException(400, "runs must all be of one task")
        example_count = sum(len(archives.list_example_indexes(results)) for results in runs)
        if example_count < MIN_EXAMPLE_COUNT:
            raise HTTPException(
                409,
                f"fine-tuning needs at least {MIN_EXAMPLE_COUNT} reviewed results, since some are "
                f"held out, got {example_count}",
            )
        settings = first_run.stored.settings
        model = StoredModel(
            id=secrets.token_hex(16),
            task=first_run.task.name,
            name=request.name,
            created=time.time(),
            run_ids=[results.run.id for results in runs],
            initial_settings={key: settings.get(key) for key in ("preset", "model")},
            minutes=request.minutes,
            max_steps=request.max_steps,
            example_count=example_count,
        )
        self._workspace.save_document(model)
        self._catalog.fine_tuned[model.id] = model
        self._submit_job(model)
        return model

    def cancel_training(self, model: StoredModel) -> None:
        """Stop the training, and return once its process has ended."""
        if (job := self._jobs.get(model.id)) and job.future:
            job.request_stop("cancelled")
            if job.future.cancel():
                self._set_state(model, "cancelled")
            else:
                job.future.result()

    def delete_model(self, model: StoredModel) -> None:
        self.cancel_training(model)
        self._workspace.delete_model(model.id)
        self._catalog.fine_tuned.pop(model.id, None)

    def _submit_job(self, model: StoredModel) -> None:
        model.state = "waiting"
        job = self._jobs[model.id] = _TrainingJob()
        job.future = self._executor.submit(self._execute_job, model, job)

    def _execute_job(self, model: StoredModel, job: _TrainingJob) -> None:
        directory = self._workspace.get_model_directory(model.id)
        state: State = "done"
        try:
            self._set_state(model, "running")
            self._write_dataset(model, job, directory / "dataset")
            self._run_training(model, job, directory / "dataset")
        except _TrainingInterruptError:
            state = job.state_after_stop
        except Exception as error:
            state = "failed"
            message = error.detail if isinstance(error, HTTPException) else format_error(error)
            message = message.replace(f"{directory}{os.sep}", "")
            model.message = message.replace(f"{self._workspace.path}{os.sep}", "")
        if state != "waiting":
            # The dataset, and the samples in the log directory, are copies of the user's images.
            for path in directory.glob("*/"):
                shutil.rmtree(path, ignore_errors=True)
        self._set_state(model, state)

    def _write_dataset(self, model: StoredModel, job: _TrainingJob, dataset: Path) -> None:
        if dataset.is_dir():  # A resumed training needs the same files.
            return
        partial_dataset = dataset.with_suffix(".partial")
        shutil.rmtree(partial_dataset, ignore_errors=True)
        runs = map(self._manager.get_run, model.run_ids)
        archives.write_examples(runs, partial_dataset, job.raise_if_stopped)
        partial_dataset.rename(dataset)

    def _run_training(self, model: StoredModel, job: _TrainingJob, dataset: Path) -> None:
        log_path = dataset.with_name("train.log")
        with (
            log_path.open("w", encoding="utf-8") as log,
            subprocess.Popen(
                self._build_command(model, dataset),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,  # Ctrl-C reaches only the server, which then stops this.
            ) as process,
        ):
            job.process = process
            if job.stop_requested.is_set():
                process.terminate()
            for line in process.stdout or ():
                if line.startswith("{"):
                    _apply_event(json.loads(line), model, job)
        if process.returncode:
            job.raise_if_stopped()
            lines = log_path.read_text("utf-8", "replace").splitlines()[-_MAX_ERROR_LINES:]
            raise FovealError("; ".join(lines) or f"training ended with code {process.returncode}")

    def _build_command(self, model: StoredModel, dataset: Path) -> list[str]:
        task = TASKS[model.task]
        options = {
            "--output": self._catalog.get_fine_tuned_path(model),
            "--minutes": model.minutes,
            "--max-steps": model.max_steps,
            "--threads": self._catalog.threads,
        }
        if preset := model.initial_settings.get("preset"):
            options["--preset"] = preset
        else:
            options["--model"] = self._catalog.resolve_path(task, model.initial_settings)
        return [
            *(sys.executable, "-P", "-m", "foveal", "train", task.name, str(dataset)),
            *("--json", "--overwrite", *task.web_adapter.TRAINING_ARGUMENTS),
            *(f"{flag}={value}" for flag, value in options.items() if value is not None),
        ]

    def _set_state(self, model: StoredModel, state: State) -> None:
        model.state = state
        with suppress(OSError):  # On a full disk, the next server repeats the training.
            self._workspace.save_document(model)


def _apply_event(event: dict[str, Any], model: StoredModel, job: _TrainingJob) -> None:
    if event["event"] == "progress":
        job.progress = event["progress"]
    elif event["event"] == "done":
        model.scores_before = event["before"]
        model.scores_after = event["after"]
        model.is_improved = event["improved"]
