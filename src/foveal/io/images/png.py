"""The ancillary PNG chunks that libvips neither reads nor writes."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from foveal.errors import InputError
from foveal.io.images.image import ImageData

type Chunk = tuple[bytes, bytes]  # the type and the data

_SIGNATURE_SIZE = 8
_HEADER_END = 33  # the signature and IHDR
_MAX_METADATA_BYTES = 2**26
_COLOR_TYPES = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI")
_TEXT_TYPES = (b"tEXt", b"zTXt", b"iTXt")
_COPIED_TYPES = (*_COLOR_TYPES, *_TEXT_TYPES, b"pCAL", b"sCAL")
# libvips carries these over, or they describe only the old encoding.
_IGNORED_TYPES = (
    *(b"IHDR", b"PLTE", b"IDAT", b"tRNS", b"iCCP", b"pHYs", b"eXIf"),
    *(b"sBIT", b"bKGD", b"hIST", b"sPLT", b"tIME", b"iDOT", b"vpAg"),
)
_XMP_KEYWORD = b"XML:com.adobe.xmp\0"
# ImageMagick's copies of EXIF and XMP, whose orientation would contradict the rotated pixels.
_RAW_PROFILE_KEYWORDS = (b"Raw profile type exif", b"Raw profile type APP1", b"exif:")


def read_chunks(path: Path) -> tuple[list[Chunk], list[str]]:
    """Return the chunks to copy, and the types of those that cannot be copied."""
    chunks = []
    dropped_types: dict[str, None] = {}
    total_size = 0
    has_exif = False
    with path.open("rb") as file:
        for chunk_type, size in _iter_chunk_headers(file):
            if chunk_type == b"acTL":
                raise InputError("animations are not supported: export the frames as PNG first")
            has_exif |= chunk_type == b"eXIf"
            if chunk_type in _IGNORED_TYPES:
                continue
            if chunk_type in _COPIED_TYPES and total_size + size <= _MAX_METADATA_BYTES:
                total_size += size + 12
                data = file.read(size)
                if file.read(4) == _compute_crc(chunk_type, data):
                    chunks.append((chunk_type, data))
                    continue
            dropped_types[chunk_type.decode()] = None
    excluded = (_XMP_KEYWORD, *(_RAW_PROFILE_KEYWORDS if has_exif else ()))
    return [chunk for chunk in chunks if not chunk[1].startswith(excluded)], list(dropped_types)


def insert_chunks(content: bytes, chunks: Iterable[Chunk]) -> list[bytes | memoryview]:
    """Return the parts of the PNG file `content` with `chunks` after its header."""
    encoded = (
        struct.pack(">I4s", len(data), chunk_type) + data + _compute_crc(chunk_type, data)
        for chunk_type, data in chunks
    )
    return [content[:_HEADER_END], *encoded, memoryview(content)[_HEADER_END:]]


def list_significant_chunks(image: ImageData) -> list[str]:
    """Return the types of the chunks whose loss matters. Readers assume sRGB without any."""
    types = dict.fromkeys(chunk_type for chunk_type, _ in image.png_chunks)
    redundant = (b"sRGB", b"gAMA", b"cHRM") if b"sRGB" in types else ()
    return [chunk_type.decode() for chunk_type in types if chunk_type not in redundant]


def scale_chunks(image: ImageData, scale: int) -> ImageData:
    """Divide the physical pixel size in any sCAL chunk by `scale`."""
    chunks = []
    for chunk_type, data in image.png_chunks:
        if chunk_type != b"sCAL":
            chunks.append((chunk_type, data))
            continue
        with suppress(ValueError):  # an invalid chunk states no size
            sizes = (b"%.12g" % (float(size) / scale) for size in data[1:].split(b"\0"))
            chunks.append((chunk_type, data[:1] + b"\0".join(sizes)))
    return replace(image, png_chunks=tuple(chunks))


def _iter_chunk_headers(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Yield each chunk's type and size, with `file` positioned at its data."""
    offset = _SIGNATURE_SIZE
    while True:
        file.seek(offset)
        if len(header := file.read(8)) < 8:
            return
        size, chunk_type = struct.unpack(">I4s", header)
        if chunk_type == b"IEND" or not chunk_type.isalpha():
            return
        yield chunk_type, size
        offset += size + 12


def _compute_crc(chunk_type: bytes, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(chunk_type)).to_bytes(4)
