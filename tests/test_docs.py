"""The manual's examples run, its links resolve, and its generated pages are current."""

import re
import runpy
import shlex
import subprocess
from pathlib import Path

import pytest
from support import add_noise, get_photo, save_image
from support.samples import malaria, roads

import foveal
from foveal.tasks.fetal_head.data.synthetic import render_phantom

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```", re.M | re.S)
SERVER_URL = "http://127.0.0.1:8765"


def write_example_files():
    for name in ("photo.jpg", "photos/a.png"):
        save_image(name, add_noise(get_photo()))
    for name in ("scan.png", "scans/a.png"):
        save_image(name, render_phantom())
    for name in ("smear.jpg", "smears/slide/a.jpg"):
        save_image(name, malaria.get_smear(3, 4)[0])
    for name in ("scene.tif", "tiles/a.tif"):
        roads.write_raster(name, roads.get_village(256)[0])


@pytest.mark.parametrize(
    "file",
    [page for page in PAGES if EXAMPLE.search(page.read_text())],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_examples_run(file, cli, request, monkeypatch):
    write_example_files()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    names = {"foveal": foveal}
    for language, code in EXAMPLE.findall(file.read_text()):
        if SERVER_URL in code:
            code = code.replace(SERVER_URL, request.getfixturevalue("server").origin)
        if language == "python":
            exec(code, names)
            continue
        for program, *arguments in (shlex.split(line, comments=True) for line in code.splitlines()):
            if program == "foveal":
                assert (run := cli(*arguments)).code == 0, run.err
            else:
                subprocess.run([program, *arguments], check=True, capture_output=True)


@pytest.mark.parametrize("file", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_resolve(file):
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", file.read_text()):
        target = file.parent / name if name else file
        assert target.is_file(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], anchor


@pytest.mark.parametrize("name", ["api.md", "models.md"])
def test_generated_page_is_current(name):
    generate_page = runpy.run_path(ROOT / "docs/generate.py")["GENERATORS"][name]
    assert (ROOT / "docs" / name).read_text("utf-8") == generate_page(), "run `make docs`"
