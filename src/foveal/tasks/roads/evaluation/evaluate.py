"""Scoring a model on each dataset in a directory."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

import numpy as np
import shapely

from foveal.errors import prefix_errors
from foveal.evaluation.plots import WorstCases
from foveal.evaluation.runner import Evaluation, EvaluationRun
from foveal.tasks.roads.data.dataset import Example, find_examples
from foveal.tasks.roads.evaluation.metrics import Connectivity, OverlapCounts, compute_apls
from foveal.tasks.roads.evaluation.plots import LEGEND, draw_errors
from foveal.tasks.roads.inference.graph import scale_lines
from foveal.tasks.roads.inference.postprocess import extract_centerlines
from foveal.tasks.roads.inference.predict import predict_network
from foveal.tasks.roads.inference.preprocess import Scene
from foveal.tasks.roads.inference.windows import ResampledImage
from foveal.tasks.roads.options import SceneOptions

_REFERENCE_RESOLUTION_M = 1.0  # a label mask is vectorized at this resolution for every model


@dataclass
class _DatasetScores:
    resolutions: list[float] = field(default_factory=list)
    overlap: OverlapCounts = field(default_factory=OverlapCounts)
    apls_scores: list[float] = field(default_factory=list)
    connectivities: list[Connectivity] = field(default_factory=list)
    predicted_length_m: float = 0.0
    reference_length_m: float = 0.0

    def add_graphs(self, predicted: np.ndarray, reference: np.ndarray) -> None:
        if len(reference):
            self.apls_scores.append(compute_apls(reference, predicted))
        self.connectivities.append(Connectivity.from_graphs(reference, predicted))
        self.predicted_length_m += float(shapely.length(predicted).sum())
        self.reference_length_m += float(shapely.length(reference).sum())

    def to_row(self) -> dict[str, float | None]:
        scores = {
            "iou": self.overlap.iou,
            "dice": self.overlap.dice,
            "cl_dice": self.overlap.cl_dice,
            "apls": _compute_mean(self.apls_scores),
            "connected_pairs": _compute_mean(item.connected_pairs for item in self.connectivities),
            "false_connections": _compute_mean(
                item.false_connections for item in self.connectivities
            ),
            "found_km": self.predicted_length_m / 1000,
            "true_km": self.reference_length_m / 1000,
        }
        return {
            "pictures": len(self.resolutions),
            "resolution_m": round(fmean(self.resolutions), 2),
            **{name: value and round(value, 3) for name, value in scores.items()},
        }


def evaluate_dataset(run: EvaluationRun) -> Evaluation:
    examples = find_examples(run.directory, SceneOptions(**run.data_options))
    scores_by_dataset: dict[str, _DatasetScores] = defaultdict(_DatasetScores)
    worst_cases = WorstCases()
    for example, model in run.iter_examples(
        examples, lambda example: example.image_path, lambda example: example.subject
    ):
        scene = example.open_scene()
        with prefix_errors(example.image_path):
            network = predict_network(scene, model)
        predicted_mask = network.mask > 0
        reference_mask = example.read_mask(scene)
        overlap = OverlapCounts.from_masks(predicted_mask, reference_mask)
        pixel_size_xy = scene.reference.pixel_size[::-1]
        lines = [shapely.LineString(road.pixels * pixel_size_xy) for road in network.roads]

        scores = scores_by_dataset[example.dataset_name]
        scores.resolutions.append(scene.reference.resolution)
        scores.overlap += overlap
        scores.add_graphs(
            np.array(lines, object), get_reference_lines(example, scene, reference_mask)
        )
        title = f"{example.image_path.name[-28:]}: clDice {overlap.cl_dice:.2f}"
        render_errors = partial(draw_errors, scene, predicted_mask, reference_mask)
        worst_cases.add_case(overlap.cl_dice, title, render_errors)
    rows = [{"data": name, **scores.to_row()} for name, scores in scores_by_dataset.items()]
    return Evaluation(rows, {"worst": worst_cases.plot_grid(LEGEND)})


def _compute_mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def get_reference_lines(example: Example, scene: Scene, mask: np.ndarray) -> np.ndarray:
    """Return the labeled centerlines, in meters from the scene's top left corner."""
    pixel_size_xy = np.array(scene.reference.pixel_size[::-1])
    if (lines := example.read_centerlines(scene)) is not None:
        return scale_lines(lines, pixel_size_xy)
    shape = scene.reference.compute_shape(_REFERENCE_RESOLUTION_M, mask.shape)
    levels = ResampledImage(mask * np.uint8(255), shape)
    lines, _ = extract_centerlines(levels, _REFERENCE_RESOLUTION_M, closes_gaps=False)
    rounding_correction = pixel_size_xy * mask.shape[::-1] / shape[::-1] / _REFERENCE_RESOLUTION_M
    return scale_lines(lines, rounding_correction)
