"""Correcting results in Chromium."""

import csv
import io
import re
import zipfile

import numpy as np
import pytest
from playwright.sync_api import expect
from support.samples import malaria, roads
from support.web import (
    check_layout,
    click_download,
    click_image,
    complete_run,
    drag_pointer,
    get_button,
    get_center,
    get_metric,
    open_run,
    to_screen_point,
    wait_for_result,
    wait_until_saved,
)

from foveal.imaging.drawing import encode_image

ROAD_LINES = [[[20, 60], [230, 60]], [[20, 200], [230, 200]]]


@pytest.fixture
def scan_url(page, server, scan_files):
    url = complete_run(server.client, "fetal-head", {"0.png": scan_files["0.png"]})
    open_run(page, server, url)
    return url


@pytest.fixture
def roads_url(page, server):
    files = {"village.png": encode_image(roads.get_village(256)[0])}
    url = complete_run(server.client, "roads", files, resolution=0.5)
    body = {"roads": [{"points": points} for points in ROAD_LINES]}
    server.client.put(f"{url}/results/0/correction", json=body).raise_for_status()
    open_run(page, server, url)
    return url


def fetch_result(server, url):
    return server.client.get(f"{url}/results/0").json()


def type_pixel_size(page, text="0.12"):
    page.locator("#result [name=pixel_size]").fill(text)
    page.keyboard.press("Enter")
    return get_metric(page, "hc_mm").inner_text()


def get_handle(page, name="Major axis, first end"):
    return page.get_by_role("button", name=name)


def drag_handle(page, offset=(-40, 0)):
    """Drag one end of the ellipse, and return the new circumference as displayed."""
    drag_pointer(page, get_center(get_handle(page)), offset)
    wait_until_saved(page)
    return get_metric(page, "hc_px").inner_text()


def test_rerun_shows_the_correction_and_accepting_retains_it(page, server, scan_url):
    type_pixel_size(page)
    corrected_px = drag_handle(page)
    saved = fetch_result(server, scan_url)
    get_button(page, "Settings").click()
    page.locator("dialog [name=age]").fill("20")
    get_button(page, "Run again").click()
    expect(get_metric(page, "hc_centile")).to_be_visible()
    expect(get_metric(page, "hc_px")).to_have_text(corrected_px)
    expect(get_button(page, "It looks right")).to_be_enabled()
    get_button(page, "Mark as not reviewed").click()
    expect(get_button(page, "It looks right")).to_have_attribute("aria-pressed", "false")
    get_button(page, "It looks right").click()
    expect(get_button(page, "It looks right")).to_have_attribute("aria-pressed", "true")
    check_layout(page, "fetal-head")
    assert fetch_result(server, scan_url)["hc_mm"] == pytest.approx(saved["hc_mm"], abs=0.01)


def test_scan_stays_still_when_a_drag_commits_the_pixel_size(page, server, scan_url):
    original = fetch_result(server, scan_url)
    page.locator("#result [name=pixel_size]").fill("0.12")
    viewer_box = page.locator(".viewer").bounding_box()
    start = get_center(get_handle(page))
    page.mouse.move(*start)
    page.mouse.down()
    expect(get_metric(page, "hc_mm")).to_be_visible()
    page.mouse.move(*(start + np.array([20, 0])))
    page.mouse.move(*start)
    page.mouse.up()
    wait_until_saved(page)
    assert page.locator(".viewer").bounding_box() == viewer_box
    assert fetch_result(server, scan_url)["hc_mm"] == pytest.approx(
        0.12 * original["hc_px"], abs=0.2
    )


def test_reset_asks_first_and_retains_the_pixel_size(page, server, scan_url):
    model_mm = type_pixel_size(page)
    corrected_px = drag_handle(page)
    get_button(page, "Remove corrections").click()
    get_button(page, "Cancel").click()
    assert fetch_result(server, scan_url)["reviewed"]
    get_button(page, "Remove corrections").click()
    get_button(page, "Remove").click()
    expect(page.locator("dialog")).to_have_count(0)
    expect(get_metric(page, "hc_mm")).to_have_text(model_mm)
    expect(page.locator("#result [name=pixel_size]")).to_have_value("0.12")
    page.keyboard.press("Control+z")
    expect(get_metric(page, "hc_px")).to_have_text(corrected_px)


def test_undo_and_redo_take_one_step_at_a_time(page, server, scan_url):
    circumferences = [get_metric(page, "hc_px").inner_text(), drag_handle(page)]
    get_handle(page).press("Shift+ArrowLeft")
    wait_until_saved(page)
    circumferences.append(get_metric(page, "hc_px").inner_text())
    assert len(set(circumferences)) == 3
    for key, index in (
        ("Control+z", 1),
        ("Control+z", 0),
        ("Control+Shift+z", 1),
        ("Control+y", 2),
    ):
        page.keyboard.press(key)
        expect(get_metric(page, "hc_px")).to_have_text(circumferences[index])
        assert fetch_result(server, scan_url)["corrected"] == bool(index)
    page.reload()
    expect(get_metric(page, "hc_px")).to_have_text(circumferences[2])


