import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import onnx
import pytest
from hypothesis import settings
from support import list_output_files
from support.web import run_server

import foveal.cli
from foveal.runtime.card import BLANK_CHECKSUM, CARD_KEY, CHECKSUM_KEY, embed_checksum
from foveal.runtime.telemetry import OPT_OUT_VARIABLES
from foveal.tasks import TASKS

os.environ.update(OPT_OUT_VARIABLES)  # tests import ONNX Runtime and timm themselves
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]
_BROWSERS = ("chromium", "chromium-browser", "google-chrome")
_LOCAL_URL_PREFIXES = ("http://127.0.0.1:", "file:", "data:")


@pytest.fixture(scope="session", autouse=True)
def graph_cache(tmp_path_factory):
    """Replace the user's cache with one that the workers of this test run share."""
    base = tmp_path_factory.getbasetemp()
    directory = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "graphs"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FOVEAL_CACHE", str(directory))
        yield


@pytest.fixture(scope="session")
def real_data():
    directory = (ROOT / os.environ.get("FOVEAL_DATA", "../shared/data")).resolve()
    if not directory.is_dir():
        _skip_or_fail(directory)
    return directory


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, _BROWSERS)), None) or _skip_or_fail("Chromium")
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=program, args=[offline])


@pytest.fixture
def page(browser):
    """Fails on any script error, and on any request that leaves the page's own server."""
    with browser.new_context(viewport={"width": 1360, "height": 900}) as context:
        page = context.new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on(
            "request",
            lambda request: (
                request.url.startswith(_LOCAL_URL_PREFIXES) or errors.append(request.url)
            ),
        )
        page.on(
            "console",
            lambda message: "Security Policy" in message.text and errors.append(message.text),
        )
        yield page
    assert not errors


def _skip_or_fail(missing):
    (pytest.fail if os.environ.get("FOVEAL_REQUIRE_ALL") else pytest.skip)(f"no {missing}")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """The real command, in a process of its own."""
    with run_server(tmp_path_factory.mktemp("server") / "workspace") as server:
        yield server


@dataclass
class CommandResult:
    code: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Runs the command in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["foveal", *map(str, arguments)])
        with pytest.raises(SystemExit) as raised:
            foveal.cli.main()
        return CommandResult(raised.value.code, *capfd.readouterr())

    return run_command


@pytest.fixture
def denoise_file(cli):
    def run_denoise(source, *options):
        result = cli("denoise", source, "-o", "out", "--json", *options)
        assert result.code == 0, result.err
        return Path(result.records[0]["outputs"]["image"])

    return run_denoise


@pytest.fixture
def get_denoise_error(cli):
    def run_denoise(source, *options):
        result = cli("denoise", source, "-o", "out", "--json", *options)
        (record,) = result.records
        assert (result.code, record["status"], record["outputs"]) == (1, "error", {})
        assert result.err.splitlines()[0] == f"{source}: {record['message']}"
        assert list_output_files("out") == ["results.csv"]
        return record["message"]

    return run_denoise


@pytest.fixture(scope="session")
def write_edited_model(tmp_path_factory):
    """Write the shipped denoiser with changes to its card, and a valid checksum."""

    def write_model(**changes):
        model = onnx.load(TASKS["denoise"].models.resolve_path())
        card = json.loads({entry.key: entry.value for entry in model.metadata_props}[CARD_KEY])
        metadata = {CARD_KEY: json.dumps(card | changes), CHECKSUM_KEY: BLANK_CHECKSUM}
        onnx.helper.set_model_props(model, metadata)
        path = tmp_path_factory.mktemp("model") / "edited.onnx"
        path.write_bytes(embed_checksum(model.SerializeToString()))
        return path

    return write_model
