"""The parsers of labels and tables either read a file or raise an error that names the cause."""

import warnings

import pytest
from support import get_photo, save_image
from support.corruption import ROUNDS, UNHANDLED_ERROR, corrupt_text, create_rng
from support.label_exports import EXPORTS, HEIGHT, WIDTH, write_file
from support.samples.roads import write_raster

from foveal.errors import FovealError, format_error
from foveal.tasks.fetal_head.data import dataset as fetal_head
from foveal.tasks.fetal_head.scan_options import ScanOptions
from foveal.tasks.malaria.data import dataset as malaria
from foveal.tasks.malaria.options import read_slide_table
from foveal.tasks.roads.data import dataset as roads
from foveal.tasks.roads.options import SceneOptions


def read_heads(directory):
    return [example.read_scan() for example in fetal_head.find_examples(directory)]


def read_cells(directory):
    return [example.read_field() for example in malaria.find_examples(directory)]


def read_roads(directory):
    return [
        example.read_mask(example.open_scene())
        for example in roads.find_examples(directory, SceneOptions())
    ]


def assert_handles_corruption(directory, read_dataset, attempt_count):
    files = [p for p in sorted(directory.rglob("*.*")) if p.suffix not in (".png", ".tif")]
    rng = create_rng(directory.name)
    unexpected_errors = set()
    assert read_dataset(directory)
    for index in range(attempt_count * ROUNDS):
        original = (file := files[index % len(files)]).read_bytes()
        file.write_bytes(corrupt_text(original, rng))
        try:
            with warnings.catch_warnings(action="error", category=RuntimeWarning):
                read_dataset(directory)
        except Exception as error:
            message = format_error(error)
            if not isinstance(error, FovealError | OSError) or UNHANDLED_ERROR.search(message):
                unexpected_errors.add(message[:150])
        file.write_bytes(original)
    assert not unexpected_errors, "\n".join(sorted(unexpected_errors))


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize(
    ("name", "read_dataset"), [("head", read_heads), ("ring", read_cells), ("road", read_roads)]
)
def test_corrupt_export_gives_a_clear_error(export, name, read_dataset, tmp_path):
    directory = tmp_path / f"{name} {export.__name__}"
    save_image(directory / export(directory, name), get_photo(HEIGHT, WIDTH))
    assert_handles_corruption(directory, read_dataset, 25)


SMEARS = {
    "GT/a.txt": f"2,{WIDTH},{HEIGHT}\n1,Parasitized,No_comment,Point,1,20,30\n"
    "2,Uninfected,No_comment,Polygon,3,50,50,70,50,60,70\n",
    "labels.json": '[{"image_name": "a.png", "objects": '
    '[{"type": "ring", "bbox": {"x": "5", "y": "6", "w": "20", "h": "21"}}]}]',
    "a.xml": "<annotation><object><name>RBC</name><bndbox><xmin>5</xmin><ymin>6</ymin>"
    "<xmax>30</xmax><ymax>31</ymax></bndbox></object></annotation>",
}


@pytest.mark.parametrize("name", SMEARS)
def test_corrupt_smear_labels_give_a_clear_error(name, tmp_path):
    write_file(
        save_image(tmp_path / "smears/a.png", get_photo(HEIGHT, WIDTH)).parent / name, SMEARS[name]
    )
    assert_handles_corruption(tmp_path / "smears", read_cells, 80)


def test_corrupt_centerlines_give_a_clear_error(tmp_path):
    (directory := tmp_path / "lines").mkdir()
    write_raster(directory / "a.tif", get_photo(HEIGHT, WIDTH))
    line = {"type": "LineString", "coordinates": [[2.9, 48.7], [3.1, 48.8]]}
    crs = {"properties": {"name": "OGC:CRS84"}}
    write_file(directory / "a.geojson", {"crs": crs, "features": [{"geometry": line}]})
    assert_handles_corruption(directory, read_roads, 80)


def test_corrupt_table_gives_a_clear_error(tmp_path):
    def read_dataset(directory):
        table, scan = directory / "table.csv", directory / "a.png"
        return ScanOptions.from_path(scan, table, None), read_slide_table(table).find_row(scan)

    rows = "filename;pixel size (mm);GA;slide\na.png;0,1;20+3;s1\nb.png;140 µm;143d;s2\n"
    write_file(tmp_path / "tables/table.csv", rows)
    assert_handles_corruption(tmp_path / "tables", read_dataset, 300)
