"""The command line, the HTTP schema and the Python function agree on each task's options."""

import inspect

import pydantic
import pytest

import foveal
from foveal.cli import app
from foveal.task_api.options import list_options
from foveal.task_api.settings import build_options, build_settings_model
from foveal.tasks import TASKS

FUNCTION_NAMES = ("denoise", "upscale", "measure_head", "count_cells", "extract_roads")


def parse_settings(task_name, **values):
    options_type = TASKS[task_name].options_type
    return build_options(options_type, build_settings_model(options_type)(**values))


@pytest.mark.parametrize(("name", "function_name"), list(zip(TASKS, FUNCTION_NAMES, strict=True)))
def test_every_interface_has_the_same_defaults(name, function_name):
    options_type = TASKS[name].options_type
    defaults = {option.name: option.default for option in list_options(options_type)}
    command_defaults = {
        parameter.name: parameter.default for parameter in app.commands[name].params
    }
    assert defaults.items() <= command_defaults.items()
    assert parse_settings(name) == options_type()
    parameters = inspect.signature(getattr(foveal, function_name)).parameters
    shared_names = parameters.keys() & defaults.keys()
    assert shared_names
    assert all(parameters[name].default == defaults[name] for name in shared_names)


def test_documented_http_names_set_their_options():
    assert parse_settings("malaria", pool=True).slides == "folder"
    assert parse_settings("roads", epsg=32631).crs == "EPSG:32631"
    assert parse_settings("roads", graphml=True).graphml


@pytest.mark.parametrize(
    ("name", "key"), [("fetal-head", "pixel_size"), ("malaria", "slides"), ("roads", "crs")]
)
def test_client_cannot_name_a_file(name, key):
    with pytest.raises(pydantic.ValidationError):
        parse_settings(name, **{key: "table.csv"})
