"""Blind denoising with E-FAGF."""

from typing import TYPE_CHECKING

from foveal.task_api.task import Demo, Task
from foveal.tasks.denoise.inference.loader import MODELS
from foveal.tasks.denoise.options import DenoiseDataOptions, DenoiseOptions

if TYPE_CHECKING:
    from foveal.evaluation.runner import Evaluator
    from foveal.io.images.image import ImageData
    from foveal.tasks.denoise.job import DenoiseJob
    from foveal.tasks.denoise.model.network import EFAGF
    from foveal.tasks.denoise.training.module import AnySampler
    from foveal.tasks.denoise.web.adapter import DenoiseAdapter
    from foveal.training.module import TrainingModule

# An alias is evaluated lazily, so this type needs no import at run time.
type _Input = ImageData


class DenoiseTask(Task[DenoiseOptions, DenoiseOptions, _Input]):
    summary = "Remove noise from images, with no level to set."
    models = MODELS
    options_type = DenoiseOptions
    data_options_type = DenoiseDataOptions

    @property
    def job(self) -> DenoiseJob:
        from foveal.tasks.denoise.job import DenoiseJob

        return DenoiseJob()

    @property
    def web_adapter(self) -> DenoiseAdapter:
        from foveal.tasks.denoise.web.adapter import DenoiseAdapter

        return DenoiseAdapter()

    @property
    def demo(self) -> Demo[DenoiseOptions]:
        from foveal.tasks.denoise.demo import run_demo

        return run_demo

    @property
    def evaluator(self) -> Evaluator:
        from foveal.tasks.denoise.evaluation.evaluate import evaluate_dataset

        return evaluate_dataset

    @property
    def training_module(self) -> TrainingModule[EFAGF, AnySampler]:
        from foveal.tasks.denoise.training import module

        return module
