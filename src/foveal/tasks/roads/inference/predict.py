"""Extracting the road network from an aerial or satellite scene."""

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np
from shapely import affinity

from foveal.errors import InputError, prefix_errors
from foveal.io.geo.raster import MAX_RASTER_PIXELS, ArrayRaster, open_raster
from foveal.io.images.read_write import ImageInput, load_image
from foveal.runtime.loader import ModelPath
from foveal.runtime.model import Model
from foveal.runtime.tiling import Windowed
from foveal.tasks.roads.inference.builder import build_network, create_empty_network
from foveal.tasks.roads.inference.loader import MODELS
from foveal.tasks.roads.inference.map_layers import NO_LAYERS, MapLayers, read_map_layers
from foveal.tasks.roads.inference.masking import ClippedImage
from foveal.tasks.roads.inference.overlay import draw_overlay
from foveal.tasks.roads.inference.preprocess import Scene
from foveal.tasks.roads.inference.probabilities import ProbabilityMap, to_level
from foveal.tasks.roads.inference.result import RoadNetwork
from foveal.tasks.roads.options import DEFAULT_THRESHOLD, RoadsOptions, SceneOptions

_MAX_RESOLUTION_M = 3.0
_AREA_CONTEXT_M = 100.0  # the network also sees this margin around an area of interest
_INFERENCE_TIME_FRACTION = 0.9


def extract_roads(
    image: ImageInput,
    resolution: float | None = None,
    *,
    bands: Sequence[int] | None = None,
    crs: str | None = None,
    threshold: float = DEFAULT_THRESHOLD,
    existing: str | os.PathLike[str] | None = None,
    aoi: str | os.PathLike[str] | None = None,
    preset: str | None = None,
    model: ModelPath | None = None,
    device: str = "cpu",
    threads: int | None = None,
) -> RoadNetwork:
    """Find the roads in a scene, as a mask and as lines that meet at junctions.

    Args:
        image: A GeoTIFF, VRT or image file, or an H×W or H×W×C (RGB) array of any range.
        resolution: The ground sample distance in meters, for an image that is not georeferenced.
            Without either, 0.5 is assumed and lengths are None.
        bands: The 1-based indexes of the red, green and blue bands, or of one band.
        crs: The coordinate system of a file that has map coordinates but names no system.
        threshold: The probability from which a pixel is road. A lower value finds more.
        existing: A GeoJSON, GeoPackage, Shapefile or OpenStreetMap file of known roads, to
            compare the result with.
        aoi: A file of polygons, outside which nothing is mapped.
        preset: The name of a shipped model; "default" if omitted.
        model: A file from `foveal train`, instead of a shipped model.
        device: "cpu", or with PyTorch "cuda", "cuda:N" or "torch-cpu".
        threads: The number of CPU threads; all cores if omitted.

    Returns:
        The network. Its `status` is "no_result" if the scene is too coarse, has no imagery,
        or lies outside `aoi`.

    The method is CP_SDUNet: Persada, Susanto, Rahadianti and Arymurthy 2025,
    doi:10.11591/ijra.v14i2.pp260-272.
    """
    options = RoadsOptions(
        resolution,
        None if bands is None else ",".join(map(str, bands)),
        crs,
        threshold=threshold,
        existing=None if existing is None else os.fspath(existing),
        aoi=None if aoi is None else os.fspath(aoi),
    )
    loaded_model = MODELS.load_model(model, device, threads, preset)
    with prefix_errors(image) if isinstance(image, str | os.PathLike) else nullcontext():
        scene = _open_scene(image, options)
        network = predict_network(scene, loaded_model, threshold, read_map_layers(scene, options))
    return network.with_overlay_source(_redraw_overlay, image, options)


def predict_network(
    scene: Scene,
    model: Model,
    threshold: float = DEFAULT_THRESHOLD,
    layers: MapLayers = NO_LAYERS,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> RoadNetwork:
    if reason := _get_rejection_reason(scene, layers):
        return replace(create_empty_network(scene), message=reason)
    resolution = model.card.preprocessing["resolution"]
    rgba: Windowed = scene.resample_to(resolution)
    if prod(rgba.shape[:2]) > MAX_RASTER_PIXELS:
        max_area_km2 = MAX_RASTER_PIXELS * resolution**2 / 1e6
        raise InputError(f"the scene covers more than the limit of {max_area_km2:,.0f} km²")
    if layers.area is not None:
        area = affinity.scale(
            layers.area, *np.divide(rgba.shape, scene.shape)[1::-1], origin=(0, 0)
        )
        rgba = ClippedImage(rgba, area.buffer(_AREA_CONTEXT_M / resolution))
    probabilities = ProbabilityMap(
        rgba, model, lambda fraction: on_progress(fraction * _INFERENCE_TIME_FRACTION)
    )
    network = build_network(scene, probabilities, resolution, to_level(threshold), layers)
    if len(scene.bands) == 1 and not model.card.recipe.get("data", {}).get("photometric"):
        warning = f"the model {model.card.name} was trained without grayscale augmentation"
        network = replace(network, warnings=(*network.warnings, f"{warning}, so it may miss roads"))
    return network


def is_too_coarse(scene: Scene) -> bool:
    return scene.reference.resolution > _MAX_RESOLUTION_M * 1.01


def _open_scene(image: ImageInput, options: SceneOptions) -> Scene:
    if isinstance(image, str | os.PathLike):
        return Scene(open_raster(Path(image)), options)
    return Scene(ArrayRaster(load_image(image).pages[0]), options)


def _redraw_overlay(network: RoadNetwork, image: ImageInput, options: SceneOptions) -> np.ndarray:
    return draw_overlay(_open_scene(image, options), network)


def _get_rejection_reason(scene: Scene, layers: MapLayers) -> str | None:
    if is_too_coarse(scene):
        return (
            f"the resolution, {scene.reference.resolution:.3g} m per pixel, is too coarse to show "
            f"roads: the limit is {_MAX_RESOLUTION_M:g} m"
        )
    if layers.area is not None and layers.area.is_empty:
        return "the scene lies outside the area of interest"
    return None if scene.has_imagery else "the scene has no imagery, only nodata or fill"
