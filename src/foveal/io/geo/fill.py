"""Detecting fill values that a raster does not declare as nodata."""

from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from foveal.io.geo.raster import Raster

_SENTINELS = (-99999, -32768, -32767, -9999, -999)
_MIN_OUTLIER_GAP = 0.5  # of the range of the other samples
_MIN_WHITE_UINT8 = 250
_MIN_COLLAR_CONTACT = 0.05  # of the perimeter; a saturated road or roof has less
_PROBE_SIZE = 5


@dataclass(frozen=True)
class Fill:
    """Pixels at which every band equals `value`."""

    value: np.generic
    region: np.ndarray | None = None  # on the overview's grid; None if the value is never imagery


def detect_fills(samples: np.ndarray, is_valid: np.ndarray) -> list[Fill]:
    """Return the nonzero fills in the C×H×W overview of a raster.

    A sentinel or an outlier is fill wherever it occurs. The maximum can also be saturation, so it
    is fill only in a collar: a region that runs along the edge of the valid pixels.
    """
    values = samples[0] if is_valid.all() else samples[0][is_valid]
    if not values.size:
        return []
    fills = []
    is_uint8 = samples.dtype == np.uint8
    maximum = values.max()
    for value in dict.fromkeys([maximum] if is_uint8 else [values.min(), maximum]):
        if not is_uint8 and _is_outlier(value, values):
            fills.append(Fill(value))
        elif value == maximum and (not is_uint8 or value >= _MIN_WHITE_UINT8):
            region = _find_collar((samples == value).all(0) & is_valid, is_valid)
            if region is not None:
                fills.append(Fill(value, region))
    return fills


def probe_collar_value(raster: Raster) -> float | None:
    """Return a nonzero constant that fills a corner or an edge's center, without a full read."""
    bands = [index for index, name in enumerate(raster.band_names) if name != "alpha"]
    row_starts, column_starts = (
        np.linspace(0, max(length - _PROBE_SIZE, 0), 3).astype(int).tolist()
        for length in raster.shape
    )
    for top, left in product(row_starts, column_starts):
        patch, _ = raster.read(
            slice(top, top + _PROBE_SIZE), slice(left, left + _PROBE_SIZE), bands
        )
        value = patch.flat[0].item()
        if (
            value
            and (patch == value).all()
            and (patch.dtype != np.uint8 or value >= _MIN_WHITE_UINT8)
        ):
            return float(value)
    return None


def _is_outlier(value: np.generic, values: np.ndarray) -> bool:
    others = values[values != value]
    if value.item() in _SENTINELS or not others.size:
        return value.item() in _SENTINELS
    low, high = float(others.min()), float(others.max())
    return bool(
        low < high
        and max(low - value.item(), value.item() - high) > _MIN_OUTLIER_GAP * (high - low)
    )


def _find_collar(is_constant: np.ndarray, is_valid: np.ndarray) -> np.ndarray | None:
    min_contact = _MIN_COLLAR_CONTACT * 2 * sum(is_valid.shape)
    if np.count_nonzero(is_constant) < min_contact:
        return None
    kernel = np.ones((3, 3), np.uint8)
    is_interior = cv2.erode(
        is_valid.view(np.uint8), kernel, borderType=cv2.BORDER_CONSTANT, borderValue=0
    )
    is_contact = is_constant & (is_interior == 0)
    if np.count_nonzero(is_contact) < min_contact:
        return None
    count, labels = cv2.connectedComponents(is_constant.view(np.uint8))
    is_collar = np.bincount(labels[is_contact], minlength=count) >= min_contact
    # The dilation covers the full-resolution pixels between those of the overview.
    return (
        cv2.dilate(is_collar.take(labels.astype(np.intp)).view(np.uint8), kernel).view(bool)
        if is_collar.any()
        else None
    )
