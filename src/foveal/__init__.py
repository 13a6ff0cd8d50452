"""Small, ready-trained imaging models that run offline on an ordinary CPU."""

from importlib import import_module
from threading import RLock
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from foveal.errors import FovealError, InputError, ModelError, UsageError
    from foveal.tasks.denoise.inference.predict import denoise
    from foveal.tasks.fetal_head.inference.predict import measure_head
    from foveal.tasks.fetal_head.inference.result import HeadMeasurement
    from foveal.tasks.malaria.inference.predict import count_cells
    from foveal.tasks.malaria.inference.result import Cell, CellCount
    from foveal.tasks.roads.inference.predict import extract_roads
    from foveal.tasks.roads.inference.result import Road, RoadNetwork
    from foveal.tasks.upscale.inference.predict import upscale

    __version__: str

__all__ = [
    "Cell",
    "CellCount",
    "FovealError",
    "HeadMeasurement",
    "InputError",
    "ModelError",
    "Road",
    "RoadNetwork",
    "UsageError",
    "count_cells",
    "denoise",
    "extract_roads",
    "measure_head",
    "upscale",
]

# Each name is imported on first use, so that a program loads only the tasks that it calls.
_MODULE_PATHS = {
    "Cell": "foveal.tasks.malaria.inference.result",
    "CellCount": "foveal.tasks.malaria.inference.result",
    "FovealError": "foveal.errors",
    "HeadMeasurement": "foveal.tasks.fetal_head.inference.result",
    "InputError": "foveal.errors",
    "ModelError": "foveal.errors",
    "Road": "foveal.tasks.roads.inference.result",
    "RoadNetwork": "foveal.tasks.roads.inference.result",
    "UsageError": "foveal.errors",
    "count_cells": "foveal.tasks.malaria.inference.predict",
    "denoise": "foveal.tasks.denoise.inference.predict",
    "extract_roads": "foveal.tasks.roads.inference.predict",
    "measure_head": "foveal.tasks.fetal_head.inference.predict",
    "upscale": "foveal.tasks.upscale.inference.predict",
}

# Two threads that import mutually dependent modules in opposite orders would deadlock.
_IMPORT_LOCK = RLock()


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _MODULE_PATHS:
        raise AttributeError(f"module 'foveal' has no attribute {name!r}")
    with _IMPORT_LOCK:
        return getattr(import_module(_MODULE_PATHS[name]), name)


def __dir__() -> list[str]:
    return __all__
