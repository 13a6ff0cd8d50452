"""Trains a task's peer with the default model's recipe, and scores both.

    python benchmarks/peer_accuracy.py fetal-head|roads --steps N --train DATA... --score DATA...

The peer gets the same augmentation, loss, batch size and post-processing. For N, give the shipped
model's steps over all links of its chain. The peer's encoder is downloaded from Hugging Face. A
finished peer in the output directory is reused.
"""

import argparse
from pathlib import Path

from trainable_peers import RECIPE_OVERRIDES, create_peer_module

from foveal.cli.terminal import print_table
from foveal.cli.train import train_with_progress
from foveal.evaluation.runner import EvaluationRun
from foveal.runtime.torch_engine import select_device
from foveal.tasks import TASKS
from foveal.training.recipe import read_recipe
from foveal.training.run import TrainingRun


def train_peer(task, directories, step_count, path):
    recipe = read_recipe("default", task.recipe_directory)
    limits = {"minutes": None, "max_steps": step_count}
    recipe = recipe.override_keys(RECIPE_OVERRIDES[task.name] | limits)
    module = create_peer_module(task.name)
    device = select_device(None, None)
    train_with_progress(TrainingRun(task.name, module, recipe, directories, None, path, device))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=RECIPE_OVERRIDES)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--train", type=Path, nargs="+", default=[])
    parser.add_argument("--score", type=Path, nargs="+", required=True)
    parser.add_argument("-o", "--output", type=Path, default=Path("runs/peers"))
    arguments = parser.parse_args()
    task = TASKS[arguments.task]
    peer_path = arguments.output / f"{task.name}-peer-{arguments.steps}.onnx"
    if not peer_path.exists():
        train_peer(task, arguments.train, arguments.steps, peer_path)
    models = [task.models.load_model(), task.models.load_model(peer_path)]
    print_table(
        [
            {"model": model.card.method} | row
            for directory in arguments.score
            for model in models
            for row in task.evaluator(EvaluationRun(directory, [model])).rows
        ]
    )


if __name__ == "__main__":
    main()
