"""Keeping an image's metadata correct when its pixels are upscaled."""

import json
import re
import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from foveal.errors import wrap_parse_errors
from foveal.io.images import png
from foveal.io.images.geotiff import ExtraTag, scale_geo_tags
from foveal.io.images.image import ImageData, Page
from foveal.io.images.sidecars import scale_sidecars
from foveal.io.images.xml_metadata import scale_ome_rois

_XMP_TAG = 700
_IMAGEJ_BYTE_COUNTS_TAG = 50838
_IMAGEJ_METADATA_TAG = 50839
_IMAGEJ_ROI_KEYS = {"ROI", "Overlays"}
_LONG = 4  # TIFF field types
_RATIONAL = 5
_EXIF_IFD_TAG = 0x8769
_FOCAL_PLANE_RESOLUTION_TAGS = (0xA20E, 0xA20F)
_NUMBER = r"(-?\d+\.?\d*(?:[eE][-+]?\d+)?)"
# The keys of OME, ImageJ, Aperio and tifffile descriptions, with the scale's exponent for each.
_DESCRIPTION_KEYS = {r"Size[XY]|[xy]origin|AppMag": 1, r"PhysicalSize[XY]|MPP": -1}
_XMP_PIXEL_COUNT = re.compile(
    rb"((?:GPano:\w+Pixels|exif:Pixel[XY]Dimension|tiff:Image(?:Width|Length)"
    rb"""|(?:tiff:|exif:FocalPlane)[XY]Resolution)(?:\s*=\s*["']|>\s*))(\d{1,18})"""
)


def scale_metadata(image: ImageData, pixels: Sequence[np.ndarray], scale: int) -> ImageData:
    """Return `image` with `pixels` for its pages, which are `scale` times as high and wide."""
    byte_order = image.tiff_options.get("byteorder", "=")
    pages = tuple(
        replace(
            page,
            pixels=upscaled,
            dpi=page.dpi and (page.dpi[0] * scale, page.dpi[1] * scale),
            tiff_tags=_scale_tiff_tags(page, scale, byte_order),
            mask=None if page.mask is None else page.mask.repeat(scale, 0).repeat(scale, 1),
        )
        for page, upscaled in zip(image.pages, pixels, strict=True)
    )
    metadata = dict(image.metadata)
    if "xmp-data" in metadata:
        metadata["xmp-data"] = _scale_xmp(metadata["xmp-data"], scale)
    if "exif-data" in metadata:
        metadata["exif-data"] = _scale_exif(metadata["exif-data"], scale)
    shape = image.array_shape and tuple(_scale_shape(image.array_shape, image.pages[0], scale))
    warnings = image.warnings
    if _read_imagej_metadata(image.pages[0], byte_order).keys() & _IMAGEJ_ROI_KEYS:
        warnings += ("the ImageJ selection and overlay were not carried over",)
    return replace(
        png.scale_chunks(image, scale),
        pages=pages,
        array_shape=shape,
        metadata=metadata,
        sidecars=scale_sidecars(image.sidecars, scale),
        warnings=warnings,
    )


def _scale_shape(shape: Sequence[int], page: Page, scale: int) -> list[int]:
    """Scale the last two adjacent axes whose sizes are the page's height and width."""
    page_sizes = page.pixels.shape[:2]
    has_channel_axis = len(shape) > 2 and tuple(shape[-3:]) == page.pixels.shape
    scaled = list(shape)
    for index in reversed(range(len(shape) - 1 - has_channel_axis)):
        if sorted(shape[index : index + 2]) == sorted(page_sizes):
            scaled[index : index + 2] = (size * scale for size in page_sizes)
            break
    return scaled


def _scale_tiff_tags(page: Page, scale: int, byte_order: str) -> dict[str, Any]:
    tags = dict(page.tiff_tags)
    if "resolution" in tags:
        tags["resolution"] = tuple(scale * count / unit for count, unit in tags["resolution"])
    if tags.get("description"):
        tags["description"] = _scale_description(tags["description"].decode(), page, scale).encode()
    if extra_tags := tags.get("extratags"):
        extra_tags = [
            (tag[0], tag[1], None, _scale_xmp(tag[3], scale), *tag[4:])
            if tag[0] == _XMP_TAG
            else tag
            for tag in scale_geo_tags(extra_tags, scale, byte_order)
        ]
        tags["extratags"] = _remove_imagej_rois(extra_tags, page, byte_order)
    return tags


