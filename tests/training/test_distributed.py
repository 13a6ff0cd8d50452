"""Data-parallel training under torchrun, on the loopback address."""

import json
import os
import subprocess
import sys

import pytest
from support.samples import denoise

from foveal.runtime.model import ModelFile

LOOPBACK = "127.0.0.1"
STEP_COUNT = 3

# Each rank records a checksum of its batch and of its weights after each step.
RECORDING_SCRIPT = """
import json, os, pathlib, foveal.cli
from foveal.training.trainer import Trainer
train_step, records = Trainer._train_step, []
def record_step(trainer, batch, progress):
    train_step(trainer, batch, progress)
    weights = sum(parameter.sum().item() for parameter in trainer.network.parameters())
    records.append({"batch": batch["noisy"].sum().item(), "weights": weights})
    pathlib.Path(f"rank-{os.environ['RANK']}.json").write_text(json.dumps(records))
Trainer._train_step = record_step
foveal.cli.main()
"""


@pytest.mark.slow
def test_two_ranks_train_one_model_on_different_batches(tmp_path):
    denoise.write_data(tmp_path / "data")
    (tmp_path / "record.py").write_text(RECORDING_SCRIPT)
    arguments = (
        f"-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d "
        f"--rdzv-endpoint {LOOPBACK}:0 --local-addr {LOOPBACK} "
        f"record.py train denoise data -o mine.onnx --max-steps {STEP_COUNT} --device cpu"
    )
    interface = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    run = subprocess.run(
        [sys.executable, *arguments.split()],
        cwd=tmp_path,
        env=os.environ | interface,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert run.returncode == 0, run.stderr
    assert run.stderr.count("wrote mine.onnx") == 1
    ranks = [json.loads((tmp_path / f"rank-{rank}.json").read_text()) for rank in range(2)]
    assert len(ranks[0]) == STEP_COUNT
    for first, second in zip(*ranks, strict=True):
        assert first["batch"] != second["batch"]
        assert first["weights"] == second["weights"]
    assert ModelFile.from_path(tmp_path / "mine.onnx").card.recipe["processes"] == 2
