"""The JPEG marker segments that libvips neither reads nor writes."""

import re
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

_APP0 = 0xE0
_APP15 = 0xEF
_COMMENT = 0xFE
_START_OF_SCAN = 0xDA
# libvips carries these application segments over, or they describe only the old encoding.
_HANDLED_SEGMENT = re.compile(
    rb"JFIF|JFXX|Exif|ICC_PROFILE|Adobe|Photoshop|Ducky|AVI1|http://ns\.adobe\.com/xap/"
)
_GAIN_MAP = "HDR gain map"
_SECONDARY_IMAGES = "secondary images (gain map, depth map or preview)"
_SEGMENT_NAMES = {
    b"urn:iso:std:iso:ts:21496": _GAIN_MAP,
    b"MPF\0": _SECONDARY_IMAGES,
    b"http://ns.adobe.com/xmp/extension/": "extended XMP",
    b"JP": "content credentials (JUMBF)",
    b"FLIR": "FLIR thermal data",
}


def read_segments(path: Path) -> tuple[list[bytes], list[str]]:
    """Return the comments, and descriptions of the segments that cannot be copied."""
    comments = []
    dropped: dict[str, None] = {}
    with path.open("rb") as file:
        for marker, data in _iter_segments(file):
            if marker == _COMMENT:
                comments.append(data)
            elif _APP0 <= marker <= _APP15 and not _HANDLED_SEGMENT.match(data):
                names = (name for start, name in _SEGMENT_NAMES.items() if data.startswith(start))
                dropped[next(names, f"APP{marker - _APP0} segment")] = None
    if _GAIN_MAP in dropped:
        dropped.pop(_SECONDARY_IMAGES, None)
    return comments, list(dropped)


def insert_comments(content: bytes, comments: Iterable[bytes]) -> list[bytes | memoryview]:
    """Return the parts of the JPEG file `content` with `comments` after its APPn segments."""
    offset = 2
    while _APP0 <= content[offset + 1] <= _APP15:
        offset += 2 + int.from_bytes(content[offset + 2 : offset + 4])
    encoded = (struct.pack(">BBH", 0xFF, _COMMENT, len(text) + 2) + text for text in comments)
    return [content[:offset], *encoded, memoryview(content)[offset:]]


def _iter_segments(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Yield the marker and data of each segment before the first scan."""
    file.seek(2)
    while len(header := file.read(4)) == 4:
        prefix, marker, size = struct.unpack(">BBH", header)
        if prefix != 0xFF or marker == _START_OF_SCAN or size < 2:
            return
        yield marker, file.read(size - 2)
