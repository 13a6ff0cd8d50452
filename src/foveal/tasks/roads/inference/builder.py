"""Assembling a `RoadNetwork` from a probability map or from edited lines.

Geometry is processed in meters from the scene's top left corner.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import shapely

from foveal.io.geo.vector import select_parts
from foveal.runtime.tiling import Windowed
from foveal.tasks.roads.inference import map_comparison
from foveal.tasks.roads.inference.graph import (
    Graph,
    get_endpoint_indexes,
    scale_lines,
    split_segments,
)
from foveal.tasks.roads.inference.map_layers import ExistingLines, MapLayers
from foveal.tasks.roads.inference.masking import ClippedImage, RoadMask
from foveal.tasks.roads.inference.measurement import DEFAULT_WIDTH_M, measure_lines
from foveal.tasks.roads.inference.postprocess import extract_centerlines
from foveal.tasks.roads.inference.preprocess import Scene
from foveal.tasks.roads.inference.probabilities import NODATA_LEVEL
from foveal.tasks.roads.inference.result import Road, RoadNetwork, UnsupportedLine
from foveal.tasks.roads.inference.windows import ResampledImage, read_points

_MAX_NARROW_ROAD_RESOLUTION_M = 1.6
_MAX_BACKGROUND_FRACTION = 0.3  # of the threshold; more is too uncertain to contradict a map
_MIN_CLIPPED_LENGTH_M = 0.1

# Returns the confidences and the widths of lines.
type _Measure = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def create_empty_network(scene: Scene) -> RoadNetwork:
    reference = scene.reference
    return RoadNetwork(
        status="no_result",
        warnings=scene.warnings,
        shape=scene.shape[:2],
        resolution_m=float(f"{reference.resolution:.4g}") if reference.is_measured else None,
        bands_used=",".join(map(str, scene.bands)),
        coordinates=reference.coordinates,
    )


def build_network(
    scene: Scene, probabilities: Windowed, resolution: float, level: int, layers: MapLayers
) -> RoadNetwork:
    """Vectorize `probabilities`, which cover the scene in square pixels of `resolution` meters."""
    frame = _MetricFrame(
        scene, np.divide(scene.shape[1::-1], probabilities.shape[::-1]) / resolution
    )
    lines, connectors = extract_centerlines(probabilities, resolution, level)
    measure = partial(
        measure_lines, probabilities=probabilities, resolution=resolution, level=level
    )
    levels: Windowed = ResampledImage(probabilities, scene.shape[:2])
    # A connector is drawn as wide as the line that it is a part of.
    centers = shapely.line_interpolate_point(connectors, 0.5, normalized=True)
    confidences, widths = measure(lines)
    connector_widths = (
        widths[shapely.STRtree(lines).nearest(centers)] if len(centers) else widths[:0]
    )
    polygons = frame.buffer_lines(connectors, connector_widths)
    if layers.area is not None:
        levels = ClippedImage(levels, layers.area)
        lines = _clip_lines(lines, frame.to_meters(layers.area))
        confidences, widths = measure(lines)
    network = replace(
        frame.create_network(lines, confidences, widths),
        mask_image=RoadMask(levels.shape, polygons, levels, level),
        level_image=levels,
    )
    if not layers.existing:
        return network

    def is_background(points: np.ndarray) -> np.ndarray:
        values = read_points(probabilities, points / resolution)
        return np.asarray((values != NODATA_LEVEL) & (values < _MAX_BACKGROUND_FRACTION * level))

    return frame.add_comparison(
        network, lines, layers.existing, layers.area, measure, is_background
    )


def build_network_from_lines(
    scene: Scene,
    lines: np.ndarray,
    confidences: np.ndarray,
    widths_m: np.ndarray | None,
    layers: MapLayers,
) -> RoadNetwork:
    """Return the network of edited LineStrings in the scene's pixels. NaN widths are unknown."""
    frame = _MetricFrame(scene, 1 / np.array(scene.reference.pixel_size[::-1]))
    widths = np.full(len(lines), np.nan) if widths_m is None else np.asarray(widths_m, float)
    confidences = np.asarray(confidences, float)
    metric_lines = frame.to_meters(lines)
    network = replace(
        frame.create_network(metric_lines, confidences, widths),
        mask_image=RoadMask(scene.shape[:2], frame.buffer_lines(metric_lines, widths)),
    )
    if not layers.existing:
        return network

    def copy_measurements(parts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        centers = shapely.line_interpolate_point(parts, 0.5, normalized=True)
        nearest = shapely.STRtree(metric_lines).nearest(centers) if len(parts) else slice(0)
        return confidences[nearest], widths[nearest]

    def is_background(points: np.ndarray) -> np.ndarray:
        return scene.has_imagery_at(points * frame.pixels_per_meter)

    return frame.add_comparison(
        network, metric_lines, layers.existing, layers.area, copy_measurements, is_background
    )


class _MetricFrame:
    """Converts lines in meters to the scene's pixels and to result objects."""

    def __init__(self, scene: Scene, pixels_per_meter: np.ndarray) -> None:
        self.pixels_per_meter = pixels_per_meter  # along x and y
        self._scene = scene
        self._reference = scene.reference

    def to_meters(self, geometries: np.ndarray) -> np.ndarray:
        return scale_lines(geometries, 1 / self.pixels_per_meter)

    def buffer_lines(self, lines: np.ndarray, widths: np.ndarray) -> shapely.STRtree:
        """Return the road surfaces as polygons in pixels."""
        polygons = shapely.buffer(
            lines, np.nan_to_num(widths, nan=DEFAULT_WIDTH_M) / 2, quad_segs=3
        )
        return shapely.STRtree(scale_lines(polygons, self.pixels_per_meter))

    def create_network(
        self,
        lines: np.ndarray,
        confidences: np.ndarray,
        widths: np.ndarray,
    ) -> RoadNetwork:
        graph = Graph.from_lines(lines)
        roads = self._create_roads(graph, confidences, widths)
        warnings = self._scene.warnings
        if (resolution := self._reference.resolution) > _MAX_NARROW_ROAD_RESOLUTION_M:
            warnings += (f"at {resolution:.2g} m per pixel, narrow roads may be missed",)
        length_m = sum((road.length_m or 0.0 for road in roads), 0.0)
        return replace(
            create_empty_network(self._scene),
            status="ok",
            warnings=warnings,
            length_m=round(length_m, 1) if self._reference.is_measured else None,
            segments=len(roads),
            junctions=int(np.count_nonzero(graph.degrees > 2)),
            confidence=_compute_mean_confidence(roads),
            roads=roads,
        )

    def add_comparison(
        self,
        network: RoadNetwork,
        lines: np.ndarray,
        existing: ExistingLines,
        area: shapely.Geometry | None,
        measure: _Measure,
        is_background: Callable[[np.ndarray], np.ndarray],
    ) -> RoadNetwork:
        tree = shapely.STRtree(self.to_meters(existing.lines))
        estimate = map_comparison.estimate_offset(lines, tree)
        offset = np.zeros(2) if estimate is None else estimate
        missing_lines = map_comparison.find_missing_lines(lines, tree, offset)
        missing = self._create_roads(Graph.from_lines(missing_lines), *measure(missing_lines))

        region = shapely.box(0, 0, *self._scene.shape[1::-1]) if area is None else area
        shapely.prepare(region)
        parts, parents = map_comparison.find_unsupported_lines(
            tree.geometries[existing.is_visible],
            lines,
            offset,
            lambda points: (
                is_background(points) & shapely.contains_xy(region, points * self.pixels_per_meter)
            ),
        )
        source_ids = existing.feature_ids[existing.is_visible][parents].tolist()
        unsupported = tuple(
            UnsupportedLine(str(source_id), *geometry)
            for source_id, geometry in zip(source_ids, self._iter_geometries(parts), strict=True)
        )
        network = replace(
            network,
            missing=missing,
            unsupported=unsupported,
            missing_km=round(sum(road.length_m or 0 for road in missing) / 1000, 3),
            unsupported_km=round(sum(line.length_m for line in unsupported) / 1000, 3),
        )
        if estimate is None or not self._reference.georeference:
            warning = "too few existing lines match the imagery to estimate an offset"
            return replace(network, warnings=(*network.warnings, warning))
        center = np.divide(self._scene.shape[1::-1], 2)
        east, north = self._reference.georeference.measure_displacement(
            center, center + offset * self.pixels_per_meter
        )
        return replace(network, offset_east_m=round(east, 1), offset_north_m=round(north, 1))

    def _create_roads(
        self, graph: Graph, confidences: np.ndarray, widths: np.ndarray
    ) -> tuple[Road, ...]:
        is_measured = self._reference.is_measured
        columns = graph.edges.tolist(), confidences.tolist(), widths.tolist()
        return tuple(
            Road(
                start_node,
                end_node,
                length if is_measured else None,
                round(confidence, 3),
                points,
                pixels,
                round(width, 1) if is_measured and width > 0 else None,
            )
            for (start_node, end_node), confidence, width, (length, points, pixels) in zip(
                *columns, self._iter_geometries(graph.lines), strict=True
            )
        )

    def _iter_geometries(self, lines: np.ndarray) -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
        """Yield each line's length in meters, its output coordinates and its pixels."""
        lines = scale_lines(lines, self.pixels_per_meter)
        segments = split_segments(lines)
        distances = self._reference.measure_distances(segments.starts, segments.ends)
        lengths = np.bincount(segments.line_indexes, distances).tolist()
        pixels = shapely.get_coordinates(lines)
        points = self._reference.to_coordinates(pixels)
        for length, (first, last) in zip(
            lengths, get_endpoint_indexes(lines).tolist(), strict=True
        ):
            yield round(length, 2), points[first : last + 1], pixels[first : last + 1]


def _clip_lines(lines: np.ndarray, area: shapely.Geometry) -> np.ndarray:
    shapely.prepare(area)
    lines = lines[shapely.intersects(area, lines)]
    is_crossing = ~shapely.covers(area, lines)
    lines[is_crossing] = shapely.line_merge(shapely.intersection(lines[is_crossing], area))
    parts, _ = select_parts(lines, "line")
    return np.asarray(parts[shapely.length(parts) >= _MIN_CLIPPED_LENGTH_M])


def _compute_mean_confidence(roads: tuple[Road, ...]) -> float | None:
    if not roads:
        return None
    weights = [road.length_m or 1 for road in roads]
    return round(float(np.average([road.confidence for road in roads], weights=weights)), 3)
