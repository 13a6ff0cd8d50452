"""Training batches: the splits, and the mix of example types."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt
from numpy.random import Generator

from foveal.datasets.sampling import sample_stratified
from foveal.datasets.splits import Fold, is_in_excluded_split, prepare_splits
from foveal.tasks.malaria.config import Config
from foveal.tasks.malaria.data.dataset import Example, find_examples
from foveal.tasks.malaria.data.scene import CELL_DIAMETER, COLUMN_COUNT
from foveal.tasks.malaria.inference.preprocess import resize_by_factor, transmittance_to_features
from foveal.tasks.malaria.training.crops import sample_crop
from foveal.tasks.malaria.training.examples import ExampleType, PatchSampler
from foveal.tasks.malaria.training.sample_pool import SamplePool, get_stratum
from foveal.tasks.malaria.training.validation import ValidationSet

_MAX_CELLS_PER_AREA = 3.5  # per square of one cell diameter


@dataclass(frozen=True)
class Settings:
    """The recipe's `data` table."""

    patch: Annotated[int, Ge(64)] = 128
    crops_per_patch: Annotated[int, Gt(0)] = 3  # examples for the classifier, if there is one
    shares: dict[ExampleType, float] = field(default_factory=lambda: {"single": 1.0})


class Sampler:
    def __init__(
        self,
        directories: Sequence[Path],
        settings: Settings,
        config: Config,
        fold: Fold | None = None,
    ) -> None:
        examples = _find_training_examples(directories, set(settings.shares) == {"single"})
        splits = prepare_splits(
            directories,
            examples.__getitem__,
            get_path=lambda example: example.path,
            get_subject=lambda example: example.subject,
            load_items=list,
            # The negative images form one group, so all of them train.
            get_group=lambda example: (
                (get_stratum(example), example.subject) if example.is_smear else (None, "")
            ),
            fold=fold,
            requirement="smears of two patients, or two fields",
            max_groups=20,
        )
        self.validation_set = ValidationSet(splits.validation)
        self.sources = splits.sources
        self._pool = SamplePool(splits.training)
        self._patches = PatchSampler(
            self._pool, settings.patch, config.cell_diameter / CELL_DIAMETER
        )
        self._weights: dict[ExampleType, float] = {
            example_type: weight
            for example_type, weight in settings.shares.items()
            if self._patches.supports_type(example_type)
        } or {"field" if self._pool.fields else "single": 1}
        has_crops = config.classifier and (self._pool.crop_targets or self._pool.segmented_cells)
        self._crops_per_patch = settings.crops_per_patch if has_crops else 0
        # A fixed row count keeps the shapes static, as a CUDA graph requires.
        relative_area = (settings.patch / config.cell_diameter) ** 2
        self._max_cell_count = max(int(_MAX_CELLS_PER_AREA * relative_area), 1)

    def sample_batch(
        self, rng: Generator, batch_size: int, progress: float
    ) -> dict[str, np.ndarray]:
        example_types = sample_stratified(rng, self._weights, batch_size)
        patches = [self._patches.sample_patch(example_type, rng) for example_type in example_types]
        cells = np.full((batch_size, self._max_cell_count, COLUMN_COUNT), np.nan, np.float32)
        for table, (_, scene) in zip(cells, patches, strict=True):
            table[: len(scene.cells)] = scene.cells[: len(table)]
        batch = {
            "pixels": _stack_features([pixels for pixels, _ in patches]),
            "maps": np.stack([resize_by_factor(scene.maps, 0.5) for _, scene in patches]),
            "cells": cells,
        }
        crops = [sample_crop(self._pool, rng) for _ in range(batch_size * self._crops_per_patch)]
        if crops:
            batch["crops"] = _stack_features([crop.transmittance for crop in crops])
            labels = [(crop.is_infected, crop.stage_index) for crop in crops]
            batch["crop_labels"] = np.array(labels, np.float32)
        return batch


def _stack_features(transmittances: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack(list(map(transmittance_to_features, transmittances)), dtype=np.float32)


def _find_training_examples(
    directories: Sequence[Path], prefers_segmented_cells: bool
) -> dict[Path, list[Example]]:
    """Return each directory's examples, without patients and images excluded in any of them."""
    examples = {directory: find_examples(directory) for directory in directories}
    excluded = [
        example
        for directory in directories
        for example in examples[directory]
        if is_in_excluded_split(example.path, directory)
    ]
    patients = {example.patient for example in excluded if example.patient}
    names = {(example.dataset_name, example.path.stem) for example in excluded}
    # The paper's protocol uses no fields.
    skips_fields = prefers_segmented_cells and any(
        example.cell_class for directory in directories for example in examples[directory]
    )
    return {
        directory: [
            example
            for example in examples[directory]
            if example.patient not in patients
            and (example.dataset_name, example.path.stem) not in names
            and (example.cell_class or not skips_fields)
        ]
        for directory in directories
    }
