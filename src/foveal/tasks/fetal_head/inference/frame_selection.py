"""Segmenting every frame of a scan, and selecting the one to measure."""

import heapq
from dataclasses import dataclass

from foveal.io.medical.scan import Scan
from foveal.runtime.model import Model
from foveal.tasks.fetal_head.inference.postprocess import MIN_VIEW_PROBABILITY, get_rejection_reason
from foveal.tasks.fetal_head.inference.quality import SkullProfiles
from foveal.tasks.fetal_head.inference.segmentation import (
    Segmentation,
    refine_segmentation,
    segment_full_frame,
)
from foveal.tasks.fetal_head.inference.views import View

_MAX_REFINED_FRAMES = 8
_VISIBILITY_EXPONENT = 0.2  # chosen to rank errors against FETAL_PLANES_DB's training landmarks


@dataclass(frozen=True)
class Candidate:
    frame_index: int
    segmentation: Segmentation
    rejection_reason: str | None
    profiles: SkullProfiles | None  # for a measurable head view

    @property
    def confidence(self) -> float:
        """The segmentation's confidence, reduced where the image shows little of the skull."""
        visible_fraction = self.profiles.visible_fraction if self.profiles else 1
        return float(self.segmentation.confidence * visible_fraction**_VISIBILITY_EXPONENT)


def select_frame(scan: Scan, model: Model) -> Candidate:
    """Return the best frame: measurable, then in a valid plane, then the most confident."""
    coarse_results = enumerate(
        segment_full_frame(frame, model, scan.aspect) for frame in scan.frames
    )
    shortlist = heapq.nlargest(_MAX_REFINED_FRAMES, coarse_results, key=_rank_coarse_result)
    candidates = [_refine_frame(scan, index, coarse, model) for index, coarse in shortlist]
    return max(candidates, key=_rank_candidate)


def _refine_frame(scan: Scan, frame_index: int, coarse: Segmentation, model: Model) -> Candidate:
    frame = scan.frames[frame_index]
    prediction = coarse.prediction
    segmentation = coarse
    # Merging takes the minimum of this probability, so more passes cannot undo a rejection.
    if prediction.head_probability >= MIN_VIEW_PROBABILITY:
        if prediction.head_view is not View.HEAD:
            # The angle of progression amplifies bfloat16's rounding errors to several degrees.
            float32_model = model.to_float32()
            if float32_model is not model:
                coarse = segment_full_frame(frame, float32_model, scan.aspect)
            model = float32_model
        segmentation = refine_segmentation(coarse, frame, model, scan.aspect)
    reason = get_rejection_reason(segmentation, frame, scan.aspect)
    profiles = None
    if segmentation.skull and not reason:
        profiles = SkullProfiles.from_frame(frame, segmentation.skull, scan.aspect)
    return Candidate(frame_index, segmentation, reason, profiles)


def _rank_coarse_result(result: tuple[int, Segmentation]) -> tuple[bool, float]:
    _, coarse = result
    is_probable = coarse.confidence >= MIN_VIEW_PROBABILITY
    return is_probable and not coarse.prediction.has_invalid_plane, coarse.confidence


def _rank_candidate(candidate: Candidate) -> tuple[bool, bool, float]:
    is_measurable = candidate.rejection_reason is None
    is_valid = is_measurable and not candidate.segmentation.prediction.has_invalid_plane
    return is_measurable, is_valid, candidate.confidence
