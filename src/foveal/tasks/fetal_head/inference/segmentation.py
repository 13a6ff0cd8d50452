"""Coarse-to-fine segmentation: one pass on the full frame, then passes on a region of interest."""

from dataclasses import dataclass, replace
from math import copysign
from statistics import fmean
from typing import Self

import cv2
import numpy as np
from contourpy import contour_generator

from foveal.runtime.model import Model
from foveal.tasks.fetal_head.inference.ellipse import Ellipse
from foveal.tasks.fetal_head.inference.preprocess import (
    ROI_MARGIN,
    Window,
    is_inside_frame,
    normalize_min_max,
    transform_points,
)
from foveal.tasks.fetal_head.inference.views import Plane, View

HEAD_LABEL = 1
SYMPHYSIS_LABEL = 2
_CONFIDENT_LOGIT = 2.2  # a probability of 0.9
_BACKGROUND_LOGIT = -20.0
_BORDER_MARGIN = 0.03  # relative to the head's size
_MAX_ROI_SHIFT = 0.12  # relative to the window's size; a larger shift needs another pass
_MAX_ROI_PASSES = 2
_MIN_SECOND_HEAD_AREA = 0.12  # relative to the largest head's
_HEAD_VIEWS = [view for view in View if view.has_head]
_MIRRORED_VIEWS = [view.mirrored_view for view in View]


@dataclass(frozen=True)
class Prediction:
    """The network's output for one window, or the mean of several."""

    window: Window
    maps: np.ndarray  # H×W×2 logits of the head and the symphysis
    view_probabilities: np.ndarray
    head_probability: float  # of any view with a head; the minimum over merged passes
    plane_logits: np.ndarray | None = None  # None if the model has no plane classifier

    @classmethod
    def from_window(cls, window: Window, frame: np.ndarray, model: Model) -> Self:
        pixels = window.sample_pixels(frame, model.card.preprocessing["size"])
        maps, view_logits, *plane_logits = model.run_tile(normalize_min_max(pixels))
        probabilities = compute_softmax(
            view_logits[_MIRRORED_VIEWS] if window.is_mirrored else view_logits
        )
        head_probability = float(probabilities[_HEAD_VIEWS].sum())
        return cls(window, maps, probabilities, head_probability, *plane_logits)

    def merge_previous(self, previous: Prediction) -> Prediction:
        """Return the mean in this window. A lower resolution gives `previous` a lower weight."""
        size = len(self.maps)
        matrix = np.linalg.solve(
            previous.window.compute_matrix(size), self.window.compute_matrix(size)
        )
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        maps = self.maps.copy()  # These values remain outside the previous window.
        cv2.warpAffine(previous.maps, matrix[:2], (size, size), maps, flags, cv2.BORDER_TRANSPARENT)
        weight = min(self.window.height / previous.window.height, 1) ** 2
        plane_logits = None
        if self.plane_logits is not None and previous.plane_logits is not None:
            plane_logits = (self.plane_logits + weight * previous.plane_logits) / (1 + weight)
        return Prediction(
            self.window,
            (self.maps + weight * maps) / (1 + weight),
            (self.view_probabilities + previous.view_probabilities) / 2,
            min(self.head_probability, previous.head_probability),
            plane_logits,
        )

    @property
    def head_view(self) -> View:
        """The most probable of the views that contain a head."""
        return max(_HEAD_VIEWS, key=self.view_probabilities.__getitem__)

    @property
    def view_probability(self) -> float:
        """The probability of `head_view`. It is low for a heart, which resembles every view."""
        return min(self.head_probability, float(self.view_probabilities[self.head_view]))

    @property
    def plane(self) -> Plane | None:
        if self.plane_logits is None or self.head_view is not View.HEAD:
            return None
        return Plane(int(self.plane_logits.argmax()))

    @property
    def has_invalid_plane(self) -> bool:
        return self.plane is not None and not self.plane.is_valid_for_biometry

    def count_heads(self) -> int:
        """Return the number of confident head components of a size similar to the largest."""
        is_head = self.maps[..., HEAD_LABEL - 1] > _CONFIDENT_LOGIT
        areas = cv2.connectedComponentsWithStats(is_head.view(np.uint8))[2][1:, cv2.CC_STAT_AREA]
        return int((areas > _MIN_SECOND_HEAD_AREA * areas.max(initial=0)).sum())


