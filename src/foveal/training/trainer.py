"""The training loop: mixed precision, EMA weights, validation and resumable checkpoints."""

import copy
import itertools
import math
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from io import BytesIO
from pathlib import Path
from time import monotonic
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn
from torch.utils.data import DataLoader, Dataset, default_convert

from foveal.errors import wrap_parse_errors
from foveal.io.atomic import atomic_write
from foveal.runtime.card import ModelCard
from foveal.runtime.model import Model
from foveal.runtime.torch_engine import TorchEngine
from foveal.training.cuda_graphs import GraphedStep
from foveal.training.distributed import DistributedContext
from foveal.training.echoing import echo_batches
from foveal.training.module import AnyTrainingModule, Batch, Sampler
from foveal.training.optimizer import HybridOptimizer, has_native_bfloat16
from foveal.training.quantization import Int8Ranges, calibrate_int8_ranges
from foveal.training.recipe import Recipe

_MAX_VALIDATIONS = 24  # per run
_MAX_VALIDATION_TIME_FRACTION = 0.05
_MAX_CHECKPOINT_SECONDS = 30
_MAX_CHECKPOINT_PROGRESS = 0.1
_EMA_INTERVAL = 4  # steps
_PROBE_BATCH_COUNT = 8
_MAX_WORKERS = 14
_PREFETCH_FACTOR = 4

type BatchKey = tuple[int, float]  # the step, and the progress of the run before it
type StepCallback = Callable[[TrainingState], None]


@dataclass
class TrainingState:
    step: int = 0
    elapsed_seconds: float = 0.0
    progress: float = 0.0
    log: list[dict[str, float]] = field(default_factory=list)  # one row per validation
    best_step: int = 0
    best_scores: dict[str, float] = field(default_factory=dict)
    best_calibration: dict[str, float] = field(default_factory=dict)
    best_weights: dict[str, Tensor] = field(default_factory=dict)


