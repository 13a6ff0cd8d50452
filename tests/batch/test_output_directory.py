"""Querying and correcting the results of an earlier run."""

import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from support import get_photo, list_output_files, save_image
from support.batches import read_column, read_rows, save_photo, save_scan

from foveal.batch import result_writer
from foveal.batch.manifest import OutputManifest
from foveal.batch.output_directory import OutputDirectory
from foveal.batch.query import ResultQuery
from foveal.batch.record import Record, StoredResult
from foveal.batch.run import Batch
from foveal.errors import FovealError, ModelError, UsageError
from foveal.tasks import TASKS

FETAL_HEAD = TASKS["fetal-head"]
MEASURE = ("fetal-head", "in", "-o", "out", "--json", "--pixel-size")
CIRCLE = {"ellipse": {"x": 400, "y": 270, "major": 300, "minor": 300, "angle": 0}}


def correct_result(correction=CIRCLE, result_id=1):
    correction_type = FETAL_HEAD.web_adapter.correction_type
    with OutputDirectory(Path("out")) as directory:
        model = FETAL_HEAD.models.load_model(directory.find_model(result_id))
        parsed = correction and correction_type.model_validate(correction)
        result = directory.set_correction(result_id, model, parsed)
        directory.write_reports()
    return result


def get_result(result_id=1):
    with OutputDirectory(Path("out")) as directory:
        return directory.get_result(result_id)


@pytest.fixture
def model_record(cli):
    save_scan("in/a.png")
    return cli(*MEASURE, 0.2).records[0]


@pytest.fixture
def corrected_hc(model_record):
    hc_mm = correct_result().record.fields["hc_mm"]
    assert hc_mm != pytest.approx(model_record["hc_mm"], rel=0.01)
    return hc_mm


def test_set_correction_updates_the_table_and_report(corrected_hc):
    (row,) = read_rows()
    assert (row["input"], row["overlay"]) == ("in/a.png", "out/a_overlay.jpg")
    assert (float(row["hc_mm"]), row["corrected"]) == (corrected_hc, "True")
    assert f'data-key="{corrected_hc}"' in Path("out/report.html").read_text("utf-8")


def test_set_correction_marks_the_result_reviewed_and_revised(model_record):
    before = get_result()
    after = correct_result()
    assert (before.is_reviewed, after.is_reviewed) == (False, True)
    assert after.revision > before.revision


@pytest.mark.parametrize("change", ["none", "overwrite", "output deleted", "input renamed"])
def test_rerun_keeps_the_correction(cli, corrected_hc, change):
    if change == "output deleted":
        Path("out/a_mask.png").unlink()
    if change == "input renamed":
        Path("in/a.png").rename("in/b.png")
    (record,) = cli(*MEASURE, 0.2, *(["--overwrite"] if change == "overwrite" else [])).records
    assert (record["hc_mm"], record["corrected"]) == (corrected_hc, True)
    assert list(read_column("hc_mm").values()) == [str(corrected_hc)]


def test_rerun_does_not_mark_a_typed_pixel_size_as_a_review(cli, model_record):
    assert not correct_result({"pixel_size": 0.1}).is_reviewed
    assert cli(*MEASURE, 0.2, "--overwrite").records[0]["corrected"]
    assert not get_result().is_reviewed


def test_rerun_applies_new_options_to_the_correction(cli, corrected_hc):
    (record,) = cli(*MEASURE, 0.1, "--overwrite").records
    assert record["hc_mm"] == pytest.approx(corrected_hc / 2, abs=0.1)


def test_correction_does_not_apply_to_a_replaced_input(cli, corrected_hc):
    save_scan("in/a.png", 1)
    with pytest.raises(FovealError, match="has changed"):
        correct_result()
    assert not cli(*MEASURE, 0.2, "--overwrite").records[0]["corrected"]


def test_inapplicable_correction_warns_and_stays_stored(cli, corrected_hc, monkeypatch):
    def reject_correction(*_):
        raise FovealError("it does not fit")

    with monkeypatch.context() as patch:
        patch.setattr(type(FETAL_HEAD.web_adapter), "apply_correction", reject_correction)
        (record,) = cli(*MEASURE, 0.2, "--overwrite").records
    assert "the saved correction was not applied: it does not fit" in record["warnings"]
    assert cli(*MEASURE, 0.2).records[0]["hc_mm"] == corrected_hc
    assert get_result().is_reviewed


def test_removed_correction_restores_the_model_result(cli, model_record, corrected_hc):
    assert correct_result(None).record.fields["hc_mm"] == model_record["hc_mm"]
    assert not cli(*MEASURE, 0.2, "--overwrite").records[0]["corrected"]


def test_correction_survives_a_kill_before_its_files_are_renamed(cli, model_record, monkeypatch):
    def kill_process(path):
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(result_writer, "commit_file", kill_process)
        correct_result()
    assert cli(*MEASURE, 0.2).records[0]["corrected"]
    assert list_output_files("out") == ["a_mask.png", "a_overlay.jpg", "results.csv"]


