from pathlib import Path

import numpy as np
import pytest
from support import save_image
from support.samples.fetal_head import get_scan, write_data

from foveal.errors import InputError
from foveal.tasks.fetal_head.data.dataset import find_examples
from foveal.tasks.fetal_head.data.synthetic import SKULL

MASK = SKULL.render_mask(540, 800).astype(np.uint8)


def test_read_scan_accepts_common_mask_encodings(tmp_path):
    red_mask = np.dstack([MASK * 200, 0 * MASK, 0 * MASK])
    for name, mask in {"a": MASK, "b": MASK * 255, "c": red_mask, "truncated": MASK[:400]}.items():
        save_image(tmp_path / "Images" / f"{name}.jpg", get_scan()[: len(mask)])
        save_image(tmp_path / "Masks" / f"{name.upper()}.png", mask)
    save_image(tmp_path / "Unlabeled" / "e.png", get_scan())
    perimeters = [example.read_scan().head.perimeter for example in find_examples(tmp_path)]
    assert perimeters == pytest.approx([SKULL.perimeter] * 4, abs=0.5)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("masks/a.png", r"a\.png: its size differs"),
        ("masks/orphan.png", r"orphan\.png is named as a mask"),
        ("images/orphan.png", r"orphan\.png has no mask"),
    ],
)
def test_find_examples_reports_mismatched_files(tmp_path, name, message):
    save_image(tmp_path / "images" / "a.png", get_scan())
    save_image(tmp_path / "masks" / "a.png", MASK)
    save_image(tmp_path / name, MASK[:100])
    with pytest.raises(InputError, match=message):
        find_examples(tmp_path)[0].read_scan()


def test_find_examples_accepts_relative_directory(tmp_path, monkeypatch):
    expected = [example.dataset_name for example in find_examples(write_data(tmp_path / "a/b"))]
    monkeypatch.chdir(tmp_path)
    assert [example.dataset_name for example in find_examples(Path("a/b"))] == expected


def test_read_scan_reproduces_hc18_table(real_data):
    directory = real_data / "fetal/hc18/val"
    lines = (directory / "training_set_pixel_size_and_HC.csv").read_text().splitlines()[1:]
    expected = {line.split(".png")[0]: float(line.split(",")[2]) for line in lines}
    examples = find_examples(directory)
    circumferences = {
        example.image.stem: example.read_scan().head.perimeter * example.pixel_size
        for example in examples
    }
    assert circumferences == pytest.approx(expected, abs=0.15)
    assert len({example.subject for example in examples}) == len({name[:3] for name in expected})
