"""Labels as annotation tools export them, and the errors for invalid datasets."""

from pathlib import Path

import numpy as np
import pytest
from support import get_photo, save_image
from support.label_exports import (
    EXPORTS,
    HEIGHT,
    WIDTH,
    render_mask,
    write_file,
    write_labelme_json,
)
from support.samples.roads import write_data as write_roads

from foveal.datasets.pairing import get_pairing_key, is_label
from foveal.datasets.validation import collect_dataset_errors
from foveal.errors import DatasetValidationError
from foveal.tasks.fetal_head.data import dataset as fetal_head
from foveal.tasks.fetal_head.inference.views import View
from foveal.tasks.malaria.data import dataset as malaria
from foveal.tasks.malaria.data.labels import CellClass
from foveal.tasks.roads.data import dataset as roads
from foveal.tasks.roads.options import SceneOptions


@pytest.mark.parametrize("export", EXPORTS)
def test_every_task_reads_every_export(export, tmp_path):
    def write_dataset(name):
        save_image(tmp_path / name / export(tmp_path / name, name), get_photo(HEIGHT, WIDTH))
        return tmp_path / name

    (scan,) = fetal_head.find_examples(write_dataset("Fetal Head"))
    head = scan.read_scan().head
    assert (head.x, head.y) == pytest.approx((59.5, 49.5), abs=0.2)
    assert (head.major, head.minor) == pytest.approx((80, 60), abs=0.6)
    (field,) = malaria.find_examples(write_dataset("Ring"))
    (cell,) = field.labels
    assert (cell.cell_class, cell.x, cell.y) == (
        CellClass.INFECTED,
        pytest.approx(60),
        pytest.approx(50),
    )
    (scene,) = roads.find_examples(write_dataset("dirt_road"), SceneOptions())
    assert np.mean(scene.read_mask(scene.open_scene()) != render_mask()) < 0.01


def test_yolo_boxes_label_cells(tmp_path):
    write_file(tmp_path / "obj.names", "RBC\ninfected\n")
    write_file(tmp_path / "obj_train_data/a.txt", "0 0.5 0.25 0.25 0.5")
    save_image(tmp_path / "obj_train_data/a.jpg", get_photo(HEIGHT, WIDTH))
    ((cell,),) = (example.labels for example in malaria.find_examples(tmp_path))
    assert (cell.cell_class, cell.x, cell.y, cell.width, cell.height) == (
        CellClass.UNINFECTED,
        64,
        24,
        32,
        48,
    )


def test_two_colors_are_a_head_and_a_symphysis(tmp_path):
    mask = render_mask()[..., None] * np.array((0, 200, 255), np.uint8)
    mask[4:12, 30:60] = (255, 130, 200)
    save_image(tmp_path / "images/a.png", get_photo(HEIGHT, WIDTH))
    save_image(tmp_path / "masks/a.png", mask)
    scan = fetal_head.find_examples(tmp_path)[0].read_scan()
    assert scan.view is View.INTRAPARTUM and (scan.mask[50, 60], scan.mask[8, 40]) == (1, 2)
    save_image(
        tmp_path / "masks/a.png",
        np.maximum(render_mask(), 2 * np.pad(np.ones((16, 16), "u1"), ((40,), (56,)))),
    )
    assert fetal_head.find_examples(tmp_path)[0].read_scan().view is View.HEAD


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("7 0.5 0.5 0.1 0.1", "line 1: class 7 has no name"),
        ("\n0 64 48 20 20", "line 2: expected a class, then a box"),
        ("0 half 0.5 0.1 0.1", '"half" is not a number'),
        ("1 0.5 0.5 0.1 0.1", 'unknown class "cat"'),
    ],
)
def test_invalid_yolo_error_names_the_line(text, cause, tmp_path):
    write_file(tmp_path / "classes.txt", "rbc\ncat")
    write_file(save_image(tmp_path / "a.png").with_suffix(".txt"), text)
    with pytest.raises(DatasetValidationError) as raised, collect_dataset_errors():
        malaria.find_examples(tmp_path)
    (message,) = raised.value.errors
    assert "a.txt" in message and cause in message


def test_all_dataset_errors_are_reported_at_once(cli):
    data = write_roads(Path("data"))
    (data / "masks/0.png").unlink()
    save_image(data / "masks/1.png", np.zeros((9, 8), np.uint8))
    save_image(data / "more" / write_labelme_json(data / "more", "river"), get_photo(HEIGHT, WIDTH))
    run = cli("train", "roads", data, "-o", "mine.onnx")
    assert run.code == 1
    assert not Path("mine.run").exists()
    for message in ("0.png has no mask", "1.png: the mask is 8×9", 'class "river"', "3 error"):
        assert message in run.err


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("1_HC.png", "1_HC_Annotation.png"),
        ("7_sat.jpg", "7_mask.png"),
        ("7_sat.jpg", "7_sat_mask.png"),
        ("output/7_sat.jpg", "output/7_mask.png"),
        ("images/7_sat.jpg", "masks/7_sat.png"),
        ("train/image_mha/7.mha", "train/label_mha/7.mha"),
        ("Train_Images/A.b.PNG", "train_GT/a.b.png"),
        ("JPEGImages/7.jpg", "SegmentationClass/7.png"),
        ("7.png", "SegmentationClass/7.png"),
        ("images/image_07.png", "masks/mask_07.png"),
        ("img7.png", "Label7.png"),
        ("IMG_07.jpg", "IMG_07_mask.png"),
        ("case 7/image.png", "case 7/mask.png"),
    ],
)
def test_images_pair_with_their_masks(image, mask):
    assert (is_label(Path(image)), is_label(Path(mask))) == (False, True)
    assert get_pairing_key(Path(image)) == get_pairing_key(Path(mask))
    assert get_pairing_key(Path(image)) != get_pairing_key("other" / Path(mask))
