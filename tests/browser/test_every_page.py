import csv

import psutil
from playwright.sync_api import expect

from mlhw.lab.runs import history, queueing
from mlhw.spec import RunSpec
from tests import made_runs
from tests.browser.driving import PAGES, button, settle

MARKUP = "**a** [b](c) ![d](/e.png) <i>f</i> $g$ :smile: :red[h] :material/bolt:"


def tick(page, row):
    """The table is a canvas, with the header and each row 35 pixels high."""
    page.locator("[data-testid=stDataFrame] .dvn-scroller").click(position={"x": 16, "y": 35 * (row + 1) + 17})


def test_every_page_draws_with_a_diverged_run_and_without_torch(dashboard, page):
    sound = queueing.record(made_runs.finished_events())
    diverged = queueing.run(RunSpec(optimizer="sgd", lr=1e30, threads=1), name=MARKUP)
    assert diverged.status == "diverged"

    page.goto(f"{dashboard.url}/compare?runs={sound.id},{diverged.id}")
    expect(page.get_by_text("diverged").first).to_be_visible()
    settle(page)
    for name in PAGES:
        title = page.get_by_role("heading", level=1).inner_text()
        page.locator(f"[data-testid=stSidebarNav] a[href='{dashboard.url}/{name}']").click()
        page.wait_for_url(f"{dashboard.url}/{name}*")
        expect(page.get_by_role("heading", level=1)).not_to_have_text(title)
        settle(page)
        if name == "run":
            expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
            expect(page.get_by_role("heading", level=1).locator("a, img, i, strong")).to_have_count(0)
        else:
            assert page.get_by_test_id("stAlertContentError").all_inner_texts() == [], name

    loaded = [mapping.path for mapping in psutil.Process(dashboard.process.pid).memory_maps()]
    assert any("numpy" in path for path in loaded)
    assert not [path for path in loaded if "libtorch" in path]


def test_history_renames_exports_deletes_and_imports(dashboard, page):
    old, new = (queueing.record(made_runs.finished_events(name)) for name in ("older", "newer"))
    page.goto(f"{dashboard.url}/history")
    settle(page)

    tick(page, 1)
    button(page, "Rename").click()
    page.get_by_role("textbox", name="Name").fill("=1+1 año")
    page.get_by_role("textbox", name="Note").fill("keep this")
    button(page, "Save").click()
    expect(button(page, "Save")).to_have_count(0)
    settle(page)
    assert (history.get_run(old.id).name, history.get_run(old.id).note) == ("=1+1 año", "keep this")

    with page.expect_download() as table:
        button(page, "CSV").click()
    with page.expect_download() as bundle:
        button(page, "Bundle").click()
    lines = csv.DictReader(table.value.path().read_text(encoding="utf-8-sig").splitlines())
    assert [line["title"] for line in lines] == ["'=1+1 año"]

    button(page, "Delete").click()
    expect(page.get_by_text("This cannot be undone")).to_be_visible()
    assert len(history.list_runs()) == 2
    button(page, "Delete for good").click()
    expect(page.get_by_text("1 run. Tick some")).to_be_visible()
    assert [row.id for row in history.list_runs()] == [new.id]

    page.get_by_text("Import", exact=True).click()
    upload = {"name": "runs.zip", "mimeType": "application/zip", "buffer": bundle.value.path().read_bytes()}
    page.locator("input[type=file]").set_input_files(upload)
    expect(page.get_by_text("imported 1 run")).to_be_visible()
    page.get_by_role("searchbox", name="Search").fill("KEEP")
    expect(page.get_by_text("1 of 2 runs")).to_be_visible()
    settle(page)
    page.locator("[data-testid=stDataFrame] .dvn-scroller").click(position={"x": 65, "y": 52})
    page.wait_for_url(f"**/run?id={old.id}")
