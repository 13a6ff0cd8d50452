"""Each task's benchmark inputs, built from data that no model trained on."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from math import ceil
from pathlib import Path

import cv2
import numpy as np
import rasterio

from foveal.datasets.degradations import add_gaussian_noise
from foveal.imaging.color import to_float32, to_uint8

DATA = Path(os.environ.get("FOVEAL_DATA", "../shared/data"))

type Size = tuple[int, int]  # width and height


@dataclass(frozen=True)
class Workload:
    function_name: str
    suffix: str
    render_pixels: Callable[[int, int, int], np.ndarray]  # from the width, height and file index
    sizes: tuple[Size, ...]  # a thumbnail, a typical input, and ten times its pixels
    peer_sizes: tuple[Size, ...]  # the last is also that of the directory run
    file_count: int  # in the directory run

    def write_input(self, directory, size, index=0, suffix=None):
        path = directory / "{}x{}-{}{}".format(*size, index, suffix or self.suffix)
        pixels = self.render_pixels(*size, index)
        directory.mkdir(parents=True, exist_ok=True)
        if self.suffix == ".tif":
            _write_geotiff(path, pixels)
        else:
            parameters = [cv2.IMWRITE_TIFF_COMPRESSION, 1] if path.suffix == ".tif" else []
            cv2.imwrite(path, pixels[..., ::-1] if pixels.ndim == 3 else pixels, parameters)
        return path


def _write_geotiff(path, pixels):
    transform = rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 2_000_000)
    layout = {"tiled": True, "compress": "deflate", "zlevel": 1}
    height, width, _ = pixels.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, 3, 32647, transform, "uint8", **layout
    ) as dataset:
        dataset.write(pixels.transpose(2, 0, 1))


def _render_montage(pattern, width, height, index, sigma=0.0):
    paths = sorted(DATA.glob(pattern), reverse=True)
    rng = np.random.default_rng(index)
    images = [cv2.imread(path, cv2.IMREAD_COLOR_RGB) for path in (paths * 9)[index:][:12]]
    images = [image for image in images if image.shape == images[0].shape]
    tiles = cycle(to_uint8(add_gaussian_noise(to_float32(image), rng, sigma)) for image in images)
    row_count, column_count = map(ceil, np.divide((height, width), images[0].shape[:2]))
    rows = [np.hstack([next(tiles) for _ in range(column_count)]) for _ in range(row_count)]
    return np.vstack(rows)[:height, :width]


def _render_scan(width, height, index):
    paths = sorted(DATA.glob("fetal/barcelona_heads/val/*/Patient*"))
    scan = cv2.imread(paths[index % len(paths)], cv2.IMREAD_GRAYSCALE)
    return cv2.resize(scan, (width, height), interpolation=cv2.INTER_AREA)


WORKLOADS = {
    "denoise": Workload(
        "denoise",
        ".jpg",
        partial(_render_montage, "photos/eval/cbsd68/*", sigma=0.03),
        sizes=((160, 120), (4000, 3000), (12649, 9487)),
        peer_sizes=((160, 120), (1920, 1080)),
        file_count=12,
    ),
    "upscale": Workload(
        "upscale",
        ".jpg",
        partial(_render_montage, "photos/eval/cbsd68/*"),
        sizes=((160, 120), (960, 540), (3036, 1708)),
        peer_sizes=((160, 120), (640, 480)),
        file_count=10,
    ),
    "fetal-head": Workload(
        "measure_head",
        ".png",
        _render_scan,
        sizes=((240, 162), (800, 540), (2530, 1708)),
        peer_sizes=((800, 540),),
        file_count=100,
    ),
    "malaria": Workload(
        "count_cells",
        ".jpg",
        partial(_render_montage, "malaria/iml_malaria/val/images/*"),
        sizes=((240, 180), (960, 720), (3036, 2277)),
        peer_sizes=((960, 720),),
        file_count=30,
    ),
    "roads": Workload(
        "extract_roads",
        ".tif",
        partial(_render_montage, "roads/deepglobe/val/*_sat.jpg"),
        sizes=((256, 256), (1024, 1024), (3238, 3238)),
        peer_sizes=((1024, 1024),),
        file_count=14,
    ),
}
