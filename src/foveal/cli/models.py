"""`foveal models`."""

from pathlib import Path
from typing import Any

import click

from foveal.cli import options
from foveal.cli.terminal import escape_unprintable, print_json
from foveal.tasks import TASKS


@click.command()
@click.argument("files", nargs=-1, type=options.PATH, metavar="[MODEL]...")
@options.as_json
def models(files: tuple[Path, ...], as_json: bool) -> None:
    """Print the cards of the shipped models, or of the given files."""
    from foveal.runtime.model import ModelFile

    shipped = [path for task in TASKS.values() for path in task.models.list_presets().values()]
    for path in files or shipped:
        file = ModelFile.from_path(path)
        card = file.identity | {"bytes": len(file.content)} | file.card.to_stored()
        card["data"] = [
            {key: value for key, value in source.items() if key != "digests"}
            for source in file.card.data
        ]
        if as_json:
            print_json(card)
            continue
        card["int8"] = f"{len(file.card.int8)} convolutions"
        for key, value in card.items():
            for line in value if isinstance(value, list) else [value]:
                print(escape_unprintable(f"{key:<16}{_as_text(line)}"))
                key = ""
        print()


def _as_text(value: Any, nested: bool = False) -> str:
    if not isinstance(value, dict):
        return str(value)
    text = ", ".join(f"{k}: {_as_text(v, nested=True)}" for k, v in value.items() if v is not None)
    return f"({text})" if nested else text
