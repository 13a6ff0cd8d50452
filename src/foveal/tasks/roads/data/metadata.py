"""The optional `dataset.toml` that describes the images in and below its directory."""

import re
import tomllib
from functools import cache
from pathlib import Path

from pydantic import BaseModel, ConfigDict, PositiveFloat, ValidationError

from foveal.datasets.pairing import strip_role
from foveal.errors import InputError, wrap_parse_errors

_FILE_NAME = "dataset.toml"
_SPLIT_NAME = re.compile(r"(train|val|valid|validation|eval|test)?")


class DatasetMetadata(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str
    resolution: PositiveFloat | None = None  # meters per pixel, for images without a georeference
    group_pattern: re.Pattern[str] | None = None  # matches the part of a stem that names its scene

    def get_group(self, stem: str) -> str:
        """Return the name that is equal for images that must stay in the same split."""
        match = self.group_pattern.search(stem) if self.group_pattern else None
        return match[0] if match and match[0] else stem


def find_metadata(image_directory: Path) -> DatasetMetadata:
    """Return the metadata of the nearest directory that has a dataset file, or the defaults."""
    resolved = image_directory.resolve()
    for directory in (resolved, *resolved.parents):
        if (directory / _FILE_NAME).is_file():
            return _read_metadata(directory / _FILE_NAME)
        if table := _load_public_datasets().get(directory.name.lower()):
            return DatasetMetadata.model_validate({"name": directory.name.lower()} | table)
    parts = image_directory.absolute().parts
    names = [name for name in parts if not _SPLIT_NAME.fullmatch(strip_role(name))]
    return DatasetMetadata(name=names[-1])


def _read_metadata(path: Path) -> DatasetMetadata:
    with wrap_parse_errors(f"{path} is not valid TOML"):
        table = tomllib.loads(path.read_text("utf-8-sig"))
    public_table = _load_public_datasets().get(path.parent.name.lower(), {})
    try:
        return DatasetMetadata.model_validate({"name": path.parent.name} | public_table | table)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path}: {first['loc'][0]}={first['input']!r}: {first['msg']}") from error


@cache
def _load_public_datasets() -> dict[str, dict[str, object]]:
    return tomllib.loads(Path(__file__).with_name("public_datasets.toml").read_text("utf-8"))
