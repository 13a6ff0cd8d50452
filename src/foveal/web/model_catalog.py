"""The models that a run can choose: shipped presets, and those fine-tuned in the workspace."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import Field

from foveal.errors import UsageError
from foveal.runtime.model import Model
from foveal.task_api.settings import RequestModel, build_settings_model
from foveal.task_api.task import AnyTask
from foveal.web.uploads import sanitize_file_name
from foveal.web.workspace import StoredModel, Workspace


@cache
def build_run_settings_model(task: AnyTask) -> type[RequestModel]:
    """Return the schema of the task's options, with the `preset` and `model` settings."""
    presets: dict[str, Any] = {"enum": [None, *task.models.list_presets()]}
    preset = Field(None, title="Preset", description="A shipped model.", json_schema_extra=presets)
    model = Field(None, title="Model", description="The ID of a fine-tuned model.")
    return build_settings_model(
        task.options_type, preset=(str | None, preset), model=(str | None, model)
    )


@dataclass
class ModelCatalog:
    workspace: Workspace
    default_paths: Mapping[str, Path]  # by task name, from `foveal serve --model`
    threads: int | None
    fine_tuned: dict[str, StoredModel] = field(default_factory=dict)  # by ID

    def get_fine_tuned_path(self, stored: StoredModel) -> Path:
        directory = self.workspace.get_model_directory(stored.id)
        return directory / f"{sanitize_file_name(stored.name)}.onnx"

    def resolve_path(self, task: AnyTask, settings: Mapping[str, Any]) -> Path:
        """Return the model file that `settings` choose, or raise UsageError."""
        preset = settings.get("preset")
        path = None if preset else self.default_paths.get(task.name)
        if model_id := settings.get("model"):
            stored = self.fine_tuned.get(model_id)
            if not (stored and stored.task == task.name and stored.state == "done"):
                raise UsageError(f"model must be the ID of a fine-tuned {task.name} model")
            path = self.get_fine_tuned_path(stored)
        return task.models.resolve_path(path, preset)

    def load_model(self, task: AnyTask, path: Path) -> Model:
        return task.models.load_model(path, threads=self.threads)
