"""A disk cache of compiled graphs. Any failure here only costs a compilation.

OpenVINO's own cache grows without limit, and trusts a file that a killed process left truncated.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from foveal.io.atomic import atomic_write

_MAX_CACHE_BYTES = 256 * 2**20
_SUFFIX = ".foveal-graph"
_DIGEST_BYTES = 32


def load_graph(key: str) -> bytes | None:
    with suppress(OSError):
        if path := _get_cache_path(key):
            content = path.read_bytes()
            if _compute_digest(graph := content[_DIGEST_BYTES:]) == content[:_DIGEST_BYTES]:
                with suppress(OSError):  # the cache may be read-only
                    os.utime(path)
                return graph
    return None


def store_graph(key: str, graph: bytes) -> None:
    with suppress(OSError):
        if path := _get_cache_path(key):
            path.parent.mkdir(0o700, parents=True, exist_ok=True)  # graphs contain users' weights
            with atomic_write(path) as temporary_path:
                temporary_path.write_bytes(_compute_digest(graph) + graph)
            _evict_oldest(path.parent)


def _get_cache_path(key: str) -> Path | None:
    directory = os.environ.get("FOVEAL_CACHE", user_cache_path("foveal", appauthor=False))
    return Path(directory, _compute_digest(key.encode()).hex() + _SUFFIX) if directory else None


def _evict_oldest(directory: Path) -> None:
    statuses = {path: path.stat() for path in directory.glob(f"*{_SUFFIX}")}
    total_bytes = 0
    for path in sorted(statuses, key=lambda file: -statuses[file].st_mtime):
        if (total_bytes := total_bytes + statuses[path].st_size) > _MAX_CACHE_BYTES:
            path.unlink()


def _compute_digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
