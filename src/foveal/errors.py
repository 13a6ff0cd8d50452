"""Errors that a user can act on. Each message is one line that names the cause."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

# The top-level modules that each optional dependency group of pyproject.toml installs.
_EXTRA_MODULES = {
    "train": ("torch", "onnx", "onnxscript", "pywt", "timm"),
    "cluster": ("distributed",),
    "gis": ("pyogrio",),
    "heic": ("pillow_heif",),
}
_MAX_CAUSE_LENGTH = 200


class FovealError(Exception):
    """The base class of every error that Foveal raises deliberately."""


class InputError(FovealError, ValueError):
    """An image or a dataset cannot be used."""


class DatasetValidationError(InputError):
    """A dataset has one or more errors. Each entry of `errors` names its file."""

    def __init__(self, errors: list[str]) -> None:
        super().__init__(f"nothing was trained: the dataset has {len(errors)} error(s)")
        self.errors = errors


class UsageError(FovealError, ValueError):
    """An argument has an invalid value."""


class ModelError(FovealError, ValueError):
    """A model file is missing, corrupt or made for another task."""


def format_error(error: BaseException) -> str:
    """Return a one-line message for any exception."""
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror + (f": {error.filename}" if error.filename else "")
    text = " ".join(str(error).split())
    return text if isinstance(error, FovealError) else f"{type(error).__name__}: {text}"


@contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Prefix the message of an InputError with `location`, such as a path or a line number."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}: {format_error(error)}") from error


@contextmanager
def wrap_parse_errors(message: str, detailed: bool = True) -> Iterator[None]:
    """Convert any exception that a parser raises on corrupt data to InputError(`message`).

    With `detailed`, the parser's own message is appended.
    """
    try:
        yield
    except FovealError, MemoryError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise
        cause = f"missing key {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"{message} ({cause[:_MAX_CAUSE_LENGTH]})" if detailed else message
        ) from None


def require_extra(extra: str, feature: str) -> None:
    """Raise FovealError, with the install command, unless the optional `extra` is installed."""
    if missing := [module for module in _EXTRA_MODULES[extra] if not find_spec(module)]:
        raise FovealError(
            f"{feature} needs {missing[0]}, which comes with the [{extra}] extra. "
            f'In the Foveal source directory, run: pip install ".[{extra}]"'
        )