class Trainer:
    def __init__(
        self,
        module: AnyTrainingModule,
        network: nn.Module,
        card: ModelCard,
        recipe: Recipe,
        sampler: Sampler,
        device: torch.device,
        is_fine_tuning: bool,
        distributed: DistributedContext,
    ) -> None:
        self.module = module
        self.card = card
        self.recipe = recipe
        self.sampler = sampler
        self.device = device
        self.is_fine_tuning = is_fine_tuning
        self.distributed = distributed
        self.network: nn.Module = network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.ema_network = copy.deepcopy(self.network).eval()
        if is_fine_tuning:
            _freeze_batch_norm(self.network)
        lr_factor = recipe.fine_tune_factor if is_fine_tuning else 1.0
        self.optimizer = HybridOptimizer(self.network, recipe, lr_factor)
        self.state = TrainingState()
        self._ddp_module = distributed.wrap_module(_LossModule(self.network, module))
        if recipe.compile and device.type == "cuda":
            self._ddp_module.compile(dynamic=False)
        self._use_bfloat16 = card.bfloat16 and has_native_bfloat16(device)
        self._progress = torch.zeros((), device=device)
        self._ema_tensors = _get_float_tensors(self.ema_network)
        self._network_tensors = _get_float_tensors(self.network)
        self._run_update: Callable[[Batch], None] = self._update_weights
        if recipe.cuda_graph and device.type == "cuda" and distributed.world_size == 1:
            self._run_update = GraphedStep(self._update_weights)
        self._validation_seconds = 0.0
        # The logged loss always uses these batches, so that it changes only with the network.
        probe_dataset = _BatchDataset(sampler, recipe, DistributedContext())
        self._probe_batches = [
            self._move_to_device(default_convert(probe_dataset[step, 0.0]))
            for step in range(_PROBE_BATCH_COUNT)
        ]

    def load_checkpoint(self, path: Path) -> None:
        with wrap_parse_errors(f"{path} is corrupt: delete it to start again", detailed=False):
            stored = torch.load(path, map_location=self.device, weights_only=True)
            for name, component in self._get_components().items():
                component.load_state_dict(stored[name])
            self.state = TrainingState(**stored["state"])

    def fit(self, checkpoint_path: Path, on_step: StepCallback) -> TrainingState:
        """Train until the recipe's limit. Ctrl-C saves a checkpoint before it propagates."""
        if self.distributed.is_primary and not self.state.log:
            self._run_validation()
        try:
            self._run_steps(checkpoint_path, on_step)
        except KeyboardInterrupt:
            if self.distributed.is_primary:
                self._save_checkpoint(checkpoint_path)
            raise
        return self.state

    def calibrate_int8(self) -> Int8Ranges:
        tolerance = self.module.INT8_TOLERANCE
        return calibrate_int8_ranges(self.ema_network, self._compute_probe_loss, tolerance)

    def _run_steps(self, checkpoint_path: Path, on_step: StepCallback) -> None:
        state = self.state
        start_time = None
        saved_state = copy.copy(state)
        for batch in self._iter_batches():
            if state.progress >= 1:
                break
            self._train_step(batch, state.progress)
            state.step += 1
            # The first step starts the workers and loads the kernels, so it is not timed.
            start_time = start_time or monotonic() - state.elapsed_seconds
            # All ranks use rank 0's elapsed time, so that they stop at the same step.
            state.elapsed_seconds = self.distributed.broadcast_float(monotonic() - start_time)
            state.progress = self.recipe.compute_progress(state.step, state.elapsed_seconds)
            if not self.distributed.is_primary:
                continue
            if self._is_validation_due():
                self._run_validation()
            if (
                state.progress >= min(saved_state.progress + _MAX_CHECKPOINT_PROGRESS, 1)
                or state.elapsed_seconds >= saved_state.elapsed_seconds + _MAX_CHECKPOINT_SECONDS
            ):
                self._save_checkpoint(checkpoint_path)
                saved_state = copy.copy(state)
            on_step(state)

    def _train_step(self, batch: Batch, progress: float) -> None:
        step = self.state.step
        if before_step := getattr(self.module, "before_step", None):
            before_step(self.network, batch, step)
        self._progress.fill_(progress)
        self.optimizer.set_learning_rates(step, progress)
        self._run_update(batch)
        if step % _EMA_INTERVAL == 0:
            # A high decay early in the run would average mostly untrained weights.
            decay = min(self.recipe.ema, step / (step + 20)) ** _EMA_INTERVAL
            get_ema_multi_avg_fn(decay)(self._ema_tensors, self._network_tensors, None)

    def _update_weights(self, batch: Batch) -> None:
        # A CUDA graph cannot capture autocast's cache.
        with torch.autocast(
            self.device.type, torch.bfloat16, enabled=self._use_bfloat16, cache_enabled=False
        ):
            loss = self._ddp_module(batch, self._progress)
        loss.backward()
        self.optimizer.apply_gradients()

    def _move_to_device(self, batch: Batch) -> Batch:
        return {
            name: _to_channels_first(tensor.to(self.device, non_blocking=True))
            for name, tensor in batch.items()
        }

    @torch.no_grad()
    def _compute_probe_loss(self, network: nn.Module) -> float:
        progress = torch.ones_like(self._progress)
        losses = [
            self.module.compute_loss(network, batch, progress) for batch in self._probe_batches
        ]
        return torch.stack(losses).double().mean().item()

    def _is_validation_due(self) -> bool:
        state = self.state
        last_seconds = 60 * state.log[-1]["minutes"]
        last_progress = self.recipe.compute_progress(int(state.log[-1]["step"]), last_seconds)
        min_interval = self._validation_seconds / _MAX_VALIDATION_TIME_FRACTION
        return state.progress >= 1 or (
            state.progress >= last_progress + 1 / _MAX_VALIDATIONS
            and state.elapsed_seconds >= last_seconds + min_interval
        )

    def _run_validation(self) -> None:
        state = self.state
        start_time = monotonic()
        model = Model(self.card, {}, TorchEngine(self.ema_network, self.device))
        calibration = {}
        calibrate_model = getattr(self.module, "calibrate_model", None)
        if calibrate_model and (state.step or not self.is_fine_tuning):
            calibration = calibrate_model(model, self.sampler)
            model = replace(model, card=replace(self.card, scores=self.card.scores | calibration))
        scores = self.module.compute_validation_scores(model, self.sampler)
        loss = self._compute_probe_loss(self.ema_network)
        row = {"step": state.step, "minutes": state.elapsed_seconds / 60, "loss": loss}
        state.log.append(row | scores)
        if not state.best_scores or _get_primary(scores) > _get_primary(state.best_scores):
            state.best_step = state.step
            state.best_scores = scores
            state.best_calibration = calibration
            state.best_weights = copy.deepcopy(self.ema_network.state_dict())
        self._validation_seconds = monotonic() - start_time

    def _iter_batches(self) -> Iterator[Batch]:
        dataset = _BatchDataset(self.sampler, self.recipe, self.distributed)
        keys = ((step, self.state.progress) for step in itertools.count(self.state.step))
        if self.device.type == "cpu":  # Workers would only take cores from the network.
            return map(self._move_to_device, DataLoader(dataset, None, sampler=keys))
        core_count = (os.process_cpu_count() or 1) // self.distributed.world_size
        loader = DataLoader(
            dataset,
            None,
            sampler=keys,
            num_workers=max(min(core_count - 1, _MAX_WORKERS), 1),
            pin_memory=True,
            worker_init_fn=_disable_opencv_threads,
            # Other start methods copy the decoded dataset into every worker.
            multiprocessing_context="fork" if sys.platform == "linux" else None,
            prefetch_factor=_PREFETCH_FACTOR,
        )
        return echo_batches(iter(loader), self._move_to_device, self.recipe.batch_reuse)

    def _save_checkpoint(self, path: Path) -> None:
        stored = {name: part.state_dict() for name, part in self._get_components().items()}
        buffer = BytesIO()
        torch.save(stored | {"state": asdict(self.state)}, buffer)
        # Python writes the file, so that a full disk raises OSError.
        with atomic_write(path) as temporary_path:
            temporary_path.write_bytes(buffer.getbuffer())

    def _get_components(self) -> dict[str, Any]:
        return {"network": self.network, "ema": self.ema_network, "optimizer": self.optimizer}


