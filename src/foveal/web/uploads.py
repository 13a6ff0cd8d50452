"""Receiving a client's files."""

import asyncio
import os
import re
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from starlette.exceptions import HTTPException
from starlette.requests import Request

from foveal.errors import InputError
from foveal.task_api.task import AnyTask
from foveal.web import limits

# On Windows, some of these characters would name a drive or a stream.
_RESERVED_CHARACTERS = re.compile(r'[\x00-\x1f/\\:*?"<>|]')
_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.I)
_MAX_NAME_BYTES = 200  # leaves room for an output's suffix
_MAX_DEPTH = 16


def sanitize_file_name(name: str) -> str:
    """Return one path component that is valid and not hidden on every platform."""
    truncated = name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
    sanitized = _RESERVED_CHARACTERS.sub("_", truncated).rstrip(". ").lstrip(".") or "_"
    return "_" + sanitized if _DEVICE_NAME.fullmatch(sanitized) else sanitized


def sanitize_upload_path(name: str) -> Path:
    """Return a relative path without `..` for the client's `name`, or raise InputError."""
    parts = name.split("/")
    if len(parts) > _MAX_DEPTH or any(len(part.encode()) > _MAX_NAME_BYTES for part in parts):
        raise InputError(
            f"the name must have at most {_MAX_DEPTH} components of {_MAX_NAME_BYTES} bytes"
        )
    if any(not part or part.startswith(".") for part in parts):
        raise InputError("no component of the name may be empty or start with a dot")
    return Path(*map(sanitize_file_name, parts))


@asynccontextmanager
async def receive_file(request: Request, parent: Path, name: str) -> AsyncIterator[Path]:
    """Yield the request's body as a file called `name`, in a temporary directory in `parent`."""
    available_bytes = shutil.disk_usage(parent).free - limits.DISK_RESERVE_BYTES

    def check_size(size: int) -> None:
        if size > limits.MAX_FILE_BYTES:
            limit = limits.MAX_FILE_BYTES / 2**30
            raise HTTPException(413, f"the file is over {limit:g} GiB: use the command line")
        if size > available_bytes:
            raise HTTPException(507, "the disk is too full for the file: delete some runs")

    check_size(int(request.headers.get("content-length", 0)))
    with TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as directory:
        path = Path(directory, name)
        with path.open("wb") as file:
            async for chunk in request.stream():
                check_size(file.tell() + len(chunk))
                file.write(chunk)
            file.flush()
            await asyncio.to_thread(os.fsync, file.fileno())
        yield path


def check_input_file(path: Path, task: AnyTask) -> None:
    """Raise InputError unless the task reads this file. Other sidecars could name any path."""
    if not task.web_adapter.is_sidecar_file(path):
        if not task.job.accepts_file(path):
            raise InputError("this task does not read this file type")
        task.web_adapter.check_upload(path)
