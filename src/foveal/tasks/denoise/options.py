"""The options of `foveal denoise`."""

from dataclasses import dataclass

from foveal.errors import UsageError
from foveal.io.formats import ImageFormat
from foveal.task_api.options import define_format_option, define_option


@dataclass(frozen=True)
class DenoiseOptions:
    strength: float = define_option(
        1.0, "Strength", "Fraction of the noise to remove, 0 to 1.", limits=(0, 1), step=0.05
    )
    format: ImageFormat | None = define_format_option()
    per_frame: bool = define_option(
        False, "Each frame alone", "Denoise each frame of a stack without its neighbors."
    )

    def __post_init__(self) -> None:
        if not 0 <= self.strength <= 1:
            raise UsageError(f"strength must be between 0 and 1, got {self.strength}")


@dataclass(frozen=True)
class DenoiseDataOptions:
    self_supervised: bool = define_option(
        False, "Self-supervised", "Train on noisy images or stacks, without clean ones."
    )
