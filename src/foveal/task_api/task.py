"""The registry entry of a task. It imports nothing heavy, since `foveal --help` loads it."""

import inspect
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from foveal.runtime.loader import ModelLoader
from foveal.task_api.options import Options

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.figure import Figure

    from foveal.evaluation.runner import Evaluator
    from foveal.task_api.job import Job
    from foveal.task_api.web_adapter import WebAdapter
    from foveal.training.module import TrainingModule

RESEARCH_ONLY = "For research only: not a diagnosis."


class DemoRunner[OptionsT](Protocol):
    def __call__(self, pixels: np.ndarray, options: OptionsT, /) -> dict[str, Any]:
        """Save the image, run the task's command on it, and return the record."""


class Demo[OptionsT](Protocol):
    def __call__(self, run: DemoRunner[OptionsT], /) -> tuple[Figure, str]:
        """Return a figure of the result beside the ground truth, and a line of measurements."""


class Task[OptionsT: Options, ResolvedT: Options, InputT](ABC):
    """Everything that shared code knows about a task. The type parameters are those of `Job`.

    Each abstract property imports its component on first use, so that a command loads only what
    it runs, and only `training_module` needs PyTorch.
    """

    summary: str
    models: ModelLoader
    options_type: type[OptionsT]
    data_options_type: type[Options] | None = None  # the subset that `train` and `evaluate` take
    notice: str = ""  # printed in the help and after every run

    @property
    @abstractmethod
    def job(self) -> Job[OptionsT, ResolvedT, InputT]: ...

    @property
    @abstractmethod
    def web_adapter(self) -> WebAdapter[InputT]: ...

    @property
    @abstractmethod
    def demo(self) -> Demo[OptionsT]: ...

    @property
    @abstractmethod
    def evaluator(self) -> Evaluator: ...

    @property
    @abstractmethod
    def training_module(self) -> TrainingModule[Any, Any]: ...

    @property
    def name(self) -> str:
        return self.models.task_name

    @property
    def title(self) -> str:
        return self.name.replace("-", " ").capitalize()

    @property
    def directory(self) -> Path:
        return Path(inspect.getfile(type(self))).parent

    @property
    def recipe_directory(self) -> Path:
        return self.directory / "training" / "recipes"


type AnyTask = Task[Any, Any, Any]