def _scale_description(text: str, page: Page, scale: int) -> str:
    for keys, exponent in _DESCRIPTION_KEYS.items():
        pattern = rf"""\b((?:{keys})(?: = |=["']?|": ?"?)){_NUMBER}"""
        text = re.sub(pattern, partial(_scale_match, factor=scale**exponent), text)
    text = scale_ome_rois(text, scale)
    pattern = r'(?<="shape": )\[[\d, ]+\]'  # in tifffile's JSON description
    return re.sub(pattern, lambda m: json.dumps(_scale_shape(json.loads(m[0]), page, scale)), text)


def _scale_match(match: re.Match[str], factor: float) -> str:
    return f"{match[1]}{float(match[2]) * factor:.12g}"


def _scale_xmp(packet: bytes, scale: int) -> bytes:
    return _XMP_PIXEL_COUNT.sub(lambda m: b"%s%d" % (m[1], int(m[2]) * scale), packet)


def _scale_exif(content: bytes, scale: int) -> bytes:
    """Scale the focal-plane resolution, from which photogrammetry derives the sensor size.

    The values are patched in place, since maker notes contain absolute offsets.
    """
    patched = bytearray(content)
    tiff = memoryview(patched)[6 if content.startswith(b"Exif") else 0 :]
    order = "<" if bytes(tiff[:2]) == b"II" else ">"

    def read_entries(offset: int, field_type: int) -> dict[int, int]:
        (count,) = struct.unpack_from(f"{order}H", tiff, offset)
        entries = struct.iter_unpack(f"{order}HH4xI", tiff[offset + 2 : offset + 2 + 12 * count])
        return {tag: value for tag, entry_type, value in entries if entry_type == field_type}

    with suppress(struct.error, KeyError):
        (first_offset,) = struct.unpack_from(f"{order}I", tiff, 4)
        entries = read_entries(read_entries(first_offset, _LONG)[_EXIF_IFD_TAG], _RATIONAL)
        for tag in _FOCAL_PLANE_RESOLUTION_TAGS:
            numerator, denominator = struct.unpack_from(f"{order}II", tiff, entries[tag])
            divisor = 1 if numerator * scale < 2**32 else scale
            fraction = (numerator * scale // divisor, round(denominator / divisor))
            struct.pack_into(f"{order}II", tiff, entries[tag], *fraction)
    return bytes(patched)


def _read_imagej_metadata(page: Page, byte_order: Any) -> dict[str, Any]:
    values = {tag[0]: tag[3] for tag in page.tiff_tags.get("extratags", ())}
    if not {_IMAGEJ_BYTE_COUNTS_TAG, _IMAGEJ_METADATA_TAG} <= values.keys():
        return {}
    from tifffile.tifffile import imagej_metadata

    with wrap_parse_errors("corrupt ImageJ metadata"):
        byte_counts = np.frombuffer(values[_IMAGEJ_BYTE_COUNTS_TAG], f"{byte_order}u4")
        return imagej_metadata(values[_IMAGEJ_METADATA_TAG], byte_counts.tolist(), byte_order)


def _remove_imagej_rois(tags: list[ExtraTag], page: Page, byte_order: Any) -> list[ExtraTag]:
    """Remove ImageJ's binary regions of interest, whose coordinates are not scaled."""
    metadata = _read_imagej_metadata(page, byte_order)
    if not metadata.keys() & _IMAGEJ_ROI_KEYS:
        return tags
    from tifffile import imagej_metadata_tag

    retained = {key: value for key, value in metadata.items() if key not in _IMAGEJ_ROI_KEYS}
    others = [tag for tag in tags if tag[0] not in (_IMAGEJ_BYTE_COUNTS_TAG, _IMAGEJ_METADATA_TAG)]
    return [*others, *imagej_metadata_tag(retained, byte_order)]
