"""Choosing a model file by preset or path, and loading it once per process."""

import os
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from foveal.errors import UsageError, require_extra

if TYPE_CHECKING:
    from foveal.runtime.model import Model

DEFAULT_PRESET = "default"
_WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "weights"
_MAX_CACHED_MODELS = 8

type ModelPath = str | os.PathLike[str]


@dataclass(frozen=True)
class ModelLoader:
    """Loads the models of one task.

    A preset is the file `weights/TASK-PRESET.onnx`, and the default is `weights/TASK.onnx`.
    `network_factory` is the `module:function` that builds the PyTorch network from a card's
    configuration. It is a name because only the PyTorch engine may import it.
    """

    task_name: str
    network_factory: str

    def list_presets(self) -> dict[str, Path]:
        prefix = f"{self.task_name}-"
        paths = sorted(_WEIGHTS_DIRECTORY.glob(f"{prefix}*.onnx"))
        default = {DEFAULT_PRESET: _WEIGHTS_DIRECTORY / f"{self.task_name}.onnx"}
        return default | {path.stem.removeprefix(prefix): path for path in paths}

    def resolve_path(self, model: ModelPath | None = None, preset: str | None = None) -> Path:
        """Return the absolute path of `model`, or else that of the shipped `preset`."""
        if model is not None:
            if preset is not None:
                raise UsageError("model and preset are mutually exclusive")
            return Path(model).absolute()
        presets = self.list_presets()
        if preset is not None and preset not in presets:
            raise UsageError(f"preset must be one of {', '.join(presets)}, got {preset!r}")
        return presets[preset or DEFAULT_PRESET]

    def load_model(
        self,
        model: ModelPath | None = None,
        device: str = "cpu",
        threads: int | None = None,
        preset: str | None = None,
    ) -> Model:
        """Return the model, which is cached until its file changes."""
        check_device(device)
        if threads is not None and threads < 1:
            raise UsageError(f"threads must be at least 1, got {threads}")
        path = self.resolve_path(model, preset)
        version = (path.stat().st_mtime_ns, path.stat().st_size) if path.is_file() else None
        return _load_model(self, path, version, device, threads)


def check_device(device: str) -> None:
    if not re.fullmatch(r"cpu|torch-cpu|cuda(:\d+)?", device):
        raise UsageError(f"device must be cpu, cuda, cuda:N or torch-cpu, got {device!r}")


@lru_cache(_MAX_CACHED_MODELS)
def _load_model(
    loader: ModelLoader, path: Path, _file_version: object, device: str, threads: int | None
) -> Model:
    from foveal.runtime.model import Model, ModelFile

    file = ModelFile.from_path(path, loader.task_name)
    if device == "cpu":
        from foveal.runtime.openvino_engine import OpenVinoEngine

        engine = OpenVinoEngine(file, threads)
        return Model(file.card, file.identity, engine, engine.warm_up)

    require_extra("train", f"device={device!r}")
    from foveal.runtime.torch_engine import TorchEngine, load_weights, select_device

    network = load_weights(resolve_name(loader.network_factory)(file.card.configuration), file)
    return Model(file.card, file.identity, TorchEngine(network, select_device(device, threads)))
