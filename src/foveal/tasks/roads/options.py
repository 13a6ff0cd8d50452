"""The options of `foveal roads`."""

import re
from dataclasses import dataclass
from math import inf

from foveal.errors import UsageError
from foveal.task_api.options import WebParameter, define_option

DEFAULT_THRESHOLD = 0.5
_VECTOR_SUFFIXES = (".geojson", ".json", ".gpkg", ".zip", ".osm", ".pbf")


@dataclass(frozen=True)
class SceneOptions:
    """How to interpret a raster. `train` and `evaluate` take these too."""

    resolution: float | None = define_option(
        None,
        "Pixel size, meters",
        "Ground sample distance, for images that are not georeferenced.",
        metavar="METERS",
    )
    bands: str | None = define_option(
        None,
        "Red, green and blue bands",
        "The 1-based indexes of the red, green and blue bands, such as 3,2,1, or of one band.",
        metavar="R,G,B",
    )
    crs: str | None = define_option(
        None,
        "EPSG code",
        "The coordinate system, for files that lack one.",
        metavar="EPSG:N",
        web=WebParameter(
            int, "For a world file without a .prj file.", name="epsg", convert="EPSG:{}".format
        ),
    )

    def __post_init__(self) -> None:
        if self.resolution is not None and not 0 < self.resolution < inf:
            raise UsageError(f"resolution must be above 0 meters, got {self.resolution:g}")
        if self.bands is not None and len(self.band_numbers) not in (1, 3):
            raise UsageError(f"bands must be one or three numbers such as 3,2,1, got {self.bands}")
        if self.crs is not None:
            from foveal.io.geo.georeference import parse_earth_crs

            if not parse_earth_crs(self.crs):
                raise UsageError(
                    f"crs must be a coordinate system such as EPSG:32631, got {self.crs}"
                )

    @property
    def band_numbers(self) -> list[int]:
        words = re.split(r"[\s,;]+", (self.bands or "").strip())
        return list(map(int, words)) if all(map(str.isdecimal, words)) else []


@dataclass(frozen=True)
class RoadsOptions(SceneOptions):
    mosaic: bool = define_option(False, "Join tiles that touch", "Map adjacent tiles as one scene.")
    geopackage: bool = define_option(False, "GeoPackage", "Also write a GeoPackage.")
    graphml: bool = define_option(False, "GraphML", "Also write GraphML.")
    probability: bool = define_option(
        False, "Probability raster", "Also write the road probabilities as a GeoTIFF."
    )
    threshold: float = define_option(
        DEFAULT_THRESHOLD,
        "Threshold",
        "The probability from which a pixel is road. A lower value finds more.",
        metavar="P",
        limits=(0.05, 0.95),
        step=0.05,
    )
    existing: str | None = define_option(
        None,
        "Existing roads",
        "Known roads to compare with: GeoJSON, GeoPackage, Shapefile or OpenStreetMap.",
        metavar="LINES",
        file_suffixes=_VECTOR_SUFFIXES,
    )
    aoi: str | None = define_option(
        None,
        "Area of interest",
        "A file of polygons, outside which nothing is mapped.",
        metavar="POLYGONS",
        file_suffixes=_VECTOR_SUFFIXES,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.threshold < 1:
            raise UsageError(f"threshold must be between 0 and 1, got {self.threshold:g}")
