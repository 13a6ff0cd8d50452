"""Each analysis task gives the same result for a PIL image as for its file, and reads AVIF."""

from importlib import import_module

import pytest
from PIL import Image

import foveal
from foveal.io.images.read_write import load_image
from foveal.io.medical.reader import read_scan

MEASUREMENTS = {
    "fetal_head": lambda image: foveal.measure_head(image, pixel_size=0.2).hc_mm,
    "malaria": lambda image: len(foveal.count_cells(image).cells),
    "roads": lambda image: foveal.extract_roads(image, 0.5).length_m,
}


@pytest.mark.parametrize("task", MEASUREMENTS)
def test_task_accepts_rotated_palette_image_and_avif(task, tmp_path):
    measure_image = MEASUREMENTS[task]
    source = import_module(f"support.samples.{task}").write_input(tmp_path)
    pixels = read_scan(source).frames[0] if task == "fetal_head" else load_image(source).to_array()
    stored = Image.fromarray(pixels).convert("RGB").rotate(90, expand=True)
    exif = Image.Exif()
    exif[0x0112] = 6
    stored.quantize().save(tmp_path / "palette.png", exif=exif)
    stored.save(tmp_path / "image.avif", exif=exif, quality=95, speed=10)

    expected = measure_image(tmp_path / "palette.png")
    assert expected > 0
    with Image.open(tmp_path / "palette.png") as image:
        assert measure_image(image) == expected
    assert measure_image(tmp_path / "image.avif") == pytest.approx(expected, rel=0.05)
