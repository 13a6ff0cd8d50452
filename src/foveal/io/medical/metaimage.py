"""MetaImage (.mha) files: a text header, then raw, zlib-compressed or ASCII values."""

import re
import zlib
from dataclasses import dataclass
from math import isfinite, prod
from os import SEEK_END
from pathlib import Path
from typing import BinaryIO

import numpy as np

from foveal.errors import InputError, wrap_parse_errors
from foveal.io.images.image import check_size
from foveal.io.medical.scan import check_frame_count

_MAX_HEADER_BYTES = 2**16
_DTYPES = {
    **{"UCHAR": "u1", "USHORT": "u2", "UINT": "u4", "ULONG": "u4", "ULONG_LONG": "u8"},
    **{"CHAR": "i1", "SHORT": "i2", "INT": "i4", "LONG": "i4", "LONG_LONG": "i8"},
    **{"FLOAT": "f4", "DOUBLE": "f8"},
}


@dataclass(frozen=True)
class MetaImage:
    planes: np.ndarray  # frames×H×W×C
    aspect: float  # a pixel's physical height divided by its width


def is_metaimage(path: Path) -> bool:
    return path.suffix.lower() in (".mha", ".mhd") and path.is_file()


def read_metaimage(path: Path) -> MetaImage:
    """Decode a file. Equal planes, which is how PSFHS stores gray as RGB, give one frame."""
    with (
        path.open("rb") as file,
        wrap_parse_errors("corrupt or truncated MetaImage file", detailed=False),
    ):
        header = _read_header(file)
        planes = _read_planes(file, header)
        aspect = _get_aspect_ratio(header)
    return MetaImage(planes[:1] if (planes == planes[0]).all() else planes, aspect)


def _read_header(file: BinaryIO) -> dict[str, str]:
    """Return the fields in uppercase, and leave `file` at the end of the header."""
    text, _, _ = file.read(_MAX_HEADER_BYTES).partition(b"ElementDataFile")
    file.seek(len(text))
    if not (last_line := file.readline(_MAX_HEADER_BYTES).upper()):
        raise ValueError("ElementDataFile is missing")
    if last_line.partition(b"=")[2].strip() != b"LOCAL":
        raise InputError("the pixels are in another file: save the image as one .mha file")
    return dict(re.findall(r"\b(\w+)[ \t]*=[ \t]*(.*\S)", text.decode("latin-1").upper()))


def _read_planes(file: BinaryIO, header: dict[str, str]) -> np.ndarray:
    width, height, *depth = map(int, header["DIMSIZE"].split())
    channel_count = int(header.get("ELEMENTNUMBEROFCHANNELS", 1))
    shape = (prod(depth), height, width, channel_count)
    if min(shape) < 1 or channel_count > 4:
        raise ValueError(f"invalid shape {shape}")
    check_size(prod(shape[:3]))
    check_frame_count(shape[0])
    is_big_endian = _get_flag(
        header, "BINARYDATABYTEORDERMSB", _get_flag(header, "ELEMENTBYTEORDERMSB")
    )
    dtype = np.dtype("<>"[is_big_endian] + _DTYPES[header["ELEMENTTYPE"].removeprefix("MET_")])
    byte_count = prod(shape) * dtype.itemsize
    is_compressed = _get_flag(header, "COMPRESSEDDATA")

    # HeaderSize is the offset of the data; -1 means that the data ends where the file does.
    header_end = file.tell()
    offset = int(header.get("HEADERSIZE", 0))
    if offset == -1 and not is_compressed:
        offset = file.seek(0, SEEK_END) - byte_count
        if offset < header_end:
            raise ValueError("the data is truncated")
    file.seek(offset if offset > 0 else header_end)
    content = file.read()
    if is_compressed:
        content = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(content, byte_count)
    if _get_flag(header, "BINARYDATA", default=True):
        values = np.frombuffer(content, dtype, prod(shape))
    else:
        values = np.array(content.split()[: prod(shape)], float).astype(dtype)
    return values.reshape(shape)[..., : 3 if channel_count >= 3 else 1]


def _get_flag(header: dict[str, str], key: str, default: bool = False) -> bool:
    return header[key].startswith(("T", "1")) if key in header else default


def _get_aspect_ratio(header: dict[str, str]) -> float:
    text = header.get("ELEMENTSPACING") or header.get("ELEMENTSIZE") or "1 1"
    width, height = (abs(float(size)) for size in text.split()[:2])
    return height / width if all(isfinite(size) and size for size in (width, height)) else 1.0
