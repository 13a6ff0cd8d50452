"""Model-labeled ellipses for public scans that have no masks.

`pseudo_labels.csv` has the skulls of FETAL_PLANES_DB's brain planes, and approximate circles around
the abdomens and thoraxes of the African planes. Lengths are in thousandths of the image width,
from its top left corner, so that they apply at any resolution.
"""

import csv
from functools import cache
from pathlib import Path

import numpy as np

from foveal.tasks.fetal_head.data.dataset import LabeledScan
from foveal.tasks.fetal_head.inference.ellipse import Ellipse


def find_pseudo_label(scan: LabeledScan) -> Ellipse | None:
    """Return the ellipse for the scan's file stem, in frame pixels."""
    if not (ellipse := _read_pseudo_labels().get(scan.example.image.stem)):
        return None
    scale = scan.frame.shape[1] / 1000
    return ellipse.apply_transform(np.array([[scale, 0, -0.5], [0, scale, -0.5]]))


@cache
def _read_pseudo_labels() -> dict[str, Ellipse]:
    _, *rows = csv.reader(Path(__file__).with_suffix(".csv").read_text("utf-8").splitlines())
    return {stem: Ellipse(*map(float, values)) for stem, *values in rows}
