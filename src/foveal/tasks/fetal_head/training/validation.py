"""The scores that select a checkpoint."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import fmean, geometric_mean

from foveal.runtime.model import Model
from foveal.tasks.fetal_head.data.dataset import LabeledScan
from foveal.tasks.fetal_head.evaluation.metrics import compute_dice
from foveal.tasks.fetal_head.inference.postprocess import MIN_VIEW_PROBABILITY
from foveal.tasks.fetal_head.inference.segmentation import (
    compute_softmax,
    refine_segmentation,
    segment_full_frame,
)


def score_scans(model: Model, scans: Iterable[LabeledScan]) -> dict[str, float]:
    """Return mean scores in percent.

    The first is 100 minus the geometric mean of the errors, so that equal relative changes of
    the errors count equally. It uses the plane's probability, since accuracy is noisier.
    """
    scores = defaultdict(list)
    for scan in scans:
        for name, score in _score_scan(model, scan):
            scores[name].append(score)
    means = {name: fmean(values) for name, values in sorted(scores.items())}
    errors = [100.01 - means[name] for name in means if name.endswith(("dice", "probability"))]
    return {"dice": 100 - geometric_mean(errors)} | means


def _score_scan(model: Model, scan: LabeledScan) -> Iterator[tuple[str, float]]:
    segmentation = segment_full_frame(scan.frame, model)
    if scan.is_outlined or segmentation.prediction.head_probability > MIN_VIEW_PROBABILITY:
        segmentation = refine_segmentation(segmentation, scan.frame, model)
    prediction = segmentation.prediction
    is_accepted = prediction.view_probability > MIN_VIEW_PROBABILITY
    yield "views_right", 100.0 * (is_accepted == scan.view.has_head)
    if (plane := scan.example.plane) is not None and prediction.plane_logits is not None:
        probabilities = compute_softmax(prediction.plane_logits)
        yield "plane_accuracy", 100.0 * (int(probabilities.argmax()) == plane)
        yield "plane_probability", 100 * float(probabilities[plane])
    if scan.is_outlined:
        predicted = segmentation.render_labels(*scan.frame.shape)
        reference = scan.mask
        names = ("head_dice",) if scan.head else ("intrapartum_dice", "symphysis_dice")
        for label, name in enumerate(names, 1):
            yield name, compute_dice(predicted == label, reference == label)
