import errno
import os
import re
import shutil
import signal
import subprocess
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    FOVEAL,
    add_noise,
    get_photo,
    interrupt_when,
    list_output_files,
    load_pixels,
    save_image,
)
from support.batches import read_rows

import foveal
from foveal.batch.manifest import OutputManifest
from foveal.batch.output_paths import DirectoryPlan
from foveal.runtime.model import ModelFile


def test_batch_mirrors_the_tree_and_skips_other_files(cli):
    for name in ("a.png", "a.jpg", "a.b.png", "x/a.png", "y/a.png", "__MACOSX/a.png", "._a.png"):
        save_image(f"in/{name}")
    for name in (".DS_Store", "Thumbs.db", "notes.txt"):
        Path("in", name).write_text("BMI and other notes")
    run = cli("denoise", "in", "-o", "out")
    assert (run.code, run.out) == (0, "")
    assert list_output_files("out") == [
        "a.b.png",
        "a.jpg",
        "a.png",
        "results.csv",
        "x/a.png",
        "y/a.png",
    ]
    assert [row["status"] for row in read_rows()] == ["ok"] * 5


def test_batch_disambiguates_colliding_names(cli):
    sources = [save_image(name) for name in ("x/a.jpg", "x/a.png", "y/a.png")]
    run = cli("denoise", *sources, "x/a.png", "-o", "out", "--format", "png", "--json")
    outputs = [record["outputs"]["image"] for record in run.records]
    assert outputs == ["out/x/a.jpg.png", "out/x/a.png", "out/y/a.png"]


@given(
    st.sets(
        st.from_regex(r"[aA](\.png|\.jpg|_mask|_done|-2|\.5|\.n2){0,3}", fullmatch=True), min_size=1
    ),
    st.booleans(),
    st.booleans(),
)
@settings(max_examples=150)
def test_directory_plan_avoids_all_collisions(tmp_path_factory, names, in_place, has_two_outputs):
    root = tmp_path_factory.getbasetemp()
    inputs = [root / "plan-in" / name for name in names]
    suffixes = (
        {"image": "_image.png", "mask": "_mask.png"} if has_two_outputs else {"image": ".png"}
    )
    job = SimpleNamespace(
        accepts_file=bool, merge_inputs=lambda *_: (), get_output_suffixes=lambda *_: suffixes
    )
    with closing(OutputManifest(None)) as manifest:
        manifest.directory = root / ("plan-in" if in_place else "plan-out")
        plan = DirectoryPlan(inputs, manifest, "done", job, None)
        outputs = [str(path).lower() for item in plan for path in item.output_paths.values()]
    assert len(set(outputs)) == len(suffixes) * len(names)
    assert not set(outputs) & {str(path).lower() for path in inputs}


def test_batch_continues_after_invalid_inputs(cli):
    save_image("in/b.png")
    Path("in/a.png").write_bytes(b"")
    Path("in/c.png").symlink_to("gone.png")
    run = cli("denoise", "in", "no/such.png", "-o", "out", "--json")
    assert run.code == 1
    assert [record["status"] for record in run.records] == ["error", "ok", "error", "error"]
    assert list_output_files("out") == ["b.png", "results.csv"]
    assert len(run.err.splitlines()) == 4
    assert len(read_rows()) == 4


def test_rerun_reuses_outputs_also_after_a_copy(cli):
    for name in "abc":
        save_image(f"work/in/{name}.png")
    cli("denoise", "work/in", "-o", "work/out")
    Path("work/out/b.png").unlink()
    shutil.copytree("work", "moved", copy_function=shutil.copyfile)
    for root in ("work", "moved"):
        before = Path(root, "out/a.png").stat().st_mtime_ns
        run = cli("denoise", f"{root}/in", "-o", f"{root}/out", "--json")
        assert (run.code, [record["reused"] for record in run.records]) == (0, [True, False, True])
        assert run.records[0]["outputs"] == {"image": f"{root}/out/a.png"}
        assert Path(root, "out/a.png").stat().st_mtime_ns == before
        assert len(read_rows(f"{root}/out/results.csv")) == 3


