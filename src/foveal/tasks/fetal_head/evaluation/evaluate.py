"""The scores of FGA-Net and of the classical baselines, for each dataset and view."""

from collections import defaultdict
from functools import partial
from statistics import fmean

import numpy as np

from foveal.evaluation.plots import WorstCases
from foveal.evaluation.runner import Evaluation, EvaluationRun
from foveal.io.medical.scan import Scan
from foveal.task_api.agreement import plot_bland_altman
from foveal.tasks.fetal_head.data.dataset import LabeledScan, find_examples
from foveal.tasks.fetal_head.evaluation import metrics
from foveal.tasks.fetal_head.evaluation.baselines import BASELINES, fit_baseline_ellipse
from foveal.tasks.fetal_head.evaluation.plots import draw_comparison, plot_confusion_matrix
from foveal.tasks.fetal_head.inference.biometry import compute_progression_angle
from foveal.tasks.fetal_head.inference.calibration import NO_SCALE_WARNING
from foveal.tasks.fetal_head.inference.ellipse import Ellipse
from foveal.tasks.fetal_head.inference.overlay import find_outlines
from foveal.tasks.fetal_head.inference.predict import measure_scan
from foveal.tasks.fetal_head.inference.segmentation import HEAD_LABEL, SYMPHYSIS_LABEL
from foveal.tasks.fetal_head.inference.views import Plane
from foveal.tasks.fetal_head.scan_options import ScanOptions

_METRIC_NAMES = (
    *("measured", "dice", "symphysis_dice", "miou", "hausdorff_px", "hausdorff_mm"),
    *("hc_error_mm", "aop_error_deg", "measured_without_warning", "plane_accuracy"),
)

type Scores = dict[str, float]


def evaluate_dataset(run: EvaluationRun) -> Evaluation:
    examples = run.iter_examples(
        find_examples(run.directory), lambda example: example.image, lambda example: example.subject
    )
    scores_by_row: dict[tuple[str, str, str], list[Scores]] = defaultdict(list)
    pairs: dict[str, list[tuple[float, float]]] = defaultdict(list)
    worst_cases = WorstCases()
    plane_counts = np.zeros((len(Plane), len(Plane)), int)
    for example, model in examples:
        scan = example.read_scan()
        result = measure_scan(Scan([scan.frame]), model, ScanOptions())
        scores = {"measured": 100.0 * (result.status == "ok")}
        # The scan is measured without a scale, which is no fault of the image.
        has_warning = any(not text.startswith(NO_SCALE_WARNING) for text in result.warnings)
        scores["measured_without_warning"] = 0 if has_warning else scores["measured"]
        if example.plane is not None and result.plane:
            plane = Plane[result.plane.upper()]
            plane_counts[example.plane, plane] += 1
            if example.plane is not Plane.OTHER:
                scores["plane_accuracy"] = 100.0 * (plane is example.plane)
        if scan.is_outlined and result.mask is not None:
            scores |= _score_mask(result.mask, result.ellipse, scan)
            title = f"{example.image.stem}: {scores['dice']:.1f}"
            worst_cases.add_case(scores["dice"], title, partial(draw_comparison, scan, result.mask))
        if scan.head and result.hc_px:
            scale = example.pixel_size or 1
            name = "HC (mm)" if example.pixel_size else "HC (pixels)"
            pairs[name].append((scale * result.hc_px, scale * scan.head.perimeter))
        if result.aop_deg and (reference_angle := _compute_reference_angle(scan)):
            pairs["Angle of progression (degrees)"].append((result.aop_deg, reference_angle))
            scores["aop_error_deg"] = abs(result.aop_deg - reference_angle)
        view = scan.view.name.lower() if scan.view.has_head else "no head"
        scores_by_row[example.dataset_name, view, model.card.method].append(scores)
        for name in BASELINES if scan.head else ():
            scores_by_row[example.dataset_name, view, name].append(_score_baseline(name, scan))
    figures = {}
    if pairs:
        figures["bland-altman"] = plot_bland_altman(pairs)
    if plane_counts.any():
        figures["planes"] = plot_confusion_matrix(plane_counts)
    if worst_cases:
        figures["worst"] = worst_cases.plot_grid("Lowest Dice: label in green, model in blue")
    return Evaluation([_create_row(*key, scores) for key, scores in scores_by_row.items()], figures)


def _score_mask(mask: np.ndarray, ellipse: Ellipse | None, scan: LabeledScan) -> Scores:
    reference = scan.mask
    pixel_size = scan.example.pixel_size
    heads = (mask == HEAD_LABEL, reference == HEAD_LABEL)
    scores = {
        "dice": metrics.compute_dice(*heads),
        "miou": metrics.compute_mean_iou(mask, reference),
        "hausdorff_px": metrics.compute_hausdorff_distance(*heads),
    }
    if pixel_size:
        scores["hausdorff_mm"] = pixel_size * scores["hausdorff_px"]
    if not scan.head:
        symphyses = (mask == SYMPHYSIS_LABEL, reference == SYMPHYSIS_LABEL)
        scores["symphysis_dice"] = metrics.compute_dice(*symphyses)
    elif ellipse and pixel_size:
        scores["hc_error_mm"] = pixel_size * abs(ellipse.perimeter - scan.head.perimeter)
    return scores


def _score_baseline(name: str, scan: LabeledScan) -> Scores:
    ellipse = fit_baseline_ellipse(name, scan.frame)
    if not (ellipse and (mask := ellipse.render_mask(*scan.frame.shape)).any()):
        return {"measured": 0}
    return {"measured": 100.0} | _score_mask(mask.view(np.uint8), ellipse, scan)


def _compute_reference_angle(scan: LabeledScan) -> float | None:
    if scan.masks is None:
        return None
    symphysis, head = (
        max(find_outlines(scan.mask == label), key=len) for label in (SYMPHYSIS_LABEL, HEAD_LABEL)
    )
    angle = compute_progression_angle(symphysis, head)
    return angle.degrees if angle else None


def _create_row(
    dataset_name: str, view: str, method: str, scan_scores: list[Scores]
) -> dict[str, object]:
    row = {"data": dataset_name, "view": view, "method": method, "scans": len(scan_scores)}
    for name in _METRIC_NAMES:
        values = [scores[name] for scores in scan_scores if name in scores]
        row[name] = round(fmean(values), 2) if values else None
    return row
