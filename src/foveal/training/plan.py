"""The runs that one command consists of: a fine-tuning, a chain of recipes, or several folds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from foveal.datasets.splits import Fold
from foveal.runtime.model import ModelFile
from foveal.training.module import AnyTrainingModule
from foveal.training.recipe import Recipe
from foveal.training.run import TrainingRun, continues_model

FINE_TUNING_MINUTES = 5.0

type RunExecutor = Callable[[TrainingRun], object]


@dataclass(frozen=True)
class TrainingPlan:
    task_name: str
    module: AnyTrainingModule
    chain: Sequence[Recipe]  # first to last
    overrides: dict[str, Any]  # recipe keys from the command line, which apply to every link
    data_directories: Sequence[Path]
    device: torch.device

    def plan_from_model(self, initial_model: ModelFile, output: Path) -> TrainingRun:
        """Return the run of the last recipe alone, which fine-tunes or continues the model."""
        recipe = self.chain[-1]
        if not continues_model(recipe, initial_model):
            recipe = recipe.override_keys({"minutes": FINE_TUNING_MINUTES} | recipe.fine_tuning)
        return self._create_run(recipe, initial_model, output)

    def plan_from_scratch(self, output: Path, execute_run: RunExecutor) -> TrainingRun:
        """Train any earlier links of the chain, and return the run of the last."""
        plan = replace(self, overrides=_divide_limits(self.overrides, len(self.chain)))
        initial_model = None
        for recipe in self.chain[:-1]:
            run = plan._create_run(recipe, initial_model, output)
            path = _train_once(run, output.with_suffix(".run"), recipe.name, execute_run)
            initial_model = ModelFile.from_path(path)
        return plan._create_run(self.chain[-1], initial_model, output)

    def train_folds(self, fold_count: int, directory: Path, execute_run: RunExecutor) -> list[Path]:
        """Return a model for each fold, trained from scratch without that fold's subjects."""
        paths = []
        for index in range(fold_count):
            chain = [replace(recipe, fold=Fold(index, fold_count)) for recipe in self.chain]
            stem = f"fold-{index + 1}"
            run = replace(self, chain=chain).plan_from_scratch(directory / stem, execute_run)
            paths.append(_train_once(run, directory, stem, execute_run))
        return paths

    def _create_run(
        self, recipe: Recipe, initial_model: ModelFile | None, output: Path
    ) -> TrainingRun:
        return TrainingRun(
            self.task_name,
            self.module,
            recipe.override_keys(self.overrides),
            self.data_directories,
            initial_model,
            output,
            self.device,
        )


def _divide_limits(overrides: dict[str, Any], link_count: int) -> dict[str, Any]:
    """Return one link's overrides, since a limit on the command line is for the whole chain."""
    divided = dict(overrides)
    if minutes := overrides.get("minutes"):
        divided["minutes"] = minutes / link_count
    if max_steps := overrides.get("max_steps"):
        divided["max_steps"] = max(max_steps // link_count, 1)
    return divided


def _train_once(run: TrainingRun, directory: Path, stem: str, execute_run: RunExecutor) -> Path:
    """Return the run's model, named by its fingerprint so that a repeated command reuses it."""
    run = replace(run, output=directory / f"{stem}-{run.compute_fingerprint()}.onnx")
    if not run.output.exists():
        execute_run(run)
    return run.output
