from pathlib import Path

import pytest
from support import get_photo, save_image
from support.dicom import write_dicom

from foveal.errors import UsageError
from foveal.io.formats import ImageFormat


def test_denoise_reports_every_image_in_an_unsupported_format(cli):
    save_image("in/a.png")
    write_dicom("in/IM0001", get_photo())
    images = ["b.czi", "c.nii.gz", "d.PPM", "e.exr", "f.mha", "g.img"]
    for name in [*images, "notes.txt", "table.csv", "a.png.ovr"]:
        Path("in", name).write_text("content")
    records = cli("denoise", "in", "-o", "out", "--json").records
    rejected = [Path(r["input"]).name for r in records if "not supported" in (r["message"] or "")]
    assert rejected == ["IM0001", *images]
    assert len(records) == len(rejected) + 1


@pytest.mark.parametrize("name", ["a.gif", "a.HEIC", "a.avif", "a.nii.gz"])
def test_from_output_path_rejects_unwritable_format(name):
    with pytest.raises(UsageError, match="cannot write"):
        ImageFormat.from_output_path(Path(name))
