from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from support import save_image
from support.samples.malaria import get_smear, write_data
from torchvision.ops import box_convert, generalized_box_iou_loss

from foveal.tasks import TASKS
from foveal.tasks.malaria.config import Config
from foveal.tasks.malaria.data.labels import CellClass, Label
from foveal.tasks.malaria.data.scene import CELL_DIAMETER, CENTER, HAS_SIZE, IS_LABELLED, SIZE
from foveal.tasks.malaria.inference.detection import QUERY_INFECTION, QUERY_PRESENCE, QUERY_SEED
from foveal.tasks.malaria.inference.preprocess import Field
from foveal.tasks.malaria.training import losses, module
from foveal.tasks.malaria.training.pseudo_labels import label_field
from foveal.tasks.malaria.training.sampler import Sampler, Settings
from foveal.training.recipe import read_recipe

TASK = TASKS["malaria"]
SMALL_NETWORK = {"widths": [64] * 3, "depths": [1] * 3, "detr_level": 1, "detr_width": 16}


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("data"))


@pytest.mark.parametrize(
    ("recipe_name", "overrides"),
    [
        *(("default", {"attention": name}) for name in ("cbam", "se", "eca", "bam", "none")),
        ("default", {"classifier": True}),
        ("default", {"segment": False}),
        ("paper", {"stem": True}),
        ("paper", {"segment": False, "stem": True}),
    ],
)
def test_compute_loss_gives_every_weight_a_gradient(recipe_name, overrides, data_directory):
    torch.manual_seed(0)
    recipe = read_recipe(recipe_name, TASK.recipe_directory)
    configuration = recipe.network | SMALL_NETWORK | {"classifier": False} | overrides
    network = module.build_network(configuration)
    sampler = module.create_sampler([data_directory], recipe, network)
    batch = {
        name: torch.tensor(np.moveaxis(array, 3, 1) if array.ndim == 4 else array)
        for name, array in sampler.sample_batch(np.random.default_rng(0), 3, 0).items()
    }
    module.compute_loss(network, batch, 0).backward()
    gradients = {name: weight.grad for name, weight in network.named_parameters()}
    assert all(gradient.isfinite().all() for gradient in gradients.values())
    # Softmax is invariant to the bias of an attention key.
    unused = [name for name in gradients if not gradients[name].any() and "key.bias" not in name]
    assert unused == []


@pytest.mark.parametrize("example_type", ["field", "composed", "single", "resized", "no_smear"])
def test_sample_batch_returns_valid_examples(example_type, data_directory):
    config = Config(cell_diameter=40, classifier=True)
    sampler = Sampler([data_directory], Settings(160, 1, {example_type: 1}), config)
    batch = sampler.sample_batch(np.random.default_rng(0), 40, 0)
    assert np.isfinite(batch["pixels"]).all()
    assert np.isfinite(batch["crops"]).all()
    assert batch["crop_labels"].shape == (40, 2)
    assert 0 <= batch["maps"].min() <= batch["maps"].max() <= 1
    cells = batch["cells"][np.isfinite(batch["cells"][..., 0])]
    assert bool(len(cells)) == (example_type != "no_smear")
    assert ((cells[:, CENTER] >= 0) & (cells[:, CENTER] < 160)).all()


def test_label_field_tightens_boxes_and_marks_unlabelled_cells():
    image, cells = get_smear(4, 6, 0)
    labels = [Label(CellClass.UNINFECTED, x + 4, y - 3, 62, 62) for x, y in cells[1:, CENTER]]
    field = label_field(Field(image), labels)
    scale_factor = field.pixels.shape[1] / image.shape[1]
    has_size = field.cells[:, HAS_SIZE] > 0
    assert has_size.mean() > 0.6
    assert np.abs(field.cells[has_size, :4] / scale_factor - cells[1:][has_size, :4]).mean() < 1
    assert np.median(field.cells[:, SIZE]) == pytest.approx(CELL_DIAMETER, rel=0.08)
    columns, rows = (cells[:, CENTER] * scale_factor).astype(int).T
    assert (field.maps[rows, columns, IS_LABELLED] > 0).tolist() == [False] + [True] * len(labels)


def test_compute_set_loss_penalizes_duplicate_only_in_labelled_area():
    config = Config(cell_diameter=40, detr_level=3)
    cells = torch.tensor([[[20.0, 20, 40, 40, 1, 1]]])
    queries = torch.zeros(1, 2, 8)
    queries[0, :, QUERY_SEED] = torch.tensor([[2.0, 2], [3, 2]])
    queries[..., [QUERY_PRESENCE, QUERY_INFECTION]] = 9
    assert losses.compute_set_loss(queries, cells, torch.zeros(1, 3, 32, 32), config) < 0.01
    assert losses.compute_set_loss(queries, cells, torch.ones(1, 3, 32, 32), config) > 8


def test_match_queries_equals_hungarian_assignment_for_separate_cells():
    rng = np.random.default_rng(0)
    cells = get_smear(3, 4)[1]
    centers = np.repeat(cells[:, CENTER], 3, 0) + rng.normal(0, 6, (3 * len(cells), 2))
    distances = np.linalg.norm(centers[:, None] - cells[:, CENTER], axis=2)
    sizes = torch.full((1, len(centers), 2), 48.0)
    assignment = losses._match_queries(
        torch.tensor(centers)[None], sizes, sizes[..., 0], torch.tensor(cells)[None], 0.5
    )
    np.testing.assert_array_equal(assignment[0].numpy().nonzero(), linear_sum_assignment(distances))


def test_compute_box_losses_matches_torchvision():
    predicted, targets = 10 + 50 * torch.rand(2, 100, 6, generator=torch.Generator().manual_seed(0))
    targets[:, HAS_SIZE] = 1
    corners = [box_convert(boxes[:, :4], "cxcywh", "xyxy") for boxes in (predicted, targets)]
    l1_losses = (predicted - targets)[:, :4].abs().sum(1) / targets[:, SIZE].mean(1)
    torch.testing.assert_close(
        losses._compute_box_losses(predicted[:, CENTER], predicted[:, SIZE], targets),
        l1_losses + 0.5 * generalized_box_iou_loss(*corners),
    )


def test_sampler_drops_patient_excluded_anywhere(tmp_path):
    write_data(tmp_path)
    example_count = Sampler([tmp_path], Settings(), Config()).sources[0]["examples"]
    save_image(tmp_path / "val/Uninfected/C1P1ThinF_cell_99.png")
    assert Sampler([tmp_path], Settings(), Config()).sources[0]["examples"] == example_count - 5


def test_calibrate_model_retains_calibration_with_too_few_cells(data_directory):
    sampler = Sampler([data_directory], Settings(shares={"field": 1}), Config())
    model = TASK.models.load_model()
    calibration = module.calibrate_model(model, sampler)
    assert calibration.items() <= model.card.scores.items()
    assert {"field_threshold", "field_false_alarms", "single_threshold"} <= calibration.keys()


def test_compute_validation_scores_applies_card_threshold(data_directory):
    sampler = Sampler([data_directory], Settings(shares={"field": 1}), Config())
    model = TASK.models.load_model()
    card = replace(model.card, scores=model.card.scores | {"field_threshold": 99})
    calibrated = module.compute_validation_scores(model, sampler)
    miscalibrated = module.compute_validation_scores(replace(model, card=card), sampler)
    assert miscalibrated["field_f1"] == 0
    assert miscalibrated["score"] < calibrated["score"]
