"""Road extraction in the web UI."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import shapely
from pydantic import Field

from foveal.errors import InputError
from foveal.imaging.drawing import write_png
from foveal.io.geo.gdal import reject_file_references
from foveal.io.geo.raster import SIDECAR_SUFFIXES
from foveal.runtime.model import Model
from foveal.runtime.tiling import Window
from foveal.task_api.job import Outcome
from foveal.task_api.settings import RequestModel
from foveal.task_api.web_adapter import (
    CORRECTED_MESSAGE,
    CorrectableAdapter,
    ProcessedInput,
    View,
    WindowedImage,
)
from foveal.tasks.roads.inference.builder import build_network_from_lines
from foveal.tasks.roads.inference.overlay import MIN_HIGH_CONFIDENCE
from foveal.tasks.roads.inference.result import RoadNetwork
from foveal.tasks.roads.inference.spatial_reference import ASSUMED_RESOLUTION
from foveal.tasks.roads.inference.windows import ResampledImage
from foveal.tasks.roads.job import ResolvedRoadsOptions, SceneInput, build_outcome

_MAX_EXAMPLE_SIZE = 1024  # pixels


class RoadCorrection(RequestModel):
    points: list[tuple[float, float]] = Field(min_length=2)  # x and y in the scene's pixels
    confidence: float = Field(1, ge=0, le=1)
    width_m: float | None = Field(None, gt=0, le=1000)


class NetworkCorrection(RequestModel):
    """Every line of the network. The field names are stored in manifests."""

    roads: list[RoadCorrection]


class RoadsAdapter(CorrectableAdapter[SceneInput, ResolvedRoadsOptions, NetworkCorrection]):
    TRAINING_HINT = (
        "It learns from their lines, so accept only scenes in which every road is drawn."
    )
    correction_type = NetworkCorrection

    def is_sidecar_file(self, path: Path) -> bool:
        return path.suffix.lower() in SIDECAR_SUFFIXES

    def check_upload(self, path: Path) -> None:
        reject_file_references(path)

    def build_view(self, processed: ProcessedInput[SceneInput]) -> View:
        scene = processed.loaded.scene

        def read_window(window: Window) -> np.ndarray:
            return cv2.cvtColor(scene[window], cv2.COLOR_RGBA2RGB)

        image = WindowedImage(scene.shape[:2], read_window, scene.render_preview())
        shapes = {"roads": list(_read_roads(processed)), "min_confidence": MIN_HIGH_CONFIDENCE}
        if existing := processed.loaded.layers.existing:
            shapes["existing"] = [
                shapely.get_coordinates(line).round(1).tolist() for line in existing.lines
            ]
        return View({"scene": image}, scene.shape[:2], shapes)

    def complete_correction(
        self, correction: NetworkCorrection, fields: Mapping[str, Any]
    ) -> NetworkCorrection:
        if fields["segments"] is None:
            raise InputError("only a scene that was mapped can be corrected")
        return correction

    def apply_correction(
        self,
        processed: ProcessedInput[SceneInput],
        model: Model,
        options: ResolvedRoadsOptions,
        correction: NetworkCorrection,
    ) -> Outcome:
        network = _build_network(processed.loaded, correction)
        return build_outcome(processed.loaded, replace(network, message=CORRECTED_MESSAGE), options)

    def write_example(
        self, processed: ProcessedInput[SceneInput], directory: Path, stem: str
    ) -> None:
        """Write images and masks at the resolution that training assumes for plain images."""
        loaded = processed.loaded
        correction = NetworkCorrection.model_validate({"roads": list(_read_roads(processed))})
        mask_image = _build_network(loaded, correction).mask_image
        assert mask_image is not None
        image = loaded.scene.resample_to(ASSUMED_RESOLUTION)
        mask = ResampledImage(mask_image, image.shape[:2])
        for index, window in enumerate(_split_evenly(image.shape)):
            pixels = image[window]
            if loaded.layers.area is not None:
                pixels = _clear_outside_area(pixels, window, image.shape, loaded)
            if not pixels[..., 3].any():
                continue
            labels = (mask[window] > 127) * np.uint8(255)
            for name, content in (
                ("images", cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB)),
                ("masks", labels),
            ):
                (directory / name).mkdir(exist_ok=True)
                write_png(content, directory / name / f"{stem}-{index}.png")


def _read_roads(processed: ProcessedInput[SceneInput]) -> Iterator[dict[str, Any]]:
    """Yield the lines of the result's GeoJSON file, as the items of a correction."""
    if not processed.outputs:
        return
    reference = processed.loaded.scene.reference
    for feature in json.loads(processed.outputs["network"].read_bytes())["features"]:
        geometry = feature["geometry"]
        coordinates = geometry["coordinates"]
        if geometry["type"] == "MultiLineString":  # split at the antimeridian
            coordinates = [point for part in coordinates for point in part]
        yield {
            "points": reference.to_pixels(np.array(coordinates)).round(2).tolist(),
            "confidence": feature["properties"]["confidence"],
            "width_m": feature["properties"].get("width_m"),
        }


def _build_network(loaded: SceneInput, correction: NetworkCorrection) -> RoadNetwork:
    size = loaded.scene.shape[1::-1]
    lines = np.array(
        [shapely.LineString(np.clip(road.points, 0, size)) for road in correction.roads], object
    )
    confidences = np.array([road.confidence for road in correction.roads])
    widths = np.array([road.width_m for road in correction.roads], float)
    has_length = shapely.length(lines) > 0
    return build_network_from_lines(
        loaded.scene, lines[has_length], confidences[has_length], widths[has_length], loaded.layers
    )


def _split_evenly(shape: tuple[int, ...]) -> list[Window]:
    """Return equal windows that cover `shape`, so that none is a narrow remainder."""
    spans = []
    for length in shape[:2]:
        edges = np.linspace(0, length, -(-length // _MAX_EXAMPLE_SIZE) + 1).astype(int).tolist()
        spans.append([slice(*pair) for pair in pairwise(edges)])
    return [(rows, columns) for rows in spans[0] for columns in spans[1]]


def _clear_outside_area(
    pixels: np.ndarray, window: Window, shape: tuple[int, ...], loaded: SceneInput
) -> np.ndarray:
    """Return `pixels` with nodata outside the area of interest, where no road is labeled."""
    rows, columns = np.mgrid[window] + 0.5
    x = columns * loaded.scene.shape[1] / shape[1]
    y = rows * loaded.scene.shape[0] / shape[0]
    return np.asarray(pixels * shapely.contains_xy(loaded.layers.area, x, y)[..., None])
