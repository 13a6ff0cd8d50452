"""`foveal train`: resuming, fine-tuning and chains of recipes."""

import csv
import signal
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from support import add_noise, get_photo, interrupt_when, save_image
from support.samples.denoise import write_data

import foveal
from foveal.runtime.model import ModelFile
from foveal.tasks import TASKS

pytestmark = pytest.mark.slow


@pytest.fixture
def train_command(cli):
    """The arguments that train the small `paper` denoiser, without a limit."""
    return ["train", "denoise", write_data(Path("data")), "-o", "mine.onnx", "--config", "paper"]


def list_checkpoints():
    return list(Path("mine.run").glob("*.pt"))


def read_log():
    with Path("mine.run/log.csv").open(encoding="utf-8-sig") as file:
        return [{name: float(cell) for name, cell in row.items()} for row in csv.DictReader(file)]


def read_card(path="mine.onnx"):
    return ModelFile.from_path(Path(path)).card


def test_killed_run_resumes_from_its_checkpoint(cli, train_command):
    command = [*train_command, "--max-steps", "30"]
    interrupt_when(list_checkpoints, getattr(signal, "SIGKILL", signal.SIGTERM), *command)
    (checkpoint_path,) = list_checkpoints()
    state = torch.load(checkpoint_path)["state"]
    assert state["step"] > 0
    assert not Path("mine.onnx").exists()

    assert "unfinished run" in cli(*train_command, "--max-steps", "31").err
    with FileLock("mine.run/.lock"):
        assert "another run is training" in cli(*command).err
    content = checkpoint_path.read_bytes()
    checkpoint_path.write_bytes(content[:9999])
    assert "is corrupt" in cli(*command).err
    checkpoint_path.write_bytes(content)

    assert cli(*command).code == 0
    log = read_log()
    earlier_minutes = [round(row["minutes"], 4) for row in state["log"]]
    assert [row["minutes"] for row in log[: len(earlier_minutes)]] == earlier_minutes
    assert log[-1]["step"] == 30
    assert not list_checkpoints()
    assert read_card().recipe["steps"] == max(log, key=lambda row: row["psnr"])["step"]
    assert "--overwrite" in cli(*command).err


def test_chain_trains_each_link_once_and_continues_from_it(cli, train_command):
    Path("first.toml").write_text('base = "paper"\nmax_steps = 3\nschedule = "constant"')
    Path("last.toml").write_text('base = "paper"\nmax_steps = 2\ncontinues = "first.toml"')
    command = [*train_command, "--config", "last.toml"]
    assert cli(*command).code == 0
    (first_path,) = Path("mine.run").glob("first-*.onnx")
    assert read_card(first_path).recipe["schedule"] == "constant"
    assert read_card().recipe["started_from"] == ModelFile.from_path(first_path).identity
    assert read_log()[-1]["step"] == 2
    assert cli(*command, "--overwrite").err.count("training from") == 1


def test_chain_divides_the_limits_of_the_command_line(cli, train_command):
    Path("last.toml").write_text('base = "paper"\ncontinues = "paper"')
    result = cli(*train_command, "--config", "last.toml", "--minutes", "3", "--max-steps", "4")
    assert result.err.count("for 1.5 minutes or 2 steps") == 2


def test_chain_link_grows_the_network_of_the_previous_link(cli, train_command):
    Path("first.toml").write_text('base = "paper"\nmax_steps = 2')
    Path("last.toml").write_text(
        'base = "first.toml"\ncontinues = "first.toml"\nnetwork.width = 24'
    )
    assert cli(*train_command, "--config", "last.toml").code == 0
    (first_path,) = Path("mine.run").glob("first-*.onnx")
    assert read_card().configuration["width"] == 24
    assert read_log()[0]["psnr"] == pytest.approx(read_card(first_path).scores["psnr"], abs=0.01)


def test_fine_tuning_starts_from_the_shipped_model_and_keeps_its_terms(cli, monkeypatch):
    data = write_data(Path("ward 7"))
    # Only a better model is exported, so each validation returns a higher score than the last.
    scores = count()
    monkeypatch.setattr(
        TASKS["denoise"].training_module,
        "compute_validation_scores",
        lambda *_: {"psnr": next(scores)},
    )
    assert cli("train", "denoise", data, "-o", "mine.onnx", "--max-steps", "2").code == 0
    tuned = ModelFile.from_path(Path("mine.onnx"))
    shipped = ModelFile.from_path(TASKS["denoise"].models.resolve_path())
    assert tuned.card.recipe["started_from"] == shipped.identity
    assert tuned.card.data[1:] == shipped.card.data
    assert b"ward 7" not in tuned.content
    image = add_noise(get_photo())
    assert np.std(foveal.denoise(image, model="mine.onnx") - foveal.denoise(image).astype(int)) < 2


def test_run_without_gain_says_so(cli, train_command):
    Path("frozen.toml").write_text('base = "paper"\nadam_rate = 0\nmuon_rate = 0')
    run = cli(*train_command, "--config", "frozen.toml", "--max-steps", "1")
    assert "the new model is no better" in run.err


def test_fine_tuning_without_gain_copies_the_starting_model_and_reports_it_as_json(cli):
    Path("frozen.toml").write_text('base = "default"\nfine_tuning.fine_tune_factor = 0')
    data = write_data(Path("data"))
    save_image(data / "test_images" / "a.png", get_photo())
    options = ["--preset", "default", "--config", "frozen.toml", "--max-steps", "1", "--json"]
    run = cli("train", "denoise", data, "-o", "mine.onnx", *options)
    image = add_noise(get_photo())
    np.testing.assert_array_equal(foveal.denoise(image, model="mine.onnx"), foveal.denoise(image))
    assert "excluded from training in data: test_images" in run.err
    progress, done = run.records
    assert progress == {"event": "progress", "progress": 1}
    assert done["after"] == done["before"]
    assert done["improved"] is False


def test_evaluate_warns_about_the_data_that_trained_the_model(cli, train_command):
    assert cli(*train_command, "--max-steps", "1").code == 0
    run = cli("evaluate", "denoise", "data", "--model", "mine.onnx", "--limit", "1", "--json")
    assert "examples trained this model" in run.err
    assert "examples trained this model" in run.records[0]["warnings"][0]
    assert "digests" not in cli("models", "mine.onnx").out


def test_invalid_recipe_is_a_usage_error(cli, train_command):
    Path("pink.toml").write_text('base = "paper"\ndata.stages = [{ noise.pink = 1 }]')
    run = cli(*train_command, "--config", "pink.toml")
    assert run.code == 2
    assert "pink" in run.err.splitlines()[-1]
