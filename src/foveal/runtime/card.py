"""The card inside a model file, its stored schema, and the file's checksum."""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any, Self

from foveal.errors import ModelError
from foveal.runtime.tiling import Tiling

FORMAT_VERSION = 1
CARD_KEY = "foveal_card"
CHECKSUM_KEY = "foveal_sha256"
BLANK_CHECKSUM = "0" * 64
WEIGHT_PREFIX = "weights/"  # precedes the state-dict key in an initializer's name
_VARINT = re.compile(rb"[\x80-\xff]{0,4}[\x00-\x7f]")  # protobuf's encoding of a length


@dataclass(frozen=True)
class ModelCard:
    """What a model file says about itself. `to_stored` and `from_stored` are its schema."""

    task: str
    name: str
    method: str
    configuration: dict[str, Any]
    preprocessing: dict[str, Any]
    native_scale: str
    bfloat16: bool  # whether the results are accurate at that precision
    int8: dict[str, list[float]]  # the input range of each convolution that may run in int8
    tiling: Tiling
    parameters: int
    data: list[dict[str, Any]]  # each dataset's name, size, credit and license terms
    recipe: dict[str, Any]
    scores: dict[str, float]  # on the validation split of the training data
    format_version: int = FORMAT_VERSION

    def to_stored(self) -> dict[str, Any]:
        """Return the JSON object of format version 1, whose keys must never change."""
        return {
            "task": self.task,
            "name": self.name,
            "method": self.method,
            "configuration": self.configuration,
            "preprocessing": self.preprocessing,
            "native_scale": self.native_scale,
            "bfloat16": self.bfloat16,
            "int8": self.int8,
            "tiling": {
                "mode": self.tiling.mode,
                "halo": self.tiling.halo,
                "multiple": self.tiling.multiple,
                "smallest": self.tiling.min_size,
                "largest": self.tiling.max_size,
            },
            "parameters": self.parameters,
            "data": self.data,
            "recipe": self.recipe,
            "scores": self.scores,
            "format_version": self.format_version,
        }

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        tiling = stored["tiling"]
        return cls(
            task=stored["task"],
            name=stored["name"],
            method=stored["method"],
            configuration=stored["configuration"],
            preprocessing=stored["preprocessing"],
            native_scale=stored["native_scale"],
            bfloat16=stored["bfloat16"],
            int8=stored["int8"],
            tiling=Tiling(
                mode=tiling["mode"],
                halo=tiling["halo"],
                multiple=tiling["multiple"],
                min_size=tiling["smallest"],
                max_size=tiling["largest"],
            ),
            parameters=stored["parameters"],
            data=stored["data"],
            recipe=stored["recipe"],
            scores=stored["scores"],
            format_version=stored["format_version"],
        )


def embed_checksum(content: bytes) -> bytes:
    """Return a model file's content with its SHA-256 instead of the blank checksum."""
    return _replace_checksum(content, BLANK_CHECKSUM, _compute_sha256(content))


def read_verified_card(content: bytes, task_name: str | None) -> ModelCard:
    """Return the card of a model file, after checking its version, task and checksum."""
    if not (text := _read_metadata(content, CARD_KEY)):
        raise ModelError("corrupt, or not a Foveal model: the file has no card")
    try:
        stored = json.loads(text)
        if (version := stored["format_version"]) > FORMAT_VERSION:
            raise ModelError(f"model format {version} needs a newer Foveal")
        if task_name and stored["task"] != task_name:
            raise ModelError(f"a model for {stored['task']}, not for {task_name}")
        checksum = _read_metadata(content, CHECKSUM_KEY)
        if _compute_sha256(_replace_checksum(content, checksum, BLANK_CHECKSUM)) != checksum:
            raise ModelError("corrupt or edited: the checksum does not match")
        return ModelCard.from_stored(stored)
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise ModelError("corrupt: the card cannot be read") from error


def _read_metadata(content: bytes, key: str) -> str:
    """Search the bytes for the entry, since parsing the graph would take longer than loading it."""
    header = _encode_entry_header(key)
    start = content.rfind(header)
    varint = _VARINT.match(content, start + len(header)) if start >= 0 else None
    if not varint:
        return ""
    length = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(varint[0]))
    return content[varint.end() : varint.end() + length].decode(errors="replace")


def _encode_entry_header(key: str) -> bytes:
    """Return the protobuf bytes of a metadata entry, up to the length of its value."""
    return b"\x0a%c%s\x12" % (len(key), key.encode())


def _compute_sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _replace_checksum(content: bytes, old: str, new: str) -> bytes:
    header = _encode_entry_header(CHECKSUM_KEY) + bytes([len(new)])
    return content.replace(header + old.encode(), header + new.encode())
