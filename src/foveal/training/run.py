"""One training run: set up or resume, train, and export the best weights."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from torch import nn

from foveal.datasets.discovery import is_run_artifact
from foveal.datasets.validation import collect_dataset_errors
from foveal.errors import FovealError
from foveal.io.files import iter_files
from foveal.runtime.card import ModelCard
from foveal.runtime.model import ModelFile
from foveal.runtime.torch_engine import load_weights
from foveal.training.distributed import DistributedContext
from foveal.training.export import copy_with_card, export_model
from foveal.training.growth import grow_network
from foveal.training.logging import write_log, write_samples
from foveal.training.module import AnyTrainingModule
from foveal.training.recipe import Recipe
from foveal.training.trainer import StepCallback, Trainer, TrainingState


@contextmanager
def _flush_denormals() -> Iterator[None]:
    """Denormals slow a CPU many times over, but SciPy's k-d tree crashes without them."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@dataclass(frozen=True)
class TrainingRun:
    task_name: str
    module: AnyTrainingModule
    recipe: Recipe
    data_directories: Sequence[Path]
    initial_model: ModelFile | None
    output: Path
    device: torch.device

    @property
    def run_directory(self) -> Path:
        """Contains the log, the curves and, until the run ends, the checkpoint."""
        return self.output.with_suffix(".run")

    @property
    def is_fine_tuning(self) -> bool:
        """Whether it starts from a model, other than that of the previous recipe in its chain."""
        return self.initial_model is not None and not continues_model(
            self.recipe, self.initial_model
        )

    @_flush_denormals()
    def train_model(self, on_step: StepCallback, overwrite: bool = False) -> TrainingState:
        """Train, resuming from a matching checkpoint, and write the model to `output`."""
        if self.output.exists() and not overwrite:
            raise FovealError(f"{self.output} exists: pass --overwrite to replace it")
        distributed = DistributedContext.from_environment()
        with distributed.process_group(self.device):
            trainer = self._create_trainer(distributed)
            with self._lock_run_directory() if distributed.is_primary else nullcontext():
                state = self._resume_and_fit(trainer, on_step, overwrite)
                if distributed.is_primary:
                    self._write_model(trainer, state)
            distributed.wait_for_all()  # The next link of a chain reads the exported file.
        return state

    def compute_fingerprint(self) -> str:
        """Return a hash that is equal for runs that may resume each other, wherever the data is."""
        files = [
            (str(path.relative_to(directory)), path.stat().st_size)
            for directory in self.data_directories
            for path in iter_files(directory)
            if path.is_file() and not is_run_artifact(path, directory)
        ]
        initial_identity = self.initial_model and self.initial_model.identity
        description = json.dumps([self.task_name, asdict(self.recipe), initial_identity, files])
        return hashlib.sha256(description.encode()).hexdigest()[:12]

    @contextmanager
    def _lock_run_directory(self) -> Iterator[None]:
        self.run_directory.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.run_directory / ".lock", blocking=False):
                yield
        except Timeout as error:
            raise FovealError(f"another run is training {self.output}") from error

    def _resume_and_fit(
        self, trainer: Trainer, on_step: StepCallback, overwrite: bool
    ) -> TrainingState:
        checkpoint_path = self.run_directory / f"checkpoint-{self.compute_fingerprint()}.pt"
        if checkpoint_path.exists():
            trainer.load_checkpoint(checkpoint_path)
        elif any(self.run_directory.glob("checkpoint-*.pt")) and not overwrite:
            raise FovealError(
                f"{self.run_directory} contains an unfinished run with another recipe, limit or "
                "dataset: repeat its command to resume it, or pass --overwrite to start again"
            )
        if not trainer.distributed.all_equal((checkpoint_path.name, trainer.state.step)):
            raise FovealError("every process needs the same command, data and output directory")
        if trainer.distributed.is_primary:
            write_samples(self.module, trainer.sampler, self.run_directory)
        written_row_count = 0

        def log_step(state: TrainingState) -> None:
            nonlocal written_row_count
            if len(state.log) > written_row_count:
                write_log(state.log, self.run_directory)
                written_row_count = len(state.log)
            on_step(state)

        return trainer.fit(checkpoint_path, log_step)

    def _write_model(self, trainer: Trainer, state: TrainingState) -> None:
        recipe = trainer.card.recipe | {
            "steps": state.best_step,
            "device": self.device.type,
            "processes": trainer.distributed.world_size,
        }
        if self.initial_model and self.is_fine_tuning and not state.best_step:
            # A new export would recalibrate int8 and the thresholds, and so change results.
            card = replace(self.initial_model.card, name=trainer.card.name, recipe=recipe)
            copy_with_card(self.initial_model, card, self.output)
        else:
            self._export_best(trainer, state, recipe)
        for checkpoint_path in self.run_directory.glob("checkpoint-*.pt"):
            checkpoint_path.unlink()

    def _export_best(self, trainer: Trainer, state: TrainingState, recipe: dict[str, Any]) -> None:
        trainer.ema_network.load_state_dict(state.best_weights)
        scores = {name: round(score, 3) for name, score in state.best_scores.items()}
        scores = state.best_calibration | scores
        card = replace(trainer.card, recipe=recipe, scores=scores, int8=trainer.calibrate_int8())
        export_model(trainer.ema_network, card, self.output)

    def _create_network(self) -> tuple[nn.Module, list[dict[str, Any]]]:
        """Return the starting network, and the `data` entries of its weights."""
        if not (initial := self.initial_model):
            network = self.module.build_network(self.recipe.network)
            return network, self.module.load_pretrained(network)
        card = initial.card
        source = load_weights(self.module.build_network(card.configuration), initial)
        if self.is_fine_tuning or self.recipe.network.items() <= card.configuration.items():
            return source, card.data
        network = self.module.build_network(card.configuration | self.recipe.network)
        pretrained = self.module.load_pretrained(network)
        size = card.tiling.min_size
        grow_network(network, source, torch.rand(1, size, size, card.preprocessing["channels"]))
        return network, card.data + [entry for entry in pretrained if entry not in card.data]

    def _create_trainer(self, distributed: DistributedContext) -> Trainer:
        torch.manual_seed(self.recipe.seed)
        initial = self.initial_model
        network, inherited = self._create_network()
        with collect_dataset_errors():
            sampler = self.module.create_sampler(self.data_directories, self.recipe, network)
        recipe = asdict(self.recipe)
        del recipe["network"], recipe["fine_tuning"]
        card = ModelCard(
            task=self.task_name,
            name=self.output.stem,
            parameters=sum(parameter.numel() for parameter in network.parameters()),
            data=sampler.sources
            + [source for source in inherited if source not in sampler.sources],
            recipe=recipe | {"started_from": initial.identity if initial else None},
            scores=initial.card.scores if initial else {},
            int8={},
            **self.module.get_card_fields(network),
        )
        return Trainer(
            self.module,
            network,
            card,
            self.recipe,
            sampler,
            self.device,
            self.is_fine_tuning,
            distributed,
        )


def continues_model(recipe: Recipe, model: ModelFile) -> bool:
    """Return whether `model` was trained by the recipe that precedes `recipe` in its chain."""
    return recipe.continues is not None and Path(recipe.continues).stem == model.card.recipe["name"]
