"""Starting `foveal serve`, and driving its HTTP API and its web UI."""

import io
import os
import re
import subprocess
import time
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np

from support import FOVEAL

TIMEOUT_SECONDS = int(os.environ.get("FOVEAL_TEST_TIMEOUT", 120))  # generous, for loaded machines


@dataclass
class Server:
    process: subprocess.Popen
    url: str  # as printed, with the token
    origin: str
    workspace: Path
    client: httpx.Client  # sends the token

    @property
    def port(self):
        return self.origin.rpartition(":")[2]

    def kill_process(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def run_server(workspace, *arguments, port=0):
    command = [*FOVEAL, "serve", "--port", port, "--workspace", workspace, *arguments]
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            match = re.search(r"(http://[\d.:]+)/#token=(\w+)\S*", line)
            assert match, line
            headers = {"Authorization": f"Bearer {match[2]}"}
            with httpx.Client(
                base_url=match[1], headers=headers, trust_env=False, timeout=TIMEOUT_SECONDS
            ) as client:
                yield Server(process, match[0], match[1], Path(workspace), client)
        finally:
            process.terminate()
            stderr = process.communicate(timeout=TIMEOUT_SECONDS)[1]
            assert "Traceback" not in stderr, stderr


def wait_until(get_value):
    """Return the first truthy value of `get_value()`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := get_value()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.03)
    return value


def create_run(client, task, files, name="test", **settings):
    """Return the URL of a new run, to which `files` (content by name) have been uploaded."""
    response = client.post("/api/runs", params={"task": task, "name": name}, json=settings)
    url = f"/api/runs/{response.raise_for_status().json()['id']}"
    for file_name, content in files.items():
        client.put(f"{url}/files/{file_name}", content=content).raise_for_status()
    return url


def wait_for_run(client, url):
    wait_until(lambda: client.get(f"{url}/status").json()["state"] not in ("waiting", "running"))
    return client.get(url).json()


def complete_run(client, task, files, name="test", **settings):
    url = create_run(client, task, files, name, **settings)
    client.post(f"{url}/start").raise_for_status()
    run = wait_for_run(client, url)
    assert run["state"] == "done", run["message"]
    return url


def open_zip(response):
    assert response.status_code == 200, response.text
    return zipfile.ZipFile(io.BytesIO(response.content))


def open_run(page, server, url):
    """Open a run's screen with the token, and wait for its first result."""
    page.goto(f"{server.url.partition('&')[0]}&run={url.rpartition('/')[2]}")
    wait_for_result(page)


def wait_for_result(page):
    page.locator("#result:not([aria-busy]) .viewer").wait_for()
    page.locator("#review-progress:not(:empty)").wait_for()


def wait_until_saved(page):
    page.wait_for_function(
        "() => document.querySelector('#save-status').textContent !== 'Saving…'"
        " && !document.querySelector('#result[aria-busy]')"
    )


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def get_metric(page, name, within="#result"):
    return page.locator(f"{within} [data-name={name}]")


def get_center(locator):
    box = locator.bounding_box()
    return np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])


def to_screen_point(page, point):
    """Return the position on the screen of a point in the image's pixels."""
    return np.array(
        page.locator(".viewer-overlay > g").evaluate(
            "(overlay, [x, y]) => {"
            " const point = new DOMPoint(x, y).matrixTransform(overlay.getScreenCTM());"
            " return [point.x, point.y]; }",
            list(map(float, point)),
        )
    )


def click_image(page, point, **options):
    page.mouse.click(*to_screen_point(page, point), **options)


def drag_pointer(page, start, offset):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*(start + offset), steps=3)
    page.mouse.up()


def click_download(page, name):
    with page.expect_download() as download:
        get_button(page, name).click()
    return download.value


def check_layout(page, name):
    """Assert that nothing overflows horizontally. FOVEAL_SCREENSHOTS names a directory to fill."""
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    if directory := os.environ.get("FOVEAL_SCREENSHOTS"):
        page.wait_for_function("() => [...document.images].every((image) => image.complete)")
        page.screenshot(path=Path(directory, f"{name}.png"), full_page=True)
