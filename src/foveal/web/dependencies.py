"""The server's state, and the route parameters that look things up in it."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Header, Request
from starlette.exceptions import HTTPException

from foveal.task_api.task import AnyTask
from foveal.tasks import TASKS
from foveal.web.fine_tuning import FineTuner
from foveal.web.model_catalog import ModelCatalog
from foveal.web.results import RunResults
from foveal.web.run_manager import RunManager
from foveal.web.workspace import Workspace


@dataclass(frozen=True)
class ServerState:
    workspace: Workspace
    manager: RunManager
    fine_tuner: FineTuner
    # New for each server: while none runs, another user could listen on the port and receive it.
    token: str


@contextmanager
def open_server_state(
    workspace_path: Path, model_paths: Mapping[str, Path] | None = None, threads: int | None = None
) -> Iterator[ServerState]:
    """Open the workspace, and resume its interrupted runs and trainings."""
    with (
        closing(Workspace(workspace_path)) as workspace,
        closing(RunManager(ModelCatalog(workspace, model_paths or {}, threads))) as manager,
        closing(FineTuner(manager)) as fine_tuner,
    ):
        # Imported before any thread starts: concurrent first imports of SciPy can deadlock.
        for task in TASKS.values():
            _ = task.job, task.web_adapter
        manager.resume_runs()
        fine_tuner.resume_training()
        yield ServerState(workspace, manager, fine_tuner, secrets.token_hex(24))


async def _get_state(request: Request) -> ServerState:
    state: ServerState = request.app.state.server
    return state


StateParameter = Annotated[ServerState, Depends(_get_state)]


async def _get_task(task: str) -> AnyTask:
    if task not in TASKS:
        raise HTTPException(404, f"task must be one of {', '.join(TASKS)}, got {task!r}")
    return TASKS[task]


async def _get_results(run: str, state: StateParameter) -> RunResults:
    return state.manager.get_run(run)


async def check_token(state: StateParameter, authorization: Annotated[str, Header()] = "") -> None:
    if not secrets.compare_digest(authorization.encode(), f"Bearer {state.token}".encode()):
        message = "this needs the token in the URL that foveal serve printed"
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


TaskParameter = Annotated[AnyTask, Depends(_get_task)]
ResultsParameter = Annotated[RunResults, Depends(_get_results)]
