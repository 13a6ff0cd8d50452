"""What a task's summary adds to the tables and the report."""

from pathlib import Path

import pytest
from matplotlib.figure import Figure
from support.batches import read_rows, save_photo

from foveal.task_api.job import ReportTable, Summary, SummaryFigure
from foveal.tasks import TASKS

MARKUP = "<img src=x onerror=alert(1)>"


def summarize_results(job, results):
    sources = [result.source for result in results]
    return Summary(
        tables={"subjects": [{"subject": "P1"}]},
        figures=[SummaryFigure("agreement", MARKUP, lambda: Figure(figsize=(2, 1), dpi=100))],
        report_tables=[ReportTable("Outliers", [{"note": MARKUP, "mm": 1.23456}], sources[-1:])],
        extra_columns={sources[-1]: {"site": "=007", "status": "enrolled"}},
    )


@pytest.fixture(autouse=True)
def run_batch(cli, monkeypatch):
    monkeypatch.setattr(type(TASKS["denoise"].job), "summarize_results", summarize_results)
    for name in "ab":
        save_photo(f"in/{name}.png")
    assert cli("denoise", "in", "-o", "out").code == 0


def test_extra_columns_stay_text_and_replace_no_column():
    cells = [(row["status"], row["table_status"], row["site"]) for row in read_rows()]
    assert cells == [("ok", "", ""), ("ok", "enrolled", "'=007")]


def test_summary_figure_is_written_but_never_read_as_input(cli):
    assert Path("out/agreement.png").is_file()
    records = cli("upscale", "out", "-o", "large", "--json").records
    assert [record["input"] for record in records] == ["out/a.png", "out/b.png"]


def test_report_shows_figures_and_tables_as_text(page):
    page.goto(Path("out/report.html").absolute().as_uri())
    assert page.locator("figure img").evaluate("image => image.naturalWidth") == 200
    assert page.locator("figcaption").inner_text() == MARKUP
    assert page.locator(".summary-table td").all_inner_texts() == ["", MARKUP, "1.235"]
    assert page.locator(".summary-table a").get_attribute("href") == "./b.png"


def test_report_sorts_and_filters_results(page):
    page.goto(Path("out/report.html").absolute().as_uri())
    for _ in range(2):
        page.get_by_role("button", name="Input").click()
    assert page.locator(".results .name").all_inner_texts() == ["in/b.png", "in/a.png"]
    page.get_by_label("Filter the rows").fill("A.PNG")
    assert page.locator(".results .name").all_inner_texts() == ["in/a.png"]
