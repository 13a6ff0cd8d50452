"""Detection of file formats, by signature and by suffix."""

import errno
import re
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from foveal.errors import InputError, UsageError

_HEADER_SIZE = 512


class ImageFormat(StrEnum):
    """A format that is both read and written."""

    PNG = "png"
    JPEG = "jpeg"
    WEBP = "webp"
    TIFF = "tiff"
    BMP = "bmp"

    @classmethod
    def _missing_(cls, value: object) -> ImageFormat | None:
        return _FORMATS_BY_SUFFIX.get("." + str(value).lower().lstrip("."))

    @classmethod
    def from_suffix(cls, path: Path) -> ImageFormat | None:
        return _FORMATS_BY_SUFFIX.get(path.suffix.lower())

    @classmethod
    def from_output_path(cls, path: Path) -> ImageFormat | None:
        """Like `from_suffix`, but reject a name such as out.gif, which is not a directory."""
        if path.suffix.lower() in _HEIF_SUFFIXES or _find_unsupported_format(b"", path):
            raise UsageError(f"cannot write {path.suffix} files: use {', '.join(cls)}")
        return cls.from_suffix(path)

    def get_suffix(self, source: Path) -> str:
        """Return the suffix of `source` if it denotes this format, otherwise the default one."""
        if ImageFormat.from_suffix(source) is self:
            return source.suffix
        return next(suffix for suffix, format in _FORMATS_BY_SUFFIX.items() if format is self)


class HeifFormat(StrEnum):
    """A format that is only read. Its images are written as PNG by default."""

    AVIF = "avif"
    HEIC = "heic"


@dataclass(frozen=True)
class _UnsupportedFormat:
    name: str
    suffixes: str  # separated by spaces
    signature: bytes = rb"(?!)"
    remedy: str = "convert it to PNG or TIFF first"

    @property
    def message(self) -> str:
        return f"{self.name} is not supported: {self.remedy}"


_FORMATS_BY_SUFFIX = {
    ".png": ImageFormat.PNG,
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif"), ImageFormat.JPEG),
    ".webp": ImageFormat.WEBP,
    **dict.fromkeys((".tif", ".tiff"), ImageFormat.TIFF),
    ".bmp": ImageFormat.BMP,
}
_HEIF_SUFFIXES = (".avif", ".avifs", ".heic", ".heics", ".heif", ".hif")
# Overviews and masks have an image signature, but are part of another raster.
_OVERVIEW_AND_MASK_SUFFIXES = (".ovr", ".msk", ".aux", ".rrd")
# The first match wins: an AVIF file may have the generic major brand mif1.
_SIGNATURES: dict[ImageFormat | HeifFormat, bytes] = {
    ImageFormat.PNG: rb"\x89PNG\r\n\x1a\n",
    ImageFormat.JPEG: rb"\xff\xd8\xff",
    ImageFormat.WEBP: rb"RIFF....WEBP",
    ImageFormat.TIFF: rb"II[*+]\x00|MM\x00[*+]",
    ImageFormat.BMP: rb"BM.{13}\x00\x00\x00",
    HeifFormat.AVIF: rb"....ftyp(m[is]f1(....){1,5})?avi[fs]",
    HeifFormat.HEIC: rb"....ftyp(he[iv].|mif1|msf1)",
}
# Old scanners omit the preamble, and start with the first data element.
_DICOM_SIGNATURE = rb".{128}DICM|[\x02\x08]\x00[\x00-\x18]\x00([A-Z]{2}|.\x00{3})"
_JPEG_2000_SIGNATURE = rb"\x00\x00\x00\x0cjP  "
_EXPORT_TIFF = "export it as TIFF first"

