"""The batch steps of `foveal upscale`."""

from pathlib import Path

from foveal.io.images.image import ImageData
from foveal.io.images.read_write import check_format_capacity, read_image
from foveal.runtime.model import Model
from foveal.task_api.job import Outcome, ProgressCallback
from foveal.task_api.restoration import RestorationJob
from foveal.tasks.upscale.inference.predict import upscale_image
from foveal.tasks.upscale.options import UpscaleOptions


class UpscaleJob(RestorationJob[UpscaleOptions]):
    def read_input(self, path: Path, options: UpscaleOptions) -> ImageData:
        image = read_image(path)
        assert image.format is not None
        check_format_capacity(image, options.format or image.format, options.scale)
        return image

    def process_input(
        self, image: ImageData, model: Model, options: UpscaleOptions, on_progress: ProgressCallback
    ) -> Outcome:
        return self.build_outcome(upscale_image(image, model, options.scale), options)
