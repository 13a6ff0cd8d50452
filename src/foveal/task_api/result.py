"""The base class of the results that the measuring tasks return."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from foveal.imaging.drawing import encode_image, write_overlay
from foveal.imaging.resize import resize_to_fit
from foveal.io.images.read_write import ImageInput
from foveal.task_api.job import Outcome, Writer

# The metadata of a dataclass field that stays out of the JSON record and of results.csv.
NOT_RECORDED = {"is_recorded": False}
_MAX_NOTEBOOK_SIZE = 1400


@dataclass(frozen=True, kw_only=True)
class PredictionResult:
    """The status of one prediction, and an overlay that Jupyter displays."""

    status: Literal["ok", "no_result"] = field(metadata=NOT_RECORDED)
    message: str | None = field(default=None, metadata=NOT_RECORDED)  # the reason for no_result
    warnings: tuple[str, ...] = field(default=(), metadata=NOT_RECORDED)
    _overlay_call: tuple[Any, ...] | None = field(
        default=None, repr=False, compare=False, metadata=NOT_RECORDED
    )

    @classmethod
    def get_record_field_names(cls) -> tuple[str, ...]:
        return _get_recorded_names(cls)

    def to_outcome(
        self, writers: Mapping[str, Writer], draw_overlay: Callable[[], np.ndarray]
    ) -> Outcome:
        """Return the batch outcome. Without a result, it has no output files.

        The overlay is drawn once, for both its file and the thumbnail.
        """
        get_overlay = cache(draw_overlay)
        writers = {**writers, "overlay": lambda path: write_overlay(get_overlay(), path)}
        return Outcome(
            writers if self.status == "ok" else {},
            serialize_value(self),
            self.warnings,
            self.status,
            self.message,
            get_overlay,
        )

    def with_overlay_source(
        self, draw_overlay: Callable[..., np.ndarray], image: ImageInput, *arguments: Any
    ) -> Self:
        """Return a copy whose `overlay()` calls `draw_overlay(result, image, *arguments)`.

        A path stays a path, so that a list of results does not retain decoded images.
        """
        source = Path(image).absolute() if isinstance(image, str | PathLike) else image
        return replace(self, _overlay_call=(draw_overlay, source, *arguments))

    def overlay(self) -> np.ndarray | None:
        """Return the result drawn on the input as H×W×3 uint8, or None without a result.

        An input file is read again.
        """
        if self.status != "ok" or not self._overlay_call:
            return None
        draw_overlay, *arguments = self._overlay_call
        pixels: np.ndarray = draw_overlay(self, *arguments)
        return pixels

    def _repr_png_(self) -> bytes | None:
        pixels = self.overlay()
        return None if pixels is None else encode_image(resize_to_fit(pixels, _MAX_NOTEBOOK_SIZE))


def serialize_value(value: Any) -> Any:
    """Return `value` for JSON: dataclasses become dicts of their recorded fields, tuples lists."""
    if isinstance(value, tuple | list):
        return [serialize_value(item) for item in value]
    if is_dataclass(value):
        names = _get_recorded_names(type(value))
        return {name: serialize_value(getattr(value, name)) for name in names}
    return value


def _get_recorded_names(result_type: type) -> tuple[str, ...]:
    return tuple(item.name for item in fields(result_type) if item.metadata != NOT_RECORDED)