def test_second_tab_cannot_overwrite_a_correction(page, server, scan_url):
    second_page = page.context.new_page()
    open_run(second_page, server, scan_url)
    second_page.route("**/status", lambda route: None)  # It would otherwise follow within seconds.
    corrected_px = drag_handle(page)
    saved = fetch_result(server, scan_url)
    drag_pointer(second_page, get_center(get_handle(second_page)), (0, 30))
    expect(second_page.locator("#error")).to_contain_text("not saved")
    expect(get_metric(second_page, "hc_px")).to_have_text(corrected_px)
    assert fetch_result(server, scan_url)["ellipse"] == saved["ellipse"]


def test_second_tab_follows_a_correction(page, server, scan_url):
    ellipse = {"x": 400, "y": 290, "major": 200, "minor": 200, "angle": 0}
    server.client.put(f"{scan_url}/results/0/correction", json={"ellipse": ellipse})
    expect(get_metric(page, "hc_px")).to_have_text("628.3")


def test_failed_save_is_not_drawn(page, scan_url):
    drag_handle(page)
    outline = page.locator(".viewer ellipse")
    saved_box = outline.bounding_box()
    page.route("**/api/**", lambda route: route.abort("connectionrefused"))
    drag_handle(page, (0, 50))
    expect(page.locator("#error")).to_contain_text("not saved")
    assert outline.bounding_box() == pytest.approx(saved_box, abs=1)


def test_downloaded_corrections_load_back_with_the_pixel_size(page, server, scan_url, scan_files):
    type_pixel_size(page)
    drag_handle(page)
    corrected_mm = get_metric(page, "hc_mm").inner_text()
    path = click_download(page, "Download corrections").path()
    table = zipfile.ZipFile(path).read("fetal-head-corrections/pixel_sizes.csv").decode()
    assert [row["pixel size (mm)"] for row in csv.DictReader(io.StringIO(table))] == ["0.12"]
    files = {"renamed.png": scan_files["0.png"]}
    open_run(page, server, complete_run(server.client, "fetal-head", files))
    expect(page.locator("#result h3")).to_have_text("renamed.png")
    page.set_input_files("#corrections-input", path)
    expect(page.locator("dialog h2")).to_have_text("Loaded 1 correction")
    expect(get_metric(page, "hc_mm")).to_have_text(corrected_mm)


def test_age_reads_in_weeks_and_is_withheld_for_an_impossible_ellipse(page, server, scan_url):
    circle = {"x": 400, "y": 290, "major": 400, "minor": 400, "angle": 0}
    body = {"ellipse": circle, "pixel_size": 179.6 / (400 * np.pi)}
    assert (
        server.client.put(f"{scan_url}/results/0/correction", json=body).json()["ga_days"] == 142.8
    )
    expect(get_metric(page, "ga_days")).to_have_text("20w3d")
    start = get_center(get_handle(page, "Minor axis, first end"))
    drag_pointer(page, start, to_screen_point(page, (400, 130)) - start)
    expect(get_metric(page, "ga_days")).to_have_count(0)
    expect(page.locator("#result .notice.warning")).not_to_have_count(0)


def test_ellipse_is_drawn_on_a_rejected_scan(page, server):
    files = {"blank.png": encode_image(np.full((200, 300), 40, np.uint8))}
    url = complete_run(server.client, "fetal-head", files)
    open_run(page, server, url)
    expect(page.locator("#result .badge")).to_have_text("No result")
    get_button(page, "Draw an ellipse").press("Enter")
    page.keyboard.press("Shift+ArrowRight")
    expect(page.locator("#result .badge")).to_have_text("Reviewed")
    assert fetch_result(server, url)["ellipse"]["x"] == 160


def test_files_chosen_singly_form_a_slide_with_the_run_name(page, server, field_files, tmp_path):
    for name, content in field_files.items():
        (tmp_path / name).write_bytes(content)
    page.goto(server.url)
    page.locator("label:has([value=malaria])").click()
    page.set_input_files("#file-input", [tmp_path / name for name in field_files])
    page.locator("[name=run_name]").fill("Patient 7")
    page.locator("[name=pool]").check()
    check_layout(page, "setup-malaria")
    get_button(page, "Start").click()
    expect(page.locator("#summary h3")).to_have_text("Slide Patient 7")
    expect(page.locator("#task-notice")).to_contain_text("research only")


