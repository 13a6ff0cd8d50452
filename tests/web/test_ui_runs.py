"""Starting, following, listing and downloading runs in Chromium."""

import io
import re
import zipfile
from hashlib import sha256

import numpy as np
import pytest
from playwright.sync_api import expect
from support import add_noise, get_photo, load_pixels, save_image
from support.web import (
    check_layout,
    click_download,
    complete_run,
    drag_pointer,
    get_button,
    get_center,
    get_metric,
    open_run,
    to_screen_point,
    wait_for_result,
    wait_for_run,
    wait_until_saved,
)

from foveal.imaging.drawing import encode_image
from foveal.tasks import TASKS

PHONE_VIEWPORT = {"width": 375, "height": 720}


def choose_files(page, server, task, files, input_id="file-input"):
    page.goto(server.url)
    page.locator(f"label:has([value={task}])").click()
    page.set_input_files(f"#{input_id}", files)


def start_run(page):
    get_button(page, "Start").click()
    expect(page.locator("#state")).to_contain_text("Finished")
    wait_for_result(page)


def rerun_with(page, name, value):
    get_button(page, "Settings").click()
    page.locator(f"dialog [name={name}]").fill(value)
    get_button(page, "Run again").click()


def hold_uploads(page, pattern):
    """Return the list that collects the upload requests matching `pattern`, which are not sent."""
    held_routes = []
    page.route(re.compile(f"/files/{pattern}"), lambda route: held_routes.append(route))
    return held_routes


def test_run_lists_odd_files_and_remembers_skipped_ones(page, server, tmp_path):
    save_image(tmp_path / "in/<b>x.png", add_noise(get_photo(150, 180)))
    (tmp_path / "in/cut.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    (tmp_path / "in/notes.txt").write_text("notes")
    choose_files(page, server, "denoise", tmp_path / "in", "directory-input")
    check_layout(page, "setup")
    start_run(page)
    page.reload()
    wait_for_result(page)
    expect(page.locator("#result h3")).to_have_text("in/<b>x.png")
    check_layout(page, "denoise")
    assert "report.html" in zipfile.ZipFile(click_download(page, "Download all").path()).namelist()
    get_button(page, "1 file skipped").click()
    expect(page.locator("dialog li")).to_contain_text("in/notes.txt")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="cut.png").click()
    expect(page.locator("#result .notice.error")).to_contain_text("truncated")


def test_runs_and_downloads_have_distinct_names(page, server, tmp_path):
    choose_files(page, server, "denoise", save_image(tmp_path / "portrait.png"))
    start_run(page)
    assert click_download(page, "Download").suggested_filename == "portrait_denoise.png"
    page.get_by_role("link", name="Runs").click()
    expect(page.locator("#workspace-description")).to_contain_text(re.compile(r"\d [kM]B in"))
    get_button(page, "Rename portrait").click()
    page.keyboard.type("<i>Anna")
    page.keyboard.press("Enter")
    expect(page.locator("#runs a").first).to_have_text("<i>Anna")
    check_layout(page, "runs")
    get_button(page, "Delete <i>Anna").click()
    get_button(page, "Delete").click()
    expect(page.get_by_role("link", name="<i>Anna")).to_have_count(0)


def test_runs_are_not_listed_without_the_token(page, server):
    page.goto(f"{server.origin}/#runs")
    expect(page.locator("#workspace-description")).to_contain_text("needs the token")
    expect(page.locator("#runs li")).to_have_count(0)


def test_strength_steps_within_its_limits(page, server):
    page.goto(server.url)
    strength = page.locator("[name=strength]")
    strength.press("ArrowDown")
    expect(strength).to_have_value("0.95")
    strength.fill("0")
    strength.press("ArrowDown")
    expect(strength).to_have_value("0")


