"""What a model card records about its training data: credit, license terms and file digests."""

import base64
import hashlib
import tomllib
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import batched
from pathlib import Path
from typing import Any

_REGISTRY_PATH = Path(__file__).with_name("sources.toml")
_PRIVATE_SOURCE = {"name": "own data", "examples": None, "credit": None, "terms": None}
_DIGEST_BYTES = 5  # With 20,000 examples, an unrelated file matches once in 50 million.


def describe_sources(paths: Iterable[Path]) -> list[dict[str, Any]]:
    """Return the card's `data` entries. Only the names of public datasets are recorded."""
    paths_by_dataset = defaultdict(list)
    for path in paths:
        paths_by_dataset[identify_dataset(path)].append(path)
    return [
        (get_public_source(name) if name else _PRIVATE_SOURCE)
        | {"examples": len(members), "digests": _encode_digests(members)}
        for name, members in paths_by_dataset.items()
    ]


def compute_digest(path: Path) -> bytes | None:
    """Return a truncated SHA-256 of the file, or None if it cannot be read."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()[:_DIGEST_BYTES]
    except OSError:  # The dataset's reader reports it, together with all other errors.
        return None


def decode_digests(sources: Iterable[dict[str, Any]]) -> set[bytes]:
    """Return the digests of the examples in a card's `data` entries."""
    content = b"".join(base64.b64decode(source.get("digests", "")) for source in sources)
    return set(map(bytes, batched(content, _DIGEST_BYTES, strict=True)))


def _encode_digests(paths: Iterable[Path]) -> str:
    digests = set(filter(None, map(compute_digest, paths)))
    return base64.b64encode(b"".join(sorted(digests))).decode()


def get_public_source(dataset_name: str) -> dict[str, Any]:
    entry = load_registry()[dataset_name]
    credit = {"credit": entry["credit"], "terms": entry["terms"]}
    return {"name": dataset_name, "examples": None} | credit


def identify_dataset(path: Path) -> str | None:
    """Return the public dataset that a parent directory of `path` is named after, if any."""
    parent_names = (parent.name.lower() for parent in path.resolve().parents)
    return next(filter(None, map(_index_by_directory().get, parent_names)), None)


@cache
def load_registry() -> dict[str, dict[str, Any]]:
    """Return the entries of sources.toml by dataset name."""
    return tomllib.loads(_REGISTRY_PATH.read_text("utf-8"))


@cache
def _index_by_directory() -> dict[str, str]:
    return {
        directory_name: dataset_name
        for dataset_name, entry in load_registry().items()
        for directory_name in entry["directories"]
    }
