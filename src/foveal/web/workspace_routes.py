"""The routes that list the workspace or train a model. Each needs the server's token."""

from typing import Any

from fastapi import APIRouter, Depends
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse

from foveal.web.dependencies import StateParameter, check_token
from foveal.web.fine_tuning import FineTuningRequest, get_unavailable_reason
from foveal.web.schemas import serialize_run_header
from foveal.web.workspace import measure_directory_size

router = APIRouter(prefix="/api", dependencies=[Depends(check_token)])


@router.get("/workspace")
def describe_workspace(state: StateParameter) -> dict[str, Any]:
    """The workspace's path and size in bytes, and its runs, newest first."""
    runs = [
        serialize_run_header(results.run) | {"size": results.measure_size()}
        for results in reversed(state.manager.list_runs())
    ]
    model_size = measure_directory_size(state.workspace.path / "models")
    size = sum(run["size"] for run in runs) + model_size
    return {"path": str(state.workspace.path), "size": size, "runs": runs}


@router.get("/models")
def list_models(state: StateParameter) -> dict[str, Any]:
    """The fine-tuned models, newest first, and the reason if training is unavailable."""
    models = list(state.manager.catalog.fine_tuned.values())
    return {
        "models": [state.fine_tuner.serialize_model(model) for model in reversed(models)],
        "unavailable_reason": get_unavailable_reason(),
    }


@router.post("/models", status_code=202)
def start_training(request: FineTuningRequest, state: StateParameter) -> dict[str, Any]:
    """Fine-tune a model on the reviewed results of the given runs."""
    return state.fine_tuner.serialize_model(state.fine_tuner.start_training(request))


@router.post("/models/{model_id}/cancel")
def cancel_training(model_id: str, state: StateParameter) -> dict[str, Any]:
    model = state.fine_tuner.get_model(model_id)
    state.fine_tuner.cancel_training(model)
    return state.fine_tuner.serialize_model(model)


@router.get("/models/{model_id}/download")
def download_model(model_id: str, state: StateParameter) -> FileResponse:
    model = state.fine_tuner.get_model(model_id)
    if model.state != "done":
        raise HTTPException(409, f"the model has no file: its training is {model.state}")
    path = state.manager.catalog.get_fine_tuned_path(model)
    return FileResponse(path, filename=path.name)


@router.delete("/models/{model_id}", status_code=204)
def delete_model(model_id: str, state: StateParameter) -> None:
    state.fine_tuner.delete_model(state.fine_tuner.get_model(model_id))