@pytest.mark.parametrize("change", ["options", "model", "input", "output"])
def test_rerun_rejects_stale_output_without_overwrite(cli, change, write_edited_model):
    another_model = write_edited_model(name="another")
    save_image("in/a.bmp")
    cli("denoise", "in", "-o", "out")
    if change in ("input", "output"):
        save_image({"input": "in/a.bmp", "output": "out/a.bmp"}[change], get_photo(32, 40))
    extra = {"options": ["--strength", "0.5"], "model": ["--model", another_model]}.get(change, [])
    before = Path("out/a.bmp").read_bytes()
    rejected = cli("denoise", "in", "-o", "out", *extra)
    assert rejected.code == 1
    assert "--overwrite" in rejected.err
    assert Path("out/a.bmp").read_bytes() == before
    assert read_rows()[0]["status"] == ("error" if change == "input" else "ok")
    assert cli("denoise", "in", "-o", "out", "--overwrite", *extra).code == 0
    assert cli("denoise", "in", "-o", "out", "--json", *extra).records[0]["reused"]
    identity = ModelFile.from_path(another_model).identity
    assert (read_rows()[0]["model_hash"] == identity["hash"]) == (change == "model")


def test_rerun_detects_replaced_input_with_equal_size_and_time(cli):
    for name, seed in (("a.bmp", 0), ("b.bmp", 1)):
        os.utime(save_image(name, add_noise(get_photo(), seed=seed)), ns=(10**18, 10**18))
    assert cli("denoise", "a.bmp", "-o", "out").code == 0
    Path("b.bmp").replace("a.bmp")
    assert "another input" in cli("denoise", "a.bmp", "-o", "out").err


@pytest.mark.parametrize(
    ("output", "output_name"), [("in", "a_denoise.png"), ("in/out", "out/a.png")]
)
def test_batch_skips_outputs_inside_the_input_directory(cli, output, output_name):
    original = save_image("in/a.png").read_bytes()
    for _ in range(2):
        assert len(cli("denoise", "in", "-o", output, "--overwrite", "--json").records) == 1
    assert Path("in", output_name).exists()
    assert Path("in/a.png").read_bytes() == original
    assert len(cli("denoise", "in", "-o", "elsewhere", "--json").records) == 1


def test_batch_skips_link_to_the_output_directory(cli):
    cli("denoise", save_image("in/a.png").parent, "-o", "out")
    Path("in/results").symlink_to("../out")
    assert len(cli("denoise", "in", "-o", "out", "--json").records) == 1


def test_batch_reads_restored_images_of_another_output_directory(cli):
    cli("denoise", save_image("a.png"), "-o", "once")
    assert cli("denoise", "once", "-o", "twice").code == 0
    assert list_output_files("twice") == ["a.png", "results.csv"]


def test_batch_never_replaces_an_input(cli):
    save_image("in/a.png")
    original = save_image("in/old/a.png", get_photo()).read_bytes()
    Path("link.png").symlink_to("in/old/a.png")
    for source, output in (("in", "in/old"), ("in/old/a.png",) * 2, ("link.png", "in/old/a.png")):
        run = cli("denoise", source, "-o", output, "--overwrite")
        assert run.code == 1
        assert "never replaced" in run.err
    assert Path("in/old/a.png").read_bytes() == original


def test_single_file_output_writes_no_other_file(cli):
    assert cli("denoise", save_image("a.png"), "-o", "b.tif").code == 0
    np.testing.assert_array_equal(load_pixels("b.tif"), foveal.denoise("a.png"))
    assert sorted(path.name for path in Path().iterdir()) == ["a.png", "b.tif"]
    assert cli("denoise", "a.png", "-o", "b.tif").code == 1
    assert cli("denoise", "a.png", "-o", "b.tif", "--overwrite").code == 0


