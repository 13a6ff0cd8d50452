"""Seeded file corruption. FOVEAL_FUZZ=20 runs twenty times as many rounds."""

import os
import re

import numpy as np

ROUNDS = int(os.environ.get("FOVEAL_FUZZ", 1))
UNHANDLED_ERROR = re.compile(r"Traceback|\w(Error|Exception|Warning): |: error: |out of memory")
_INVALID_FIELDS = (
    b"\xff\xff\xff\xff",
    b"\xff\xff\xff\x7f",
    b"\x7f\xff\xff\xff",
    bytes(4),
    b"\xff\xff",
)
_INVALID_TOKENS = (
    *(b"null", b"[]", b"{}", b'""', b"true", b"-1", b"0", b"1e999", b"NaN", b"1e30", b"0.5"),
    *(b"9" * 30, b"9" * 5000, b"[[1]]", b"[" * 3000, b'"\\u0000"', b'"\\ud800"', b"\x00", b"\xff"),
    *(b"", b"\n", b'"', b",", b"<x/>", b"..", b"x" * 300, "²".encode()),
)


def truncate_content(content, rng):
    return content[: rng.integers(1, len(content))]


def corrupt_bytes(content, rng):
    """Overwrite a few bytes, mostly in the header, where sizes are stored."""
    corrupted = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        offset = rng.integers(min(len(content), rng.choice([40, 300, 900, len(content)])))
        field = _INVALID_FIELDS[rng.integers(5)] if rng.random() < 0.5 else rng.bytes(1)
        corrupted[offset : offset + len(field)] = field
    return bytes(corrupted)


def corrupt_text(text, rng):
    """Replace a word, a number or a list with an invalid token."""
    pattern = rng.choice([rb"[\w.+-]+", rb'"[^"]*"|[\d.]+', rb"\[[^][]*\]|<(\w+)>[^<]*</\1>|\d+"])
    if rng.random() < 0.1 or not (matches := list(re.finditer(pattern, text))):
        return truncate_content(text, rng)
    # Long lists of coordinates must not dominate the choice.
    match = matches[int(len(matches) * rng.beta(0.5, 0.5)) % len(matches)]
    return (
        text[: match.start()]
        + _INVALID_TOKENS[rng.integers(len(_INVALID_TOKENS))]
        + text[match.end() :]
    )


def create_rng(name):
    return np.random.default_rng([*name.encode(), ROUNDS])
