"""How a run treats a task's calibration, with a one-layer network and scripted scores."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from foveal.runtime.model import ModelFile
from foveal.runtime.tiling import Tiling
from foveal.training.recipe import Recipe
from foveal.training.run import TrainingRun

pytestmark = pytest.mark.slow


def create_module(calibration):
    """Return a training module whose score is the threshold of the card that it is given."""
    sampler = SimpleNamespace(
        sources=[], sample_batch=lambda *_: {"pixels": np.ones((1, 8, 8, 3), np.float32)}
    )
    return SimpleNamespace(
        INT8_TOLERANCE=0,
        build_network=lambda configuration: nn.Conv2d(3, 3, 1),
        load_pretrained=lambda network: [],
        get_card_fields=lambda network: {
            "method": "test",
            "configuration": {},
            "preprocessing": {"channels": 3},
            "native_scale": "any",
            "bfloat16": False,
            "tiling": Tiling("overlap", 0, 8, 8, 8),
        },
        create_sampler=lambda *_: sampler,
        draw_samples=lambda batch: [np.zeros((8, 8, 3), np.uint8)],
        compute_loss=lambda network, batch, progress: network(batch["pixels"]).square().mean(),
        calibrate_model=lambda model, sampler: calibration,
        compute_validation_scores=lambda model, sampler: {"recall": model.card.scores["threshold"]},
    )


@pytest.fixture(scope="module")
def initial_run(tmp_path_factory):
    output = tmp_path_factory.mktemp("calibration") / "initial.onnx"
    recipe = Recipe("test", 1, {}, {}, 0.1, max_steps=1)
    module = create_module({"threshold": 0.123456, "false_alarms": 7})
    run = TrainingRun("test", module, recipe, [], None, output, torch.device("cpu"))
    run.train_model(lambda state: None)
    return run


def fine_tune(initial_run, calibration, output):
    initial_model = ModelFile.from_path(initial_run.output)
    module = create_module(calibration)
    run = replace(initial_run, module=module, initial_model=initial_model, output=output)
    return run.train_model(lambda state: None)


def test_fine_tuning_with_a_worse_calibration_copies_the_starting_model(initial_run, tmp_path):
    state = fine_tune(initial_run, {"threshold": 0.1}, tmp_path / "tuned.onnx")
    assert [row["recall"] for row in state.log] == [0.123456, 0.1]
    initial = ModelFile.from_path(initial_run.output).card
    tuned = ModelFile.from_path(tmp_path / "tuned.onnx").card
    assert replace(tuned, name=initial.name, recipe=initial.recipe) == initial
    assert onnx.load(tmp_path / "tuned.onnx").graph == onnx.load(initial_run.output).graph


def test_fine_tuning_stores_only_the_scores_that_its_module_returns(initial_run, tmp_path):
    fine_tune(initial_run, {"threshold": 0.654321}, tmp_path / "tuned.onnx")
    scores = ModelFile.from_path(tmp_path / "tuned.onnx").card.scores
    assert scores == {"threshold": 0.654321, "recall": 0.654}


def test_nan_score_of_the_starting_model_does_not_block_a_better_checkpoint(initial_run, tmp_path):
    module = create_module({})
    scores = iter([np.nan, 1.0])
    module.compute_validation_scores = lambda model, sampler: {"recall": next(scores)}
    run = replace(initial_run, module=module, output=tmp_path / "trained.onnx")
    assert run.train_model(lambda state: None).best_step == 1
