"""The before-and-after view of the restoration tasks."""

from pathlib import Path

from foveal.imaging.display import render_previews
from foveal.io.formats import ImageFormat
from foveal.io.images.image import ImageData
from foveal.io.images.read_write import read_image, write_image
from foveal.task_api.web_adapter import ProcessedInput, View, WebAdapter, WindowedImage


class ComparisonAdapter(WebAdapter[ImageData]):
    TRAINING_HINT = "It learns from the reviewed inputs, which should be sharp originals."

    def build_view(self, processed: ProcessedInput[ImageData]) -> View:
        restored = read_image(processed.outputs["image"])
        shape = restored.pages[0].pixels.shape[:2]
        before, after = render_previews(processed.loaded, restored, max_size=max(shape))
        images = {
            "before": WindowedImage.from_array(before),
            "after": WindowedImage.from_array(after),
        }
        return View(images, shape, {"pages": len(restored.pages)})

    def write_example(
        self, processed: ProcessedInput[ImageData], directory: Path, stem: str
    ) -> None:
        write_image(processed.loaded, directory / f"{stem}.tif", ImageFormat.TIFF)