def test_results_table_escapes_formulas_and_preserves_user_file(cli):
    Path("out").mkdir()
    Path("out/results.csv").write_text("user data")
    for name in ("=1+1.png", "<b>[red]é,\x1b.png"):
        run = cli("denoise", save_image(name), "-o", "out", "--overwrite")
    assert Path("out/results.csv").read_text() == "user data"
    assert "results-2.csv" in run.err
    assert [row["input"] for row in read_rows("out/results-2.csv")] == [
        "<b>[red]é,\x1b.png",
        "'=1+1.png",
    ]
    assert "\x1b" not in cli("denoise", "no\x1b[2J.png", "-o", "out").err


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX names, limits and signals")
class TestOnPosix:
    def test_batch_accepts_name_that_is_invalid_unicode(self, cli):
        save_image("in/" + os.fsdecode(b"caf\xe9.png"))
        assert [cli("denoise", "in", "-o", "out").code for _ in range(2)] == [0, 0]

    @pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
    def test_batch_continues_after_write_failure(self, cli, suffix):
        save_image(f"in/a.{suffix}", add_noise(get_photo(400, 380)))
        save_image("in/b.png")
        ulimit_prefix = ["sh", "-c", 'ulimit -f 600; exec "$@"', "sh", *FOVEAL]
        run = subprocess.run(
            [*ulimit_prefix, "denoise", "in", "-o", "out"], capture_output=True, text=True
        )
        assert run.returncode == 1
        assert re.match(r"in/a\.\w+: (File too large|.*disk may be full)", run.stderr)
        assert list_output_files("out") == ["b.png", "results.csv"]
        assert cli("denoise", "in", "-o", "out").code == 0

    @pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGKILL"])
    def test_interrupted_run_resumes(self, cli, signal_name):
        pixels = add_noise(get_photo(400, 380))
        names = [save_image(f"in/{i:02}.bmp", pixels).name for i in range(60)]
        arguments = ("denoise", "in", "-o", "out")
        code, err = interrupt_when(
            Path("out/02.bmp").exists, getattr(signal, signal_name), *arguments
        )
        assert code != 0
        assert "Traceback" not in err
        assert signal_name == "SIGKILL" or not list(Path("out").glob("*.partial"))
        completed_count = len(list(Path("out").glob("*.bmp")))
        run = cli(*arguments, "--json")
        assert run.code == 0
        assert sum(record["reused"] for record in run.records) == completed_count < 60
        assert list_output_files("out") == [*names, "results.csv"]
        assert len({Path("out", name).read_bytes() for name in names}) == 1


def test_read_only_disk_gives_one_line_error(cli, monkeypatch):
    def raise_read_only(path, *_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))

    save_image("a.png")
    monkeypatch.setattr(Path, "unlink", raise_read_only)  # permissions would not stop root
    run = cli("denoise", "a.png", "-o", "b.png")
    assert run.code == 1
    assert run.err.startswith("a.png: Read-only file system: b.png\n")


def test_corrupt_manifest_preserves_outputs(cli):
    cli("denoise", save_image("a.png"), "-o", "out")
    Path("out/.foveal.sqlite").write_bytes(b"corrupt" * 999)
    (line,) = cli("denoise", "a.png", "-o", "out").err.splitlines()
    assert "is corrupt: delete it" in line
    assert list_output_files("out") == ["a.png", "results.csv"]


def test_concurrent_runs_into_one_directory_are_serialized(cli):
    for index in range(20):
        save_image(f"in/{index}.bmp", get_photo(300, 300))
    command = [*FOVEAL, "denoise", "in", "-o", "out", "--json"]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    stdout = "".join(run.communicate(timeout=120)[0] for run in runs)
    assert [run.returncode for run in runs] == [0, 0]
    assert stdout.count('"reused": false') == 20 == len(read_rows())
