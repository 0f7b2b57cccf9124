from playwright.sync_api import expect

from mlhw.lab.runs import history
from tests.browser.driving import button, settle


def test_a_student_with_no_gpu_has_a_report_in_five_clicks(dashboard, page):
    page.goto(dashboard.url)
    page.get_by_role("link", name="Writing a lab report?").click()
    expect(page.get_by_text("MNIST is downloaded first")).to_be_visible()
    # The lab study takes one click less, and a download and some minutes more.
    page.get_by_text("Quick", exact=True).click()
    expect(page.get_by_text("MNIST is downloaded first")).to_have_count(0)
    settle(page)
    button(page, "Launch").click()

    expect(page.get_by_text("runs finished")).to_be_visible()
    expect(page.get_by_text("Where the time goes")).to_be_visible(timeout=480_000)
    settle(page)
    button(page, "Download").click()
    with page.expect_download() as download:
        button(page, "Report (HTML)").click()

    report = download.value.path().read_text(encoding="utf-8")
    rows = history.list_runs()
    assert [run.error for run in history.get_runs([row.id for row in rows]) if run.status != "succeeded"] == []
    assert {row.preset for row in rows} == {"reference", "tuned"}
    assert all(words in report for words in ("Conclusion", "95%", rows[0].machine))
