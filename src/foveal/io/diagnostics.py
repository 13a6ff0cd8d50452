"""Silencing a library's warnings and logs for one call, without changing the host's settings."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast


@contextmanager
def ignore_warnings(category: type[Warning] = Warning, module: str = "") -> Iterator[None]:
    """Ignore warnings of `category` from modules whose names start with `module`.

    `warnings.catch_warnings` restores a copy of all filters, so overlapping calls from two threads
    can leave a filter installed. This removes only the filter that it added.
    """
    filters = cast(list[Any], warnings.filters)
    entry = ("ignore", None, category, re.compile(re.escape(module)), 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        with suppress(ValueError):  # the host has reset the filters
            filters.remove(entry)


@contextmanager
def disable_stderr_logging(logger_name: str) -> Iterator[None]:
    """Keep a logger's records from `logging.lastResort`. The host's handlers still get them."""
    logger = logging.getLogger(logger_name)
    handler = logging.NullHandler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
