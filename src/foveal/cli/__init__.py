"""The `foveal` command. Heavy imports are deferred until a subcommand runs."""

import sys

import click

from foveal.cli.demo import run_demo
from foveal.cli.evaluate import evaluate
from foveal.cli.models import models
from foveal.cli.predict import create_predict_command
from foveal.cli.serve import serve
from foveal.cli.terminal import print_message
from foveal.cli.train import train
from foveal.errors import DatasetValidationError, FovealError, UsageError, format_error
from foveal.tasks import TASKS


class _UnsortedGroup(click.Group):
    """Lists its commands in the order in which they were added."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_UnsortedGroup,
    commands=[
        *map(create_predict_command, TASKS.values()),
        serve,
        train,
        evaluate,
        models,
        run_demo,
    ],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "show_default": True,
        "max_content_width": 100,
    },
)
@click.version_option(package_name="foveal", message="foveal %(version)s")
def app() -> None:
    """Small, ready-trained imaging models that run offline on an ordinary CPU."""


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    try:
        sys.exit(app(prog_name="foveal", standalone_mode=False) or 0)
    except click.Abort, KeyboardInterrupt:
        sys.exit(130)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except Exception as error:
        if sys.flags.dev_mode and not isinstance(error, FovealError):
            raise
        for message in error.errors if isinstance(error, DatasetValidationError) else ():
            print_message(message)
        print_message(f"error: {format_error(error)}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
