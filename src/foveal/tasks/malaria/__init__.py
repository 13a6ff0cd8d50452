"""Red cell counts and parasitemia in thin blood smears with RBC_Frame_Net."""

from typing import TYPE_CHECKING

from foveal.task_api.task import RESEARCH_ONLY, Demo, Task
from foveal.tasks.malaria.inference.loader import MODELS
from foveal.tasks.malaria.options import MalariaOptions

if TYPE_CHECKING:
    from foveal.evaluation.runner import Evaluator
    from foveal.tasks.malaria.job import FieldInput, FieldOptions, MalariaJob
    from foveal.tasks.malaria.model.network import RBCFrameNet
    from foveal.tasks.malaria.training.sampler import Sampler
    from foveal.tasks.malaria.web.adapter import MalariaAdapter
    from foveal.training.module import TrainingModule

# Aliases are evaluated lazily, so these types need no import at run time.
type _Resolved = FieldOptions
type _Input = FieldInput


class MalariaTask(Task[MalariaOptions, _Resolved, _Input]):
    summary = "Count malaria-infected red cells in thin smears."
    models = MODELS
    options_type = MalariaOptions
    notice = RESEARCH_ONLY

    @property
    def job(self) -> MalariaJob:
        from foveal.tasks.malaria.job import MalariaJob

        return MalariaJob()

    @property
    def web_adapter(self) -> MalariaAdapter:
        from foveal.tasks.malaria.web.adapter import MalariaAdapter

        return MalariaAdapter()

    @property
    def demo(self) -> Demo[MalariaOptions]:
        from foveal.tasks.malaria.demo import run_demo

        return run_demo

    @property
    def evaluator(self) -> Evaluator:
        from foveal.tasks.malaria.evaluation.evaluate import evaluate_dataset

        return evaluate_dataset

    @property
    def training_module(self) -> TrainingModule[RBCFrameNet, Sampler]:
        from foveal.tasks.malaria.training import module

        return module
