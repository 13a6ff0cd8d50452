"""What every registered task must do, with its shipped weights."""

import csv
import json
import pickle
from dataclasses import asdict, replace
from importlib import import_module
from io import BytesIO
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from support import compute_psnr, load_pixels
from torch import nn

import foveal
from foveal.runtime.model import ModelFile
from foveal.runtime.openvino_engine import OpenVinoEngine
from foveal.runtime.tiling import compute_spans, map_tiles
from foveal.runtime.torch_engine import load_weights
from foveal.tasks import TASKS
from foveal.training.export import export_model
from foveal.training.recipe import read_recipe

PRESETS = [(name, preset) for name, task in TASKS.items() for preset in task.models.list_presets()]
# The column of `foveal evaluate` that scores each task, and what its synthetic data must reach.
MIN_SCORES = {
    "denoise": ("psnr", 25),
    "upscale": ("psnr", 21),
    "fetal-head": ("dice", 95),
    "malaria": ("cell_recall", 90),
    "roads": ("cl_dice", 0.7),
}
parametrize_tasks = pytest.mark.parametrize("task_name", TASKS)
parametrize_presets = pytest.mark.parametrize(("task_name", "preset"), PRESETS)


@pytest.fixture
def task(task_name):
    return TASKS[task_name]


@pytest.fixture
def sample(task):
    return import_module(f"support.samples.{task.directory.name}")


def read_shipped_file(task, preset=None):
    return ModelFile.from_path(task.models.resolve_path(preset=preset))


def read_rows(path):
    with Path(path).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def get_output_range(output):
    """Return 1 for pixel corrections, and the largest magnitude for logits."""
    return max(np.abs(output).max(), 1)


@parametrize_tasks
def test_record_has_the_common_fields_and_its_outputs_exist(task, sample, cli, tmp_path):
    run = cli(task.name, sample.write_input(tmp_path), "-o", "out", "--json")
    (record,) = run.records
    assert run.code == 0
    assert record["status"] == "ok"
    assert record["message"] is None
    assert record["warnings"] == []
    assert record["model"] == read_shipped_file(task).identity
    assert set(task.job.FIELDS) <= set(record)
    assert min(Path(path).stat().st_size for path in record["outputs"].values()) > 0


@parametrize_presets
def test_preset_option_selects_its_model(task, preset, sample, cli, tmp_path):
    run = cli(task.name, sample.write_input(tmp_path), "-o", "out", "--preset", preset, "--json")
    assert run.code == 0
    assert run.records[0]["model"] == read_shipped_file(task, preset).identity


def test_unknown_preset_error_lists_the_presets():
    with pytest.raises(foveal.FovealError, match="preset must be one of default"):
        foveal.denoise(np.zeros((8, 8), np.uint8), preset="best")


@parametrize_tasks
def test_engines_agree(task, sample):
    file = read_shipped_file(task)
    tile = sample.make_tile(file.card)[None]
    reference = task.models.load_model(device="torch-cpu").engine(tile)
    float32_outputs = OpenVinoEngine(file, None, reduced_precision=False)(tile)
    onnxruntime_outputs = onnxruntime.InferenceSession(file.content).run(None, {"pixels": tile})
    default_outputs = task.models.load_model().engine(tile)
    maps = {index: output for index, output in enumerate(reference) if output.ndim != 3}
    for index, expected in maps.items():  # Lists of objects may be in any order.
        tolerance = 2e-4 * get_output_range(expected)
        np.testing.assert_allclose(float32_outputs[index], expected, atol=tolerance)
        np.testing.assert_allclose(onnxruntime_outputs[index], expected, atol=tolerance)
        assert np.std(default_outputs[index] - expected) < 0.1 * np.std(expected)


@parametrize_tasks
def test_tiling_keeps_the_promise_of_its_mode(task, sample):
    model = task.models.load_model(device="torch-cpu")
    tiling = model.card.tiling
    if tiling.mode == "whole":
        assert len(compute_spans(10_000, tiling)) == 1
        assert sample.make_tile(model.card).shape[:2] == (tiling.max_size,) * 2
        return
    if tiling.mode == "overlap":
        assert sample.measure_tiling_difference(model) < 0.01
        return
    pixels = sample.make_tile(model.card)[:-5, :-3]
    channel_count = model.run_tile(pixels[:64, :64])[0].shape[2]
    untiled = np.empty((*pixels.shape[:2], channel_count), np.float32)
    tiled = np.empty_like(untiled)
    small_tiling = replace(tiling, max_size=2 * tiling.halo + 4 * tiling.multiple)
    assert len(compute_spans(pixels.shape[1], small_tiling)) > 1
    map_tiles(lambda tile: model.run_tile(tile)[0], pixels, tiling, untiled)
    map_tiles(lambda tile: model.run_tile(tile)[0], pixels, small_tiling, tiled)
    assert np.abs(tiled - untiled).max() < 2e-6


