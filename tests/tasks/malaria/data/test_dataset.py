import json

import numpy as np
import pytest
from support import save_image

from foveal.errors import InputError
from foveal.tasks.malaria.data.dataset import find_examples
from foveal.tasks.malaria.data.labels import CellClass

NIH_LABELS = """2,400,300
1-1,Parasitized,No_Comment,Point,1,10.5,20
1-2,Uninfected,No_comment,Polygon,3,0,0,8,0,8,6
"""


def write_field(path, text=NIH_LABELS):
    save_image(path).with_suffix(".txt").write_text(text)


@pytest.mark.parametrize(
    "text",
    [
        NIH_LABELS,
        NIH_LABELS.replace("\n", "\r\n\r\n").lower(),
        "Counts\n" + NIH_LABELS.replace(",", ";"),
    ],
)
def test_find_examples_reads_nih_points_and_polygons(text, tmp_path):
    write_field(tmp_path / "a.png", text)
    (example,) = find_examples(tmp_path)
    point, polygon = example.labels
    assert example.annotations.size == (400, 300)
    assert (point.cell_class, point.x, point.y) == (CellClass.INFECTED, 10.5, 20)
    assert polygon.cell_class is CellClass.UNINFECTED
    assert (polygon.x, polygon.width, len(polygon.outline)) == (4, 8, 3)


def test_find_examples_corrects_nih_header(tmp_path):
    write_field(tmp_path / "a.png", NIH_LABELS.replace("400,300", "5312,29888"))
    assert find_examples(tmp_path)[0].annotations.size == (5312, 2988)


@pytest.mark.parametrize(
    ("directory", "patient"),
    [("234C92P53ThinF", "C92"), ("295C202ThinF", "C202"), ("144C3thin_original", "C3")],
)
def test_find_examples_reads_nih_patient(directory, patient, tmp_path):
    write_field(tmp_path / "smears/Point Set" / directory / "a.png")
    (example,) = find_examples(tmp_path)
    assert (example.dataset_name, example.patient) == ("smears", patient)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", NIH_LABELS.replace("Uninfected", "Babesia"), 'line 3: unknown class "Babesia"'),
        ("a.txt", NIH_LABELS.replace(",8,6", ""), "4 coordinates for 3 points"),
        ("b.txt", NIH_LABELS, "no such (image|picture)"),
        ("a.txt", NIH_LABELS, "labels in a.txt are for 400×300"),
        ("a.json", json.dumps([{"image_name": "a.png"}]), "'objects'"),
        ("a.json", '{"annotations": [', r"a\.json: \w+ labels"),
        ("a.xml", "<annotation><object/></annotation>", r"a\.xml: \w+ labels"),
        ("notes.txt", "A point to note", "contains no labelled smears"),
    ],
)
def test_find_examples_reports_invalid_labels(name, text, message, tmp_path):
    save_image(tmp_path / "a.png")
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        find_examples(tmp_path)[0].read_field()


def test_find_examples_reads_original_layouts(real_data):
    examples = find_examples(real_data / "malaria/original_format")
    assert sum(example.cell_class is not None for example in examples) == 20
    fields = [example for example in examples if example.annotations]
    assert [example.patient for example in fields] == ["C92", "C92", None, None, None]
    assert len(fields[0].labels) == 222
    assert all(len(example.labels) > 50 for example in fields)
    field = fields[0].read_field()  # EXIF rotates the image, but not its labels.
    greens = np.array([field.pixels[int(label.y), int(label.x), 1] for label in fields[0].labels])
    assert np.mean((greens > 50) & (greens < 0.9 * field.background[1])) > 0.9
