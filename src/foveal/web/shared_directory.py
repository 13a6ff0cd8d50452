"""An output directory that concurrent requests share, and that is unlocked between them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Lock
from time import monotonic

from starlette.exceptions import HTTPException

from foveal.batch.output_directory import OutputDirectory
from foveal.batch.record import Record
from foveal.batch.schema import MANIFEST_NAME

_LOCK_TIMEOUT_SECONDS = 3


class SharedDirectory:
    """Opens the directory for its first user and closes it after its last.

    An open directory is locked, and a command that writes to it would wait indefinitely.
    """

    def __init__(self, path: Path, redact_record: Callable[[Record], Record]) -> None:
        self._path = path
        self._redact_record = redact_record
        self._lock = Lock()
        self._exit_stack = ExitStack()
        self._directory: OutputDirectory | None = None
        self._user_count = 0

    @contextmanager
    def open_directory(self, create: bool = False) -> Iterator[OutputDirectory]:
        deadline = monotonic() + _LOCK_TIMEOUT_SECONDS

        def check_deadline() -> None:
            if monotonic() > deadline:
                raise HTTPException(503, "a command is writing to the output directory")

        with self._lock:
            if self._directory is None:
                if not (create or (self._path / MANIFEST_NAME).is_file()):
                    raise HTTPException(404, "the run has no results, or its directory was moved")
                self._directory = self._exit_stack.enter_context(
                    OutputDirectory(
                        self._path, on_wait=check_deadline, redact_record=self._redact_record
                    )
                )
            directory = self._directory
            self._user_count += 1
        try:
            yield directory
        finally:
            with self._lock:
                self._user_count -= 1
                if not self._user_count:
                    self._directory = None
                    self._exit_stack.close()
