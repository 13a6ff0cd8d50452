"""Pixel sizes and ages, from options and from tables as spreadsheets save them."""

from pathlib import Path

import pytest

from foveal.errors import InputError, UsageError
from foveal.tasks.fetal_head.scan_options import ScanOptions

SCAN_PATH = Path("site/Zoë_HC.webp")


@pytest.fixture
def resolve_options(tmp_path):
    def read_options(text, encoding="utf-8", scan_path=SCAN_PATH):
        (tmp_path / "sizes.csv").write_bytes(text.encode(encoding))
        return ScanOptions.from_path(scan_path, tmp_path / "sizes.csv", None)

    return read_options


@pytest.mark.parametrize(
    "text",
    [
        "filename,pixel size(mm),head circumference (mm)\nZoë_HC.png,0.125,170\n",
        "\ufeffFILE NAME;Pixel Size [mm]\r\nZOË_hc.PNG;0,125\r\n;\r\n",
        'sep=,\nScans, March\n\n"pixel_size","image"\n\n"0,125", Zoë_HC \n',
        "file\tspacing (cm)\nC:Zoë\t1\nsite\\Zoë_HC.png\t0.0125\nelsewhere/Zoë_HC.png\t0.5\n",
        "ID,Name of file,File,µm/px\n7,x,Zoë_HC.png,125\n",
        "filename,pixel size\nZoë_HC.png,0.5\nZoë_HC.webp,1.25E-01 mm\nother.png,n/a\n",
        "filename,pixel size\na.png,0.5\nfilename,pixel size\nZoë_HC.png,0.125\nZoë_HC.png,.125\n",
        "Zoë_HC.png,0.125\nother.png,0.2\n",
        "filename,pixel size,ga\nZoë_HC.png,0.125,30\nb.png,0.1,30\nTotal,0.225,60\n",
        "filename,pixel size,unit\nZoë_HC.png,0.0125,cm\n",
        "filename,pixel size (µm),Units\nZoë_HC.png,125,microns\n",
        "folder,filename,pixel size\nsite,Zoë_HC.png,0.125\nother,Zoë_HC.png,0.5\n",
    ],
)
def test_from_path_accepts_table_variants(resolve_options, text):
    assert resolve_options(text).pixel_size == pytest.approx(0.125)


def test_from_path_accepts_utf16(resolve_options):
    assert (
        resolve_options("filename\tpixel size\r\nZoë_HC.png\t0.125\r\n", "utf-16").pixel_size
        == 0.125
    )


def test_from_path_ignores_leading_zeros_and_absent_rows(resolve_options):
    text = "id,pixel size\n3744,0.2\n"
    assert resolve_options(text, scan_path=Path("03744.mha")).pixel_size == 0.2
    assert resolve_options(text) == ScanOptions(None, "table")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("filename,pixel size\na.png,0,125\n", "line 2 has more cells"),
        ("filename,pixel size\na.png,0.1\nb.png,-0.1\n", "line 3: a pixel size"),
        ("filename,pixel size\na.png,12-Jan\n", "line 2: a pixel size"),
        ("filename,pixel size x,pixel size y\na.png,0.1,0.2\n", "keep one"),
        ("filename,hc (mm)\na.png,170\n", "header row"),
        ("filename,size\na.png,170\n", "header row"),
        ("a.png,0.1,170\n", "header row"),
        ("filename,pixel size,ga\na.png,0.1,140\n", "line 2: an age"),
        ("filename,pixel size (mm),unit\na.png,0.1,cm\n", '"unit" must be'),
        ("filename,pixel size,unit\na.png,0.1,inch\n", '"unit" must be'),
        ("filename,pixel size,weeks,days\na.png,0.1,19,9\n", '"days" is 9'),
        ("filename,pixel size,GA,days\na.png,0.1,19+2,5\n", '"days" is 5'),
        ("filename,pixel size,weeks,days\na.png,0.1,,6\n", "without weeks"),
        ("filename,pixel size,GA (weeks.days)\na.png,0.1,19.8\n", "days from 0 to 6"),
        ("filename,pixel size,GA by LMP,GA by CRL\na.png,0.1,19,20\n", "keep one"),
    ],
)
def test_from_path_rejects_ambiguous_table(resolve_options, text, cause):
    with pytest.raises(UsageError, match=cause):
        resolve_options(text)


def test_from_path_rejects_only_conflicting_rows(resolve_options):
    text = "filename,pixel size\nZoë_HC.png,0.1\nZoë_HC.png,0.2\nb.png,0.3\n"
    with pytest.raises(InputError, match="lines 2 and 3"):
        resolve_options(text)
    assert resolve_options(text, scan_path=Path("b.png")).pixel_size == 0.3


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        ("GA", "20+3"),
        ("Gestational age", "20w 3d"),
        ("ga_days", "143"),
        ("weeks", "20,4286"),
        ("weeks;days", "20;3"),
        ("weeks;GA days", "20;3"),
        ("GA (days);GA (weeks)", "143;20"),
        ("GA_w;GA_d", "20;3"),
        ("GA (weeks.days)", "20.3"),
        ("GA (w+d)", "20+3"),
        ("GA at scan;GA at birth", "20+3;39+0"),
        ("GA at scan (days)", "143"),
        ("EGA by LMP, days", "143"),
        ("Gest. weeks;Gest. days", "20;3"),
        ("GA;unit", "143;days"),
    ],
)
def test_from_path_parses_age(resolve_options, heading, cell):
    text = f"filename;age;pixel size;{heading}\nZoë_HC.png;31;0.1;{cell}\n"
    assert resolve_options(text).age == pytest.approx(143 / 7, abs=1e-3)


@pytest.mark.parametrize("value", [0, -1, float("nan"), float("inf"), "", "fine", "missing.csv"])
def test_from_path_rejects_invalid_pixel_size(value):
    with pytest.raises(UsageError):
        ScanOptions.from_path(SCAN_PATH, value, None)


def test_from_path_ignores_row_of_another_directory(resolve_options):
    assert resolve_options("folder,filename,pixel size\np1,Zoë_HC.png,0.1\n").pixel_size is None
