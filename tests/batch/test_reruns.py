"""Reruns into one directory describe the inputs as they are, and affect only their own inputs."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import list_output_files, load_pixels
from support.batches import read_column, read_rows, save_field, save_photo, save_scan
from support.samples import roads

import foveal
from foveal.batch.output_directory import OutputDirectory

POOL_SLIDES = ("malaria", "in", "-o", "out", "--slides", "folder")


def read_slides(column):
    return read_column(column, "out/slides.csv")


def list_inputs():
    return [row["input"] for row in read_rows()]


@pytest.fixture
def slides(cli):
    """Pool two slides, with two fields in A and one in B."""
    for variant, name in enumerate(["A/1.png", "A/2.png", "B/3.png"]):
        save_field(f"in/{name}", variant)
    assert cli(*POOL_SLIDES).code == 0
    assert read_slides("fields") == {"A": "2", "B": "1"}


@pytest.mark.usefixtures("slides")
class TestSlides:
    def test_moved_field_counts_only_in_its_new_slide(self, cli):
        cell_counts = {name: int(count) for name, count in read_column("red_cells").items()}
        Path("in/A/2.png").rename("in/B/2.png")
        cli(*POOL_SLIDES)
        assert read_slides("red_cells") == {
            "A": str(cell_counts["in/A/1.png"]),
            "B": str(cell_counts["in/A/2.png"] + cell_counts["in/B/3.png"]),
        }

    def test_renamed_field_counts_once_and_not_after_deletion(self, cli):
        Path("in/A/2.png").rename("in/A/9.png")
        cli(*POOL_SLIDES)
        assert read_slides("fields") == {"A": "2", "B": "1"}
        Path("in/A/9.png").unlink()
        run = cli(*POOL_SLIDES)
        assert read_slides("fields") == {"A": "1", "B": "1"}
        assert "1 earlier input(s) no longer exist" in run.err

    def test_identical_copy_has_a_row_but_counts_once(self, cli):
        expected = read_slides("red_cells")
        shutil.copy("in/A/1.png", "in/A/1 copy.png")
        cli(*POOL_SLIDES)
        assert read_slides("red_cells") == expected
        assert "in/A/1 copy.png" in list_inputs()

    def test_deleted_slide_leaves_the_tables(self, cli):
        shutil.rmtree("in/B")
        cli(*POOL_SLIDES)
        assert read_slides("fields") == {"A": "2"}

    def test_renamed_input_directory_counts_once(self, cli):
        Path("in").rename("study")
        run = cli("malaria", "study", "-o", "out", "--slides", "folder", "--json")
        assert [record["reused"] for record in run.records] == [True] * 3
        assert list_inputs() == ["study/A/1.png", "study/A/2.png", "study/B/3.png"]
        assert read_slides("fields") == {"A": "2", "B": "1"}

    @pytest.mark.parametrize("has_mount_point", [False, True])
    def test_unplugged_drive_keeps_its_results(self, cli, has_mount_point):
        expected = read_rows("out/slides.csv")
        Path("in").rename("unplugged")
        if has_mount_point:
            Path("in").mkdir()
        cli(*POOL_SLIDES)
        run = cli("malaria", save_field("other/C/1.png", 7).parent, "-o", "out")
        assert all(row in read_rows("out/slides.csv") for row in expected)
        assert "3 earlier input(s)" in run.err

    @pytest.mark.parametrize("argument", ["in", "in/A", "other"])
    def test_run_without_options_keeps_earlier_slides_pooled(self, cli, argument):
        save_field("other/1.png", 7)
        cli("malaria", argument, "-o", "out")
        assert read_slides("fields").items() >= {"A": "2", "B": "1"}.items()

    def test_other_task_keeps_the_slide_summary(self, cli):
        expected = Path("out/slides.csv").read_bytes()
        cli("denoise", save_photo("a.png"), "-o", "out")
        assert Path("out/slides.csv").read_bytes() == expected
        assert "red cells infected" in Path("out/report.html").read_text("utf-8")

    def test_copied_directories_keep_their_slides(self, cli):
        expected = read_rows("out/slides.csv")
        for name in ("in", "out"):
            shutil.copytree(name, f"copy/{name}")
        cli("malaria", "copy/in/B", "-o", "copy/out")
        assert read_rows("copy/out/slides.csv") == expected


def test_red_cell_count_applies_only_to_the_slides_of_its_run(cli):
    for variant, (slide, count) in enumerate({"A": 2_500_000, "B": 4_500_000}.items()):
        directory = save_field(f"{slide}/1.png", variant).parent
        cli("malaria", directory, "-o", "out", "--slides", "folder", "--red-cells-per-ul", count)
    assert read_slides("red_cells_per_ul") == {"A": "2500000", "B": "4500000"}


def test_rejected_rerun_keeps_the_valid_row(cli):
    cli("fetal-head", save_scan("scan.png"), "-o", "out", "--pixel-size", 0.12)
    expected = read_rows()
    run = cli("fetal-head", "scan.png", "-o", "out")
    assert run.code == 1
    assert "was made with other options" in run.err
    assert read_rows() == expected
    assert float(expected[0]["hc_mm"]) > 0


def test_failed_overwrite_keeps_the_valid_row(cli):
    cli("roads", roads.write_input(Path()), "-o", "out")
    expected = read_rows()
    assert cli("roads", "village.tif", "-o", "out", "--overwrite", "--bands", "7,8,9").code == 1
    assert read_rows() == expected


def test_replaced_input_loses_its_figures_even_if_the_run_omits_it(cli):
    cli("fetal-head", save_scan("a.png"), "-o", "out", "--pixel-size", 0.12)
    save_scan("a.png", 1)
    cli("fetal-head", save_scan("b.png", 2), "-o", "out", "--pixel-size", 0.12)
    assert read_column("status") == {"a.png": "error", "b.png": "ok"}
    assert read_column("hc_mm")["a.png"] == ""


def test_deleted_input_keeps_its_output_and_returns_with_its_row(cli):
    for seed, name in enumerate("ab"):
        save_photo(f"in/{name}.png", seed)
    cli("denoise", "in", "-o", "out")
    Path("in/a.png").rename("a.png")
    cli("denoise", "in/b.png", "-o", "out")
    assert list_inputs() == ["in/b.png"]
    assert Path("out/a.png").exists()
    Path("a.png").rename("in/a.png")
    cli("denoise", "in/b.png", "-o", "out")
    assert list_inputs() == ["in/a.png", "in/b.png"]


def test_emptied_input_directory_empties_the_table(cli):
    cli("denoise", save_photo("in/a.png").parent, "-o", "out")
    Path("in/a.png").unlink()
    cli("denoise", "in", "-o", "out")
    assert read_rows() == []


def test_unplugged_link_target_keeps_its_results(cli):
    save_photo("in/a.png")
    Path("in/linked").symlink_to(save_photo("drive/b.png", 1).parent.absolute())
    cli("denoise", "in", "-o", "out")
    Path("drive").rename("unplugged")
    cli("denoise", "in", "-o", "out")
    assert read_column("status")["in/linked/b.png"] == "ok"


def test_mistyped_input_leaves_the_table_on_the_next_run(cli):
    cli("denoise", "missing/a.png", "-o", "out")
    cli("denoise", save_photo("a.png"), "-o", "out")
    assert list_inputs() == ["a.png"]


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_inputs_with_one_name_keep_separate_outputs(cli, flags):
    cli("fetal-head", save_scan("p1/scan.png"), "-o", "out")
    first_overlay = Path("out/scan_overlay.jpg").read_bytes()
    save_scan("p2/scan.png", 1)
    for _ in range(2):
        assert cli("fetal-head", "p2/scan.png", "-o", "out", *flags).code == 0
    assert read_column("overlay") == {
        "p1/scan.png": "out/scan_overlay.jpg",
        "p2/scan.png": "out/scan_p2_overlay.jpg",
    }
    assert Path("out/scan_overlay.jpg").read_bytes() == first_overlay


@pytest.mark.parametrize("second_source", ["p2/a.png", "p2/A.png", "p1/a.jpg"])
@pytest.mark.parametrize("is_first_unplugged", [False, True])
def test_overwrite_never_replaces_the_output_of_another_input(
    cli, second_source, is_first_unplugged
):
    cli("denoise", save_photo("p1/a.png"), "-o", "out")
    expected = foveal.denoise("p1/a.png")
    if is_first_unplugged:
        Path("p1").rename("unplugged")
    cli("denoise", save_photo(second_source, 1), "-o", "out", "--overwrite", "--format", "png")
    assert len({row["image"].casefold() for row in read_rows()}) == 2
    np.testing.assert_array_equal(load_pixels("out/a.png"), expected)


def test_output_name_is_stable_after_the_other_input_is_deleted(cli):
    cli("denoise", save_photo("p1/a.png"), "-o", "out")
    cli("denoise", save_photo("p2/a.png", 1), "-o", "out")
    Path("p1/a.png").unlink()
    cli("denoise", "p2/a.png", "-o", "out", "--overwrite")
    assert read_column("image") == {"p2/a.png": "out/a_p2.png"}


def test_two_tasks_keep_separate_outputs(cli):
    cli("denoise", save_photo("a.png"), "-o", "out")
    cli("upscale", "a.png", "-o", "out", "--overwrite")
    assert [row["image"] for row in read_rows()] == ["out/a.png", "out/a_upscale.png"]
    assert load_pixels("out/a.png").shape == load_pixels("a.png").shape


def test_mosaics_of_other_tiles_keep_separate_outputs(cli):
    pixels = roads.get_village(256)[0]
    for row, directory in enumerate(["north", "south"]):
        Path(directory).mkdir()
        for column in range(2):
            transform = roads.UTM @ roads.UTM.translation(256 * column, 1000 * row)
            roads.write_raster(f"{directory}/{column}.tif", pixels, transform)
        assert cli("roads", directory, "-o", "out", "--mosaic", "--overwrite").code == 0
    assert sorted(list_inputs()) == ["out/mosaic-2.vrt", "out/mosaic.vrt"]
    assert "north" in Path("out/mosaic.vrt").read_text()


@pytest.mark.parametrize(
    ("change", "expected_status"), [("replace", "error"), ("delete", "error"), ("unplug", "ok")]
)
def test_mosaic_row_follows_its_tiles(cli, change, expected_status):
    Path("in").mkdir()
    pixels = roads.get_village(256)[0]
    for column in range(2):
        transform = roads.UTM @ roads.UTM.translation(256 * column, 0)
        last_tile = roads.write_raster(f"in/{column}.tif", pixels, transform)
    cli("roads", "in", "-o", "out", "--mosaic")
    if change == "replace":
        roads.write_raster(last_tile, pixels[::-1], transform)
    elif change == "delete":
        last_tile.unlink()
    else:
        Path("in").rename("unplugged")
    cli("denoise", save_photo("a.png"), "-o", "out")
    assert read_column("status")["out/mosaic.vrt"] == expected_status


def test_table_lists_either_a_mosaic_or_its_tiles(cli):
    for column in range(2):
        transform = roads.UTM @ roads.UTM.translation(256 * column, 0)
        roads.write_raster(f"in/{column}.tif", roads.get_village(256)[0], transform)
    for options in ([], ["--mosaic"], [], ["--mosaic"]):
        assert cli("roads", "in", "-o", "out", *options).code == 0
        expected = ["out/mosaic.vrt"] if options else ["in/0.tif", "in/1.tif"]
        assert list(read_column("status")) == expected


@pytest.mark.parametrize("task", ["fetal-head", "denoise"])
@pytest.mark.parametrize("first_output", ["in/out", "in"])
def test_earlier_output_is_skipped_after_its_input_is_renamed(cli, task, first_output):
    save_input = save_scan if task == "fetal-head" else save_photo
    cli(task, save_input("in/a.png").parent, "-o", first_output)
    Path("in/a.png").rename("in/b.png")
    run = cli(task, "in", "-o", "elsewhere", "--json")
    assert [record["input"] for record in run.records] == ["in/b.png"]
    assert "output(s) of earlier runs" in run.err


def test_overlay_is_an_input_only_when_named(cli):
    cli("fetal-head", save_scan("scans/a.png"), "-o", "study/results")
    assert "nothing to read" in cli("fetal-head", "study", "-o", "out").err
    assert cli("denoise", "study/results/a_overlay.jpg", "-o", "out").code == 0


def test_output_directory_of_a_running_batch_is_skipped(cli):
    cli("denoise", save_photo("in/a.png").parent, "-o", "in/out")
    with OutputDirectory(Path("in/out")):
        run = cli("denoise", "in", "-o", "elsewhere", "--json")
    assert [record["input"] for record in run.records] == ["in/a.png"]


@pytest.mark.parametrize("name", ["results.csv", "slides.csv", "report.html"])
def test_numbered_summary_is_removed_once_it_is_stale(cli, name):
    path = Path("out", name)
    numbered_path = path.with_stem(f"{path.stem}-2")
    cli("malaria", save_field("a.png"), "-o", "out")
    path.write_text("edited")
    cli("malaria", "a.png", "-o", "out")
    assert numbered_path.exists()
    path.unlink()
    cli("malaria", "a.png", "-o", "out")
    assert path.exists()
    assert not numbered_path.exists()


def test_edited_numbered_table_is_preserved(cli):
    for name in ("results.csv", "results-2.csv"):
        cli("denoise", save_photo("a.png"), "-o", "out")
        Path("out", name).write_text("edited")
    Path("out/results.csv").unlink()
    cli("denoise", "a.png", "-o", "out")
    assert Path("out/results-2.csv").read_text() == "edited"


def test_task_table_is_removed_with_its_last_input(cli):
    cli("malaria", save_field("a.png"), "-o", "out")
    Path("a.png").unlink()
    cli("denoise", save_photo("b.png"), "-o", "out")
    assert "slides.csv" not in list_output_files("out")
