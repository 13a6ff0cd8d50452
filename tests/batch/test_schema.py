"""The migration of a version 1 manifest, which tests/fixtures holds."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support.batches import read_column, save_field, save_photo

from foveal.batch import schema
from foveal.batch.output_directory import OutputDirectory
from foveal.batch.query import ResultQuery
from foveal.errors import FovealError

RELEASE = Path(__file__).parents[1] / "fixtures" / "release-0.1.0"


def execute_sql(statement):
    with closing(sqlite3.connect("output/.foveal.sqlite", autocommit=True)) as connection:
        return connection.execute(statement).fetchall()


def list_results():
    with OutputDirectory(Path("output")) as directory:
        return directory.query_results(ResultQuery(include_lists=True)).results


@pytest.fixture(autouse=True)
def copy_release(cli):
    for name in ("inputs", "output"):
        shutil.copytree(RELEASE / name, name)


def test_migration_preserves_every_record_and_thumbnail():
    rows = execute_sql("SELECT record FROM results ORDER BY source, task")
    expected = [json.loads(record) for (record,) in rows]
    thumbnails = execute_sql("SELECT * FROM thumbnails")
    records = [schema.encode_record(result.record) for result in list_results()]
    assert [record | {"reused": False} for record in records] == [
        record | {"corrected": False} for record in expected
    ]
    assert execute_sql("SELECT * FROM thumbnails") == thumbnails
    assert execute_sql("PRAGMA user_version") == [(schema.FORMAT_VERSION,)]


def test_failed_migration_leaves_version_1_intact(monkeypatch):
    def fail_migration(*_):
        raise sqlite3.OperationalError("database or disk is full")

    expected = execute_sql("SELECT * FROM results")
    monkeypatch.setattr(schema, "_recover_result", fail_migration)
    with pytest.raises(FovealError, match="disk is full"):
        list_results()
    assert execute_sql("PRAGMA user_version") == [(1,)]
    assert execute_sql("SELECT * FROM results") == expected


def test_migration_unlinks_outputs_that_another_input_replaced():
    execute_sql(
        "UPDATE files SET source = CAST('p2' AS BLOB) WHERE CAST(name AS TEXT) LIKE 'scan%'"
    )
    (result,) = (result for result in list_results() if result.task_name == "fetal-head")
    assert result.outputs == {}
    assert result.record.fields["hc_mm"] > 0


def test_migrated_results_track_their_inputs(cli):
    shutil.rmtree("inputs/malaria/slide1")
    save_field("inputs/malaria/slide2/field.png")
    save_photo("inputs/denoise/photo.png")
    cli("denoise", save_photo("new.png"), "-o", "output")
    statuses = read_column("status", "output/results.csv")
    assert "inputs/malaria/slide1/field.jpg" not in statuses
    assert statuses["inputs/denoise/photo.png"] == "error"
    assert statuses["inputs/fetal-head/scan.jpg"] == "ok"


def test_version_1_slide_table_survives_a_run_on_other_fields(cli):
    cli("malaria", save_field("other/field.png"), "-o", "output")
    assert Path("output/slides.csv").read_bytes() == (RELEASE / "output/slides.csv").read_bytes()


def test_version_1_outputs_are_skipped_without_migration(cli):
    run = cli("fetal-head", "output/slide1", "-o", "elsewhere")
    assert "nothing to read" in run.err
    assert execute_sql("PRAGMA user_version") == [(1,)]


def test_newer_manifest_is_rejected():
    execute_sql(f"PRAGMA user_version = {schema.FORMAT_VERSION + 1}")
    with pytest.raises(FovealError, match="newer Foveal"):
        list_results()
