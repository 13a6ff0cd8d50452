"""AVIF files through libvips, and HEIC files through the optional pillow-heif."""

import re
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np

from foveal.errors import FovealError, InputError, require_extra, wrap_parse_errors
from foveal.io.formats import HeifFormat, ImageFormat
from foveal.io.images import vips
from foveal.io.images.image import ImageData, check_size
from foveal.io.images.xml_metadata import clean_xmp

_HEADER_SIZE = 2**18
_SEQUENCE_BRANDS = (b"avis", b"msf1", b"hevc", b"hevx")
# Code points of ITU-T H.273 that readers display as sRGB.
_SRGB_PRIMARIES = (1, 2)
_SRGB_TRANSFERS = (1, 2, 6, 13)
# Item types and auxiliary image types in the file's metadata box.
_ATTACHMENTS = {
    "HDR gain map": rb"infe.{8,10}tmap|aux:hdrgainmap",
    "depth map": rb"auxid:2|auxiliary:depth",
    "segmentation mattes": rb"aux:(portraiteffectsmatte|semantic)",
}


def read_heif(path: Path, format: HeifFormat) -> ImageData:
    """Decode the primary image, with its rotation and crop applied."""
    with path.open("rb") as file:
        header = file.read(_HEADER_SIZE).partition(b"mdat")[0]
    if header[8:12] in _SEQUENCE_BRANDS:
        raise InputError("animations are not supported: export the frames as PNG first")
    image = vips.read_image(path, format) if format is HeifFormat.AVIF else _read_heic(path)
    warnings = [
        f"the {format.name} file's {name} could not be carried over"
        for name, pattern in _ATTACHMENTS.items()
        if re.search(pattern, header, re.S)
    ]
    image = replace(image, warnings=tuple(dict.fromkeys([*image.warnings, *warnings])))
    if not image.pages[0].icc and (match := re.search(rb"colrnclx(....)", header, re.S)):
        primaries, transfer = struct.unpack(">HH", match[1])
        if primaries not in _SRGB_PRIMARIES or transfer not in _SRGB_TRANSFERS:
            cicp = bytes([primaries % 256, transfer % 256, 0, 1])  # full-range RGB
            return replace(image, png_chunks=((b"cICP", cicp),))
    return image


def _read_heic(path: Path) -> ImageData:
    try:
        require_extra("heic", "reading HEIC")
    except FovealError as error:
        raise InputError(str(error)) from None
    import pillow_heif

    with wrap_parse_errors("corrupt or truncated HEIC file"):
        file = pillow_heif.open_heif(path.read_bytes(), convert_hdr_to_8bit=False)
        check_size(file.size[0] * file.size[1])
        pixels = np.array(file)[:, : file.size[0]]
    page = ImageData.from_array(pixels).pages[0]
    metadata = {}
    if exif := file.info.get("exif"):
        metadata["exif-data"] = exif
    if xmp := file.info.get("xmp"):
        metadata["xmp-data"], _ = clean_xmp(xmp, is_rotated=True)
    warnings = (f"only the primary of {len(file)} images was read",) if len(file) > 1 else ()
    page = replace(page, icc=file.info.get("icc_profile"))
    return ImageData((page,), ImageFormat.PNG, lossy=True, metadata=metadata, warnings=warnings)
