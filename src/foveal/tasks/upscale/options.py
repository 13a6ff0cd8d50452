"""The options of `foveal upscale`."""

from dataclasses import dataclass

from foveal.errors import UsageError
from foveal.io.formats import ImageFormat
from foveal.task_api.options import define_format_option, define_option

SCALES = (2, 3, 4)


@dataclass(frozen=True)
class UpscaleOptions:
    scale: int = define_option(4, "Scale", "Factor for the width and height.", choices=SCALES)
    format: ImageFormat | None = define_format_option()

    def __post_init__(self) -> None:
        if self.scale not in SCALES:
            raise UsageError(f"scale must be 2, 3 or 4, got {self.scale!r}")
