"""The figures of an evaluation, and training samples with their targets."""

from collections.abc import Mapping

import cv2
import numpy as np
from matplotlib.figure import Figure

from foveal.imaging.color import to_uint8
from foveal.tasks.malaria.data.scene import CENTER, INFECTED, SIZE
from foveal.tasks.malaria.evaluation.metrics import compute_precision_recall
from foveal.tasks.malaria.inference.overlay import PALETTE
from foveal.tasks.malaria.inference.preprocess import features_to_transmittance
from foveal.tasks.malaria.inference.result import MASK_INFECTED, MASK_TRUNCATED, MASK_UNINFECTED


def plot_precision_recall(datasets: Mapping[str, np.ndarray]) -> Figure:
    """Plot each dataset's rows of (infection score, label). A missed cell's score is negative."""
    figure = Figure(figsize=(6.4, 5.6), layout="constrained")
    axes = figure.subplots()
    for name, rows in datasets.items():
        scores = rows[:, 0]
        is_infected = rows[:, 1] > 0
        if not is_infected.any():
            continue
        curves = compute_precision_recall(scores, is_infected)
        precision, recall = (values[: (scores >= 0).sum()] for values in curves)
        positive_count = (scores > 0.5).sum()
        operating_point = slice(max(positive_count - 1, 0), positive_count)
        label = f"{name} ({is_infected.sum()} infected)".replace("$", r"\$")
        (line,) = axes.plot(recall, precision, label=label)
        axes.plot(recall[operating_point], precision[operating_point], "o", color=line.get_color())
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.02), ylim=(0, 1.02))
    axes.set_title("Infected cells; a dot marks the operating point")
    if axes.lines:
        axes.legend(loc="lower left")
    return figure


def draw_sample(features: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return a training patch, with each cell's box in the color of its class."""
    image = to_uint8(0.9 * features_to_transmittance(features))
    for cell in cells[np.isfinite(cells[:, 0])]:
        corners = np.rint(cell[CENTER] + np.outer((-0.5, 0.5), cell[SIZE])).astype(int).tolist()
        mask_value = {0: MASK_UNINFECTED, 1: MASK_INFECTED}.get(cell[INFECTED], MASK_TRUNCATED)
        cv2.rectangle(image, corners[0], corners[1], PALETTE[mask_value])
    return image
