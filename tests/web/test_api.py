"""The HTTP API of the real `foveal serve`."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import httpx
import numpy as np
import pytest
from affine import Affine
from fastapi.testclient import TestClient
from support import add_noise, get_photo, load_pixels
from support.samples import roads
from support.web import complete_run, create_run, open_zip, wait_for_run, wait_until

import foveal
from foveal.imaging.drawing import encode_image
from foveal.runtime.model import Model
from foveal.task_api.options import list_options
from foveal.tasks import TASKS
from foveal.training.recipe import read_recipe
from foveal.web import limits
from foveal.web.app import create_app
from foveal.web.dependencies import open_server_state
from foveal.web.run import Run, _InterruptibleEngine

CIRCLE = {"x": 400, "y": 290, "major": 400, "minor": 400, "angle": 0}


@pytest.fixture
def anonymous_client(server):
    with httpx.Client(base_url=server.origin, trust_env=False, timeout=180) as client:
        yield client


@pytest.fixture
def local_client(tmp_path):
    """A client of an application in this process, whose modules a test can patch."""
    with open_server_state(tmp_path / "workspace") as state:
        headers = {"Authorization": f"Bearer {state.token}"}
        yield TestClient(create_app(state), base_url="http://localhost", headers=headers)


def load_training_sampler(client, url, directory):
    """Return the sampler that `foveal train` builds from the run's downloaded corrections."""
    task = TASKS[client.get(url).json()["task"]]
    open_zip(client.get(f"{url}/corrections")).extractall(directory)
    recipe = read_recipe("default", task.recipe_directory)
    network = task.training_module.build_network(recipe.network)
    dataset = Path(directory, f"{task.name}-corrections")
    sampler = task.training_module.create_sampler([dataset], recipe, network)
    assert len(sampler.sample_batch(np.random.default_rng(0), 2, 0)["pixels"]) == 2
    return sampler


def test_process_file_answers_concurrent_requests_without_a_token(anonymous_client):
    images = [add_noise(get_photo(40, 48), seed=seed) for seed in range(8)]

    def denoise_image(image):
        response = anonymous_client.post(
            "/api/tasks/denoise?name=a.png", content=encode_image(image)
        )
        return load_pixels(
            io.BytesIO(anonymous_client.get(response.json()["outputs"]["image"]).content)
        )

    with ThreadPoolExecutor(len(images)) as pool:
        for image, restored in zip(images, pool.map(denoise_image, images), strict=True):
            np.testing.assert_array_equal(restored, foveal.denoise(image))


def test_run_uses_the_float32_engine_where_the_task_asks():
    def run_float32(pixels, output_index=None):
        return ["float32"]

    def run_reduced(pixels, output_index=None):
        return ["reduced"]

    run_reduced.float32_engine = run_float32
    model = Model(None, {}, _InterruptibleEngine(run_reduced, lambda: None))
    assert model.engine(None) == ["reduced"]
    assert model.to_float32().engine(None) == ["float32"]


def test_download_run_has_every_output_and_no_server_path(anonymous_client, server, photo_png):
    files = {"x/a.png": photo_png, "y/a:b.png": photo_png, "cut.png": photo_png[:99]}
    url = complete_run(anonymous_client, "upscale", files, scale=2)
    response = anonymous_client.get(url)
    statuses = {result["input"]: result["status"] for result in response.json()["results"]}
    assert statuses == {"cut.png": "error", "x/a.png": "ok", "y/a:b.png": "ok"}
    archive = open_zip(anonymous_client.get(f"{url}/download"))
    assert sorted(archive.namelist()) == ["report.html", "results.csv", "x/a.png", "y/a_b.png"]
    assert load_pixels(archive.open("x/a.png")).shape == (96, 128, 3)
    published = response.content + archive.read("results.csv") + archive.read("report.html")
    assert bytes(server.workspace) not in published