def test_setup_runs_a_preset_by_keyboard_on_a_phone(page, server, photo_png):
    preset, preset_path = list(TASKS["upscale"].models.list_presets().items())[-1]
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto(server.url)
    get_button(page, "Start").press("Enter")
    expect(page.locator("#error")).to_have_text("Add some files first.")
    data_transfer = page.evaluate_handle(
        """(bytes) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], "a.png"));
            return transfer;
        }""",
        list(photo_png),
    )
    page.dispatch_event("#drop-zone", "drop", {"dataTransfer": data_transfer})
    page.locator("[value=denoise]").press("ArrowRight")
    page.locator("[name=model]").press_sequentially(preset)
    page.locator("[name=scale]").press("ArrowUp")
    page.locator("[name=format]").press_sequentially("tif")
    check_layout(page, "phone-setup")
    get_button(page, "Start").press("Enter")
    wait_for_result(page)
    page.get_by_role("slider").press("ArrowLeft")
    expect(page.get_by_role("slider")).to_have_attribute("aria-valuenow", "45")
    check_layout(page, "phone-upscale")
    download = click_download(page, "Download")
    assert download.suggested_filename == "a_upscale.tif"
    assert load_pixels(download.path()).shape == (144, 192, 3)
    run_id = re.search("#(\\w+)", page.url)[1]
    result = server.client.get(f"/api/runs/{run_id}/results/0").json()
    assert result["model"]["hash"] == sha256(preset_path.read_bytes()).hexdigest()


def test_swipe_on_the_image_scrolls_the_page(browser, server, photo_png):
    url = complete_run(server.client, "denoise", {"a.png": photo_png})
    with browser.new_context(viewport=PHONE_VIEWPORT, has_touch=True, is_mobile=True) as context:
        page = context.new_page()
        open_run(page, server, url)
        session = context.new_cdp_session(page)
        top = page.locator(".viewer").bounding_box()["y"]
        for event_type, offset in (("Start", 200), ("Move", 150), ("Move", 100), ("Move", 20)):
            points = [{"x": 80, "y": top + offset}]
            session.send(
                "Input.dispatchTouchEvent", {"type": f"touch{event_type}", "touchPoints": points}
            )
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        page.wait_for_function("() => scrollY > 50")


def test_rerun_shows_the_new_image_in_the_same_viewport(page, server, photo_png):
    def capture_after_image():
        page.locator(".image-after .leaflet-tile-loaded").wait_for()
        return page.locator(".image-after img").evaluate(
            """(image) => {
                const canvas = new OffscreenCanvas(image.naturalWidth, image.naturalHeight);
                const context = canvas.getContext("2d");
                context.drawImage(image, 0, 0);
                return [...context.getImageData(0, 0, canvas.width, canvas.height).data];
            }"""
        )

    open_run(page, server, complete_run(server.client, "denoise", {"a.png": photo_png}))
    divider = page.get_by_role("slider")
    drag_pointer(page, get_center(divider), (-100, 0))
    get_button(page, "Zoom in").click()
    unpanned_point = to_screen_point(page, (32, 24))
    drag_pointer(page, get_center(page.locator(".viewer")), (40, 0))
    corners = [to_screen_point(page, point) for point in ((0, 0), (64, 48))]
    assert np.mean(corners, 0) - unpanned_point == pytest.approx([40, 0], abs=1)
    divider_position = divider.get_attribute("aria-valuenow")
    first_url = page.locator(".image-after img").get_attribute("src")
    rerun_with(page, "strength", "0.2")
    expect(page.locator(".image-after img")).not_to_have_attribute("src", first_url)
    expect(get_button(page, "Settings")).to_be_enabled()
    displayed = np.reshape(capture_after_image(), (48, 64, 4))[..., :3]
    np.testing.assert_array_equal(displayed, load_pixels(click_download(page, "Download").path()))
    expect(divider).to_have_attribute("aria-valuenow", divider_position)
    new_corners = [to_screen_point(page, point) for point in ((0, 0), (64, 48))]
    np.testing.assert_allclose(new_corners, corners, atol=1.5)