@dataclass(frozen=True)
class Component:
    """The largest connected component of one map."""

    logits: np.ndarray  # with the other components suppressed
    matrix: np.ndarray  # from the grid of `logits` to the frame
    outline: np.ndarray  # N×2, in frame pixels
    is_inside_window: np.ndarray  # for each outline point; False where the window truncates it

    @classmethod
    def from_prediction(cls, prediction: Prediction, label: int) -> Self | None:
        logits = np.pad(prediction.maps[..., label - 1], 1, mode="edge")
        logits = np.pad(logits, 1, constant_values=_BACKGROUND_LOGIT)  # closes every contour
        count, labels, stats, _ = cv2.connectedComponentsWithStats((logits > 0).astype(np.uint8))
        if count < 2:
            return None
        largest_label = 1 + stats[1:, cv2.CC_STAT_AREA].argmax()
        logits[(labels > 0) & (labels != largest_label)] = -_CONFIDENT_LOGIT
        contours = contour_generator(z=logits, line_type="Separate").lines(0)
        outline = max(map(np.asarray, contours), key=len)[1:]
        size = len(prediction.maps)
        unpad_matrix = np.array([[1, 0, -2], [0, 1, -2], [0, 0, 1]])
        matrix = prediction.window.compute_matrix(size) @ unpad_matrix
        is_inside_window = (outline.min(1) >= 2) & (outline.max(1) <= size + 1)
        return cls(logits, matrix, transform_points(outline, matrix), is_inside_window)

    @property
    def sharpness(self) -> float:
        """The area with a probability over 0.9, divided by the area with one over 0.1."""
        confident_area = (self.logits > _CONFIDENT_LOGIT).sum()
        return float(confident_area / (self.logits > -_CONFIDENT_LOGIT).sum())

    @property
    def size(self) -> float:
        """The longer side of the bounding box, in frame pixels."""
        return float(np.ptp(self.outline, axis=0).max())

    def render_mask(self, height: int, width: int) -> np.ndarray:
        border = (_BACKGROUND_LOGIT,)
        return cv2.warpAffine(self.logits, self.matrix[:2], (width, height), borderValue=border) > 0


@dataclass(frozen=True)
class Segmentation:
    """The most probable head in a frame, whether or not the frame shows one."""

    prediction: Prediction
    head: Component | None = None
    symphysis: Component | None = None  # in the intrapartum view
    skull: Ellipse | None = None  # in the head view
    coarse: Segmentation | None = None  # the full-frame pass, if this is a refinement
    roi_passes: tuple[Prediction, ...] = ()  # before merging

    @classmethod
    def from_prediction(cls, prediction: Prediction, frame: np.ndarray) -> Self:
        head = Component.from_prediction(prediction, HEAD_LABEL)
        if prediction.head_view is not View.HEAD:
            return cls(prediction, head, Component.from_prediction(prediction, SYMPHYSIS_LABEL))
        if not head:
            return cls(prediction)
        # The map underestimates a skull that leaves the frame, so the fit extrapolates there.
        is_reliable = is_inside_frame(head.outline, frame, _BORDER_MARGIN * head.size)
        skull = Ellipse.fit_points(head.outline[is_reliable & head.is_inside_window])
        return cls(prediction, head, skull=skull)

    @property
    def outline_points(self) -> np.ndarray | None:
        outlines = [component.outline for component in (self.head, self.symphysis) if component]
        return np.vstack(outlines) if outlines else None

    @property
    def confidence(self) -> float:
        return self.prediction.view_probability * self.head.sharpness if self.head else 0.0

    def compute_hc_spread(self, frame: np.ndarray, aspect: float) -> float | None:
        """Return the range of HC over the individual passes, relative to their mean."""
        passes = [self.coarse, *(self.from_prediction(roi, frame) for roi in self.roi_passes)]
        skulls = [result.skull for result in passes if result and result.skull]
        perimeters = [skull.apply_scale(1, aspect).perimeter for skull in skulls]
        return (max(perimeters) - min(perimeters)) / fmean(perimeters) if len(skulls) > 1 else None

    def render_labels(self, height: int, width: int) -> np.ndarray:
        """Return a uint8 mask of HEAD_LABEL and SYMPHYSIS_LABEL."""
        if self.skull:
            return self.skull.render_mask(height, width).view(np.uint8)
        labels = np.zeros((height, width), np.uint8)
        for label, component in ((HEAD_LABEL, self.head), (SYMPHYSIS_LABEL, self.symphysis)):
            if component:
                labels[component.render_mask(height, width)] = label
        return labels


def segment_full_frame(frame: np.ndarray, model: Model, aspect: float = 1.0) -> Segmentation:
    prediction = Prediction.from_window(Window.from_frame(frame, aspect), frame, model)
    return Segmentation.from_prediction(prediction, frame)


def refine_segmentation(
    coarse: Segmentation, frame: np.ndarray, model: Model, aspect: float = 1.0
) -> Segmentation:
    """Merge `coarse` with passes on its region of interest, if the model was trained on those."""
    segmentation = coarse
    for index in range(_MAX_ROI_PASSES if model.card.preprocessing["close_up"] else 0):
        if (points := segmentation.outline_points) is None:
            break
        window = Window.from_points(points, ROI_MARGIN, aspect)
        previous = segmentation.prediction
        # The intrapartum view gets every pass, since the small symphysis determines the angle.
        if index and segmentation.skull and _has_converged(window, previous.window):
            break
        # Consecutive passes are mirror images, so that their errors are less correlated.
        window = replace(window, width=-copysign(window.width, previous.window.width))
        prediction = Prediction.from_window(window, frame, model)
        merged = Segmentation.from_prediction(prediction.merge_previous(previous), frame)
        roi_passes = (*segmentation.roi_passes, prediction)
        segmentation = replace(merged, coarse=coarse, roi_passes=roi_passes)
    return segmentation


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    exponentials: np.ndarray = np.exp(logits - logits.max())
    exponentials /= exponentials.sum()
    return exponentials


def _has_converged(window: Window, previous: Window) -> bool:
    offset = np.hypot(window.x - previous.x, window.y - previous.y)
    shift = max(offset, abs(window.height - previous.height))
    return bool(shift < _MAX_ROI_SHIFT * previous.height)
