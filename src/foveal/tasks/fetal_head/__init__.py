"""Fetal head measurement in ultrasound with FGA-Net."""

from typing import TYPE_CHECKING

from foveal.task_api.task import RESEARCH_ONLY, Demo, Task
from foveal.tasks.fetal_head.inference.loader import MODELS
from foveal.tasks.fetal_head.options import FetalHeadOptions

if TYPE_CHECKING:
    from foveal.evaluation.runner import Evaluator
    from foveal.io.medical.scan import Scan
    from foveal.tasks.fetal_head.job import FetalHeadJob
    from foveal.tasks.fetal_head.model.network import FGANet
    from foveal.tasks.fetal_head.scan_options import ScanOptions
    from foveal.tasks.fetal_head.training.sampler import Sampler
    from foveal.tasks.fetal_head.web.adapter import FetalHeadAdapter
    from foveal.training.module import TrainingModule

# Aliases are evaluated lazily, so these types need no import at run time.
type _Resolved = ScanOptions
type _Input = Scan


class FetalHeadTask(Task[FetalHeadOptions, _Resolved, _Input]):
    summary = "Measure fetal heads in ultrasound."
    models = MODELS
    options_type = FetalHeadOptions
    notice = RESEARCH_ONLY

    @property
    def job(self) -> FetalHeadJob:
        from foveal.tasks.fetal_head.job import FetalHeadJob

        return FetalHeadJob()

    @property
    def web_adapter(self) -> FetalHeadAdapter:
        from foveal.tasks.fetal_head.web.adapter import FetalHeadAdapter

        return FetalHeadAdapter()

    @property
    def demo(self) -> Demo[FetalHeadOptions]:
        from foveal.tasks.fetal_head.demo import run_demo

        return run_demo

    @property
    def evaluator(self) -> Evaluator:
        from foveal.tasks.fetal_head.evaluation.evaluate import evaluate_dataset

        return evaluate_dataset

    @property
    def training_module(self) -> TrainingModule[FGANet, Sampler]:
        from foveal.tasks.fetal_head.training import module

        return module