def test_large_image_is_served_as_full_resolution_tiles(page, server):
    pixels = np.tile(get_photo(), (1, 24, 1))
    open_run(page, server, complete_run(server.client, "denoise", {"a.png": encode_image(pixels)}))
    get_button(page, "Actual size").click()
    tile = page.locator(".image-before img[src*='/tiles/0/3/0']")
    tile_pixels = load_pixels(io.BytesIO(server.client.get(tile.get_attribute("src")).content))
    np.testing.assert_array_equal(tile_pixels, pixels[:, 1536:2048])
    assert tile.bounding_box()["x"] == pytest.approx(to_screen_point(page, (1536, 0))[0], abs=1)
    expect(page.locator(".image-before img[src*='/tiles/0/0/0']")).to_have_count(0)


def test_delete_during_an_upload_deletes_only_the_new_run(page, server, photo_png, tmp_path):
    earlier_url = complete_run(server.client, "denoise", {"a.png": photo_png})
    open_run(page, server, earlier_url)
    hold_uploads(page, "b.png")
    page.get_by_role("link", name="New run").click()
    page.set_input_files("#file-input", save_image(tmp_path / "b.png"))
    get_button(page, "Start").click()
    expect(page.locator("#state")).to_contain_text("Uploading")
    new_url = "/api/runs/" + page.url.rpartition("#")[2]
    get_button(page, "Delete").click()
    page.locator("dialog").get_by_role("button", name="Delete").click()
    page.wait_for_url(re.compile("#runs"))
    assert server.client.get(new_url).status_code == 404
    assert server.client.get(earlier_url).status_code == 200


def test_upload_continues_on_another_screen(page, server, tmp_path):
    held_routes = hold_uploads(page, "elsewhere.png")
    choose_files(page, server, "denoise", save_image(tmp_path / "elsewhere.png"))
    with page.expect_request(re.compile("/files/")):
        get_button(page, "Start").click()
    expect(page.locator("#state")).to_contain_text("Uploading")
    page.get_by_role("link", name="Runs").click()
    expect(page.locator("#runs li").first).to_contain_text("Uploading")
    held_routes[0].continue_()
    page.get_by_role("link", name="elsewhere").click()
    expect(page.locator("#state")).to_have_text("Finished 1 input.")


def test_interrupted_upload_says_so_and_resumes(page, server, tmp_path):
    for name in "abc":
        save_image(tmp_path / f"in/{name}.png")
    page.on("dialog", lambda dialog: dialog.accept())
    hold_uploads(page, "in/b.png")
    choose_files(page, server, "denoise", tmp_path / "in", "directory-input")
    with page.expect_request(re.compile("/files/in/b.png")):
        get_button(page, "Start").click()
    page.reload()
    expect(page.locator("#state")).to_have_text("The upload did not finish.")
    expect(page.locator("#run-warning")).to_have_text(
        re.compile("[123] of 3 files were not uploaded")
    )
    check_layout(page, "interrupted-upload")
    page.unroute_all(behavior="ignoreErrors")
    page.set_input_files("#resume-directory-input", tmp_path / "in")
    expect(page.locator("#state")).to_have_text("Finished 3 inputs.")
    expect(page.locator("#run-warning")).to_be_hidden()


def test_unreachable_server_is_reported(page, server, photo_png):
    open_run(page, server, complete_run(server.client, "denoise", {"a.png": photo_png}))
    page.route("**/api/**", lambda route: route.abort("connectionrefused"))
    get_button(page, "Download").click()
    expect(page.locator("#error")).to_contain_text("The download failed")
    expect(page.locator("#state")).to_contain_text("not responding")
    page.unroute_all(behavior="ignoreErrors")
    expect(page.locator("#state")).to_contain_text("Finished")


