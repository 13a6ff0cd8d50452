"""Road networks from aerial and satellite scenes with CP_SDUNet."""

from typing import TYPE_CHECKING

from foveal.task_api.task import Demo, Task
from foveal.tasks.roads.inference.loader import MODELS
from foveal.tasks.roads.options import RoadsOptions, SceneOptions

if TYPE_CHECKING:
    from foveal.evaluation.runner import Evaluator
    from foveal.tasks.roads.job import ResolvedRoadsOptions, RoadsJob, SceneInput
    from foveal.tasks.roads.model.network import SDUNet
    from foveal.tasks.roads.training.sampler import Sampler
    from foveal.tasks.roads.web.adapter import RoadsAdapter
    from foveal.training.module import TrainingModule

# Aliases are evaluated lazily, so these types need no import at run time.
type _Resolved = ResolvedRoadsOptions
type _Input = SceneInput


class RoadsTask(Task[RoadsOptions, _Resolved, _Input]):
    summary = "Map the road network in aerial and satellite scenes."
    models = MODELS
    options_type = RoadsOptions
    data_options_type = SceneOptions

    @property
    def job(self) -> RoadsJob:
        from foveal.tasks.roads.job import RoadsJob

        return RoadsJob()

    @property
    def web_adapter(self) -> RoadsAdapter:
        from foveal.tasks.roads.web.adapter import RoadsAdapter

        return RoadsAdapter()

    @property
    def demo(self) -> Demo[RoadsOptions]:
        from foveal.tasks.roads.demo import run_demo

        return run_demo

    @property
    def evaluator(self) -> Evaluator:
        from foveal.tasks.roads.evaluation.evaluate import evaluate_dataset

        return evaluate_dataset

    @property
    def training_module(self) -> TrainingModule[SDUNet, Sampler]:
        from foveal.tasks.roads.training import module

        return module
