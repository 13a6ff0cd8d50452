import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.mask import encode
from support import save_image
from support.samples.roads import get_village, write_data

from foveal.errors import InputError
from foveal.tasks.roads.data.dataset import find_examples
from foveal.tasks.roads.options import SceneOptions


def read_only_mask(directory):
    (example,) = find_examples(directory, SceneOptions())
    return example.read_mask(example.open_scene())


@pytest.mark.parametrize(
    ("image_name", "mask_name"),
    [
        ("7_sat.jpg", "7_mask.png"),
        ("images/a.jpg", "masks/a.png"),
        ("Images/A.PNG", "Masks/a_mask.png"),
        ("input/img-1.jpg", "output/img-1.png"),
        ("images/train/a.png", "groundtruth/train/a.tif"),
        ("train_images/a.png", "train_masks/a.png"),
    ],
)
def test_find_examples_pairs_images_with_masks(image_name, mask_name, tmp_path):
    save_image(tmp_path / image_name)
    save_image(tmp_path / mask_name)
    (example,) = find_examples(tmp_path, SceneOptions())
    assert example.image_path == tmp_path / image_name
    assert example.label_paths == (tmp_path / mask_name,)


@pytest.mark.parametrize("encoding", ["0/1", "0/255", "red", "palette"])
def test_read_mask_accepts_common_encodings(encoding, tmp_path):
    image, expected, _ = get_village(256)
    save_image(tmp_path / "images/a.png", image)
    road_value = {"0/255": 255, "red": (128, 0, 0)}.get(encoding, 1)
    mask = Image.fromarray((expected[..., None] * np.array(road_value)).astype(np.uint8).squeeze())
    if encoding == "palette":
        mask.putpalette([0, 0, 0, 0, 90, 200])
    (tmp_path / "masks").mkdir()
    mask.save(tmp_path / "masks/a.png")
    np.testing.assert_array_equal(read_only_mask(tmp_path), expected)


def test_read_mask_includes_coco_crowd_regions(tmp_path):
    image, expected, _ = get_village(256)
    save_image(tmp_path / "a.png", image)
    counts = encode(np.asfortranarray(expected, np.uint8))["counts"].decode()
    segmentation = {"size": [256, 256], "counts": counts}
    coco = {
        "images": [{"id": 1, "file_name": "a.png", "width": 256, "height": 256}],
        "categories": [{"id": 1, "name": "road"}],
        "annotations": [
            {"id": 1, "image_id": 1, "category_id": 1, "iscrowd": 1, "segmentation": segmentation}
        ],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    np.testing.assert_array_equal(read_only_mask(tmp_path), expected)


@pytest.mark.parametrize(
    ("directory_name", "content", "option", "expected"),
    [
        ("survey", None, None, None),
        ("survey", "resolution = 0.2", None, 0.2),
        ("survey", "resolution = 0.2", 0.7, 0.7),
        ("epfl", None, None, 0.3),
        ("epfl", "resolution = 0.2", None, 0.2),
    ],
)
def test_find_examples_resolves_the_resolution(directory_name, content, option, expected, tmp_path):
    directory = write_data(tmp_path / directory_name / "train")
    if content:
        (directory.parent / "dataset.toml").write_text(content)
    example = find_examples(directory, SceneOptions(option))[0]
    assert (example.dataset_name, example.options.resolution) == (directory_name, expected)


def test_find_examples_groups_crops_by_pattern(tmp_path):
    for stem in ("a-1", "a-2", "b-1"):
        save_image(tmp_path / f"images/{stem}.png")
        save_image(tmp_path / f"masks/{stem}.png")
    (tmp_path / "dataset.toml").write_text('group_pattern = "[^-]+"')
    assert [example.subject for example in find_examples(tmp_path, SceneOptions())] == list("aab")


@pytest.mark.parametrize(
    ("content", "message"),
    [("resolution = -1", "resolution=-1"), ("gsd = 1", "gsd=1"), ("resolution", "not valid TOML")],
)
def test_find_examples_rejects_an_invalid_dataset_file(content, message, tmp_path):
    (write_data(tmp_path) / "dataset.toml").write_text(content)
    with pytest.raises(InputError, match=message):
        find_examples(tmp_path, SceneOptions())
