import csv
import json
from dataclasses import FrozenInstanceError, replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from skimage import data
from support import get_photo, load_pixels, save_image
from support.samples.malaria import get_smear, segment_cell

import foveal
from foveal.imaging.color import to_uint8
from foveal.io.images.read_write import load_image
from foveal.tasks import TASKS
from foveal.tasks.fetal_head.data.synthetic import render_phantom
from foveal.tasks.malaria.data import synthetic
from foveal.tasks.malaria.data.dataset import find_examples
from foveal.tasks.malaria.data.scene import CENTER, INFECTED, Scene
from foveal.tasks.malaria.evaluation.metrics import get_box_centers, match_centers
from foveal.tasks.malaria.inference.predict import count_field
from foveal.tasks.malaria.inference.preprocess import Field
from foveal.tasks.malaria.training.compositing import render_thick_smear


def count_label_errors(result, cells, scale_factor=1.0):
    """Assert that every cell is detected exactly once, and return the number of wrong labels."""
    assert result.status == "ok", result.message
    matches = match_centers(
        get_box_centers(result.cells), scale_factor * cells[:, CENTER], 12 * scale_factor
    )
    assert len(matches[0]) == len(cells) == len(result.cells)
    return sum(
        (result.cells[predicted].label == "infected") != cells[reference, INFECTED]
        for predicted, reference in zip(*matches, strict=True)
    )


@pytest.mark.parametrize("scale_factor", [0.45, 0.7, 1, 2.3, 5])
def test_count_cells_estimates_magnification(scale_factor):
    image, cells = get_smear(6, 8)
    interpolation = cv2.INTER_AREA if scale_factor < 1 else cv2.INTER_LINEAR
    result = foveal.count_cells(cv2.resize(image, None, None, *[scale_factor] * 2, interpolation))
    assert count_label_errors(result, cells, scale_factor) <= 1
    assert result.cell_diameter_px == pytest.approx(48 * scale_factor, rel=0.08)
    assert bool(result.warnings) == (scale_factor < 0.5)


@pytest.mark.parametrize("tint", [(1, 0.8, 0.75), (0.6, 0.75, 1), (0.45, 0.5, 0.45)])
def test_count_cells_ignores_tint(tint):
    image, cells = get_smear(6, 8)
    assert count_label_errors(foveal.count_cells((image * tint).astype(np.uint8)), cells) <= 1


def test_count_cells_counts_each_cell_once_over_many_windows():
    image, cells = get_smear(40, 51, 0.02)
    result = foveal.count_cells(image)
    assert count_label_errors(result, cells) < 10
    assert result.red_cells > 2000


def test_count_cells_accepts_high_bit_depth_and_alpha():
    image, cells = get_smear(5, 6)
    opaque = np.dstack([image, np.full_like(image[..., 0], 255)])
    for variant in (image * np.uint16(16), image / np.float32(255), opaque):
        assert count_label_errors(foveal.count_cells(variant), cells) <= 1


@pytest.mark.parametrize("is_round", [False, True])
def test_count_cells_lists_truncated_cells_without_counting_them(is_round):
    image, cells = get_smear(12, 12)
    if is_round:
        image = image * cv2.circle(np.zeros_like(image), (390, 390), 330, (1, 1, 1), -1)
        border_distances = 330 - np.hypot(*(cells[:, CENTER] - 390).T)
    else:
        image = image[:, 75:-95]
        border_distances = np.minimum(cells[:, 0] - 75, image.shape[1] + 75 - cells[:, 0])
    result = foveal.count_cells(image)
    # A third of a disc is hidden when its center is 0.13 diameters inside.
    assert (border_distances > 11).sum() <= result.red_cells <= (border_distances > 2).sum()
    assert result.cut_cells == sum(cell.cut for cell in result.cells) > 0
    assert not result.mask[image.max(2) == 0].sum() > 0.01 * (image.max(2) == 0).sum()


def test_count_cells_classifies_segmented_cell():
    image, cells = get_smear(3, 4, 0.3)
    for cell in cells[:6]:
        crop = segment_cell(image, cell)
        result = foveal.count_cells(crop)
        assert (result.red_cells, result.infected) == (1, cell[INFECTED])
        assert np.mean((result.mask > 0) == crop.any(2)) > 0.985


@pytest.mark.parametrize("padding", [(0, 0, 0, 0), (90, 500, 700, 150)])
def test_count_cells_finds_one_cell_on_glass(padding):
    image = get_smear(1, 1)[0]
    background = image[:3].mean((0, 1)).tolist()
    image = cv2.copyMakeBorder(image, *padding, cv2.BORDER_CONSTANT, value=background)
    assert foveal.count_cells(image).red_cells == 1