class _LossModule(nn.Module):
    """DDP synchronizes only what runs inside `forward`, and a loss may call any method."""

    def __init__(self, network: nn.Module, module: AnyTrainingModule) -> None:
        super().__init__()
        self.network = network
        self._compute_loss = module.compute_loss

    def forward(self, batch: Batch, progress: Tensor) -> Tensor:
        return self._compute_loss(self.network, batch, progress)


@dataclass
class _BatchDataset(Dataset[Any]):
    """Each step has its own random stream, so a resumed run repeats no batch."""

    sampler: Sampler
    recipe: Recipe
    distributed: DistributedContext

    def __getitem__(self, key: BatchKey) -> dict[str, np.ndarray]:
        step, progress = key
        stream = step * self.distributed.world_size + self.distributed.rank
        rng = np.random.default_rng([self.recipe.seed, stream])
        return self.sampler.sample_batch(rng, self.recipe.batch_size, progress)


def _disable_opencv_threads(worker_index: int) -> None:
    cv2.setNumThreads(0)


def _freeze_batch_norm(network: nn.Module) -> None:
    """The statistics of a narrower dataset would degrade the model."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.eval()


def _get_primary(scores: dict[str, float]) -> float:
    """Return the first score. NaN ranks last, so that any later checkpoint can replace it."""
    score = next(iter(scores.values()))
    return -math.inf if math.isnan(score) else score


def _to_channels_first(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 3, 1, 2) if tensor.ndim == 4 else tensor


def _get_float_tensors(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
