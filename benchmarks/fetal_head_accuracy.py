"""Scores a fetal head model on FETAL_PLANES_DB: rejections, planes, and manual calipers.

    python benchmarks/fetal_head_accuracy.py DIRECTORY [--model PATH]

DIRECTORY has `Images`, `FETAL_PLANES_DB_data.csv`, and Multicentre Fetal Biometry's `Head.csv`.
"""

import argparse
import csv
from collections import Counter
from math import dist
from pathlib import Path

import numpy as np

import foveal
from foveal.tasks.fetal_head.data.dataset import find_examples
from foveal.tasks.fetal_head.inference.calibration import NO_SCALE_WARNING
from foveal.tasks.fetal_head.inference.ellipse import Ellipse
from foveal.tasks.fetal_head.inference.views import Plane

OUTLIER_MM = 10
PLANES = [plane.name.lower() for plane in Plane]


def measure_manual_diameter(row, name):
    ends = [(float(row[f"{name}_{index}_x"]), float(row[f"{name}_{index}_y"])) for index in (1, 2)]
    return dist(*ends) * float(row["px_to_mm_rate"])


def print_plane_scores(directory, model):
    counts = Counter()
    for example in find_examples(directory):
        result = foveal.measure_head(example.image, model=model)
        if example.plane is not None:
            counts[example.plane.name.lower(), result.plane] += 1
        else:
            counts["other anatomy"] += 1
            counts["measured"] += result.status == "ok"
            has_warning = any(not text.startswith(NO_SCALE_WARNING) for text in result.warnings)
            counts["without a warning"] += result.status == "ok" and not has_warning
    print({name: count for name, count in counts.items() if isinstance(name, str)})
    print("label, then predicted:", *PLANES, "rejected")
    for label in PLANES:
        print(label, *(counts[label, predicted] for predicted in (*PLANES, None)))
    correct_count = sum(counts[plane, plane] for plane in PLANES[:3])
    total = sum(counts[label, predicted] for label in PLANES[:3] for predicted in (*PLANES, None))
    print(f"accuracy {100 * correct_count / total:.1f}% of {total}")


def compare_with_calipers(directory, model):
    """Yield each measured head's result, and its HC and BPD minus the manual ones."""
    for row in csv.DictReader((directory / "Head.csv").read_text().splitlines()):
        path = directory / "Images" / row["image_name"]
        result = foveal.measure_head(path, float(row["px_to_mm_rate"]), model=model)
        if result.hc_mm:
            ofd, bpd = (measure_manual_diameter(row, name) for name in ("ofd", "bpd"))
            hc_difference = result.hc_mm - Ellipse(0, 0, ofd, bpd, 0).perimeter
            yield result, hc_difference, (result.bpd_outer_inner_mm or np.nan) - bpd


def print_caliper_scores(directory, model):
    results, hc, bpd = zip(*compare_with_calipers(directory, model), strict=True)
    for name, differences in (("HC", hc), ("outer-to-inner BPD", bpd)):
        known = np.array(differences)[np.isfinite(differences)]
        print(f"{name}: {len(known)} heads, median {np.median(known):+.2f}, SD {known.std():.2f}")
    is_outlier = np.abs(hc - np.median(hc)) > OUTLIER_MM
    least_confident = np.argsort([result.confidence for result in results])[: len(results) // 10]
    print(f"outliers {is_outlier.sum()}, least confident tenth {is_outlier[least_confident].sum()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--model", type=Path)
    arguments = parser.parse_args()
    print_caliper_scores(arguments.directory, arguments.model)
    print_plane_scores(arguments.directory, arguments.model)
