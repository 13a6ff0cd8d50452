"""`foveal demo`."""

from pathlib import Path

import click

from foveal.cli import options
from foveal.cli.terminal import print_message
from foveal.io.files import find_unused_directory


@click.command("demo")
@options.output(default="foveal-demo", help="A directory for the report and its images.")
@options.overwrite
def run_demo(output: Path, overwrite: bool) -> None:
    """Run each task on an example with its shipped model. Nothing is downloaded."""
    from foveal.batch.demo import run_demos

    output_directory = output if overwrite else find_unused_directory(output)
    print_message(f"open {run_demos(output_directory, print_message)}")