_CAMERA_RAW = _UnsupportedFormat(
    "camera RAW",
    ".3fr .arw .cr2 .cr3 .crw .dng .iiq .nef .nrw .orf .pef .raf .raw .rw2 .srw .x3f",
    rb"II\*\x00....CR\x02|IIR[OS]|IIU\x00|FUJIFILMCCD|....ftypcrx ",
    "develop it to a 16-bit TIFF first",
)
RAW_UNSUPPORTED_MESSAGE = _CAMERA_RAW.message
_UNSUPPORTED_FORMATS = (
    _CAMERA_RAW,
    _UnsupportedFormat("DICOM", ".dcm .dicom", _DICOM_SIGNATURE, "only fetal-head reads it"),
    _UnsupportedFormat("MetaImage", ".mha .mhd", remedy="only fetal-head reads it"),
    _UnsupportedFormat("GIF", ".gif", rb"GIF8[79]a"),
    _UnsupportedFormat("JPEG XL", ".jxl", rb"\x00\x00\x00\x0cJXL "),
    _UnsupportedFormat("JPEG XR", ".jxr .wdp", rb"II\xbc\x01"),
    _UnsupportedFormat(
        "JPEG 2000", ".jp2 .j2k .jpf .jpx .jph", _JPEG_2000_SIGNATURE + rb"|\xff\x4f\xff\x51"
    ),
    _UnsupportedFormat("Netpbm", ".pbm .pgm .ppm .pnm .pam .pfm"),
    _UnsupportedFormat("Photoshop", ".psd .psb", rb"8BPS\x00"),
    _UnsupportedFormat("SVG", ".svg"),
    _UnsupportedFormat("GIMP", ".xcf", rb"gimp xcf "),
    _UnsupportedFormat("OpenEXR", ".exr", rb"v/1\x01", _EXPORT_TIFF),
    _UnsupportedFormat("Radiance HDR", "", rb"#\?(RADIANCE|RGBE)", _EXPORT_TIFF),
    _UnsupportedFormat("this bitmap format", ".ico .tga .pcx .qoi .dds .dpx .ras .sgi"),
    _UnsupportedFormat("FITS", ".fits .fts", rb"SIMPLE  = ", _EXPORT_TIFF),
    _UnsupportedFormat(
        "this microscopy format",
        ".czi .dm3 .dm4 .dv .ims .lif .mrc .mrxs .nd2 .oib .oif .oir .zvi",
        remedy="export it as OME-TIFF first",
    ),
    _UnsupportedFormat(
        "this volume format", ".nii .nii.gz .nrrd .nhdr .vol", rb"NRRD000", _EXPORT_TIFF
    ),
    _UnsupportedFormat(
        "this raster format",
        ".bil .bip .bsq .ecw .img .nitf .ntf .pix .sid .vrt",
        rb"EHFA_HEADER_TAG|NITF0|\s*<VRTDataset",
        "convert it to GeoTIFF first",
    ),
    _UnsupportedFormat(
        "video",
        ".avi .m4v .mkv .mov .mp4 .mpg .mts .webm .wmv",
        rb"....ftyp(?!M4A)|RIFF....AVI |\x1a\x45\xdf\xa3",
        "export its frames as PNG or TIFF first",
    ),
)


def detect_format(path: Path, other_formats: str = "") -> ImageFormat | HeifFormat:
    """Return the format of a file's content, regardless of its name, or raise InputError.

    `other_formats` lists what else the caller reads, for the error message.
    """
    header = _read_header(path)
    format = _match_signature(header)
    if format and format is not ImageFormat.TIFF:
        return format
    unsupported = _find_unsupported_format(header, path)
    if format and unsupported is not _CAMERA_RAW:  # most RAW formats are TIFF containers
        return format
    if not header:
        raise InputError("the file is empty")
    if unsupported:
        raise InputError(unsupported.message)
    raise InputError(f"not a {other_formats}PNG, JPEG, WebP, TIFF, BMP, AVIF or HEIC image")


def detect_output_format(path: Path) -> ImageFormat:
    """Return the format in which the image at `path` is written by default."""
    format = detect_format(path)
    return format if isinstance(format, ImageFormat) else ImageFormat.PNG


def is_image_file(path: Path) -> bool:
    """Return whether a file is an image by its name or content, even in an unsupported format."""
    suffix = path.suffix.lower()
    if suffix in _FORMATS_BY_SUFFIX or suffix in _HEIF_SUFFIXES:
        return True
    if suffix in _OVERVIEW_AND_MASK_SUFFIXES:
        return False
    try:
        header = _read_header(path)
    except OSError:
        return True
    return bool(_match_signature(header) or _find_unsupported_format(header, path))


def is_dicom(path: Path) -> bool:
    """Return whether a file has DICOM content, or a DICOM suffix and unknown content."""
    try:
        header = _read_header(path)
    except OSError:
        return False
    if re.match(_DICOM_SIGNATURE, header, re.S):
        return True
    has_suffix = path.suffix.lower() in (".dcm", ".dicom")
    return has_suffix and bool(header) and not _match_signature(header)


def _read_header(path: Path) -> bytes:
    if path.is_fifo():  # opening it would block
        raise OSError(errno.ESPIPE, "Is a pipe, not a file")
    with path.open("rb") as file:
        return file.read(_HEADER_SIZE)


def _match_signature(header: bytes) -> ImageFormat | HeifFormat | None:
    matches = (format for format, start in _SIGNATURES.items() if re.match(start, header, re.S))
    return next(matches, None)


def _find_unsupported_format(header: bytes, path: Path) -> _UnsupportedFormat | None:
    name = path.name.lower()
    by_content = (f for f in _UNSUPPORTED_FORMATS if re.match(f.signature, header, re.S))
    by_suffix = (f for f in _UNSUPPORTED_FORMATS if name.endswith(tuple(f.suffixes.split())))
    return next(by_content, None) or next(by_suffix, None)
