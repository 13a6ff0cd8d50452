import pytest
from support.samples.malaria import write_data

from foveal.evaluation.runner import EvaluationRun
from foveal.tasks import TASKS
from foveal.tasks.malaria.data.labels import CellClass, Label
from foveal.tasks.malaria.evaluation.metrics import compute_average_precisions
from foveal.tasks.malaria.inference.result import Cell

TASK = TASKS["malaria"]


def evaluate_directory(directory):
    return TASK.evaluator(EvaluationRun(directory, [TASK.models.load_model()]))


def test_evaluate_dataset_scores_slides(tmp_path):
    evaluation = evaluate_directory(write_data(tmp_path) / "fields")
    (row,) = evaluation.rows
    assert (row["slides"], row["negative_slides"]) == (3, 0)
    assert row["interval_coverage"] == 100
    assert row["slide_sensitivity"] > 0
    assert row["false_alarms"] == 0
    # The slides have equal cell counts, so their mean error is the fraction of cells missed.
    assert row["slide_error"] == pytest.approx(100 - row["accuracy"], abs=0.02)
    assert "bland-altman" in evaluation.figures


@pytest.mark.parametrize(
    ("name", "minimums", "maximums"),
    [
        ("nih_fields", {"cell_recall": 97, "f1": 75}, {"count_error": 5}),
        ("nih_cells", {"iou": 97, "map50": 97, "accuracy": 95}, {}),
        ("chula_rbc", {"cell_recall": 97}, {"false_alarms": 0.5}),
        ("iml_malaria", {"cell_recall": 97, "f1": 80}, {}),
    ],
)
def test_shipped_model_reaches_accuracy(real_data, name, minimums, maximums):
    (row,) = evaluate_directory(real_data / "malaria" / name).rows
    assert all(row[key] >= value for key, value in minimums.items()), row
    assert all(row[key] <= value for key, value in maximums.items()), row


def test_compute_average_precisions_matches_coco():
    labels = [Label.from_box(CellClass.INFECTED, 50 * index, 0, 40, 40) for index in range(2)]
    cells = [
        Cell((x, 0, 40, 40), "infected", score, False, score, None)
        for x, score in ((2, 0.9), (200, 0.8), (51, 0.7))
    ]
    assert compute_average_precisions([(labels, cells)]) == pytest.approx([(51 + 50 * 2 / 3) / 101])