def test_cells_are_changed_removed_and_added_once(page, server):
    pixels = malaria.get_smear(7, 7, 0.1)[0].copy()
    rows, columns = np.indices(pixels.shape[:2]) - np.reshape(pixels.shape[:2], (2, 1, 1)) / 2
    pixels[np.hypot(rows, columns) > 0.48 * len(pixels)] = 0
    url = complete_run(server.client, "malaria", {"a.png": encode_image(pixels)})
    open_run(page, server, url)
    original = fetch_result(server, url)
    x, y, width, height = next(
        cell["box"]
        for cell in original["cells"]
        if cell["label"] == "uninfected" and not cell["cut"]
    )
    center = (x + width / 2, y + height / 2)
    red_cells = get_metric(page, "red_cells")
    click_image(page, center)
    expect(get_metric(page, "infected", "#summary")).to_have_text(str(original["infected"] + 1))
    check_layout(page, "malaria")
    get_button(page, "Add").click()
    for point, hint in ((center, "already outlined"), ((8, 8), "outside the illuminated field")):
        click_image(page, point)
        expect(page.locator("#hint")).to_contain_text(hint)
    get_button(page, "Remove").click()
    click_image(page, center)
    expect(red_cells).to_have_text(str(original["red_cells"] - 1))
    get_button(page, "Add").click()
    page.mouse.dblclick(*to_screen_point(page, center))
    wait_until_saved(page)
    expect(red_cells).to_have_text(str(original["red_cells"]))
    page.reload()
    expect(page.locator(".viewer [data-class=infected]")).to_have_count(original["infected"])


def test_gallery_decides_a_slides_suspects_by_key(page, server, field_files):
    url = complete_run(server.client, "malaria", field_files, pool=True)
    open_run(page, server, url)
    items = server.client.get(f"{url}/results/0/gallery").json()
    assert {item["input"] for item in items} == set(field_files)
    page.keyboard.press("g")
    expect(page.locator(".gallery-grid button")).to_have_count(len(items))
    for key in "a" + "r" * (len(items) - 1):
        page.keyboard.press(key)
    progress = page.locator("#gallery [role=status]")
    expect(progress).to_have_text(f"{len(items)} of {len(items)} cells decided.")
    check_layout(page, "gallery")
    assert server.client.get(url).json()["tables"]["slides"][0]["infected"] == 1
    page.keyboard.press("Control+z")
    expect(progress).to_have_text(f"{len(items) - 1} of {len(items)} cells decided.")
    page.keyboard.press("Escape")
    expect(get_metric(page, "infected", "#summary")).to_have_text(str(1 + items[-1]["accepted"]))
    expect(get_metric(page, "infected")).to_have_text("1")


def test_roads_are_drawn_with_snapping_split_and_deleted(page, server, roads_url):
    get_button(page, "Draw").click()
    for point in ((100, 63), (100, 197), (100, 197)):
        click_image(page, point)
    expect(get_metric(page, "junctions")).to_have_text("2")
    expect(get_metric(page, "length_m")).to_have_text("280")
    check_layout(page, "roads")
    get_button(page, "Split").click()
    click_image(page, (170, 61))
    expect(get_metric(page, "segments")).to_have_text("6")
    get_button(page, "Delete").last.click()
    click_image(page, (200, 60))
    expect(get_metric(page, "segments")).to_have_text("5")
    assert fetch_result(server, roads_url)["length_m"] == pytest.approx(250, abs=0.5)
    page.keyboard.press("Control+z")
    expect(get_metric(page, "length_m")).to_have_text("280")


def test_road_points_move_and_snap(page, server, roads_url):
    click_image(page, (100, 60))
    start = get_center(page.get_by_role("button", name="Point 2"))
    drag_pointer(page, start, to_screen_point(page, (160, 197)) - start)
    expect(get_metric(page, "junctions")).to_have_text("1")
    expected_m = 0.5 * (210 + np.hypot(140, 140))
    assert fetch_result(server, roads_url)["length_m"] == pytest.approx(expected_m, abs=0.5)
    page.get_by_role("button", name="Selected line").press("Shift+ArrowDown")
    wait_until_saved(page)
    lines = server.client.get(f"{roads_url}/results/0/view").json()["roads"]
    assert lines[0]["points"][0] == [20, 70]
    assert fetch_result(server, roads_url)["junctions"] == 1


def test_roads_are_drawn_by_keyboard_on_a_phone(page, server, roads_url):
    page.set_viewport_size({"width": 375, "height": 720})
    page.reload()
    wait_for_result(page)
    get_button(page, "Draw").press("Enter")
    for key in ("Enter", "ArrowRight", "Enter", "Enter"):
        page.locator(".viewer").press(key)
    expect(get_metric(page, "segments")).to_have_text("3")
    check_layout(page, "phone-roads")
    with zipfile.ZipFile(click_download(page, "Download").path()) as archive:
        assert len(re.findall(b"LineString", archive.read("village_network.geojson"))) == 3
