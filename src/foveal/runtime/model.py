"""A verified model file, and a model that is ready to run."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol, Self

import numpy as np

from foveal.errors import ModelError
from foveal.runtime.card import ModelCard, read_verified_card

_MAX_FILE_BYTES = 2**31  # protobuf's limit

type OutputIndex = int | tuple[int, ...] | None  # the outputs to compute; None means all


def get_main_outputs(card: ModelCard) -> OutputIndex:
    """Return the outputs that every input needs, for a file that also holds a second network."""
    return tuple(card.preprocessing.get("main_outputs", ())) or None


class Engine(Protocol):
    def __call__(self, pixels: np.ndarray, output_index: OutputIndex = None) -> list[np.ndarray]:
        """Return the selected outputs for N×H×W×C float32. Output maps are channels-last."""


@dataclass(frozen=True)
class ModelFile:
    content: bytes
    card: ModelCard

    @classmethod
    def from_path(cls, path: Path, task_name: str | None = None) -> Self:
        """Read and verify a model file. Raises ModelError, prefixed with `path`."""
        try:
            if not path.is_file():
                raise ModelError("no such model file")
            if path.stat().st_size > _MAX_FILE_BYTES:
                raise ModelError("not a Foveal model: the file is over 2 GiB")
            content = path.read_bytes()
            return cls(content, read_verified_card(content, task_name))
        except OSError as error:
            raise ModelError(f"{path}: {error.strerror}") from error
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from error

    @cached_property
    def identity(self) -> dict[str, str]:
        """The name and SHA-256 that results record."""
        return {"name": self.card.name, "hash": hashlib.sha256(self.content).hexdigest()}


@dataclass(frozen=True)
class Model:
    card: ModelCard
    identity: dict[str, str]
    engine: Engine
    warm_up: Callable[[], None] = lambda: None  # loads the engine ahead of the first inference

    def run_tile(self, pixels: np.ndarray, output_index: OutputIndex = None) -> list[np.ndarray]:
        """Return the network's outputs for one H×W×C float32 tile."""
        batch = np.ascontiguousarray(pixels)[None]
        return [output[0] for output in self.engine(batch, output_index)]

    def to_float32(self) -> Self:
        """Return the model without reduced precision. That is `self` if it uses none."""
        engine = getattr(self.engine, "float32_engine", self.engine)
        return self if engine is self.engine else replace(self, engine=engine)

    def map_windows[WindowT, ResultT](
        self, function: Callable[[Model, WindowT], ResultT], windows: Iterable[WindowT]
    ) -> Iterator[ResultT]:
        """Yield `function(model, window)` in order.

        A subclass may run the calls on other machines, so the arguments must be picklable.
        """
        return (function(self, window) for window in windows)
