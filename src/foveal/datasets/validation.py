"""Reporting every error in a dataset at once, instead of one per attempt."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context

from foveal.errors import DatasetValidationError, InputError, format_error

_MAX_LOADER_THREADS = 8  # each holds a decoded image at full resolution
_collected_errors: ContextVar[list[str] | None] = ContextVar("collected_errors", default=None)


@contextmanager
def collect_dataset_errors() -> Iterator[None]:
    """Raise the errors recorded inside the block, instead of any exception that they led to."""
    errors: list[str] = []
    with _collected_errors.set(errors):
        try:
            yield
        except Exception:
            if not errors:
                raise
    if errors:
        raise DatasetValidationError(list(dict.fromkeys(errors)))


@contextmanager
def record_dataset_error() -> Iterator[None]:
    """Inside `collect_dataset_errors()`, record an InputError or OSError and skip the block."""
    try:
        yield
    except (InputError, OSError) as error:
        if (errors := _collected_errors.get()) is None:
            raise
        errors.append(format_error(error))


def load_valid_items[T, R](load_item: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return `load_item(item)` for each item that loads, in order, recording the others' errors."""
    loaded_items = []
    executor = ThreadPoolExecutor(min(os.process_cpu_count() or 1, _MAX_LOADER_THREADS))
    try:
        for future in [executor.submit(copy_context().run, load_item, item) for item in items]:
            with record_dataset_error():
                loaded_items.append(future.result())
    finally:
        executor.shutdown(cancel_futures=True)
    return loaded_items
