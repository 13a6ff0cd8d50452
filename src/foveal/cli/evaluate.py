"""`foveal evaluate`."""

from pathlib import Path
from typing import Any

import click

from foveal.cli import options
from foveal.cli.terminal import print_json, print_message, print_table, show_progress
from foveal.cli.train import create_plan, train_with_progress
from foveal.errors import UsageError, require_extra
from foveal.io.files import find_unused_directory
from foveal.runtime.loader import DEFAULT_PRESET
from foveal.task_api.task import AnyTask
from foveal.tasks import TASKS


@click.command(epilog=f"TASK is one of {', '.join(TASKS)}. DATA is a directory of examples.")
@options.task
@click.argument("data", type=options.PATH)
@options.output(default="foveal-evaluation", help="A directory for the table and the plots.")
@options.add_data_options
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Score only the first by name.")
@options.preset()
@options.model()
@click.option(
    "--folds",
    type=click.IntRange(2),
    metavar="K",
    help="Cross-validate by subject: train this many models from scratch.",
)
@options.minutes(help="Time limit for each fold; by default the recipe's.")
@options.max_steps
@options.config
@options.device()
@options.threads
@options.overwrite
@options.as_json
def evaluate(
    task: AnyTask,
    data: Path,
    output: Path,
    limit: int | None,
    preset: str | None,
    model: Path | None,
    folds: int | None,
    minutes: float | None,
    max_steps: int | None,
    config: str | None,
    device: str,
    threads: int | None,
    overwrite: bool,
    as_json: bool,
    **data_options: Any,
) -> None:
    """Score a model beside its paper's baselines."""
    from foveal.evaluation.runner import EvaluationRun
    from foveal.io.atomic import atomic_write, write_figure
    from foveal.io.tables import write_table

    data_options = options.select_data_options(task, data_options)
    if folds and (model or preset):
        raise UsageError("--folds trains its own models, so it takes no --model or --preset")
    if not folds and (minutes or max_steps or config not in (None, DEFAULT_PRESET)):
        raise UsageError("--minutes, --max-steps and --config are for --folds")
    paths = [task.models.resolve_path(model, preset)]
    if folds:
        require_extra("train", "--folds")
        config = config or DEFAULT_PRESET
        plan = create_plan(task, (data,), data_options, config, minutes, max_steps, device, threads)
        paths = plan.train_folds(folds, Path(f"{output.resolve()}-folds.run"), train_with_progress)
    models = [task.models.load_model(path, device, threads) for path in paths]
    warnings: list[str] = []
    with show_progress("evaluate") as on_progress:
        run = EvaluationRun(data, models, limit, on_progress, data_options, warnings.append)
        evaluation = task.evaluator(run)
    if as_json:
        for row in evaluation.rows:
            print_json(row | {"model": None if folds else models[0].identity, "warnings": warnings})
    else:
        print_table(evaluation.rows)
    for warning in warnings:
        print_message(f"warning: {warning}")

    directory = output if overwrite else find_unused_directory(output)
    with atomic_write(directory / "scores.csv") as temporary_path:
        write_table(temporary_path, evaluation.rows[0], evaluation.rows)
    for name, figure in evaluation.figures.items():
        write_figure(figure, directory / f"{name}.png")
    print_message(f"table and plots are in {directory}")
