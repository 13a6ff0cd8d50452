"""An output directory's report.html in Chromium."""

import re
from pathlib import Path

from playwright.sync_api import expect
from support import get_photo, save_image
from support.web import check_layout


def test_report_pages_sorts_and_escapes_names(page, cli):
    for number in range(104):
        save_image(f"in/{number}.png", get_photo(12, 16))
    save_image("in/<b>x#1.png", get_photo())
    Path("in/z.png").touch()
    assert cli("denoise", "in", "-o", "out", "--strength", "0.5").code == 1
    page.goto(Path("out").rename("moved").absolute().as_uri() + "/report.html")
    names = page.locator("tbody .name")
    expect(names).to_have_count(100)
    expect(names.first).to_have_text("in/z.pngthe file is empty")
    expect(page.locator(".settings")).to_have_text(re.compile("Model denoise .*strength 0.5"))
    page.get_by_role("button", name="Input").click()
    expect(names.nth(3)).to_have_text("in/2.png")
    check_layout(page, "report")
    page.get_by_role("button", name="Next").click()
    expect(names).to_have_count(6)
    page.get_by_role("searchbox").fill("<B>")
    expect(names).to_have_text(["in/<b>x#1.png"])
    page.get_by_alt_text("Open the result").click()
    page.wait_for_function("() => document.images[0]?.naturalWidth === 128")
