"""Super-resolution with LPFN."""

from typing import TYPE_CHECKING

from foveal.task_api.task import Demo, Task
from foveal.tasks.upscale.inference.loader import MODELS
from foveal.tasks.upscale.options import UpscaleOptions

if TYPE_CHECKING:
    from foveal.evaluation.runner import Evaluator
    from foveal.io.images.image import ImageData
    from foveal.task_api.comparison import ComparisonAdapter
    from foveal.tasks.upscale.job import UpscaleJob
    from foveal.tasks.upscale.model.network import LPFN
    from foveal.tasks.upscale.training.sampler import Sampler
    from foveal.training.module import TrainingModule

# An alias is evaluated lazily, so this type needs no import at run time.
type _Input = ImageData


class UpscaleTask(Task[UpscaleOptions, UpscaleOptions, _Input]):
    summary = "Upscale images 2, 3 or 4 times, inventing nothing."
    models = MODELS
    options_type = UpscaleOptions

    @property
    def job(self) -> UpscaleJob:
        from foveal.tasks.upscale.job import UpscaleJob

        return UpscaleJob()

    @property
    def web_adapter(self) -> ComparisonAdapter:
        from foveal.task_api.comparison import ComparisonAdapter

        return ComparisonAdapter()

    @property
    def demo(self) -> Demo[UpscaleOptions]:
        from foveal.tasks.upscale.demo import run_demo

        return run_demo

    @property
    def evaluator(self) -> Evaluator:
        from foveal.tasks.upscale.evaluation.evaluate import evaluate_dataset

        return evaluate_dataset

    @property
    def training_module(self) -> TrainingModule[LPFN, Sampler]:
        from foveal.tasks.upscale.training import module

        return module
