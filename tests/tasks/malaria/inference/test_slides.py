import csv
from pathlib import Path

import pytest
from support import get_photo, save_image
from support.samples.malaria import get_smear

from foveal.errors import UsageError
from foveal.task_api.job import SummaryInput
from foveal.tasks.malaria.inference.slides import find_slide, get_slide_context, summarize_slides
from foveal.tasks.malaria.options import MalariaOptions


def read_slides():
    with Path("out/slides.csv").open(encoding="utf-8-sig") as table:
        return {row["slide"]: row for row in csv.DictReader(table)}


def create_result(path, infected=0, previous=None, content_hash=None, **options):
    fields = {"red_cells": 1000, "infected": infected, "false_alarm_percent": 0.2}
    context = get_slide_context(Path(path), MalariaOptions(**options), previous or {})
    return SummaryInput(Path(path), "ok", fields, context=context, content_hash=content_hash)


def get_rows(results):
    return {row["slide"]: row for row in summarize_slides(results).tables["slides"]}


def test_command_pools_fields_without_recounting(cli):
    for seed, name in enumerate(["x/A_1", "x/B_1", "y/A_2"]):
        save_image(f"in/{name}.png", get_smear(3, 4, 0.3, seed)[0])
    save_image("in/y/A_3.png", get_photo())
    run = cli("malaria", "in", "-o", "out")
    assert list(read_slides()) == ["A_1.png", "B_1.png", "A_2.png", "A_3.png"]
    assert "pass --slides" in run.err
    infected = sum(int(read_slides()[name]["infected"]) for name in ("A_1.png", "A_2.png"))

    run = cli("malaria", "in", "-o", "out", "--slides", "folder")
    assert "3 already done" in run.err
    assert {name: row["red_cells"] for name, row in read_slides().items()} == {"x": "24", "y": "12"}
    assert "1 of its fields gave no count" in read_slides()["y"]["notes"]

    run = cli("malaria", "in", "-o", "out", "--slides", "*/{slide}_*", "--red-cells-per-ul", 4e6)
    assert int(read_slides()["A"]["parasites_per_ul"]) == round(infected / 24 * 4e6) > 0
    assert f"A: {infected} of 24" in run.err
    assert "fewer than 2,000" in run.err

    cli("malaria", "in", "-o", "out", "--slides", "none")
    assert len(read_slides()) == 4

    Path("t.csv").write_text("Run 4\n\nFile;Slide ID\na_1.PNG;=S 1\nB_1;=s  1\n")
    run = cli("malaria", "in", "-o", "out", "--slides", "t.csv")
    assert read_slides()["'=S 1"]["fields"] == "2"
    assert "no slide for 2" in run.err


def test_summarize_slides_separates_findings_from_false_positives():
    rows = get_rows(
        create_result(f"/{infected}/{index}.png", infected, slides="folder")
        for infected in (0, 2, 10)
        for index in range(5)
    )
    assert rows["0"]["notes"] == rows["2"]["notes"] == "not distinguishable from false alarms"
    assert rows["0"]["interval_high_percent"] > 0
    assert rows["2"]["interval_low_percent"] == 0
    assert (rows["10"]["notes"], rows["10"]["parasites_per_ul"]) == ("", 50_000)


def test_summarize_slides_uses_each_slides_red_cell_count():
    first = create_result("/A/1.png", 10, slides="folder", red_cells_per_ul=2.5e6)
    rerun = create_result("/A/1.png", 10, first.context)
    added = create_result("/A/2.png", 10)
    other = create_result("/B/1.png", 10, slides="folder", red_cells_per_ul=4.5e6)
    rows = get_rows([rerun, added, other])
    assert (rows["A"]["fields"], rows["A"]["parasites_per_ul"]) == (2, 25_000)
    assert rows["B"]["parasites_per_ul"] == 45_000


def test_get_slide_context_lets_the_default_count_replace_another():
    first = create_result("/A/1.png", red_cells_per_ul=2.5e6)
    rerun = create_result("/A/1.png", 10, first.context, red_cells_per_ul=5e6)
    assert get_rows([rerun])["1.png"]["parasites_per_ul"] == 50_000


def test_summarize_slides_counts_identical_files_once_per_slide():
    paths = ("/A/1.png", "/A/1 copy.png", "/B/1.png")
    rows = get_rows(create_result(path, content_hash="same", slides="folder") for path in paths)
    assert rows["A"]["red_cells"] == 1000
    assert "counted once" in rows["A"]["notes"]
    assert "also occur in another slide" in rows["B"]["notes"]


def test_summarize_slides_separates_equal_pattern_names_by_directory():
    paths = ("/P1/slide1_IMG_1.png", "/P1/SLIDE1_IMG_2.png", "/P2/slide1_IMG_1.png")
    rows = get_rows(create_result(path, slides="{slide}_IMG_*") for path in paths)
    assert {name: row["fields"] for name, row in rows.items()} == {"P1/slide1": 2, "P2/slide1": 1}


@pytest.mark.parametrize("heading", ["patient", "Patient ID", "subject_id", "Sample No"])
def test_summarize_slides_separates_equal_table_names_by_patient(heading, tmp_path):
    table = tmp_path / "t.csv"
    table.write_text(f"filename,{heading},slide\na.png,P1,1\nb.png,p1,1\nc.png,P2,1\n")
    rows = get_rows(create_result(f"/{name}.png", slides=str(table)) for name in "abc")
    assert {name: row["fields"] for name, row in rows.items()} == {"P1/1": 2, "P2/1": 1}


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("{slide}_IMG_*", "/a/C92_P5_IMG_3.jpg", "C92_P5"),
        ("{slide}/Img/*", "/a/C92/img/3.jpg", "C92"),
        ("field?-{slide}", "/a/Field3-s.7.jpg", "s.7"),
        ("({slide})*", "/a/b.jpg", None),
    ],
)
def test_find_slide_matches_pattern(pattern, path, expected):
    slide = find_slide(Path(path), {"rule": pattern})
    assert (slide and slide.name) == expected


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Milu 👩‍💻 ✅", "utf-8"), ("Думе", "utf-8"), ("Goë", "cp1252"), ("Думе", "utf-16")],
)
def test_slide_table_preserves_names(name, encoding, tmp_path):
    (table := tmp_path / "t.csv").write_text(f"filename,slide\nü.png,{name}\n", encoding)
    assert list(get_rows([create_result("/Ü.png", slides=str(table))])) == [name]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("filename,stain\na.png,Giemsa\n", "header row"),
        ("filename,slide\na.png,1\nA.png,2\n", "lines 2 and 3"),
        ("filename,patient,slide\na.png,P1,1\nb.png,,1\n", "line 3: only some rows"),
    ],
)
def test_options_reject_ambiguous_table(text, message, tmp_path):
    (table := tmp_path / "t.csv").write_text(text)
    with pytest.raises(UsageError, match=message):
        MalariaOptions(slides=str(table))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slides": "missing.csv"}, "existing table, got missing.csv"),
        ({"slides": "A_*"}, "pattern with one"),
        ({"red_cells_per_ul": 4.5}, "4500000"),
    ],
)
def test_options_reject_invalid_value(options, message):
    with pytest.raises(UsageError, match=message):
        MalariaOptions(**options)
