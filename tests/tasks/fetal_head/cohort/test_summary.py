"""The cohort tables and report, through the command."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from skimage import data
from support import list_output_files, save_image
from support.samples.fetal_head import get_scan

from foveal.tasks.fetal_head.data.synthetic import SKULL

REFERENCE = """Study export

File;Patient ID;HC (cm);Pixel size;GA;Group;Status
0.png;007;17,1;0,14;20+0;=1+1;<b>done</b>
1.png;007;17,5;0,14;20+0;control;
2.png;007;18,4;0,15;21+0;control;
copy.png;007;18,4;0,15;21+0;control;
coffee.png;8;20;0,14;22+0;control;
"""


def read_rows(name):
    with Path("out", name).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def records(cli):
    for index in range(3):
        save_image(
            f"in/{index}.png", get_scan(replace(SKULL, x=370 + 20 * index, angle=8 * index), index)
        )
    Path("in/copy.png").write_bytes(Path("in/2.png").read_bytes())
    save_image("in/coffee.png", data.coffee())
    Path("manual.csv").write_text(REFERENCE)
    process = cli("fetal-head", "in", "-o", "out", "--reference", "manual.csv", "--json")
    assert process.code == 0, process.err
    return process.records


def test_reference_reports_agreement_without_copies(records):
    differences = np.array([record["hc_mm"] for record in records[:3]]) - [171, 175, 184]
    (row,) = read_rows("agreement.csv")
    assert (row["measurement"], row["scans"], row["not_measured"]) == ("hc_mm", "3", "1")
    assert float(row["bias"]) == pytest.approx(differences.mean(), abs=0.006)
    assert float(row["sd"]) == pytest.approx(differences.std(ddof=1), abs=0.006)
    assert {"bland-altman.png", "centiles.png"} < set(list_output_files("out"))
    assert "Largest disagreements" in Path("out/report.html").read_text("utf-8")


def test_reference_groups_scans_by_subject_and_age(records):
    rows = read_rows("subjects.csv")
    assert [(row["subject"], row["known_ga_days"], row["measured"]) for row in rows] == [
        ("007", "140.0", "2"),
        ("007", "147.0", "1"),
        ("8", "154.0", "0"),
    ]
    expected = (records[0]["hc_mm"] + records[1]["hc_mm"]) / 2
    assert float(rows[0]["hc_mm"]) == pytest.approx(expected, abs=0.006)


def test_reference_copies_other_columns_as_text(records):
    row = read_rows("results.csv")[0]
    assert (row["status"], row["Status"], row["Group"]) == ("ok", "<b>done</b>", "'=1+1")
    assert float(row["difference_hc_mm"]) == pytest.approx(records[0]["hc_mm"] - 171)
    assert "<b>done" not in Path("out/report.html").read_text("utf-8")


def test_reference_edit_reuses_results_and_later_run_keeps_it(records, cli):
    Path("manual.csv").write_text(REFERENCE.replace("17,1", "16,1"))
    process = cli("fetal-head", "in/0.png", "-o", "out", "--reference", "manual.csv", "--json")
    assert process.records[0]["reused"]
    assert cli("fetal-head", save_image("new.png", get_scan()), "-o", "out").code == 0
    references = [row["reference_hc_mm"] for row in read_rows("results.csv")]
    assert references == ["161.0", "175.0", "184.0", "200.0", "184.0", ""]
