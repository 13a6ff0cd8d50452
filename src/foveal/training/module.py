"""What a task supplies to the trainer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from torch import Tensor, nn

from foveal.runtime.model import Model
from foveal.training.recipe import Recipe

type Batch = dict[str, Tensor]


class Sampler(Protocol):
    sources: list[dict[str, Any]]  # the card's `data` entries

    def sample_batch(
        self, rng: np.random.Generator, batch_size: int, progress: float, /
    ) -> dict[str, np.ndarray]:
        """Return random examples for `progress`, from 0 to 1, of the run. Maps are N×H×W×C."""


class TrainingModule[NetworkT: nn.Module, SamplerT: Sampler](Protocol):
    """Each task's `training/module.py` implements this with module-level functions.

    Two more functions are optional:

    `before_step(network, batch, step)` runs before each step, outside any CUDA graph.

    `calibrate_model(model, sampler)` returns the `card.scores` entries that inference reads, such
    as thresholds, including any that it retains from the starting model. It runs before each
    validation, except that of a fine-tuning's starting model, which keeps its own calibration.
    """

    INT8_TOLERANCE: float  # the increase of the loss that int8 quantization may cause

    def build_network(self, configuration: dict[str, Any], /) -> NetworkT:
        """Return an untrained network, from a recipe's `network` table or a card."""

    def load_pretrained(self, network: NetworkT, /) -> list[dict[str, Any]]:
        """Load any pretrained weights into a new network, and return their `data` entries."""

    def get_card_fields(self, network: NetworkT, /) -> dict[str, Any]:
        """Return method, configuration, preprocessing, native_scale, bfloat16 and tiling."""

    def create_sampler(
        self, directories: Sequence[Path], recipe: Recipe, network: NetworkT, /
    ) -> SamplerT:
        """Load the datasets, and set a validation split aside."""

    def draw_samples(self, batch: dict[str, np.ndarray], /) -> list[np.ndarray]:
        """Return each example with its target, as uint8 RGB."""

    def compute_loss(self, network: NetworkT, batch: Batch, progress: Tensor, /) -> Tensor:
        """Return the scalar loss. The batch's maps are N×C×H×W, and `progress` is a scalar.

        With the recipe's `cuda_graph`, a loss that does not synchronize with the host is replayed
        as a graph, so it must not depend on Python state that changes between steps.
        """

    def compute_validation_scores(self, model: Model, sampler: SamplerT, /) -> dict[str, float]:
        """Score the validation split. The first score selects the checkpoint; higher is better."""


type AnyTrainingModule = TrainingModule[Any, Any]
