"""The stages that take one input to temporary output files.

They do not use the manifest, so they can run on any machine.
"""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from foveal.batch.fingerprint import FileFingerprint
from foveal.batch.record import InputRoot, Record
from foveal.errors import FovealError, format_error
from foveal.imaging.drawing import encode_image
from foveal.imaging.resize import resize_to_fit
from foveal.io.atomic import discard_temporary, write_temporary
from foveal.task_api.job import Job, Outcome, ResultContext
from foveal.task_api.options import Options

_THUMBNAIL_SIZE = 144
_THUMBNAIL_QUALITY = 65

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class WorkItem[ResolvedT: Options]:
    """An input that has to be processed."""

    source: Path
    output_paths: Mapping[str, Path]  # by output type
    options: ResolvedT
    root: InputRoot | None = None
    context: ResultContext | None = None
    needs_thumbnail: bool = True


@dataclass(frozen=True)
class StagedResult:
    """An outcome whose files are written under temporary names."""

    outcome: Outcome  # without its writers
    source_fingerprint: FileFingerprint | None = None
    fingerprints: Mapping[str, FileFingerprint] = field(default_factory=dict)  # by output type
    thumbnail: bytes | None = None

    @classmethod
    def from_error(cls, error: Exception) -> Self:
        """One input's failure, of any type, must not stop the others."""
        logger.debug("an input failed", exc_info=error)
        return cls(Outcome({}, status="error", message=format_error(error)))


# An input that needs no processing is a function that stores its record, so that executors
# can call it in order.
type Step[ResolvedT: Options] = WorkItem[ResolvedT] | Callable[[], Record]
type CommitCallback[ResolvedT: Options] = Callable[[WorkItem[ResolvedT], StagedResult], Record]


def read_input[ResolvedT: Options, InputT](
    job: Job[Any, ResolvedT, InputT], item: WorkItem[ResolvedT]
) -> tuple[InputT, FileFingerprint]:
    modification_time = item.source.stat().st_mtime_ns
    loaded = job.read_input(item.source, item.options)
    fingerprint = FileFingerprint.from_path(item.source, job.list_dependencies(item.source))
    if item.source.stat().st_mtime_ns != modification_time:
        raise FovealError("the file changed while it was read")
    return loaded, fingerprint


def stage_outputs(
    item: WorkItem[Any], outcome: Outcome, source_fingerprint: FileFingerprint
) -> StagedResult:
    """Write the outcome's files under temporary names, or none of them on failure."""
    fingerprints = {}
    thumbnail = None
    try:
        for output_type, write_output in outcome.writers.items():
            with write_temporary(item.output_paths[output_type]) as temporary_path:
                write_output(temporary_path)
            fingerprints[output_type] = FileFingerprint.from_path(temporary_path)
        if fingerprints and item.needs_thumbnail and outcome.render_preview:
            thumbnail = encode_thumbnail(outcome.render_preview())
    except BaseException:
        discard_outputs(item)
        raise
    serializable_outcome = replace(outcome, writers={}, render_preview=None)
    return StagedResult(serializable_outcome, source_fingerprint, fingerprints, thumbnail)


def discard_outputs(item: WorkItem[Any]) -> None:
    for path in item.output_paths.values():
        discard_temporary(path)


def encode_thumbnail(pixels: np.ndarray) -> bytes:
    thumbnail = resize_to_fit(pixels, _THUMBNAIL_SIZE)
    if thumbnail.shape[2:] == (4,):  # on gray, since transparent pixels may hold hidden content
        alpha = thumbnail[..., 3:]
        thumbnail = (128 + (thumbnail[..., :3] - 128.0) * alpha / 255).astype(np.uint8)
    return encode_image(thumbnail, ".jpg", _THUMBNAIL_QUALITY)
