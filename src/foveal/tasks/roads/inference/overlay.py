"""Drawing a road network over its scene."""

from collections import Counter
from collections.abc import Iterable

import cv2
import numpy as np
import shapely

from foveal.imaging.drawing import Color, draw_circle, draw_polylines
from foveal.tasks.roads.inference.masking import ClippedImage
from foveal.tasks.roads.inference.preprocess import Scene
from foveal.tasks.roads.inference.result import Line, RoadNetwork

MIN_HIGH_CONFIDENCE = 0.75
_HIGH_CONFIDENCE_COLOR = (255, 225, 0)
_LOW_CONFIDENCE_COLOR = (255, 70, 200)
_JUNCTION_COLOR = (0, 230, 255)
_MATCHED_COLOR = _HIGH_CONFIDENCE_COLOR
_AREA_COLOR = (255, 255, 255)
_MISSING_COLOR = (0, 230, 255)
_UNSUPPORTED_COLOR = (255, 90, 30)
_OUTLINE_COLOR = (20, 20, 20)
_LINE_WIDTH_M = 1.6
_LEGEND_ROWS_PER_IMAGE = 45
_MIN_LEGEND_ROW_HEIGHT = 16


def draw_overlay(scene: Scene, network: RoadNetwork) -> np.ndarray:
    """Return the scene's preview as uint8 RGB, with the lines drawn on it.

    After a comparison with existing lines, the colors show its result instead of the confidence.
    """
    image = scene.render_preview()
    step = scene.preview_step
    thickness = round(_LINE_WIDTH_M / scene.reference.resolution / step)

    def draw_lines(lines: Iterable[Line], color: Color, width: int) -> None:
        draw_polylines(image, ((line.pixels - 0.5) / step for line in lines), color, max(width, 1))

    if isinstance(network.level_image, ClippedImage):
        rings = shapely.get_parts(network.level_image.polygon.boundary)
        outlines = (shapely.get_coordinates(ring) / step - 0.5 for ring in rings)
        draw_polylines(image, outlines, _AREA_COLOR, max(thickness - 1, 1))
    if network.missing_km is not None:
        draw_lines(network.roads, _MATCHED_COLOR, thickness - 1)
        if thickness:
            draw_lines((*network.unsupported, *network.missing), _OUTLINE_COLOR, thickness + 2)
        draw_lines(network.unsupported, _UNSUPPORTED_COLOR, thickness)
        draw_lines(network.missing, _MISSING_COLOR, thickness)
        _draw_legend(image, network)
        return image
    if thickness:
        draw_lines(network.roads, _OUTLINE_COLOR, thickness + 2)
    for color, is_confident in ((_LOW_CONFIDENCE_COLOR, False), (_HIGH_CONFIDENCE_COLOR, True)):
        roads = (r for r in network.roads if (r.confidence >= MIN_HIGH_CONFIDENCE) == is_confident)
        draw_lines(roads, color, thickness)
    degrees = Counter(tuple(road.pixels[index]) for road in network.roads for index in (0, -1))
    for point, degree in degrees.items():
        if thickness and degree > 2:
            draw_circle(image, np.subtract(point, 0.5) / step, thickness + 1, _JUNCTION_COLOR)
    return image


def _draw_legend(image: np.ndarray, network: RoadNetwork) -> None:
    entries = {
        "In both": _MATCHED_COLOR,
        f"Missing from the map: {network.missing_km:.2f} km": _MISSING_COLOR,
        f"Not in the imagery: {network.unsupported_km:.2f} km": _UNSUPPORTED_COLOR,
    }
    height = max(len(image) // _LEGEND_ROWS_PER_IMAGE, _MIN_LEGEND_ROW_HEIGHT)
    font = cv2.FONT_HERSHEY_SIMPLEX
    scale = height / 40
    width = max(cv2.getTextSize(text, font, scale, 1)[0][0] for text in entries)
    image[: len(entries) * height + height // 2, : width + height] //= 4
    for row, (text, color) in enumerate(entries.items(), 1):
        cv2.putText(image, text, (height // 2, row * height), font, scale, color, 1, cv2.LINE_AA)