@pytest.mark.slow
@parametrize_tasks
def test_export_round_trip_keeps_every_weight_as_float16(task, sample, tmp_path):
    file = read_shipped_file(task)
    network = load_weights(task.training_module.build_network(file.card.configuration), file)
    export_model(network, file.card, tmp_path / "exported.onnx")
    tile = sample.make_tile(file.card)
    np.testing.assert_array_equal(
        task.models.load_model(tmp_path / "exported.onnx").run_tile(tile)[0],
        task.models.load_model().run_tile(tile)[0],
    )
    initializers = onnx.load(tmp_path / "exported.onnx").graph.initializer
    float16 = [tensor for tensor in initializers if tensor.data_type == onnx.TensorProto.FLOAT16]
    assert sum(np.prod(tensor.dims) for tensor in float16) >= file.card.parameters
    assert len(file.content) < 2.03 * file.card.parameters + 250_000  # the graph and the card


@parametrize_presets
def test_shipped_model_matches_its_committed_recipe_and_names_its_data(task, preset):
    file = read_shipped_file(task, preset)
    card = file.card
    recipe = read_recipe(card.recipe["name"], task.recipe_directory)
    build_network = task.training_module.build_network
    configuration = asdict(build_network(card.configuration).config)
    assert json.dumps(asdict(build_network(recipe.network).config)) == json.dumps(configuration)
    ignored_keys = {"seed", "continues", "fine_tune_factor"}  # a chain sets these itself
    for key in (asdict(recipe).keys() & card.recipe.keys()) - ignored_keys:
        assert card.recipe[key] == asdict(recipe)[key], key
    assert card.scores
    assert all(source["terms"] for source in card.data)
    assert b"site-packages" not in file.content
    assert b"network.py" not in file.content


def test_shipped_weights_fit_their_budget():
    paths = [path for task in TASKS.values() for path in task.models.list_presets().values()]
    assert sum(path.stat().st_size for path in paths) <= 45_000_000


@pytest.mark.slow
@parametrize_tasks
@pytest.mark.parametrize("config", ["default", "paper"])
def test_short_training_lowers_the_loss_and_its_export_runs(task, sample, config, cli, tmp_path):
    data = sample.write_data(tmp_path / "data")
    Path("short.toml").write_text(f'base = "{config}"\n{sample.SHORT_RECIPE}')
    run = cli("train", task.name, data, "-o", "mine.onnx", "--config", "short.toml")
    assert run.code == 0, run.err
    losses = [float(row["loss"]) for row in read_rows("mine.run/log.csv")]
    assert losses[-1] < losses[0]
    assert np.nextafter(0, 1) > 0, "training left the processor flushing denormals"
    assert all(load_pixels(f"mine.run/{name}.png").std() > 0 for name in ("curves", "samples"))

    source = sample.write_input(tmp_path)
    run = cli(task.name, source, "-o", "out", "--model", "mine.onnx", "--json")
    assert run.code == 0
    assert run.records[0]["model"]["name"] == "mine"
    model = task.models.load_model("mine.onnx")
    tile = sample.make_tile(model.card)
    expected = task.models.load_model("mine.onnx", "torch-cpu").run_tile(tile)[0]
    engine = OpenVinoEngine(ModelFile.from_path(Path("mine.onnx")), None, reduced_precision=False)
    assert compute_psnr(engine(tile[None])[0][0], expected, white=get_output_range(expected)) > 70
    assert compute_psnr(model.run_tile(tile)[0], expected, white=get_output_range(expected)) > 30


@parametrize_tasks
def test_evaluation_scores_the_model_and_writes_its_table_and_plots(task, sample, cli, tmp_path):
    run = cli("evaluate", task.name, sample.write_data(tmp_path / "data"), "-o", "scores", "--json")
    assert run.code == 0
    column, min_score = MIN_SCORES[task.name]
    method = read_shipped_file(task).card.method
    scores = [row[column] for row in run.records if row.get("method", method) == method]
    assert min(score for score in scores if score is not None) > min_score
    cells = [row[column] for row in read_rows("scores/scores.csv")]
    assert cells == ["" if row[column] is None else str(row[column]) for row in run.records]
    assert min(load_pixels(path).std() for path in Path("scores").glob("*.png")) > 0


def test_demo_draws_every_task(cli):
    assert cli("demo", "-o", "demo").code == 0
    assert all(load_pixels(f"demo/{name}.png").std() > 0 for name in TASKS)
    report = Path("demo/report.html").read_text()
    assert report.count("<figure>") == len(TASKS)
    assert report.count("Done: 1") == len(TASKS)
    assert report.count("Check: ") + report.count("Failed: ") == 0


@pytest.mark.parametrize(
    ("name", "function"),
    [("fetal_head", "measure_head"), ("malaria", "count_cells"), ("roads", "extract_roads")],
)
def test_pickled_result_displays_its_overlay(name, function, tmp_path):
    source = import_module(f"support.samples.{name}").write_input(tmp_path)
    result = getattr(foveal, function)(source)
    displayed = load_pixels(BytesIO(pickle.loads(pickle.dumps(result))._repr_png_()))
    assert displayed.std(2).any()
    np.testing.assert_array_equal(displayed, result.overlay())


def test_export_keeps_statistics_too_large_for_float16(tmp_path):
    card = replace(read_shipped_file(TASKS["denoise"]).card, int8={}, bfloat16=False)
    network = nn.BatchNorm2d(3)
    network.running_var.fill_(1e6)
    export_model(network, card, tmp_path / "wide.onnx")
    engine = OpenVinoEngine(ModelFile.from_path(tmp_path / "wide.onnx"), 1)
    (output,) = engine(np.full((1, 32, 32, 3), 1000, np.float32))
    np.testing.assert_allclose(output, 1, rtol=1e-3)
