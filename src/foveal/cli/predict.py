"""The command of a task, built from its registry entry."""

import logging
from collections import Counter
from contextlib import closing, nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any

import click

from foveal.cli import options
from foveal.cli.terminal import print_json, print_message, show_progress
from foveal.errors import FovealError, require_extra
from foveal.task_api.options import list_options
from foveal.task_api.task import AnyTask

if TYPE_CHECKING:
    from foveal.batch.dask_executor import DaskExecutor
    from foveal.batch.run import Batch
    from foveal.runtime.model import Model

_COUNT_LABELS = {
    "ok": "done",
    "reused": "already done",
    "no_result": "no result",
    "error": "failed",
}


def create_predict_command(task: AnyTask) -> click.Command:
    @click.command(
        task.name,
        help=f"{task.summary} {task.notice}",
        short_help=task.summary,
        epilog="INPUT is a file or a directory.",
    )
    @click.argument("inputs", nargs=-1, required=True, type=options.PATH, metavar="INPUT...")
    @options.output(required=True, help="A directory, or a file name for one restored image.")
    @options.add_options(list_options(task.options_type))
    @options.preset(metavar="|".join(task.models.list_presets()))
    @options.model()
    @options.device()
    @options.threads
    @options.overwrite
    @options.as_json
    @click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    def run_task(
        inputs: tuple[Path, ...],
        output: Path,
        preset: str | None,
        model: Path | None,
        device: str,
        threads: int | None,
        overwrite: bool,
        as_json: bool,
        scheduler: str | None,
        **option_values: Any,
    ) -> int:
        task_options = task.options_type(**option_values)
        model_path = model and model.absolute()
        loaded_model = task.models.load_model(
            model, "cpu" if scheduler else device, threads, preset
        )
        executor = None
        if scheduler:
            sha256 = loaded_model.identity["hash"]
            executor = _connect_executor(
                scheduler, task.name, model_path, preset, device, threads, sha256
            )
        else:
            Thread(target=_warm_up_model, args=[loaded_model]).start()
        from foveal.batch.run import Batch

        counts: Counter[str] = Counter()

        def update_progress(fraction: float = 0) -> None:
            # Reused outputs take no time, and would make the estimate too optimistic.
            set_progress(
                counts.total() - counts["reused"] + fraction, len(batch) - counts["reused"]
            )

        with (
            closing(executor) if executor else nullcontext(),
            Batch(
                task,
                loaded_model,
                task_options,
                inputs,
                output,
                overwrite,
                on_wait=cache(partial(print_message, f"waiting for another run into {output}")),
                on_progress=update_progress,
                model_path=model_path,
                executor=executor,
            ) as batch,
            show_progress(task.name) as set_progress,
        ):
            update_progress()
            for record in batch:
                counts["reused" if record.reused else record.status] += 1
                update_progress()
                for message in filter(None, (record.message, *record.warnings)):
                    print_message(f"{record.input}: {message}")
                if as_json:
                    print_json(record.to_json())
        for note in batch.list_notes():
            print_message(note)
        if not len(batch):
            raise FovealError(f"found nothing to read in {', '.join(map(str, inputs))}")
        _print_summary(task, batch, counts)
        return 1 if counts["error"] else 0

    return run_task


def _connect_executor(
    address: str,
    task_name: str,
    model_path: Path | None,
    preset: str | None,
    device: str,
    threads: int | None,
    sha256: str,
) -> DaskExecutor:
    require_extra("cluster", "--scheduler")
    from foveal.batch.dask_executor import DaskExecutor, ModelReference

    # Dask sets its log level on import, and would repeat each error with a traceback.
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    reference = ModelReference(task_name, model_path, preset, device, threads, sha256)
    on_wait = partial(print_message, f"waiting for a worker at {address}")
    return DaskExecutor(address, reference, on_wait)


def _warm_up_model(model: Model) -> None:
    """Load the engine while the task is imported and its first input is read."""
    with suppress(Exception):  # the first inference raises the same error, and reports it
        model.warm_up()


def _print_summary(task: AnyTask, batch: Batch[Any, Any, Any], counts: Counter[str]) -> None:
    for line in batch.summary.lines:
        print_message(line)
    line = ", ".join(
        f"{counts[key]} {label}" for key, label in _COUNT_LABELS.items() if counts[key]
    )
    if batch.reports.report:
        line += f"; see {', '.join(map(str, [batch.reports.report, *batch.reports.tables]))}"
    print_message(line)
    if task.notice:
        print_message(task.notice)
