"""The workspace across restarts, crashes, a full disk and releases."""

import csv
import resource
import signal
import sqlite3
import stat
from contextlib import closing, suppress
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from fastapi.testclient import TestClient
from support import add_noise, get_photo, load_pixels
from support.web import complete_run, create_run, open_zip, run_server, wait_for_run, wait_until

from foveal.errors import FovealError
from foveal.imaging.drawing import encode_image
from foveal.web.app import create_app
from foveal.web.dependencies import open_server_state
from foveal.web.workspace import DATABASE_NAME, FORMAT_VERSION, Workspace

CORRECTION = {
    "ellipse": {"x": 400, "y": 290, "major": 400, "minor": 400, "angle": 0},
    "pixel_size": 0.1,
}
CORRECTED_HC_MM = 125.66
FIXTURE_PATH = Path(__file__).with_name("workspace-1.zip")


def connect_client(state):
    headers = {"Authorization": f"Bearer {state.token}"}
    return TestClient(create_app(state), base_url="http://localhost", headers=headers)


def test_workspace_is_private(tmp_path):
    tmp_path.chmod(0o755)
    Workspace(tmp_path).close()
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o700


def test_workspace_rejects_a_directory_of_other_files(tmp_path):
    (tmp_path / "temporary").mkdir()
    (tmp_path / "temporary/thesis.txt").touch()
    with pytest.raises(FovealError, match="not a workspace"):
        Workspace(tmp_path)
    assert (tmp_path / "temporary/thesis.txt").exists()


def test_workspace_rejects_a_second_server(tmp_path):
    with closing(Workspace(tmp_path)), pytest.raises(FovealError, match="another foveal serve"):
        Workspace(tmp_path)


def test_workspace_rejects_a_newer_format(tmp_path):
    with closing(sqlite3.connect(tmp_path / DATABASE_NAME)) as database:
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    with pytest.raises(FovealError, match="newer Foveal"):
        Workspace(tmp_path)


def test_workspace_opens_format_1(tmp_path):
    """The fixture was written by the first release of the format. Never regenerate it."""
    ZipFile(FIXTURE_PATH).extractall(tmp_path)
    with open_server_state(tmp_path) as state:
        client = connect_client(state)
        runs = {
            run["name"]: f"/api/runs/{run['id']}"
            for run in client.get("/api/workspace").json()["runs"]
        }
        assert list(runs) == ["Roads", "Smear", "Scans"]
        assert list(client.get(f"{runs['Scans']}/files").json()["skipped"]) == ["notes.txt"]
        assert client.get(runs["Scans"]).json()["attachments"] == {"pixel_size": "sizes.csv"}
        (model,) = client.get("/api/models").json()["models"]
        assert (model["name"], model["state"]) == ("Scans model", "cancelled")
        for name, settings, field, expected in (
            ("Scans", {"age": 17}, "hc_mm", CORRECTED_HC_MM),
            ("Smear", {"pool": True}, "infected", 2),
            ("Roads", {"resolution": 0.5, "graphml": True}, "length_m", 40),
        ):
            assert client.get(f"{runs[name]}/results/0/view").json()["result"][field] == expected
            client.post(f"{runs[name]}/start", json=settings)
            result = wait_for_run(client, runs[name])["results"][0]
            assert (result[field], result["reviewed"]) == (expected, True)


def test_serve_resumes_after_sigint_and_sigkill(tmp_path, scan_files):
    images = [add_noise(get_photo(), seed=seed) for seed in range(60)]
    files = {
        f"{index:02}.png": encode_image(np.tile(image, (2, 2, 1)))
        for index, image in enumerate(images)
    }

    def count_results():
        return server.client.get(f"{batch_url}/status").json()["counts"]["results"]

    with run_server(tmp_path) as server:
        scan_url = complete_run(server.client, "fetal-head", {"0.png": scan_files["0.png"]})
        batch_url = create_run(server.client, "denoise", files)
        server.client.post(f"{batch_url}/start")
        wait_until(count_results)
        server.process.send_signal(signal.SIGINT)
        server.process.wait(180)
    (first_output,) = tmp_path.glob("runs/*/outputs/00.png")
    first_write_time = first_output.stat().st_mtime_ns
    assert len(list(first_output.parent.glob("*.png"))) < len(files)
    with run_server(tmp_path) as server:
        server.client.put(f"{scan_url}/results/0/correction", json=CORRECTION).raise_for_status()
        server.kill_process()
    with run_server(tmp_path) as server:
        run = wait_for_run(server.client, batch_url)
        table = open_zip(server.client.get(f"{scan_url}/download")).read("results.csv")
    assert run["state"] == "done"
    assert [result["status"] for result in run["results"]] == ["ok"] * len(files)
    assert first_output.stat().st_mtime_ns == first_write_time
    assert load_pixels(first_output.with_stem("59")).shape == (192, 256, 3)
    assert str(CORRECTED_HC_MM).encode() in table


def test_serve_loses_nothing_when_writes_fail(tmp_path, scan_files):
    """A file size limit makes writes fail as a full disk does, and needs no privileges."""
    changed = CORRECTION | {"pixel_size": 0.2}
    with run_server(tmp_path) as server:
        client = server.client
        url = complete_run(client, "fetal-head", scan_files)
        client.put(f"{url}/results/0/correction", json=CORRECTION)
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
        assert client.put(f"{url}/results/0/correction", json=changed).is_error
        assert client.patch(url, json={"name": "renamed"}).is_error
        assert client.post(f"{url}/start", json={"age": 17}).is_error
        assert client.get(f"{url}/results/0/view").json()["result"]["hc_mm"] == CORRECTED_HC_MM
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
        run = client.get(url).json()
        assert (run["name"], run["state"]) == ("test", "done")
        assert run["results"][0]["hc_mm"] == CORRECTED_HC_MM
        assert client.put(f"{url}/results/0/correction", json=changed).json()["hc_mm"] == 251.33


def test_serve_corrects_a_command_line_run(cli, scan_files):
    def read_report(name):
        with suppress(FileNotFoundError):  # while it is being replaced
            return Path("out", name).read_text("utf-8-sig")
        return ""

    def read_circumferences():
        return [row["hc_mm"] for row in csv.DictReader(read_report("results.csv").splitlines())]

    Path("in").mkdir()
    for name, content in scan_files.items():
        Path("in", name).write_bytes(content)
    assert cli("fetal-head", "in", "-o", "out").code == 0
    with run_server("workspace", "out") as server:
        url = f"/api/runs/{server.url.rpartition('run=')[2]}"
        server.client.put(f"{url}/results/0/correction", json=CORRECTION).raise_for_status()
        wait_until(lambda: read_circumferences() == [str(CORRECTED_HC_MM), ""])
        wait_until(lambda: "125.7" in read_report("report.html"))
        assert cli("fetal-head", "in", "-o", "out", "--pixel-size", "0.12", "--overwrite").code == 0
        assert read_circumferences()[0] == str(CORRECTED_HC_MM)
        assert server.client.get(url).json()["results"][1]["pixel_width_mm"] == 0.12
        assert server.client.post(f"{url}/start").status_code == 409
        assert server.client.delete(url).status_code == 204
    assert read_circumferences()[0] == str(CORRECTED_HC_MM)


def test_serve_rejects_a_directory_without_results(cli):
    Path("photos").mkdir()
    finished = cli("serve", "photos", "--port", "0", "--workspace", "workspace")
    assert "photos is not an output directory" in finished.err
    assert not list(Path("photos").iterdir())
