import pytest

from foveal import InputError
from foveal.io.file_rows import FILE_COLUMN, FileRows
from foveal.io.tables import read_table, write_table


@pytest.fixture
def load_rows(tmp_path):
    def load(text):
        path = tmp_path / "table.csv"
        path.write_text(text)
        table = read_table(path, FILE_COLUMN | {"size": ["size"]})
        return FileRows(path, table, lambda cells: cells.get("size"))

    return load


@pytest.mark.parametrize(
    "text",
    [
        "folder,filename,size\np1,scan.png,1",
        "Filename;Directory Name;Size\nSCAN;.\\in\\P1\\;1",
        "subfolder,folder,file,size\np1,in,scan.png,1",
        "filename,path,size\nscan.png,in/p1,1",
        "filename,path,size\nscan.png,in/p1/scan.png,1",
        "folder,filename,size\np1,p1/scan.png,1",
        "folder,filename,size\np1,in/p1/scan.png,1",
        "folder,filename,size\nin,p1/scan.png,1",
    ],
)
def test_find_row_applies_directory_column(load_rows, tmp_path, text):
    rows = load_rows(text)
    assert rows.find_row(tmp_path / "in/p1/scan.png") == "1"
    assert rows.find_row(tmp_path / "in/p2/scan.png") is None
    assert rows.extra_headings == ()


def test_find_row_ignores_leading_zeros_of_directories(load_rows, tmp_path):
    rows = load_rows("folder,file,size\n7,a.png,1\n8,a.png,2")
    assert rows.find_row(tmp_path / "008/a.png") == "2"


def test_find_row_applies_empty_directory_cell_to_root_only(load_rows, tmp_path):
    for name in ("in/p1", "in/p2"):
        (tmp_path / name).mkdir(parents=True)
    rows = load_rows("folder,file,size\np1,a.png,1\n,a.png,2")
    assert rows.find_row(tmp_path / "in/a.png") == "2"
    assert rows.find_row(tmp_path / "in/p2/a.png") is None


def test_file_rows_rejects_two_directory_columns(load_rows):
    with pytest.raises(InputError, match='"folder" and "dir" could each be the directory'):
        load_rows("folder,dir,file,size\na,b,c.png,1")


def test_find_extra_cells_keeps_original_and_duplicate_headings(load_rows, tmp_path):
    rows = load_rows("Title\nfile,Note,size,Note,,Visit Date\na.png,x,1,y")
    expected = {"Note": "x", "Note-2": "y", "Visit Date": ""}
    assert rows.find_extra_cells(tmp_path / "a.png") == expected
    assert rows.find_extra_cells(tmp_path / "b.png") == {}


def test_write_table_escapes_formulas_in_headings_and_cells(tmp_path):
    write_table(tmp_path / "a.csv", ["=A1", "b"], [{"=A1": "@x", "b": -1}])
    assert (tmp_path / "a.csv").read_text("utf-8-sig").splitlines() == ["'=A1,b", "'@x,-1"]


def test_find_row_rejects_directory_of_another_machine(load_rows, tmp_path):
    rows = load_rows("folder,file,size\nD:\\study\\p1,a.png,1")
    with pytest.raises(InputError, match="does not exist here"):
        rows.find_row(tmp_path / "p1/a.png")