def test_cancelled_rerun_retains_results_and_outage_ends_working(page, server, photo_png):
    url = complete_run(server.client, "upscale", {f"{name}.png": photo_png for name in "ab"})
    open_run(page, server, url)
    # A long run ahead of it keeps the rerun in the queue.
    large_png = encode_image(np.tile(get_photo(), (8, 8, 1)))
    blocker_id = server.client.post("/api/runs?task=upscale").json()["id"]
    for number in range(40):
        server.client.put(f"/api/runs/{blocker_id}/files/{number}.png", content=large_png)
    server.client.post(f"/api/runs/{blocker_id}/start")
    try:
        get_button(page, "Settings").click()
        page.locator("dialog [name=scale]").select_option("2")
        get_button(page, "Run again").click()
        expect(page.locator("dialog")).to_have_count(0)
        expect(page.locator("#state")).to_contain_text("Waiting")
        get_button(page, "Cancel").click()
        expect(page.locator("#state")).to_contain_text("Cancelled after 0 of 2")
        expect(page.locator("#results li")).to_have_count(2)
        page.goto(f"{server.origin}/#{blocker_id}")
        expect(page.locator("#state")).to_contain_text("Working on")
        page.route("**/api/**", lambda route: route.abort("connectionrefused"))
        expect(page.locator("#state")).to_contain_text("not responding")
    finally:
        server.client.delete(f"/api/runs/{blocker_id}")


def test_stale_tab_does_not_download_another_result(page, server, photo_png):
    url = complete_run(server.client, "denoise", {"a.png": photo_png})
    open_run(page, server, url)
    page.route("**/status", lambda route: None)
    server.client.post(f"{url}/start", json={"strength": 0.2})
    wait_for_run(server.client, url)
    get_button(page, "Download").click()
    expect(page.locator("#error")).to_contain_text("changed in another tab")
    revision = server.client.get(f"{url}/results/0").json()["revision"]
    expect(page.locator(".image-after img")).to_have_attribute("src", re.compile(f"={revision}$"))


def test_triage_filters_pages_and_accepts_by_key(page, server):
    tiny_png = encode_image(get_photo(16, 16))
    files = {f"{number:02}.png": tiny_png for number in range(52)} | {"zz.png": tiny_png[:60]}
    open_run(page, server, complete_run(server.client, "denoise", files))
    title = page.locator("#result h3")
    expect(page.locator("#result-range")).to_have_text("1 to 50 of 53")
    page.keyboard.press("a")
    expect(title).to_have_text("01.png")
    expect(page.locator("#review-progress")).to_have_text("1 of 53 reviewed")
    page.get_by_role("button", name="49.png").click()
    expect(title).to_have_text("49.png")
    page.keyboard.press("n")
    expect(title).to_have_text("50.png")
    expect(page.locator("#result-range")).to_have_text("51 to 53 of 53")
    page.keyboard.press("p")
    expect(title).to_have_text("49.png")
    page.get_by_label("Sort order").select_option("Problems first")
    expect(title).to_have_text("zz.png")
    page.get_by_label("Filter").select_option("Reviewed")
    expect(page.locator("#results .result-name")).to_have_text(["00.png"])
    page.get_by_label("Filter").select_option("Not reviewed")
    page.get_by_role("searchbox").fill("0.p")
    expect(page.locator("#results .result-name")).to_have_text([f"{n}0.png" for n in range(1, 6)])
    get_button(page, "Undo").click()
    expect(page.locator("#review-progress")).to_have_text("0 of 53 reviewed")
    expect(title).to_have_text("00.png")


def test_table_of_pixel_sizes_is_uploaded(page, server, scan_files, tmp_path):
    table = tmp_path / "sizes.csv"
    for name, content in scan_files.items():
        (tmp_path / name).write_bytes(content)
    choose_files(page, server, "fetal-head", [tmp_path / name for name in scan_files])
    table.write_text("no,such\ncolumns,here\n")
    page.set_input_files("[name=pixel_size_file]", table)
    get_button(page, "Start").click()
    expect(page.locator("#error")).to_contain_text(re.compile(r"(?<!/)sizes\.csv"))
    table.write_text("filename;pixel size (mm)\n0.png;0,1\n1.png;0,2\n")
    page.set_input_files("[name=pixel_size_file]", table)
    check_layout(page, "setup-fetal-head")
    start_run(page)
    first_mm = float(get_metric(page, "hc_mm").inner_text())
    page.get_by_label("Sort order").select_option("HC, mm: high first")
    expect(page.locator("#result h3")).to_have_text("1.png")
    wait_until_saved(page)
    assert float(get_metric(page, "hc_mm").inner_text()) == pytest.approx(2 * first_mm, rel=0.05)
