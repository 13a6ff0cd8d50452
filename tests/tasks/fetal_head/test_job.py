"""The `fetal-head` command, with the shipped model."""

import csv
from pathlib import Path

import cv2
import numpy as np
import pytest
from skimage import data
from support import compute_psnr, list_output_files, load_pixels, save_image
from support.dicom import region, write_dicom
from support.samples.fetal_head import get_scan


@pytest.fixture
def measure_file(cli):
    def run_command(*arguments):
        process = cli("fetal-head", *arguments, "-o", "out", "--json")
        assert process.code == 0, process.err
        return process.records[0]

    return run_command


def test_command_outputs_contain_no_patient_data(cli):
    frame = get_scan().copy()
    cv2.putText(frame, "SECRET NAME", (10, 30), cv2.FONT_HERSHEY_SIMPLEX, 0.8, 255, 2)
    write_dicom("in/1.2.840.7", frame, region(0, 0, 799, 539, 0.14))
    write_dicom("in/blank", np.zeros_like(frame))
    Path("in/truncated").write_bytes(Path("in/blank").read_bytes()[:-999])
    process = cli("fetal-head", "in", "-o", "out", "--json")
    assert [record["status"] for record in process.records] == ["ok", "no_result", "error"]
    assert "research only" in process.err
    assert list_output_files("out") == [
        "1.2.840.7_mask.png",
        "1.2.840.7_overlay.jpg",
        "results.csv",
    ]
    content = b"".join(path.read_bytes() for path in Path("out").iterdir())
    assert b"secret" not in (content + (process.out + process.err).encode()).lower()
    overlay = load_pixels("out/1.2.840.7_overlay.jpg")
    assert not overlay[:60].any()
    assert compute_psnr(overlay[200:220, 330:380, 0], frame[200:220, 330:380]) > 38
    assert np.unique(load_pixels("out/1.2.840.7_mask.png")).tolist() == [0, 1]
    assert cli("fetal-head", "in/1.2.840.7", "-o", "full", "--full-frame").code == 0
    assert compute_psnr(load_pixels("full/1.2.840.7_overlay.jpg")[:60, :, 1], frame[:60]) > 38


def test_command_removes_border_text_over_head(measure_file):
    clean = get_scan()[125:]
    frame = clean.copy()
    cv2.putText(frame, "SECRET NAME", (330, 34), cv2.FONT_HERSHEY_SIMPLEX, 0.6, 255, 1)
    overlay = load_pixels(measure_file(save_image("a.png", frame))["outputs"]["overlay"])
    text_mask = (frame > clean + 100.0) & (np.ptp(overlay, axis=2) == 0)
    assert overlay[text_mask].mean() < clean[text_mask].mean() + 10


def test_command_detects_changed_table_row(cli, measure_file):
    arguments = (save_image("a.png", get_scan()), "--pixel-size", "sizes.csv")
    Path("sizes.csv").write_text("filename,pixel size,ga\na.png,0.14,20\n")
    first = measure_file(*arguments)
    assert first["scale_source"] == "table"
    assert 0 < first["hc_centile"] < 100
    Path("sizes.csv").write_text("filename,pixel size,ga\na.png,0.14,20\nb.png,0.2,\n")
    assert measure_file(*arguments)["reused"]
    Path("sizes.csv").write_text("filename,pixel size\na.png,0.28\n")
    assert "--overwrite" in cli("fetal-head", *arguments, "-o", "out").err
    doubled = measure_file(*arguments, "--overwrite")["hc_mm"]
    assert doubled == pytest.approx(2 * first["hc_mm"], abs=0.02)
    with Path("out/results.csv").open(encoding="utf-8-sig") as table:
        assert [float(row["hc_mm"]) for row in csv.DictReader(table)] == [doubled]


def test_command_deletes_outputs_of_rejected_replacement(measure_file):
    measure_file(save_image("a.png", get_scan()))
    assert measure_file(save_image("a.png", data.coffee()), "--overwrite")["outputs"] == {}
    assert list_output_files("out") == ["results.csv"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--pixel-size", "0"], "above 0, got 0"),
        (["--age", "90"], "up to 45 weeks"),
        (["--reference", "manual.csv"], "there is no table"),
        (["-o", "one.png"], "must be a directory"),
    ],
)
def test_command_rejects_invalid_options(cli, arguments, message):
    process = cli("fetal-head", save_image("a.png"), "-o", "out", *arguments)
    assert process.code == 2
    assert message in process.err


def test_command_rejects_other_organs(real_data, cli):
    records = cli("fetal-head", real_data / "fetal/dicom", "-o", "out", "--json").records
    assert [record["status"] for record in records] == ["no_result"] * 7
