"""Measure how well `existing` finds the roads that were removed from a map.

    python benchmarks/roads_existing.py DATA [DATA ...] [--model PATH]

For each validation image, 20% of the labeled segments are removed and the rest are shifted by 3 m
in a random direction. A labeled point counts as found if a line passes within `--tolerance`.
"""

import argparse
import json
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rasterio
import shapely
from affine import Affine

import foveal
from foveal.cli.terminal import print_table
from foveal.datasets.splits import is_in_excluded_split
from foveal.io.images.read_write import load_image
from foveal.tasks.roads.data.dataset import find_examples
from foveal.tasks.roads.evaluation.evaluate import get_reference_lines
from foveal.tasks.roads.options import SceneOptions

CRS = "EPSG:32631"
ORIGIN = (500_000, 5_700_000)
REMOVED_FRACTION = 0.2
SHIFT_M = 3.0


def write_scene(example, resolution, path):
    pixels = load_image(example.image_path).to_array()
    transform = Affine(resolution, 0, ORIGIN[0], 0, -resolution, ORIGIN[1])
    with rasterio.open(
        path, "w", "GTiff", *pixels.shape[1::-1], 3, CRS, transform, "uint8"
    ) as file:
        file.write(pixels.transpose(2, 0, 1)[:3])


def write_map(lines, shift, path):
    lines = shapely.transform(lines, lambda points: points * (1, -1) + ORIGIN + shift)
    features = [{"type": "Feature", "geometry": line.__geo_interface__} for line in lines]
    path.write_text(json.dumps({"crs": {"properties": {"name": CRS}}, "features": features}))


def measure_covered_length(lines, roads, resolution, tolerance):
    network = shapely.MultiLineString([road.pixels * resolution for road in roads])
    return shapely.length(shapely.intersection(lines, network.buffer(tolerance))).sum()


def score_dataset(directory, arguments, work_directory):
    rng = np.random.default_rng(0)
    totals = Counter()
    offset_errors = []
    for index, example in enumerate(find_examples(directory, SceneOptions())):
        if not is_in_excluded_split(example.image_path, directory):
            continue
        scene = example.open_scene()
        lines = get_reference_lines(example, scene, example.read_mask(scene))
        is_removed = rng.permutation(len(lines)) < round(REMOVED_FRACTION * len(lines))
        if not is_removed.any():
            continue
        angle = rng.uniform(0, 2 * np.pi)
        shift = SHIFT_M * np.array([np.cos(angle), np.sin(angle)])
        resolution = scene.reference.resolution
        paths = work_directory / f"{index}.tif", work_directory / f"{index}.geojson"
        write_scene(example, resolution, paths[0])
        write_map(lines[~is_removed], shift, paths[1])
        network = foveal.extract_roads(paths[0], existing=paths[1], model=arguments.model)
        retained, removed = lines[~is_removed], lines[is_removed]
        # A correct proposal also passes near the retained lines that it joins.
        junctions = shapely.MultiLineString(list(removed)).buffer(arguments.tolerance)
        for name, labeled, roads in (
            ("repeated", retained, network.missing),
            ("between_junctions", shapely.difference(retained, junctions), network.missing),
            ("recovered", removed, network.missing),
            ("plain", removed, network.roads),
        ):
            totals[name] += measure_covered_length(labeled, roads, resolution, arguments.tolerance)
        totals["retained"] += shapely.length(retained).sum()
        totals["unsupported"] += 1000 * network.unsupported_km
        totals["images"] += 1
        if network.offset_east_m is not None:
            offset = np.array([network.offset_east_m, network.offset_north_m])
            offset_errors.append(np.hypot(*(offset + shift)))
    return {
        "data": str(directory),
        "images": totals["images"],
        "proposed_again": round(totals["repeated"] / totals["retained"], 3),
        "away_from_removed": round(totals["between_junctions"] / totals["retained"], 3),
        "recovered_of_plain": round(totals["recovered"] / totals["plain"], 3),
        "called_unsupported": round(totals["unsupported"] / totals["retained"], 3),
        "median_offset_error_m": round(np.median(offset_errors), 2),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--tolerance", type=float, default=4.0, help="meters")
    arguments = parser.parse_args()
    rows = []
    for directory in arguments.data:
        with TemporaryDirectory() as name:
            rows.append(score_dataset(directory, arguments, Path(name)))
    print_table(rows)
