"""Distinguishing images from labels by file and directory names, and pairing them."""

import re
from pathlib import Path

_IMAGE_WORDS = r"images?|imgs?|jpegimages|inputs?|sat|tiles?|rgb|ps-rgb|rgb-pansharpen"
_MASK_WORDS = r"masks?|labels?|gt|ground[ _-]?truth|annotations?|segmentationclass"
_LABEL_WORDS = rf"{_MASK_WORDS}|outputs?|map|geojson\w*|lines"
_ROLE = re.compile(rf"(?:^|[ _.-])(?:{_IMAGE_WORDS}|({_LABEL_WORDS}))(?:_mha)?$", re.I)
_PREFIX = re.compile(r"^(?:image|img|(mask|label|gt))[ _-]?(?=\d+$)", re.I)
_MASK_DIRECTORY = re.compile(_MASK_WORDS, re.I)


def is_label(relative_path: Path) -> bool:
    """Return whether the innermost name with a role, or a `masks` parent, marks a label."""
    names = reversed(relative_path.with_suffix("").parts)
    role = next(filter(None, map(_ROLE.search, names)), None) or _PREFIX.match(relative_path.stem)
    return bool(_MASK_DIRECTORY.fullmatch(relative_path.parent.name) or (role and role[1]))


def get_pairing_key(relative_path: Path) -> Path:
    """Return a key that is equal for an image and its label."""
    return get_directory_key(relative_path) / (
        _PREFIX.sub("", strip_role(relative_path.stem)) or "_"
    )


def get_directory_key(relative_path: Path) -> Path:
    return Path(*map(strip_role, relative_path.parent.parts))


def strip_role(name: str) -> str:
    """Return the name in lower case, without suffixes such as `_mask`."""
    return _ROLE.sub("", _ROLE.sub("", name)).lower()  # as in `x_sat_mask`
