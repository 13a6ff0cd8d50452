"""Model files and output directories that an earlier release wrote keep working."""

import csv
import json
import lzma
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import pytest

from foveal.runtime.card import CARD_KEY
from foveal.runtime.model import ModelFile
from foveal.runtime.openvino_engine import OpenVinoEngine
from foveal.tasks import TASKS

RELEASE = Path(__file__).parent / "fixtures" / "release-0.1.0"
# The options that the fixture's output directory was written with.
OPTIONS = {
    "denoise": "--strength 0.8",
    "upscale": "--scale 2",
    "fetal-head": "--pixel-size 0.28 --age 20+3",
    "malaria": "--slides folder --cell-diameter 48",
    "roads": "--graphml",
}
MEASUREMENTS = {"fetal-head": "hc_mm", "malaria": "red_cells", "roads": "length_m"}


@pytest.fixture(params=TASKS)
def task(request):
    return TASKS[request.param]


@pytest.fixture
def model_path(task, tmp_path):
    path = tmp_path / "released.onnx"
    path.write_bytes(lzma.decompress((RELEASE / f"models/{task.name}.onnx.xz").read_bytes()))
    return path


@pytest.fixture
def run_task(task, model_path, cli):
    """Run the task on a copy of the fixture, and return the record of its valid input."""
    for name in ("inputs", "output"):
        shutil.copytree(RELEASE / name, name)

    def run_into(output_directory):
        options = ["--model", model_path, "--json", *OPTIONS[task.name].split()]
        run = cli(task.name, f"inputs/{task.name}", "-o", output_directory, *options)
        (record,) = (record for record in run.records if "truncated" not in record["input"])
        return record

    return run_into


def read_rows(path):
    with path.open(encoding="utf-8-sig") as file:
        return {row["input"]: row for row in csv.DictReader(file)}


def test_card_round_trips_through_its_schema(model_path):

    metadata = {entry.key: entry.value for entry in onnx.load(model_path).metadata_props}
    assert ModelFile.from_path(model_path).card.to_stored() == json.loads(metadata[CARD_KEY])


def test_both_engines_reproduce_the_released_outputs(task, model_path):
    file = ModelFile.from_path(model_path)
    size = min(64, file.card.tiling.max_size)
    shape = (1, size, size, file.card.preprocessing["channels"])
    pixels = np.random.default_rng(0).random(shape, np.float32)
    expected = np.load(RELEASE / "network_outputs.npz")[task.name]
    openvino = OpenVinoEngine(file, 1, reduced_precision=False)
    pytorch = task.models.load_model(model_path, "torch-cpu").engine
    for engine in (openvino, pytorch):
        np.testing.assert_allclose(engine(pixels)[0].ravel()[:512], expected, atol=2e-3, rtol=1e-3)


def test_released_model_gives_its_released_measurement(task, run_task):
    record = run_task("new-output")
    assert record["status"] == "ok"
    if field := MEASUREMENTS.get(task.name):
        expected = float(read_rows(RELEASE / "output/results.csv")[record["input"]][field])
        # Gap closing adds more road length than it did in the release.
        assert record[field] == pytest.approx(expected, rel=0.12 if task.name == "roads" else 0.03)


def test_released_output_directory_resumes_and_keeps_every_value(task, run_task):
    record = run_task("output")
    assert record["reused"]
    assert all(
        Path(path).read_bytes() == (RELEASE / path).read_bytes()
        for path in record["outputs"].values()
    )
    rows = read_rows(Path("output/results.csv"))
    for input_name, expected in read_rows(RELEASE / "output/results.csv").items():
        if expected["status"] == "ok":
            assert expected.items() <= rows[input_name].items()
        else:
            assert rows[input_name]["status"] == expected["status"]


@pytest.mark.slow
def test_released_model_fine_tunes(task, model_path, cli, tmp_path):
    data = import_module(f"support.samples.{task.directory.name}").write_data(tmp_path / "data")
    run = cli("train", task.name, data, "--model", model_path, "--max-steps", 2, "-o", "tuned.onnx")
    assert run.code == 0, run.err
    released = ModelFile.from_path(model_path)
    tuned = ModelFile.from_path(Path("tuned.onnx")).card
    assert tuned.recipe["started_from"] == released.identity
    assert tuned.parameters == released.card.parameters
