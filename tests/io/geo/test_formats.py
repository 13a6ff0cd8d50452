from pathlib import Path

import pytest
import rasterio.shutil
from support import save_image
from support.samples.roads import get_village, write_raster


def test_every_gis_raster_in_a_directory_gets_a_row(cli):
    source = write_raster("in/a.tif", get_village(256)[0])
    copies = {"b.img": "HFA", "c.ntf": "NITF", "d.dat": "ENVI", "e.bil": "EHdr", "f.gpkg": "GPKG"}
    for name, driver in copies.items():
        options = {"tile_format": "png"} if driver == "GPKG" else {}
        rasterio.shutil.copy(source, f"in/{name}", driver=driver, **options)
    Path("in/g.sid").write_bytes(b"msid")
    expected, *records, unsupported = cli("roads", "in", "-o", "out", "--json").records
    assert [Path(record["input"]).name for record in records] == list(copies)
    for record in records:
        assert record["length_m"] == pytest.approx(expected["length_m"], rel=0.03), record
    assert "MrSID is not supported" in unsupported["message"]


def test_avif_is_read_as_an_image(cli):
    save_image("a.avif", get_village(256)[0], quality=95)
    (record,) = cli("roads", "a.avif", "-o", "out", "--json", "--resolution", "0.5").records
    assert record["length_m"] > 100
