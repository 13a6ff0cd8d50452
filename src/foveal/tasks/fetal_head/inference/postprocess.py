"""The checks that a segmentation must pass before it is measured."""

import numpy as np

from foveal.tasks.fetal_head.inference.ellipse import Ellipse
from foveal.tasks.fetal_head.inference.preprocess import is_inside_frame
from foveal.tasks.fetal_head.inference.segmentation import Segmentation
from foveal.tasks.fetal_head.inference.views import View

MIN_VIEW_PROBABILITY = 0.5
_MIN_HEAD_PIXELS = 32
_MIN_OUTLINE_IN_FRAME = 0.6
_MIN_AXIS_RATIO = 0.5  # BPD divided by OFD is typically 0.8
_MIN_SHARPNESS = 0.6
_MIN_INTRAPARTUM_SHARPNESS = 0.4  # much of the head is in acoustic shadow
_MIN_HINT_PROBABILITY = 0.6
_VIEW_HINTS = {View.ABDOMEN: "an abdomen", View.FEMUR: "a femur", View.THORAX: "a thorax"}


def get_rejection_reason(
    segmentation: Segmentation, frame: np.ndarray, aspect: float
) -> str | None:
    """Return why the frame cannot be measured, or None if it can."""
    if frame.min() == frame.max():
        return "the frame is blank"
    prediction = segmentation.prediction
    if prediction.view_probability < MIN_VIEW_PROBABILITY:
        for view, hint in _VIEW_HINTS.items():
            if prediction.view_probabilities[view] > _MIN_HINT_PROBABILITY:
                return f"no fetal head found: it looks like {hint}"
        return "no fetal head found"
    is_head_view = prediction.head_view is View.HEAD
    min_sharpness = _MIN_SHARPNESS if is_head_view else _MIN_INTRAPARTUM_SHARPNESS
    if not segmentation.head or segmentation.head.sharpness < min_sharpness:
        return "no clear outline of a head found"
    if segmentation.head.size < _MIN_HEAD_PIXELS:
        return f"the head is under {_MIN_HEAD_PIXELS} pixels across"
    if not is_head_view:
        return None
    if not segmentation.skull:
        return "no ellipse fits the head's outline"
    if is_too_elongated(segmentation.skull, aspect):
        return "the outline is too elongated for a head"
    if is_inside_frame(segmentation.skull.sample_outline(), frame).mean() < _MIN_OUTLINE_IN_FRAME:
        return f"under {_MIN_OUTLINE_IN_FRAME:.0%} of the skull is inside the frame"
    return None


def is_too_elongated(skull: Ellipse, aspect: float) -> bool:
    physical_skull = skull.apply_scale(1, aspect)
    return physical_skull.minor < _MIN_AXIS_RATIO * physical_skull.major
