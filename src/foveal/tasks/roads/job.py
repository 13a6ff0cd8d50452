"""Road extraction as a batch job."""

import hashlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import ClassVar

from foveal.errors import require_extra
from foveal.imaging.drawing import write_png
from foveal.io.geo.formats import detect_geo_driver, is_raster_file
from foveal.io.geo.raster import is_georeferenced, list_dependency_files, open_raster
from foveal.io.geo.vector import list_vector_files
from foveal.runtime.model import Model
from foveal.task_api.job import Job, MergedInput, Outcome, ProgressCallback, Writer
from foveal.tasks.roads.inference import export
from foveal.tasks.roads.inference.map_layers import MapLayers, read_map_layers
from foveal.tasks.roads.inference.overlay import draw_overlay
from foveal.tasks.roads.inference.predict import is_too_coarse, predict_network
from foveal.tasks.roads.inference.preprocess import Scene
from foveal.tasks.roads.inference.result import RoadNetwork
from foveal.tasks.roads.options import RoadsOptions

_COMPARISON_LAYERS = ("missing", "unsupported")
_NOT_MOSAICKED_WARNING = (
    "mapped on its own: no adjacent tile has the same coordinate system and bands"
)


@dataclass(frozen=True)
class SceneInput:
    scene: Scene
    layers: MapLayers
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class ResolvedRoadsOptions(RoadsOptions):
    # A hash of the tiles and sidecar files. The manifest stores this field's name.
    side_files: str | None = None
    vector_files: str | None = None  # a hash of `existing` and `aoi`


class RoadsJob(Job[RoadsOptions, ResolvedRoadsOptions, SceneInput]):
    FIELDS = RoadNetwork.get_record_field_names()
    HAS_WINDOWS = True
    SUMMARY_FIELDS: ClassVar = {
        "length_m": "Length, m",
        "segments": "Segments",
        "junctions": "Junctions",
        "resolution_m": "Pixel, m",
        "missing_km": "Missing, km",
        "unsupported_km": "Unsupported, km",
        "confidence": "Confidence",
    }

    def accepts_file(self, path: Path) -> bool:
        return is_raster_file(path)

    def merge_inputs(
        self, sources: Iterable[Path], output_directory: Path, options: RoadsOptions
    ) -> Iterable[MergedInput]:
        if not options.mosaic:
            return ()
        from foveal.io.geo.mosaic import find_mosaics

        mosaics = find_mosaics(sources, output_directory)
        return [MergedInput("mosaic.vrt", tiles, content) for tiles, content in mosaics]

    def get_output_suffixes(self, path: Path, options: RoadsOptions) -> dict[str, str]:
        suffixes = {
            "mask": "_mask.tif" if is_georeferenced(path) else "_mask.png",
            "network": "_network.geojson",
            "overlay": "_overlay.jpg",
        }
        if options.geopackage:
            suffixes["geopackage"] = "_network.gpkg"
        if options.graphml:
            suffixes["graphml"] = "_network.graphml"
        if options.probability:
            suffixes["probability"] = "_probability.tif"
        for layer in _COMPARISON_LAYERS if options.existing else ():
            suffixes[layer] = f"_{layer}.geojson"
            if options.geopackage:
                suffixes[f"{layer}_geopackage"] = f"_{layer}.gpkg"
        return suffixes

    def list_dependencies(self, path: Path) -> list[Path]:
        # GIS programs rewrite .aux.xml files whenever they compute statistics.
        return [file for file in list_dependency_files(path) if file.suffix.lower() != ".xml"]

    def resolve_options(self, path: Path, options: RoadsOptions) -> ResolvedRoadsOptions:
        if options.geopackage:
            require_extra("gis", "geopackage")
        versioned_paths = tuple(
            (item.absolute(), item.stat().st_mtime_ns, item.stat().st_size)
            for name in filter(None, (options.existing, options.aoi))
            for item in list_vector_files(Path(name))
        )
        return ResolvedRoadsOptions(
            **asdict(options),
            side_files=_hash_files(list_dependency_files(path)),
            vector_files=_hash_vector_files(versioned_paths),
        )

    def read_input(self, path: Path, options: ResolvedRoadsOptions) -> SceneInput:
        scene = Scene(open_raster(path), options)
        layers = read_map_layers(scene, options)
        if not is_too_coarse(scene):
            scene.fit_stretch()  # concurrently with inference on the previous scene
        is_single_tile = options.mosaic and detect_geo_driver(path) != "VRT"
        return SceneInput(scene, layers, (_NOT_MOSAICKED_WARNING,) if is_single_tile else ())

    def process_input(
        self,
        loaded: SceneInput,
        model: Model,
        options: ResolvedRoadsOptions,
        on_progress: ProgressCallback,
    ) -> Outcome:
        network = predict_network(
            loaded.scene, model, options.threshold, loaded.layers, on_progress
        )
        return build_outcome(loaded, network, options)


def build_outcome(loaded: SceneInput, network: RoadNetwork, options: RoadsOptions) -> Outcome:
    network = replace(network, warnings=network.warnings + loaded.warnings)
    georeference = loaded.scene.reference.georeference
    writers: dict[str, Writer] = {"mask": lambda path: write_png(network.mask, path)}
    if georeference:
        writers["mask"] = partial(export.write_mask_geotiff, network, georeference)
    writers["network"] = partial(export.write_geojson, network, network.roads)
    if options.geopackage:
        writers["geopackage"] = partial(export.write_geopackage, network, network.roads, "roads")
    if options.graphml:
        writers["graphml"] = partial(export.write_graphml, network)
    if options.probability:
        writers["probability"] = partial(export.write_probability_geotiff, network, georeference)
    for layer in _COMPARISON_LAYERS if options.existing else ():
        lines = getattr(network, layer)
        writers[layer] = partial(export.write_geojson, network, lines)
        if options.geopackage:
            writers[f"{layer}_geopackage"] = partial(export.write_geopackage, network, lines, layer)
    return network.to_outcome(writers, partial(draw_overlay, loaded.scene, network))


def _hash_files(paths: list[Path]) -> str | None:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:16] if paths else None


@lru_cache(2)
def _hash_vector_files(versioned_paths: tuple[tuple[Path, int, int], ...]) -> str | None:
    """Hash files that all the inputs of a run share, once."""
    return _hash_files([path for path, _, _ in versioned_paths])
