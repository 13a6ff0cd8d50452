"""The batch steps of `foveal denoise`."""

from pathlib import Path

from foveal.io.images.image import ImageData
from foveal.io.images.read_write import check_format_capacity, read_image
from foveal.runtime.model import Model
from foveal.task_api.job import Outcome, ProgressCallback
from foveal.task_api.restoration import RestorationJob
from foveal.tasks.denoise.inference.predict import denoise_image
from foveal.tasks.denoise.options import DenoiseOptions


class DenoiseJob(RestorationJob[DenoiseOptions]):
    def read_input(self, path: Path, options: DenoiseOptions) -> ImageData:
        image = read_image(path)
        if options.format:
            check_format_capacity(image, options.format)
        return image

    def process_input(
        self, image: ImageData, model: Model, options: DenoiseOptions, on_progress: ProgressCallback
    ) -> Outcome:
        denoised = denoise_image(image, model, options, in_place=True, on_progress=on_progress)
        return self.build_outcome(denoised, options)
