"""What a task supplies to the web UI: the view of a result, and how a user corrects it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from foveal.runtime.model import Model
from foveal.runtime.tiling import Window
from foveal.task_api.job import Outcome
from foveal.task_api.settings import RequestModel

CORRECTED_MESSAGE = "checked or corrected in the web UI"


@dataclass(frozen=True)
class ProcessedInput[InputT]:
    """A decoded input, with the record fields and output files of its result."""

    loaded: InputT
    fields: Mapping[str, Any]
    outputs: Mapping[str, Path]


@dataclass(frozen=True)
class WindowedImage:
    """An image that may not fit in memory. Its pixels are uint8 grayscale, RGB or RGBA."""

    shape: tuple[int, ...]
    read_window: Callable[[Window], np.ndarray]
    overview: np.ndarray  # the full extent, downsampled if necessary

    @classmethod
    def from_array(cls, pixels: np.ndarray) -> WindowedImage:
        return cls(pixels.shape, pixels.__getitem__, pixels)


@dataclass(frozen=True)
class View:
    """The data that the task's `view.js` draws."""

    images: Mapping[str, WindowedImage]
    shape: tuple[int, ...]  # the height and width of the coordinate system of `shapes`
    shapes: Mapping[str, Any]


class WebAdapter[InputT](ABC):
    """Presents the results of a task whose `Job` decodes inputs to `InputT`."""

    TRAINING_ARGUMENTS: ClassVar[tuple[str, ...]] = ()  # that `foveal train` needs for the examples
    TRAINING_HINT: ClassVar[str]  # tells the user what fine-tuning learns from

    @abstractmethod
    def build_view(self, processed: ProcessedInput[InputT], /) -> View: ...

    @abstractmethod
    def write_example(
        self, processed: ProcessedInput[InputT], directory: Path, stem: str, /
    ) -> None:
        """Add a reviewed result to a dataset directory that `foveal train` reads."""

    def is_training_example(self, fields: Mapping[str, Any]) -> bool:
        """Return whether `write_example` accepts a result that has the status "ok"."""
        return True

    def is_sidecar_file(self, path: Path) -> bool:
        """Return whether an upload is metadata for an input, such as a world file."""
        return False

    def check_upload(self, path: Path) -> None:
        """Raise InputError for an upload that would make the task read another file."""
        return

    def get_gallery_key(self, source: Path, context: Mapping[str, Any]) -> object:
        """Return a value that is equal for inputs that share a gallery, or None for no gallery."""
        return None

    def list_gallery_items(
        self, fields: Mapping[str, Any], correction: Mapping[str, Any] | None
    ) -> Sequence[Mapping[str, Any]]:
        """Return the objects to accept or reject. Each has a `box` of x, y, width and height."""
        return ()


class CorrectableAdapter[InputT, ResolvedT, CorrectionT: RequestModel](WebAdapter[InputT]):
    correction_type: type[CorrectionT]

    def complete_correction(
        self, correction: CorrectionT, fields: Mapping[str, Any], /
    ) -> CorrectionT:
        """Return `correction` with whatever it needs from the result that the user edited.

        A stored correction is applied again after a rerun, possibly with another model, so it
        must be self-contained. Raises InputError if this result cannot be corrected.
        """
        return correction

    def confirms_result(self, correction: CorrectionT, /) -> bool:
        """Return whether `correction` implies that the user has reviewed the result."""
        return True

    @abstractmethod
    def apply_correction(
        self,
        processed: ProcessedInput[InputT],
        model: Model,
        options: ResolvedT,
        correction: CorrectionT,
        /,
    ) -> Outcome:
        """Return the outcome that replaces the model's."""
