"""The HTTP schema of a task's options, which the web form is also built from."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, create_model

from foveal.errors import UsageError
from foveal.task_api.options import OptionField, Options, WebParameter, list_options


class RequestModel(BaseModel):
    """A request body. Unknown keys, NaN and infinity are rejected."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def build_settings_model(options_type: type[Options], **extra_fields: Any) -> type[RequestModel]:
    """Return the pydantic model of the options that a web client may set, plus `extra_fields`."""
    definitions: dict[str, Any] = {
        name: _define_field(option, parameter)
        for name, option, parameter in _iter_web_parameters(options_type)
    }
    return create_model("Settings", __base__=RequestModel, **definitions, **extra_fields)


def list_file_options(options_type: type[Options]) -> dict[str, OptionField]:
    """Return the options for which a web client may upload a file, by name."""
    options = list_options(options_type)
    return {option.name: option for option in options if option.spec.file_suffixes}


def build_options[OptionsT: Options](
    options_type: type[OptionsT], settings: RequestModel, files: Mapping[str, Path] | None = None
) -> OptionsT:
    """Return the options for validated settings, and for uploaded `files` by option name.

    Raises UsageError for a value out of range, and for two values of one option.
    """
    values: dict[str, object] = {name: str(path) for name, path in (files or {}).items()}
    origins = {name: f"the file {path.name}" for name, path in (files or {}).items()}
    for name, option, parameter in _iter_web_parameters(options_type):
        setting = getattr(settings, name)
        if setting is None or (value := parameter.convert(setting)) is None:
            continue
        if option.name in values:
            raise UsageError(f"{name} and {origins[option.name]} are mutually exclusive")
        values[option.name] = value
        origins[option.name] = name
    return options_type(**values)


def _iter_web_parameters(
    options_type: type[Options],
) -> Iterator[tuple[str, OptionField, WebParameter]]:
    for option in list_options(options_type):
        parameters = option.spec.web
        if not (parameters or option.spec.is_cli_only or option.spec.file_suffixes):
            parameters = (
                WebParameter(option.value_type, option.spec.help, convert=option.value_type),
            )
        for parameter in parameters:
            yield parameter.name or option.name, option, parameter


def _define_field(option: OptionField, parameter: WebParameter) -> tuple[object, object]:
    spec = option.spec
    value_type = parameter.value_type
    default = bool(option.default) if value_type is bool else option.default
    keywords = {"minimum": spec.limits[0], "maximum": spec.limits[1], "step": spec.step}
    schema: dict[str, Any] = {key: value for key, value in keywords.items() if value is not None}
    if spec.choices:
        value_type = str if issubclass(value_type, str) else value_type  # inlines an enum
        schema["enum"] = [None, *spec.choices] if default is None else list(spec.choices)
    annotation: Any = value_type | None if default is None else value_type
    if spec.choices:
        annotation = Annotated[annotation, AfterValidator(partial(_check_choice, spec.choices))]
    return annotation, Field(
        default,
        title=parameter.title or spec.title,
        description=parameter.description,
        json_schema_extra=schema,
    )


def _check_choice(choices: Sequence[object], value: object) -> object:
    if value is not None and value not in choices:
        raise ValueError(f"must be one of {', '.join(map(str, choices))}, got {value!r}")
    return value
