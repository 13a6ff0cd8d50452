"""`foveal train`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

import click

from foveal.cli import options
from foveal.cli.terminal import print_json, print_message, show_progress
from foveal.errors import UsageError, require_extra
from foveal.runtime.loader import DEFAULT_PRESET
from foveal.task_api.task import AnyTask
from foveal.tasks import TASKS

if TYPE_CHECKING:
    from foveal.training.plan import TrainingPlan
    from foveal.training.run import TrainingRun
    from foveal.training.trainer import TrainingState

_MIN_GAIN = 0.05  # dB or percentage points
_JSON_INTERVAL_SECONDS = 1
_MAX_LISTED_DIRECTORIES = 5


@click.command(epilog=f"TASK is one of {', '.join(TASKS)}. DATA are directories of examples.")
@options.task
@click.argument("data", nargs=-1, required=True, type=options.PATH)
@options.output(required=True, help="The model file to write.")
@options.add_data_options
@options.minutes(help="Time limit; by default the recipe's, or 5 to fine-tune.")
@options.max_steps
@options.config
@options.preset(help="The shipped model to start from, and its recipe.")
@options.model(help="A model file to start from, instead of a shipped one.")
@click.option("--from-scratch", is_flag=True, help="Start from no Foveal model.")
@options.device(default=None, help="cpu or cuda; CUDA when present.")
@options.threads
@options.overwrite
@options.as_json
def train(
    task: AnyTask,
    data: tuple[Path, ...],
    output: Path,
    minutes: float | None,
    max_steps: int | None,
    config: str | None,
    preset: str | None,
    model: Path | None,
    from_scratch: bool,
    device: str | None,
    threads: int | None,
    overwrite: bool,
    as_json: bool,
    **data_options: Any,
) -> None:
    """Train a model. The same command resumes a run that was stopped."""
    data_options = options.select_data_options(task, data_options)
    if model and from_scratch:
        raise UsageError("--model and --from-scratch are mutually exclusive")
    if output.is_dir() or output.suffix == ".run":
        raise UsageError(f"--output must be a file name such as mine.onnx, got {output}")
    initial_path = task.models.resolve_path(model, preset)
    require_extra("train", "foveal train")

    from foveal.runtime.model import ModelFile

    config = config or preset or DEFAULT_PRESET
    plan = create_plan(task, data, data_options, config, minutes, max_steps, device, threads)
    if not from_scratch and (model or preset or config == DEFAULT_PRESET):
        run = plan.plan_from_model(ModelFile.from_path(initial_path, task.name), output)
    else:
        run = plan.plan_from_scratch(output, partial(train_with_progress, overwrite=overwrite))
    train_with_progress(run, overwrite, as_json)


def create_plan(
    task: AnyTask,
    data_directories: tuple[Path, ...],
    data_options: dict[str, Any],
    config: str,
    minutes: float | None,
    max_steps: int | None,
    device: str | None,
    threads: int | None,
) -> TrainingPlan:
    from foveal.runtime.torch_engine import select_device
    from foveal.training.plan import TrainingPlan
    from foveal.training.recipe import read_recipe_chain

    overrides: dict[str, Any] = {"data": data_options}
    if minutes or max_steps:
        overrides |= {"minutes": minutes, "max_steps": max_steps}
    chain = read_recipe_chain(config, task.recipe_directory)
    torch_device = select_device(device, threads)
    return TrainingPlan(
        task.name, task.training_module, chain, overrides, data_directories, torch_device
    )


def train_with_progress(run: TrainingRun, overwrite: bool = False, as_json: bool = False) -> None:
    from foveal.training.distributed import DistributedContext

    if not DistributedContext.from_environment().is_primary:
        run.train_model(lambda state: None, overwrite)
        return
    start = run.initial_model.card.name if run.initial_model else "scratch"
    print_message(
        f"training from {start} for {run.recipe.describe_limit()}; "
        f"samples, log and curves in {run.run_directory}"
    )
    _print_excluded_directories(run.data_directories)

    with show_progress("train", counted=False) as update_progress:
        printed_row_count = 0
        next_json_time = 0.0

        def print_step(state: TrainingState) -> None:
            nonlocal printed_row_count, next_json_time
            if not printed_row_count and state.step > 1:
                print_message(f"resuming at minute {state.elapsed_seconds / 60:.1f}")
                printed_row_count = len(state.log)
            update_progress(state.progress, 1)
            if as_json and monotonic() >= next_json_time:
                print_json({"event": "progress", "progress": round(state.progress, 4)})
                next_json_time = monotonic() + _JSON_INTERVAL_SECONDS
            for row in state.log[printed_row_count:]:
                print_message("  ".join(f"{name} {round(value, 2)}" for name, value in row.items()))
            printed_row_count = len(state.log)

        state = run.train_model(print_step, overwrite)
    _print_scores(run, state)
    if as_json:
        before = {name: state.log[0][name] for name in state.best_scores}
        scores = {"before": before, "after": state.best_scores}
        print_json({"event": "done", **scores, "improved": state.best_step > 0})


def _print_excluded_directories(data_directories: Sequence[Path]) -> None:
    from foveal.datasets.splits import is_evaluation_split_name, list_excluded_directories

    for root in data_directories:
        if is_evaluation_split_name(root.resolve().name):
            print_message(f"warning: {root} is named like an evaluation split, but trains as DATA")
        if names := [path.as_posix() for path in list_excluded_directories(root)]:
            omitted_count = len(names) - _MAX_LISTED_DIRECTORIES
            suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
            listed = ", ".join(names[:_MAX_LISTED_DIRECTORIES])
            print_message(f"excluded from training in {root}: {listed}{suffix}")


def _print_scores(run: TrainingRun, state: TrainingState) -> None:
    before = state.log[0]
    after = state.best_scores
    width = max(map(len, after))
    print_message(f"{'held-out':<{width}}  {'before':>9}  {'after':>9}")
    for name, score in after.items():
        print_message(f"{name:<{width}}  {before[name]:9.2f}  {score:9.2f}")
    name = next(iter(after))
    print_message(
        f"wrote {run.output}: held-out {name} {before[name]:.2f} before, {after[name]:.2f} after"
    )
    if not state.best_step:
        print_message("the new model is no better, so the file contains the starting weights")
    elif after[name] - before[name] < _MIN_GAIN:
        print_message("the new model is barely better: more data or more minutes may help")
