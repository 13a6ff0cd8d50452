"""Reduce NIH's fields and MP-IDB to the resolution that training uses.

usage: prepare_malaria_data.py nih|mpidb SOURCE_DIRECTORY OUTPUT_DIRECTORY

Both are written as WebP images with label files in NIH's format. MP-IDB has no red cell labels, so
its cells are model-labelled: the installed counter outlines them, and MP-IDB's parasite masks and
file names give their classes.
"""

import re
import sys
from pathlib import Path

import cv2
import numpy as np

import foveal

STAGE_NAMES = {"R": "ring", "T": "trophozoite", "S": "schizont", "G": "gametocyte"}
CELL_DIAMETER = 64
WEBP_QUALITY = 92

type Annotation = tuple[str, np.ndarray]  # class name, N×2 points


def write_field(path: Path, bgr: np.ndarray, annotations: list[Annotation]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path.with_suffix(".webp")), bgr, [cv2.IMWRITE_WEBP_QUALITY, WEBP_QUALITY])
    lines = [f"{len(annotations)},{bgr.shape[1]},{bgr.shape[0]}"]
    for index, (name, points) in enumerate(annotations):
        shape = "Point" if len(points) == 1 else "Polygon"
        coordinates = ",".join(f"{value:.1f}" for value in points.ravel())
        lines.append(f"{index},{name},No_Comment,{shape},{len(points)},{coordinates}")
    path.with_suffix(".txt").write_text("\n".join(lines))


def reduce_nih_fields(source: Path, output: Path) -> None:
    """Halve each field and crop it to its illuminated disc."""
    for path in sorted(source.glob("*/*/Img/*.jpg")):
        bgr = cv2.imread(str(path), cv2.IMREAD_REDUCED_COLOR_2 | cv2.IMREAD_IGNORE_ORIENTATION)
        intensity = bgr[::8, ::8].max(2)
        illuminated = intensity > 0.3 * np.percentile(intensity, 99)
        columns = np.flatnonzero(illuminated.mean(0) > 0.05)
        left = max(8 * columns[0] - 32, 0)
        annotations = []
        for line in (path.parents[1] / "GT" / f"{path.stem}.txt").read_text().splitlines()[1:]:
            if len(row := line.rstrip(",").split(",")) > 6:
                points = np.array(row[5:], float).reshape(-1, 2) / 2 - [left, 0]
                annotations.append((row[1], points[:: max(len(points) // 16, 1)]))
        cropped = bgr[:, left : 8 * columns[-1] + 40]
        write_field(output / path.parents[1].name / path.name, cropped, annotations)


def reduce_mpidb_fields(source: Path, output: Path) -> None:
    for path in sorted(source.glob("*/img/*.jpg")):
        bgr = cv2.resize(cv2.imread(str(path)), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        result = foveal.count_cells(bgr[..., ::-1], threads=1)
        mask_path = next((path.parents[1] / "gt").glob(f"{path.stem[:15]}*"))
        mask = cv2.resize(cv2.imread(str(mask_path), cv2.IMREAD_GRAYSCALE), bgr.shape[1::-1]) > 127
        print(path.name, result.status, result.red_cells, result.cell_diameter_px, flush=True)
        if result.status != "ok":
            continue
        stages = [STAGE_NAMES[letter] for letter in re.findall("[RTSG]", path.stem)]
        annotations = label_cells(result, mask, stages)
        scale = min(CELL_DIAMETER / result.cell_diameter_px, 1)
        write_field(
            output / path.parents[1].name / path.name,
            cv2.resize(bgr, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA),
            [(name, points * scale) for name, points in annotations],
        )


def label_cells(result: foveal.CellCount, mask: np.ndarray, stages: list[str]) -> list[Annotation]:
    """Assign each parasite to the nearest cell. A file name lists stages from left to right."""
    diameter = result.cell_diameter_px
    _, _, statistics, centroids = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    parasites = centroids[1:][statistics[1:, cv2.CC_STAT_AREA] > 0.004 * diameter**2]
    parasites = parasites[parasites[:, 0].argsort()]
    if len(stages) != len(parasites):
        stages = [stages[0] if len(set(stages)) == 1 else "infected"] * len(parasites)
    outlines = [cell.outline[:: max(len(cell.outline) // 16, 1)] for cell in result.cells]
    names = ["uninfected"] * len(outlines)
    centers = np.array([outline.mean(0) for outline in outlines])
    unassigned = []
    for centroid, stage in zip(parasites, stages, strict=True):
        distances = np.hypot(*(centers - centroid).T)
        if distances.min() < 0.6 * diameter:
            names[distances.argmin()] = stage
        else:
            unassigned.append((stage, centroid[None]))
    return [*zip(names, outlines, strict=True), *unassigned]


if __name__ == "__main__":
    dataset, source_directory, output_directory = sys.argv[1:]
    reduce_fields = {"nih": reduce_nih_fields, "mpidb": reduce_mpidb_fields}[dataset]
    reduce_fields(Path(source_directory), Path(output_directory))
