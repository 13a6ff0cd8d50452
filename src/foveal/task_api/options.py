"""The single definition of a task's options.

A task's options are a frozen dataclass whose fields come from `define_option`. The command line,
the HTTP schema and the web form are all derived from it. Dataclasses are used instead of pydantic
models because importing pydantic would double the start-up time of `foveal --help`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Protocol, get_args

from foveal.io.formats import ImageFormat

_METADATA_KEY = "foveal_option"


class Options(Protocol):
    """Any dataclass instance."""

    __dataclass_fields__: ClassVar[dict[str, Any]]


@dataclass(frozen=True)
class WebParameter:
    """The HTTP form of an option whose command-line value may name a file.

    The server must not open a path that a client supplies, so the client sends a narrower type.
    """

    value_type: type
    description: str
    name: str | None = None  # defaults to the option's name
    convert: Callable[[Any], object] = lambda value: value  # to the option's value
    title: str | None = None  # defaults to the option's title


@dataclass(frozen=True)
class OptionSpec:
    title: str  # the label in the web form
    help: str
    metavar: str | None = None
    choices: Sequence[object] = ()
    web: tuple[WebParameter, ...] = ()
    is_cli_only: bool = False
    file_suffixes: Sequence[str] = ()
    limits: tuple[float | None, float | None] = (None, None)
    step: float | None = None


@dataclass(frozen=True)
class OptionField:
    name: str
    value_type: type  # without `| None`
    default: object
    spec: OptionSpec


def define_option[T](
    default: T,
    title: str,
    help: str,
    *,
    metavar: str | None = None,
    choices: Sequence[object] = (),
    web: WebParameter | tuple[WebParameter, ...] = (),
    is_cli_only: bool = False,
    file_suffixes: Sequence[str] = (),
    limits: tuple[float | None, float | None] = (None, None),
    step: float | None = None,
) -> T:
    """Return a dataclass field that every interface exposes as an option.

    An option that may name a file sets `file_suffixes`. A web client then uploads the file, and
    can send no other value than those that `web` describes. `limits` and `step` configure the
    form's number input; the dataclass still validates the value.
    """
    web = web if isinstance(web, tuple) else (web,)
    spec = OptionSpec(title, help, metavar, choices, web, is_cli_only, file_suffixes, limits, step)
    return field(default=default, metadata={_METADATA_KEY: spec})


def list_options(options_type: type[Options]) -> list[OptionField]:
    return [
        OptionField(
            option.name,
            get_args(option.type)[0] if get_args(option.type) else option.type,  # type: ignore[arg-type]
            option.default,
            option.metadata[_METADATA_KEY],
        )
        for option in fields(options_type)
    ]


def define_format_option() -> ImageFormat | None:
    """Return the `format` option of the restoration tasks."""
    description = "Format to write; by default, that of each input."
    return define_option(None, "Output format", description, choices=list(ImageFormat))
