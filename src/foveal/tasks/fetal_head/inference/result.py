"""The measurements of one scan."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from foveal.task_api.result import NOT_RECORDED, PredictionResult
from foveal.tasks.fetal_head.inference.biometry import AnglePoints
from foveal.tasks.fetal_head.inference.ellipse import Ellipse

type PlaneName = Literal["transthalamic", "transventricular", "transcerebellar", "other"]


@dataclass(frozen=True, kw_only=True)
class HeadMeasurement(PredictionResult):
    """The result of `measure_head`. An unknown value is None.

    Coordinates are (x, y) in pixels, and (0, 0) is the center of the first pixel.

    Attributes:
        view: "head", or "intrapartum" for the transperineal view in labor.
        confidence: From 0 to 1, in the outline or in the rejection. It ranks results.
        frame: The 0-based index of the measured frame.
        scale_source: Where the pixel size came from.
        pixel_width_mm: The pixel width that was used.
        pixel_height_mm: The pixel height that was used.
        hc_px: The head circumference in pixels.
        hc_mm: The head circumference.
        bpd_mm: The biparietal diameter, outer to outer.
        ofd_mm: The occipitofrontal diameter.
        ga_days: The gestational age that Hadlock's formula gives for `hc_mm`.
        hc_z_score: `hc_mm` against INTERGROWTH-21st, for a known age.
        hc_centile: The centile that corresponds to `hc_z_score`.
        aop_deg: The angle of progression, in the intrapartum view.
        ellipse: The outer edge of the skull.
        aop_points: The three points that define `aop_deg`.
        plane: The brain plane; None in labor, and for a model without a plane classifier.
        bpd_outer_inner_mm: The biparietal diameter, outer to inner; None if the edge is unclear.
        cephalic_index: 100 times `bpd_mm` divided by `ofd_mm`. It needs no scale.
        skull_visible_percent: The part of the outline where the image shows bone.
        magnification_percent: The head's extent relative to the image's width or height.
        hc_spread_percent: The range of HC over the network's passes, relative to their mean.
        mask: H×W uint8, with 1 on the head and 2 on the pubic symphysis.
    """

    view: Literal["head", "intrapartum"] | None = None
    confidence: float | None
    frame: int | None = None
    scale_source: str | None = None
    pixel_width_mm: float | None = None
    pixel_height_mm: float | None = None
    hc_px: float | None = None
    hc_mm: float | None = None
    bpd_mm: float | None = None
    ofd_mm: float | None = None
    ga_days: float | None = None
    hc_z_score: float | None = None
    hc_centile: float | None = None
    aop_deg: float | None = None
    ellipse: Ellipse | None = None
    aop_points: AnglePoints | None = None
    plane: PlaneName | None = None
    bpd_outer_inner_mm: float | None = None
    cephalic_index: float | None = None
    skull_visible_percent: float | None = None
    magnification_percent: float | None = None
    hc_spread_percent: float | None = None
    mask: np.ndarray | None = field(default=None, repr=False, compare=False, metadata=NOT_RECORDED)

    def with_warning(self, warning: str | None) -> Self:
        """Return a copy with `warning` appended, unless it is None."""
        return replace(self, warnings=(*self.warnings, warning)) if warning else self
