"""The connection to `.foveal.sqlite`, which is also the lock on its output directory."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from random import Random
from threading import RLock
from time import sleep

from foveal.batch.query import record_contains
from foveal.batch.schema import FORMAT_VERSION, MANIFEST_NAME, upgrade_schema
from foveal.errors import FovealError

_LOCK_SCRIPT = "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;"
# A write-ahead log saves a disk sync per input. With an exclusive lock, it works on network drives.
_JOURNAL_SCRIPT = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
_MAX_RETRY_SECONDS = 0.4


class Database:
    """A thread-safe connection. If `directory` is None, the database is in memory.

    `on_wait` is called before each retry while another connection holds the lock.
    """

    def __init__(self, directory: Path | None, on_wait: Callable[[], None]) -> None:
        self.directory = directory or Path()
        self._root = self.directory.resolve()
        self._lock = RLock()
        self._get_prefix = lru_cache(1024)(self._compute_prefix)
        self._get_parent = lru_cache(1024)(self._compute_parent)
        # Each input's paths are converted many times in a row.
        self.encode_path = lru_cache(64)(self._encode_path)
        self.decode_path = lru_cache(64)(self._decode_path)
        path = directory / MANIFEST_NAME if directory else ":memory:"
        try:
            while not (connection := _connect_exclusively(path)):
                on_wait()
                sleep(Random().uniform(0, _MAX_RETRY_SECONDS))  # desynchronizes competing runs
        except sqlite3.Error as error:
            raise self._convert_error(error) from error
        self._connection = connection
        try:
            self._check_version()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self._lock:
            with suppress(sqlite3.Error):  # back to one file, which a read-only reader can open
                self._connection.execute("PRAGMA journal_mode = DELETE")
            self._connection.close()

    def execute(self, statement: str, *parameters: object) -> list[sqlite3.Row]:
        with self._lock:
            try:
                return self._connection.execute(statement, parameters).fetchall()
            except sqlite3.Error as error:
                raise self._convert_error(error) from error

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make the block atomic. A nested block joins the outer transaction."""
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            try:
                self.execute("BEGIN")
                yield
                self.execute("COMMIT")
            finally:
                with suppress(sqlite3.Error):
                    self._connection.rollback()

    def _encode_path(self, path: Path) -> bytes:
        """Return the stored name of `path`. A link to a file retains its own name."""
        parent, name = os.path.split(path)
        return self._get_prefix(parent) + os.fsencode(name)

    def _decode_path(self, name: bytes) -> Path:
        parent, separator, file_name = name.rpartition(b"/")
        if file_name in (b".", b".."):
            return self._get_parent(name)
        return self._get_parent(parent + separator) / os.fsdecode(file_name)

    def _compute_prefix(self, parent: str) -> bytes:
        resolved = Path(parent).resolve()
        if resolved.drive == self._root.drive:
            resolved = Path(os.path.relpath(resolved, self._root))
        return os.fsencode((resolved / "x").as_posix().removesuffix("x"))

    def _compute_parent(self, prefix: bytes) -> Path:
        return Path(os.path.normpath(self._root / os.fsdecode(prefix)))

    def _check_version(self) -> None:
        (version,) = self.execute("PRAGMA user_version")[0]
        if version > FORMAT_VERSION:
            raise FovealError(f"{self.directory} was written by a newer Foveal")
        if version < FORMAT_VERSION:
            try:
                with self.transaction():
                    upgrade_schema(self._connection, version)
            except sqlite3.Error as error:
                raise self._convert_error(error) from error

    def _convert_error(self, error: sqlite3.Error) -> FovealError:
        if type(error) is sqlite3.DatabaseError:
            path = self.directory / MANIFEST_NAME
            return FovealError(f"{path} is corrupt: delete it, and pass --overwrite")
        return FovealError(f"cannot write to {self.directory}: {error}")


def _connect_exclusively(path: Path | str) -> sqlite3.Connection | None:
    """Return None if another connection holds the lock. A killed process releases it."""
    connection = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
    try:
        connection.executescript(_LOCK_SCRIPT)
    except sqlite3.Error as error:
        connection.close()
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return None
    with suppress(sqlite3.OperationalError):  # on a full disk, results can still be read
        connection.executescript(_JOURNAL_SCRIPT)
    connection.row_factory = sqlite3.Row
    connection.create_function("record_contains", 2, record_contains, deterministic=True)
    return connection
