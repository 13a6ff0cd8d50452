"""The GeoTIFF and GDAL tags that depend on an image's pixel grid or values."""

import re
from typing import Any

import numpy as np

type ExtraTag = tuple[Any, ...]  # tifffile's code, dtype, count, value and write-once flag

NODATA_TAG = 42113
_GDAL_METADATA_TAG = 42112
_PIXEL_SCALE_TAG = 33550
_TIEPOINT_TAG = 33922
_TRANSFORMATION_TAG = 34264
_GEO_KEY_DIRECTORY_TAG = 34735
_RPC_TAG = 50844
GEOREFERENCE_TAGS = (_PIXEL_SCALE_TAG, _TIEPOINT_TAG, _TRANSFORMATION_TAG, _RPC_TAG)
_PIXEL_IS_POINT = [1025, 0, 1, 2]  # a GeoKey entry: coordinates refer to pixel centers
_RPC_OFFSETS = slice(2, 4)  # LINE_OFF and SAMP_OFF, which refer to pixel centers
_RPC_SCALES = slice(7, 9)  # LINE_SCALE and SAMP_SCALE
_STATISTICS_ITEM = re.compile(rb'<Item name="STATISTICS_[^<]*</Item>')


def parse_nodata(text: object) -> float | None:
    try:
        return float(str(text).strip("\0 ").replace(",", "."))
    except ValueError:
        return None


def remove_statistics(tag: ExtraTag) -> ExtraTag:
    """Remove GDAL's cached band statistics, which describe the input's values."""
    if tag[0] != _GDAL_METADATA_TAG or not isinstance(tag[3], bytes):
        return tag
    text = _STATISTICS_ITEM.sub(b"", tag[3]).rstrip(b"\0")  # tifffile adds the terminator
    return (tag[0], tag[1], None, text, *tag[4:])


def scale_geo_tags(tags: list[ExtraTag], scale: int, byte_order: str) -> list[ExtraTag]:
    """Return the tags for an image that is `scale` times as large and covers the same ground."""
    directory = next((tag[3] for tag in tags if tag[0] == _GEO_KEY_DIRECTORY_TAG), b"")
    keys = np.frombuffer(directory, f"{byte_order}u2", len(directory) // 8 * 4).reshape(-1, 4)
    shift = (scale - 1) / 2 if _PIXEL_IS_POINT in keys.tolist() else 0
    return [
        _scale_tag(tag, scale, shift, byte_order) if tag[0] in GEOREFERENCE_TAGS else tag
        for tag in tags
    ]


def _scale_tag(tag: ExtraTag, scale: int, shift: float, byte_order: str) -> ExtraTag:
    """Map the old pixel coordinate x to `scale * x + shift`."""
    values = np.frombuffer(tag[3], f"{byte_order}f8").copy()
    if tag[0] == _PIXEL_SCALE_TAG:
        values[:2] /= scale
    elif tag[0] == _TIEPOINT_TAG:
        pixel_coordinates = values.reshape(-1, 6)[:, :2]
        pixel_coordinates[:] = pixel_coordinates * scale + shift
    elif tag[0] == _RPC_TAG:
        values[_RPC_OFFSETS] = values[_RPC_OFFSETS] * scale + (scale - 1) / 2
        values[_RPC_SCALES] *= scale
    else:
        matrix = values.reshape(4, 4)
        matrix[:, :2] /= scale
        matrix[:, 3] -= shift * matrix[:, :2].sum(1)
    return (*tag[:3], values.tobytes(), *tag[4:])