def test_delete_run_removes_its_files(client, server, photo_png):
    url = complete_run(client, "denoise", {"a.png": photo_png})
    directory = server.workspace / "runs" / url.rpartition("/")[2]
    assert directory.is_dir()
    assert client.delete(url).status_code == 204
    assert client.get(url).status_code == 404
    assert not directory.exists()


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer 0"}])
@pytest.mark.parametrize("route", ["GET /api/workspace", "GET /api/models", "POST /api/models"])
def test_check_token_protects_the_workspace(route, headers, anonymous_client):
    assert anonymous_client.request(*route.split(), headers=headers).status_code == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.org"},
        {"Host": "localhost.example.org:80"},
        {"Origin": "http://example.org"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_middleware_rejects_other_sites(headers, client):
    assert client.post("/api/runs?task=denoise", headers=headers).status_code == 403
    assert client.get("/", headers=headers).status_code == 403


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_list_tasks_offers_every_option_and_preset(task, client):
    (description,) = (item for item in client.get("/api/tasks").json() if item["name"] == task.name)
    offered = description["settings"].keys() | description["attachments"].keys()
    for option in list_options(task.options_type):
        assert offered & {option.name, *(parameter.name for parameter in option.spec.web)}
        assert ("TABLE" in (option.spec.metavar or "")) <= (
            option.name in description["attachments"]
        )
    assert description["settings"]["preset"]["enum"] == [None, *task.models.list_presets()]


def test_create_run_reads_no_path_in_a_setting(client, tmp_path):
    table = tmp_path / "sizes.csv"
    table.write_text("filename,pixel size,slide\na.png,0.1,x\n")
    for description in client.get("/api/tasks").json():
        for name in description["settings"].keys() | description["attachments"].keys():
            response = client.post(f"/api/runs?task={description['name']}", json={name: str(table)})
            assert response.status_code == 400, name


def test_upload_file_rejects_paths_and_file_references(client, tmp_path, photo_png):
    scene = roads.write_input(tmp_path)
    vrt = f'<VRTDataset rasterXSize="9" rasterYSize="9"><SourceFilename>{scene}</SourceFilename>'
    url = create_run(client, "roads", {})
    for name in ("a.vrt", "a.tif", "a.tif.ovr", "a.tif.msk", "a.tif.aux.xml"):
        assert client.put(f"{url}/files/{name}", content=" " * 200 + vrt).status_code == 400
    for name in ("%2E%2E%2Fa.png", "x/%2E%2E/%2E%2E/a.png", "%2Fa.png", ".foveal.sqlite"):
        assert client.put(f"{url}/files/{name}", content=photo_png).status_code == 400
    assert client.get(url).json()["total"] == 0


def test_invalid_requests_get_a_one_line_error(client, photo_png):
    url = complete_run(client, "denoise", {"a.png": photo_png})
    for status_code, response in (
        (404, client.post("/api/tasks/sharpen")),
        (400, client.post("/api/tasks/upscale?scale=5", content=photo_png)),
        (400, client.post("/api/tasks/upscale?preset=best", content=photo_png)),
        (400, client.post("/api/tasks/denoise", content=b"notes")),
        (400, client.post("/api/runs?task=denoise", json={"strength": "much"})),
        (409, client.put(f"{url}/files/b.png", content=photo_png)),
        (404, client.put(f"{url}/attachments/strength?name=a.csv")),
        (400, client.patch(url, json={"name": " "})),
        (400, client.get(f"{url}/indexes?sort=color")),
        (404, client.get(f"{url}/results/1")),
        (404, client.get(f"{url}/results/-1")),
        (404, client.get(f"{url}/results/0/outputs/mask")),
        (404, client.get(f"{url}/results/0/pictures/after/tiles/0/1/0")),
        (412, client.get(f"{url}/results/0/download?revision=0")),
        (409, client.put(f"{url}/results/0/correction", json={})),
        (409, client.get(f"{url}/corrections")),
        (400, client.post(f"{url}/corrections", content=photo_png)),
        (409, client.post("/api/models", json={"name": "a", "runs": [url.rpartition("/")[2]]})),
    ):
        assert (response.status_code, list(response.json())) == (status_code, ["error"])


def test_upload_file_enforces_the_size_limit(local_client, monkeypatch, photo_png, tmp_path):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", len(photo_png))
    for content in (photo_png + b"0", iter([photo_png, b"0"])):
        assert local_client.post("/api/tasks/denoise", content=content).status_code == 413
    assert not list(tmp_path.glob("workspace/*/*"))


def test_start_run_limits_the_queue_and_cancels_in_it(local_client, monkeypatch, photo_png):
    may_execute = Event()
    execute_batch = Run.execute_batch
    monkeypatch.setattr(
        Run, "execute_batch", lambda run: may_execute.wait(180) and execute_batch(run)
    )
    monkeypatch.setattr(limits, "MAX_WAITING_RUNS", 2)
    first, second = (create_run(local_client, "denoise", {"a.png": photo_png}) for _ in range(2))
    for url in (first, second):
        local_client.post(f"{url}/start")
    rejected = local_client.post("/api/runs?task=denoise")
    cancelled = local_client.post(f"{second}/cancel")
    may_execute.set()
    assert rejected.status_code == 429
    assert cancelled.json()["state"] == "cancelled"
    assert wait_for_run(local_client, first)["state"] == "done"


def test_create_run_evicts_only_unreviewed_single_requests(local_client, monkeypatch, photo_png):
    monkeypatch.setattr(limits, "MAX_RUNS", 2)

    def process_file():
        return local_client.post("/api/tasks/denoise?name=a.png", content=photo_png).json()["url"]

    reviewed_url = process_file()
    local_client.put(f"{reviewed_url}/review", json={"reviewed": True})
    evicted_url = process_file()
    create_run(local_client, "denoise", {})
    assert local_client.get(reviewed_url).status_code == 200
    assert local_client.get(evicted_url).status_code == 404
    assert local_client.post("/api/runs?task=denoise").status_code == 429


def test_cancel_run_retains_finished_results(client, photo_png):
    large_png = encode_image(np.tile(get_photo(), (6, 6, 1)))
    files = {"0.png": photo_png} | {f"{number}.png": large_png for number in range(1, 12)}
    url = create_run(client, "upscale", files)
    client.post(f"{url}/start")
    wait_until(lambda: client.get(url).json()["results"])
    client.post(f"{url}/cancel")
    run = wait_for_run(client, url)
    assert run["state"] == "cancelled"
    assert len(run["results"]) < len(files)
    assert "0.png" in open_zip(client.get(f"{url}/download")).namelist()


def test_cancel_run_during_a_rerun_retains_every_result(local_client, monkeypatch, photo_png):
    def cancel_and_infer(engine, *arguments):
        local_client.post(f"{url}/cancel")
        return infer(engine, *arguments)

    url = complete_run(local_client, "denoise", {f"{name}.png": photo_png for name in "ab"})
    original = local_client.get(f"{url}/results/1/download").content
    infer = _InterruptibleEngine.__call__
    with monkeypatch.context() as patch:
        patch.setattr(_InterruptibleEngine, "__call__", cancel_and_infer)
        local_client.post(f"{url}/start", json={"strength": 0.2})
        run = wait_for_run(local_client, url)
    assert (run["state"], run["mixed"]) == ("cancelled", True)
    assert [result["status"] for result in run["results"]] == ["ok", "ok"]
    assert local_client.get(f"{url}/results/1/download").content == original
    local_client.post(f"{url}/start")
    results = wait_for_run(local_client, url)["results"]
    assert [result["options"]["strength"] for result in results] == [0.2, 0.2]


def test_fetal_corrections_survive_a_rerun_and_train(client, scan_files, tmp_path):
    url = complete_run(client, "fetal-head", scan_files)
    for result in client.get(url).json()["results"]:
        assert result["hc_mm"] is None
        body = {"ellipse": CIRCLE, "pixel_size": 0.1}
        corrected = client.put(f"{result['url']}/correction", json=body).json()
        assert corrected["hc_mm"] == pytest.approx(40 * np.pi, abs=0.01)
    client.post(f"{url}/start", json={"age": 17})
    for result in wait_for_run(client, url)["results"]:
        assert result["corrected"]
        assert result["reviewed"]
        assert result["hc_centile"] is not None
    assert b"125.66" in open_zip(client.get(f"{url}/download")).read("results.csv")
    assert load_training_sampler(client, url, tmp_path).sources[0]["examples"] == 2
    assert client.delete(f"{url}/results/0/correction").json()["hc_mm"] is None


def test_typed_pixel_size_does_not_mark_the_outline_reviewed(client, scan_files):
    url = complete_run(client, "fetal-head", {"0.png": scan_files["0.png"]})
    assert not client.put(f"{url}/results/0/correction", json={"pixel_size": 0.1}).json()[
        "reviewed"
    ]
    client.post(f"{url}/start", json={"age": 17})
    (result,) = wait_for_run(client, url)["results"]
    assert result["pixel_width_mm"] == 0.1
    assert not result["reviewed"]


def test_malaria_corrections_change_the_slide_and_train(client, field_files, tmp_path):
    url = complete_run(client, "malaria", field_files, pool=True)
    run = client.get(url).json()
    for result in run["results"]:
        cells = [
            cell for cell in client.get(f"{result['url']}/view").json()["cells"] if not cell["cut"]
        ]
        edited = [cell | {"suspicion": int(index < 3)} for index, cell in enumerate(cells[1:])]
        response = client.put(f"{result['url']}/correction", json={"cells": edited})
        assert response.json()["infected"] == 3
    (slide,) = client.get(url).json()["tables"]["slides"]
    assert slide["infected"] == 6
    assert slide["red_cells"] == run["tables"]["slides"][0]["red_cells"] - 2
    assert load_training_sampler(client, url, tmp_path).sources[0]["examples"] == 2


def test_road_corrections_change_length_and_exports_and_train(client, tmp_path):
    images = {f"{seed}.tif": roads.get_village(256, seed)[0] for seed in range(2)}
    files = {
        name: roads.write_raster(tmp_path / name, image).read_bytes()
        for name, image in images.items()
    }
    url = complete_run(client, "roads", files, graphml=True)
    lines = [[[20, 100], [120, 100]], [[120, 100], [220, 100]], [[120, 100], [120, 200]]]
    for index in range(2):
        body = {"roads": [{"points": points} for points in lines]}
        result = client.put(f"{url}/results/{index}/correction", json=body).json()
    assert result["length_m"] == pytest.approx(300 * roads.RESOLUTION, rel=0.002)
    assert (result["segments"], result["junctions"]) == (3, 1)
    assert len(json.loads(client.get(result["outputs"]["network"]).content)["features"]) == 3
    assert client.get(result["outputs"]["graphml"]).text.count("<edge ") == 3
    mask = load_pixels(io.BytesIO(client.get(result["outputs"]["mask"]).content))
    assert mask[100, 20:220].all()
    assert not mask[:80].any()
    displayed = [road["points"] for road in client.get(f"{result['url']}/view").json()["roads"]]
    np.testing.assert_allclose(displayed, lines, atol=0.05)
    assert load_training_sampler(client, url, tmp_path).sources[0]["examples"] == 2


def test_existing_roads_accept_an_upload_and_reject_a_path(client, server, tmp_path):
    url = complete_run(client, "roads", {"a.tif": roads.write_input(tmp_path).read_bytes()})
    network = client.get(f"{url}/results/0/outputs/network").content
    client.put(f"{url}/attachments/existing?name=map.geojson", content=network).raise_for_status()
    client.post(f"{url}/start")
    (result,) = wait_for_run(client, url)["results"]
    assert result["missing_km"] == 0
    assert result["options"]["existing"] == "map.geojson"
    assert len(client.get(f"{result['url']}/view").json()["existing"]) == result["segments"]
    archive = open_zip(client.get(f"{url}/download"))
    assert not any(bytes(server.workspace) in archive.read(name) for name in archive.namelist())


def test_mosaic_replaces_its_tiles_and_is_correctable(client, tmp_path):
    pixels = roads.get_village(256)[0]
    files = {
        f"{left}.tif": roads.write_raster(
            tmp_path / "tile.tif",
            pixels[:, left : left + 128],
            roads.UTM @ Affine.translation(left, 0),
        ).read_bytes()
        for left in (0, 128)
    }
    url = complete_run(client, "roads", files)
    client.post(f"{url}/start", json={"mosaic": True})
    (result,) = wait_for_run(client, url)["results"]
    assert client.get(f"{result['url']}/view").json()["width"] == 256
    assert client.put(f"{result['url']}/correction", json={"roads": []}).json()["length_m"] == 0
    client.post(f"{url}/start", json={"mosaic": False})
    assert [result["input"] for result in wait_for_run(client, url)["results"]] == list(files)
