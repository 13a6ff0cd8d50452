"""The road network of one scene."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from foveal.io.geo.georeference import split_at_antimeridian
from foveal.runtime.tiling import Windowed
from foveal.task_api.result import NOT_RECORDED, PredictionResult
from foveal.tasks.roads.inference.probabilities import decode_levels
from foveal.tasks.roads.inference.spatial_reference import Coordinates
from foveal.tasks.roads.inference.windows import read_full


@dataclass(frozen=True, slots=True)
class Road:
    """A line from one junction or dead end to the next.

    Attributes:
        start_node: The number of the node at the first point.
        end_node: The number of the node at the last point.
        length_m: The length on the WGS 84 ellipsoid.
        confidence: The mean road probability along the line.
        points: N×2 (x, y), in the network's `coordinates`.
        pixels: N×2 (x, y), in pixels from the scene's top left corner.
        width_m: The median width of the mask along the line.
    """

    PROPERTY_TYPES: ClassVar[Mapping[str, type]] = {
        "length_m": float,
        "width_m": float,
        "confidence": float,
        "start_node": int,
        "end_node": int,
    }

    start_node: int
    end_node: int
    length_m: float | None
    confidence: float
    points: np.ndarray = field(repr=False, compare=False)
    pixels: np.ndarray = field(repr=False, compare=False)
    width_m: float | None = None

    @property
    def properties(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.PROPERTY_TYPES}


@dataclass(frozen=True, slots=True)
class UnsupportedLine:
    """A part of an existing line where the imagery shows no road.

    Attributes:
        source_id: The line's `osm_id`, or else its feature ID in the file.
        length_m: The length on the WGS 84 ellipsoid.
        points: N×2 longitudes and latitudes, on the existing line.
        pixels: N×2 (x, y), in pixels from the scene's top left corner.
    """

    PROPERTY_TYPES: ClassVar[Mapping[str, type]] = {"length_m": float, "source_id": object}

    source_id: str
    length_m: float
    points: np.ndarray = field(repr=False, compare=False)
    pixels: np.ndarray = field(repr=False, compare=False)

    @property
    def properties(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.PROPERTY_TYPES}


type Line = Road | UnsupportedLine


@dataclass(frozen=True, kw_only=True)
class RoadNetwork(PredictionResult):
    """The roads of a scene, as lines and as a mask. An unknown value is None.

    Attributes:
        shape: The scene's height and width.
        length_m: The total length of `roads`.
        segments: The number of `roads`.
        junctions: The number of nodes where three or more roads meet.
        confidence: The mean confidence of `roads`, weighted by length where that is known.
        resolution_m: The ground sample distance at the scene's center.
        bands_used: The indexes of the bands that were read, such as "3,2,1".
        coordinates: The system of each road's `points`: "lonlat", "map" or "pixel".
        missing_km: The total length of `missing`.
        unsupported_km: The total length of `unsupported`.
        offset_east_m: How far east of the existing lines the roads in the imagery are.
        offset_north_m: How far north of the existing lines the roads in the imagery are.
        roads: All the predicted roads.
        missing: The roads that `existing` lacks, with their ends snapped to its lines.
        unsupported: The parts of `existing` that the imagery does not support.
    """

    shape: tuple[int, int] = field(metadata=NOT_RECORDED)
    length_m: float | None = None
    segments: int | None = None
    junctions: int | None = None
    confidence: float | None = None
    resolution_m: float | None
    bands_used: str
    coordinates: Coordinates
    missing_km: float | None = None
    unsupported_km: float | None = None
    offset_east_m: float | None = None
    offset_north_m: float | None = None
    roads: tuple[Road, ...] = field(default=(), repr=False, metadata=NOT_RECORDED)
    missing: tuple[Road, ...] = field(default=(), repr=False, metadata=NOT_RECORDED)
    unsupported: tuple[UnsupportedLine, ...] = field(default=(), repr=False, metadata=NOT_RECORDED)
    # Lazy uint8 images on the scene's grid, which are read by windows:
    mask_image: Windowed | None = field(
        default=None, repr=False, compare=False, metadata=NOT_RECORDED
    )
    level_image: Windowed | None = field(
        default=None, repr=False, compare=False, metadata=NOT_RECORDED
    )

    @cached_property
    def mask(self) -> np.ndarray:
        """H×W uint8, with 255 on roads and on the gaps that were closed."""
        return read_full(self.mask_image) if self.mask_image else np.zeros(self.shape, np.uint8)

    @cached_property
    def probability(self) -> np.ndarray:
        """H×W float32 road probabilities, with NaN where nothing was predicted."""
        if not self.level_image:
            return np.full(self.shape, np.nan, np.float32)
        return decode_levels(read_full(self.level_image))

    def iter_features(self, lines: Iterable[Line] | None = None) -> Iterator[dict[str, Any]]:
        """Yield a GeoJSON Feature for each of `lines`, which defaults to `roads`."""
        for index, line in enumerate(self.roads if lines is None else lines):
            parts = [part.tolist() for part in self.split_line(line)]
            geometry: dict[str, object] = {"type": "LineString", "coordinates": parts[0]}
            if len(parts) > 1:
                geometry = {"type": "MultiLineString", "coordinates": parts}
            yield {
                "type": "Feature",
                "id": index,
                "properties": line.properties,
                "geometry": geometry,
            }

    def split_line(self, line: Line) -> list[np.ndarray]:
        """Return the line's points, in several parts if it crosses longitude 180°."""
        return split_at_antimeridian(line.points) if self.coordinates == "lonlat" else [line.points]

    def to_geojson(self, lines: Iterable[Line] | None = None) -> dict[str, Any]:
        """Return `roads`, or `lines` such as `missing`, as a GeoJSON FeatureCollection."""
        return {"type": "FeatureCollection", "features": list(self.iter_features(lines))}

    __geo_interface__ = property(to_geojson)
