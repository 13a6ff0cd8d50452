import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import rasterio
import shapely
from rasterio import Affine

from foveal.io.geo.georeference import Georeference
from foveal.io.geo.raster import ArrayRaster
from foveal.io.images.image import ColorModel, Page
from foveal.tasks.roads.data.synthetic import RESOLUTION, generate_village
from foveal.tasks.roads.inference.predict import predict_network
from foveal.tasks.roads.inference.preprocess import Scene
from foveal.tasks.roads.inference.probabilities import BACKGROUND_LEVEL
from foveal.tasks.roads.options import SceneOptions
from support import save_image

SHORT_RECIPE = """
max_steps = 12
batch_size = 2
adam_rate = 3e-3
muon_rate = 0
ema = 0
network.pretrained = false
network.layers = [1, 1, 1]
network.growths = [8, 8, 8]
network.skip_widths = [8, 8, 8]
network.stem_width = 8
network.dulr_levels = 1
network.window = 48
data.crop = 32
"""
UTM = Affine(RESOLUTION, 0, 500_000, 0, -RESOLUTION, 5_700_000)
get_village = cache(generate_village)


def write_raster(path, pixels=None, transform=UTM, crs="EPSG:32631", driver="GTiff", **options):
    path = Path(path)
    bands = np.atleast_3d(get_village(512)[0] if pixels is None else pixels)
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width, count = bands.shape
    settings = (driver, width, height, count, crs, transform, bands.dtype)
    with rasterio.open(path, "w", *settings, **options) as file:
        file.write(bands.transpose(2, 0, 1))
    return path


def write_geojson(path, geometries, transform=UTM):
    """Write geometries that are in the pixels of `write_raster`."""
    geometries = shapely.transform(geometries, Georeference(transform, "EPSG:32631").to_lonlat)
    features = [
        {"type": "Feature", "properties": {}, "geometry": geometry.__geo_interface__}
        for geometry in geometries
    ]
    Path(path).write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return Path(path)


def draw_roads(*roads, size=200, width=7):
    """Return a probability map with a polyline for each list of (x, y) points."""
    levels = np.full((size, size), BACKGROUND_LEVEL, np.uint8)
    for road in roads:
        cv2.polylines(levels, [np.array(road)], False, 250, width)
    return levels


def write_input(directory):
    return write_raster(directory / "village.tif", get_village(256)[0])


def write_data(directory):
    for seed in range(3):
        image, mask, _ = get_village(256, seed)
        save_image(directory / "images" / f"{seed}.png", image)
        save_image(directory / "masks" / f"{seed}.png", mask)
    return directory


def make_tile(card):
    size = min(card.tiling.max_size, 192)
    return get_village(256)[0][:size, :size] / np.float32(255)


def measure_tiling_difference(model):
    scene = Scene(ArrayRaster(Page(get_village()[0], ColorModel.RGB)), SceneOptions(RESOLUTION))
    tiling = model.card.tiling
    card = replace(model.card, tiling=replace(tiling, max_size=224 + 2 * tiling.halo))
    untiled = predict_network(scene, model).mask
    tiled = predict_network(scene, replace(model, card=card)).mask
    return np.count_nonzero(untiled != tiled) / np.count_nonzero(untiled)
