"""The evaluation's figures."""

import cv2
import numpy as np
from matplotlib.figure import Figure

from foveal.imaging.drawing import draw_polylines
from foveal.io.medical.scan import Scan
from foveal.tasks.fetal_head.data.dataset import LabeledScan
from foveal.tasks.fetal_head.inference.overlay import find_outlines, redact_frame
from foveal.tasks.fetal_head.inference.segmentation import HEAD_LABEL, SYMPHYSIS_LABEL
from foveal.tasks.fetal_head.inference.views import Plane

_REFERENCE_COLOR = (0, 255, 0)
_PREDICTED_COLOR = (0, 191, 255)


def draw_comparison(scan: LabeledScan, predicted: np.ndarray) -> np.ndarray:
    """Return the redacted frame as RGB, with the reference and the predicted outlines."""
    reference = scan.mask
    frame = redact_frame(Scan([scan.frame]), scan.frame, np.maximum(predicted, reference))
    image = cv2.cvtColor(frame, cv2.COLOR_GRAY2RGB)
    for mask, color in ((reference, _REFERENCE_COLOR), (predicted, _PREDICTED_COLOR)):
        for label in (HEAD_LABEL, SYMPHYSIS_LABEL):
            draw_polylines(image, find_outlines(mask == label), color, len(image) // 300 + 1)
    return image


def plot_confusion_matrix(counts: np.ndarray) -> Figure:
    """Return the figure for `counts`, whose rows are the labeled planes."""
    figure = Figure(figsize=(7, 5.4), layout="constrained")
    axes = figure.subplots()
    fractions = counts / counts.sum(1, keepdims=True).clip(1)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        color = "white" if fractions[row, column] > 0.5 else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=color)
    names = [plane.name.lower() for plane in Plane]
    axes.set_xticks(range(len(Plane)), names, fontsize="small")
    axes.set_yticks(range(len(Plane)), names, fontsize="small")
    axes.set(title="Brain plane", xlabel="Predicted", ylabel="Label")
    return figure
