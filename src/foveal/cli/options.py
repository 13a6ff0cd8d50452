"""Options and arguments that several commands share."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from math import isfinite
from pathlib import Path
from typing import Any

import click

from foveal.errors import UsageError
from foveal.runtime.loader import check_device
from foveal.task_api.options import OptionField, list_options
from foveal.task_api.task import AnyTask
from foveal.tasks import TASKS

PATH = click.Path(readable=False, path_type=Path)  # the reader reports any error


def _limit_library_threads(_: object, __: object, threads: int | None) -> int | None:
    """OpenCV and libvips read these variables on import, which follows argument parsing."""
    if threads:
        for name in ("OPENCV_FOR_THREADS_NUM", "VIPS_CONCURRENCY"):
            os.environ[name] = str(threads)
    return threads


def _check_minutes(_: object, __: object, minutes: float | None) -> float | None:
    if minutes is not None and not (isfinite(minutes) and minutes > 0):
        raise UsageError(f"--minutes must be greater than 0, got {minutes}")
    return minutes


def _check_device(_: object, __: object, device: str | None) -> str | None:
    check_device(device or "cpu")
    return device


task = click.argument(
    "task", type=click.Choice(TASKS), metavar="TASK", callback=lambda _, __, name: TASKS[name]
)
output = partial(click.option, "--output", "-o", type=PATH)
minutes = partial(click.option, "--minutes", type=float, callback=_check_minutes)
model = partial(
    click.option, "--model", type=PATH, help="A model file to use in place of the shipped one."
)
device = partial(
    click.option,
    "--device",
    default="cpu",
    callback=_check_device,
    help="cpu, or with PyTorch cuda, cuda:N or torch-cpu.",
)
threads = click.option(
    "--threads",
    type=click.IntRange(1, 4096),
    metavar="N",
    callback=_limit_library_threads,
    help="CPU threads; all cores if not given.",
)
max_steps = click.option(
    "--max-steps", type=click.IntRange(1), metavar="N", help="Limit on the optimizer steps."
)
preset = partial(click.option, "--preset", metavar="NAME", help="The shipped model to use.")
config = click.option("--config", help="The recipe: the name of a shipped one, or a .toml file.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace outputs that exist.")
as_json = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON lines on standard output."
)


def add_options[CommandT: Callable[..., Any]](
    task_options: Sequence[OptionField],
) -> Callable[[CommandT], CommandT]:
    """Return a decorator that adds a command-line option for each of `task_options`."""

    def decorate_command(command: CommandT) -> CommandT:
        for option in reversed(task_options):
            command = click.option(
                _format_flag(option.name),
                type=option.value_type,
                is_flag=option.value_type is bool,
                default=option.default,
                help=option.spec.help,
                metavar=option.spec.metavar or "|".join(map(str, option.spec.choices)) or None,
            )(command)
        return command

    return decorate_command


def add_data_options[CommandT: Callable[..., Any]](command: CommandT) -> CommandT:
    """Add the data options of every task, since the task is itself an argument."""
    options_by_name = {
        option.name: option for task in TASKS.values() for option in _list_data_options(task)
    }
    return add_options(list(options_by_name.values()))(command)


def select_data_options(task: AnyTask, values: dict[str, Any]) -> dict[str, Any]:
    """Return the data options that the user set, after checking that `task` accepts them."""
    selected = {
        name: value for name, value in values.items() if value is not None and value is not False
    }
    if unsupported := sorted(selected.keys() - {item.name for item in _list_data_options(task)}):
        raise UsageError(f"{task.name} takes no {_format_flag(unsupported[0])}")
    if task.data_options_type:
        task.data_options_type(**selected)  # validates the values
    return selected


def _list_data_options(task: AnyTask) -> list[OptionField]:
    return list_options(task.data_options_type) if task.data_options_type else []


def _format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")
