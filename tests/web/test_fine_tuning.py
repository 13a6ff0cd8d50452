"""Fine-tuning from the web UI."""

import re

import pytest
from playwright.sync_api import expect
from support.web import check_layout, complete_run, get_button, open_run, wait_for_result

from foveal import errors
from foveal.task_api.options import list_options
from foveal.tasks import TASKS
from foveal.web.fine_tuning import get_unavailable_reason


@pytest.fixture
def reviewed_url(page, server, scan_files):
    url = complete_run(server.client, "fetal-head", scan_files, name="Clinic")
    for index in range(len(scan_files)):
        server.client.put(f"{url}/results/{index}/review", json={"reviewed": True})
    open_run(page, server, url)
    return url


def test_fine_tune_dialog_explains_a_missing_extra(page, reviewed_url, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    response = {"models": [], "unavailable_reason": get_unavailable_reason()}
    page.route("**/api/models", lambda route: route.fulfill(json=response))
    get_button(page, "Fine-tune").click()
    expect(page.locator("dialog")).to_contain_text(re.compile(r"pip install.*\[train\]"))
    expect(get_button(page, "Start training")).to_have_count(0)


def test_cancel_training_removes_the_dataset(page, server, reviewed_url):
    get_button(page, "Fine-tune").click()
    check_layout(page, "fine-tune-dialog")
    get_button(page, "Start training").click()
    item = page.locator("#models li").first
    expect(item).to_contain_text("Training…")
    get_button(page, "Cancel").click()
    expect(item).to_contain_text("Cancelled")
    assert not list(server.workspace.glob("models/*/*/"))


@pytest.mark.slow
def test_fine_tuned_model_is_scored_and_used(page, server, reviewed_url, scan_files, tmp_path):
    def limit_steps(route):
        is_post = route.request.method == "POST"
        route.continue_(
            post_data=route.request.post_data_json | {"max_steps": 1} if is_post else None
        )

    page.route("**/api/models", limit_steps)
    get_button(page, "Fine-tune").click()
    page.get_by_label("Model name").fill("Our scanner")
    get_button(page, "Start training").click()
    item = page.locator("#models li").first
    expect(item.get_by_role("status")).to_contain_text(re.compile("scores|failed"), timeout=600_000)
    expect(item.locator("tbody tr").first).to_have_text(re.compile(r"\D+[\d.]+"))
    check_layout(page, "models")
    item.get_by_role("link", name="Use for a new run").click()
    (tmp_path / "scan.png").write_bytes(scan_files["0.png"])
    page.set_input_files("#file-input", tmp_path / "scan.png")
    get_button(page, "Start").click()
    wait_for_result(page)
    run_id = re.search(r"#(\w+)", page.url)[1]
    assert (
        server.client.get(f"/api/runs/{run_id}/results/0").json()["model"]["name"] == "Our scanner"
    )


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_training_arguments_match_the_data_options(task):
    data_options = list_options(task.data_options_type) if task.data_options_type else []
    can_self_supervise = "self_supervised" in (option.name for option in data_options)
    # Reviewed results have no clean targets, so a task that can train without them must do so.
    assert ("--self-supervised" in task.web_adapter.TRAINING_ARGUMENTS) == can_self_supervise
