"""Selecting the TIFF tags to write back, and interpreting those that describe channels."""

import json
import re
from typing import Any

import numpy as np
from tifffile import COMPRESSION, TiffFile, TiffPage

from foveal.io.images.geotiff import remove_statistics
from foveal.io.images.xml_metadata import clean_xmp

_ORIENTATION_TAG = 274
_XMP_TAG = 700
_COPIED_TAGS = (
    *("DocumentName", "Make", "Model", "PageName", "PageNumber", "DateTime", "Artist", "XMP"),
    *("HostComputer", "Copyright", "IPTCNAA", "XPosition", "YPosition"),
    *("WhitePoint", "PrimaryChromaticities", "IJMetadataByteCounts", "IJMetadata"),
    *("ModelPixelScaleTag", "ModelTiepointTag", "ModelTransformationTag", "GeoKeyDirectoryTag"),
    *("GeoDoubleParamsTag", "GeoAsciiParamsTag", "GDAL_NODATA", "GDAL_METADATA"),
    "RPCCoefficientTag",
)
# Tags that the writer generates, or that describe only the old encoding.
_STRUCTURAL_TAG = re.compile(
    r"(New)?SubfileType|Image(Width|Length|Depth|Description)|BitsPerSample|Compression|Predictor"
    r"|PhotometricInterpretation|Thresholding|FillOrder|Orientation|SamplesPerPixel|RowsPerStrip"
    r"|Strip\w+|Tile\w+|S?M(in|ax)SampleValue|[XY]Resolution|ResolutionUnit|PlanarConfiguration"
    r"|Software|ColorMap|SubIFDs|ExtraSamples|SampleFormat|JPEG\w+|YCbCr\w+|ReferenceBlackWhite"
    r"|T[46]Options|InkSet|InterColorProfile|LercParameters|DataType|Matteing"
)
_TAG_DESCRIPTIONS = {"ExifTag": "camera settings (EXIF)", "GPSTag": "GPS position"}
_COLOR_NAMES = ("red", "green", "blue")


def read_write_arguments(page: TiffPage) -> dict[str, Any]:
    """Return the arguments of `TiffWriter.write` that reproduce the page's layout and tags."""
    # Of a repeated tag, readers use the first.
    codes = {tag.code for tag in page.tags if tag.name in _COPIED_TAGS}
    extra_tags = [page.tags[code].astuple() for code in sorted(codes)]
    arguments: dict[str, Any] = {
        "description": page.description.encode() or None,
        "planarconfig": page.planarconfig if page.samplesperpixel > 1 else None,
        "extrasamples": page.extrasamples or None,
        "compression": None if page.compression == COMPRESSION.NONE else COMPRESSION.ADOBE_DEFLATE,
        "extratags": [
            (tag[0], "B", None, clean_xmp(tag[3], "Orientation" in page.tags)[0], *tag[4:])
            if tag[0] == _XMP_TAG
            else remove_statistics(tag)
            for tag in extra_tags
        ],
    }
    if "Orientation" in page.tags:  # without the tag, readers would use its copy in the XMP
        arguments["extratags"].append((_ORIENTATION_TAG, "H", 1, 1, False))
    resolution = (page.tags.valueof("XResolution"), page.tags.valueof("YResolution"))
    if all(fraction and len(fraction) == 2 and all(fraction) for fraction in resolution):
        arguments |= {"resolution": resolution, "resolutionunit": page.resolutionunit}
    return arguments


def list_dropped_tags(pages: list[TiffPage]) -> list[str]:
    """Return the names of the tags that are neither copied nor generated."""
    names = dict.fromkeys(tag.name for page in pages for tag in page.tags)
    return [
        _TAG_DESCRIPTIONS.get(name, f"tag {name}")
        for name in names
        if name not in _COPIED_TAGS and not _STRUCTURAL_TAG.fullmatch(name)
    ]


def has_channel_axis(page: TiffPage) -> bool:
    """Return whether tifffile's description calls the samples channels.

    tifffile marks any four samples as RGBA, regardless of that description.
    """
    description = page.shaped_description or ""
    axes = json.loads(description).get("axes", "") if description.startswith("{") else ""
    return axes[-3:] in ("CYX", "YXC")


def read_rgb_indexes(file: TiffFile) -> tuple[int, ...]:
    """Return the indexes of the red, green and blue channels of an ImageJ or OME composite."""
    colors: list[int] = []  # for each channel, 0 for red, 1 for green or 2 for blue
    if file.is_imagej and isinstance(tables := (file.imagej_metadata or {}).get("LUTs"), list):
        colors = [int(np.argmax(table[:, -1])) for table in tables]
    elif file.is_ome:
        for channel in re.findall(r"<(?:\w+:)?Channel\s[^<>]*", file.ome_metadata or ""):
            if name := re.search(r'\bName="(red|green|blue)"', channel, re.I):
                colors.append(_COLOR_NAMES.index(name[1].lower()))
            elif rgba := re.search(r'\bColor="(-?\d{1,10})"', channel):
                colors.append(int(np.argmax(list((int(rgba[1]) % 2**32).to_bytes(4)[:3]))))
    return tuple(map(colors.index, range(3))) if sorted(colors) == [0, 1, 2] else (0, 1, 2)