def test_count_cells_ignores_white_cells_platelets_and_scale_bars():
    image, cells = get_smear(4, 8, 0)
    rng = np.random.default_rng(1)
    scene = Scene.create_blank(130, image.shape[1])
    renderers = [synthetic.render_white_cell, synthetic.render_platelet]
    for index, render in enumerate([*renderers, renderers[0], synthetic.render_debris]):
        scene.add_absorber(render(rng), np.array([55 + 100 * index, 65]), np.eye(2))
    strip = to_uint8(np.median(image[:4], (0, 1)) * np.exp(-scene.density) / 255)
    cv2.rectangle(strip, (400, 45), (500, 50), (0, 0, 0), -1)
    cv2.putText(strip, "20 um", (400, 80), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (0, 0, 0), 2)
    assert count_label_errors(foveal.count_cells(np.vstack([image, strip])), cells) == 0


def render_thick_film():
    scene = render_thick_smear(600, 1, synthetic.render_white_cell, np.random.default_rng(0))
    return to_uint8(0.9 * np.exp(-scene.density))


@pytest.mark.parametrize(
    "render_image",
    [
        render_thick_film,
        data.astronaut,
        data.coffee,
        data.immunohistochemistry,
        data.coins,
        render_phantom,
        lambda: np.full((300, 400, 3), (230, 200, 210), np.uint8),
        lambda: np.zeros((200, 200, 3), np.uint8),
        lambda: np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8),
        lambda: get_photo(1, 1),
        lambda: np.tile(get_photo(12, 250), (1, 20, 1)),
    ],
)
def test_count_cells_rejects_other_images(render_image):
    result = foveal.count_cells(render_image())
    assert result.status == "no_result"
    assert (result.red_cells, result.parasitaemia_percent, result.cells) == (None, None, ())
    assert result.message.startswith(("no thin smear", "the image is"))


def test_count_cells_uses_and_checks_requested_diameter():
    image, cells = get_smear(5, 6)
    result = foveal.count_cells(image, cell_diameter=50)
    assert (result.cell_diameter_px, result.red_cells, result.warnings) == (50, len(cells), ())
    assert "not 70" in foveal.count_cells(image, cell_diameter=70).warnings[0]
    assert "not 400 pixels" in foveal.count_cells(image, cell_diameter=400).message


@pytest.mark.parametrize("cell_diameter", [0, 3, float("nan")])
def test_count_cells_rejects_invalid_diameter(cell_diameter):
    with pytest.raises(foveal.FovealError, match="at least 10"):
        foveal.count_cells(get_smear(5, 6)[0], cell_diameter=cell_diameter)


def test_count_cells_rejects_oversized_field():
    with pytest.raises(foveal.InputError, match="over 100,000 cells"):
        foveal.count_cells(np.tile(get_smear(5, 6)[0], (10, 9, 1)), cell_diameter=10)


def test_count_cells_returns_frozen_result():
    with pytest.raises(FrozenInstanceError):
        foveal.count_cells(get_smear(1, 1)[0]).infected = 0


def test_command_outputs_match_record_and_can_train(cli):
    image, _ = get_smear(5, 6, 0.2)
    run = cli("malaria", save_image("in/a.png", image), "-o", "in", "--json")
    (record,) = run.records
    cells = record["cells"]
    outputs = record["outputs"]
    assert record["parasitaemia_percent"] == 100 * record["infected"] / record["red_cells"] > 0
    assert "not a diagnosis" in run.err
    assert "negative" not in run.err + run.out
    mask = load_pixels(outputs["mask"])
    assert mask.shape == image.shape[:2]
    for cell in cells:
        x, y, width, height = cell["box"]
        assert mask[y + height // 2, x + width // 2] == 1 + (cell["label"] == "infected")
    with Path(outputs["table"]).open(encoding="utf-8-sig") as table:
        assert [row["label"] for row in csv.DictReader(table)] == [cell["label"] for cell in cells]
    annotations = json.loads(Path(outputs["coco"]).read_text())["annotations"]
    assert [annotation["bbox"] for annotation in annotations] == [cell["box"] for cell in cells]
    assert load_pixels(outputs["gallery"]).shape[0] > 128
    assert [len(example.labels) for example in find_examples(Path("in"))] == [len(cells)]


def test_count_cells_agrees_at_half_resolution(real_data):
    (path,) = (real_data / "malaria").rglob("IMG_20150821_151224.jpg")
    image = load_image(path).to_array()
    full = foveal.count_cells(image)
    half = foveal.count_cells(cv2.pyrDown(image))
    assert full.red_cells == pytest.approx(half.red_cells, rel=0.02)
    assert full.cell_diameter_px == pytest.approx(2 * half.cell_diameter_px, rel=0.03)


def test_model_of_single_cells_declines_a_field_but_classifies_a_cell():
    model = TASKS["malaria"].models.load_model()
    recipe = model.card.recipe | {"data": {"shares": {"single": 1}}}
    scores = model.card.scores | {"field_uninfected_cells": 0}
    model = replace(model, card=replace(model.card, recipe=recipe, scores=scores))
    image, cells = get_smear(3, 4)
    assert "only on single cells" in count_field(Field(image), model).message
    assert count_field(Field(segment_cell(image, cells[5])), model).red_cells == 1