def test_set_correction_adds_outputs_to_a_rejected_scan(cli):
    save_image("in/a.png", get_photo(400, 380))
    assert cli(*MEASURE, 0.2).records[0]["status"] == "no_result"
    result = correct_result({"ellipse": {"x": 190, "y": 200, "major": 99, "minor": 90, "angle": 0}})
    assert result.outputs["mask"].samefile("out/a_mask.png")


def test_set_correction_preserves_an_edited_output(model_record):
    Path("out/a_mask.png").write_bytes(b"edited")
    with pytest.raises(FovealError, match="modified outside Foveal"):
        correct_result()
    assert Path("out/a_mask.png").read_bytes() == b"edited"


def test_review_lasts_until_the_result_is_recomputed(cli):
    cli("denoise", save_photo("a.png"), "-o", "out")
    with OutputDirectory(Path("out")) as directory:
        directory.set_reviewed(1, True)
    cli("denoise", Path("a.png").absolute(), "-o", "out")
    assert get_result().is_reviewed
    cli("denoise", "a.png", "-o", "out", "--overwrite")
    assert not get_result().is_reviewed


def test_find_model_returns_the_model_file_of_the_run(cli, write_edited_model):
    path = write_edited_model(name="custom")
    cli("denoise", save_photo("a.png"), "-o", "out", "--model", path)
    with OutputDirectory(Path("out")) as directory:
        assert directory.find_model(1).samefile(path)
        path.unlink()
        with pytest.raises(ModelError, match="custom"):
            directory.find_model(1)


@pytest.mark.parametrize("task_name", TASKS)
def test_load_input_rebuilds_the_options_of_every_task(cli, task_name):
    (record,) = cli(
        task_name, save_image("a.png", get_photo(200, 200)), "-o", "out", "--json"
    ).records
    with OutputDirectory(Path("out")) as directory:
        assert directory.load_input(1).fields.items() <= record.items()


def test_open_directory_answers_queries_during_a_batch(cli):
    task = TASKS["denoise"]
    inputs = [save_photo(f"{name}.png") for name in "abc"]
    with OutputDirectory(Path("out")) as directory:
        with Batch(task, task.models.load_model(), task.options_type(), inputs, directory) as batch:
            next(iter(batch))
            assert directory.get_result(1).record.input == "a.png"
        assert directory.get_thumbnail(1).startswith(b"\xff\xd8")


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file size")
def test_results_can_be_read_when_nothing_can_be_written(cli):
    import resource

    cli("denoise", save_photo("a.png"), "-o", "out")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        result = get_result()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.record.input == "a.png"


@pytest.fixture(scope="module")
def manifest():
    base_record = Record("", "ok", {"name": "model", "hash": "0"}, {}, {})
    changes = [
        {"input": "Éva.png", "fields": {"confidence": 0.9, "cells": [1, 2]}},
        {"input": "b.png", "fields": {"confidence": 0.2}, "warnings": ["100% blurred"]},
        {"input": "c.png", "fields": {"confidence": None}, "status": "error", "message": "corrupt"},
        {"input": "a.png", "fields": {"confidence": 0.5}, "corrected": True},
        {"input": "deleted.png"},
    ]
    with closing(OutputManifest(None)) as manifest:
        for change in changes:
            record = replace(base_record, **change)
            manifest.put_result(StoredResult("malaria", Path(record.input), record))
        manifest.set_reviewed(2, True)
        manifest.set_missing(5, True)
        yield manifest


@pytest.mark.parametrize(
    ("parameters", "expected_ids"),
    [
        ({}, [1, 2, 3, 4]),
        ({"task_name": "roads"}, []),
        ({"status": "ok"}, [1, 2, 4]),
        ({"has_warnings": True}, [2]),
        ({"is_reviewed": False}, [1, 3, 4]),
        ({"is_corrected": True}, [4]),
        ({"text": "éVA"}, [1]),
        ({"text": "%"}, [2]),
        ({"max_confidence": 0.5}, [2, 4]),
        ({"sort_by": "input"}, [4, 2, 3, 1]),
        ({"sort_by": "status"}, [3, 2, 1, 4]),
        ({"sort_by": "confidence"}, [2, 4, 1, 3]),
        ({"sort_by": "confidence", "descending": True}, [1, 4, 2, 3]),
    ],
)
def test_query_ids_filters_and_sorts(manifest, parameters, expected_ids):
    assert manifest.query_ids(ResultQuery(**parameters)) == expected_ids


def test_query_results_returns_one_page_and_the_total(manifest):
    page = manifest.query_results(ResultQuery(offset=1, limit=2))
    assert (page.total, [result.id for result in page.results]) == (4, [2, 3])


@pytest.mark.parametrize(("include_lists", "expected_cells"), [(False, []), (True, [1, 2])])
def test_query_results_loads_lists_on_request(manifest, include_lists, expected_cells):
    page = manifest.query_results(ResultQuery(include_lists=include_lists))
    assert page.results[0].record.fields["cells"] == expected_cells


@pytest.mark.parametrize("parameters", [{"sort_by": "a') --"}, {"offset": -1}])
def test_result_query_rejects_invalid_parameters(parameters):
    with pytest.raises(UsageError, match=next(iter(parameters))):
        ResultQuery(**parameters)
