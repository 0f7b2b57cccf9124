import zipfile

from playwright.sync_api import expect

from mlhw.events import events_of
from mlhw.lab.runs import history, queueing
from mlhw.lab.studies import saved_studies
from tests.analysis.made_up import repeats
from tests.browser.driving import button, choose, settle

NAME = "**Mine** <b>$1$</b> :red[x]"


def test_runs_are_compared_saved_downloaded_renamed_and_deleted(page, dashboard):
    ids = [queueing.record(events_of(run)).id for run in [*repeats(2, preset="reference"), *repeats(0.5)]]
    page.goto(f"{dashboard.url}/compare?runs={','.join(ids)},gonegonego")
    expect(page.get_by_text("CPU (tuned) trains 4.00× faster than CPU (reference), with a 95%")).to_be_visible()
    expect(page.get_by_text("There is no run 'gonegonego'")).to_be_visible()
    expect(page.get_by_text("The T4 is predicted to take")).to_be_visible()
    settle(page)

    button(page, "Options").click()
    choose(page, "Baseline", "CPU (tuned)")
    slower = page.get_by_text("CPU (reference) trains 4.00× slower than CPU (tuned)")
    expect(slower).to_be_visible()
    page.reload()
    expect(slower).to_be_visible()
    settle(page)

    button(page, "Save").click()
    page.get_by_role("textbox", name="Name").fill(NAME)
    button(page, "Save comparison").click()
    expect(page.get_by_role("heading", name=NAME, exact=True)).to_be_visible()
    settle(page)
    expect(slower).to_be_visible()

    button(page, "Download").click()
    with page.expect_download() as bundle:
        button(page, "Bundle for another machine").click()
    assert sum(name.endswith(".jsonl") for name in zipfile.ZipFile(bundle.value.path()).namelist()) == 6
    page.get_by_text("Español").click()
    expect(button(page, "Informe (HTML)")).to_be_visible()
    settle(page)
    with page.expect_download() as report:
        button(page, "Informe (HTML)").click()
    assert "entrena 4,00× más despacio" in report.value.path().read_text(encoding="utf-8")
    page.keyboard.press("Escape")

    button(page, "Rename").click()
    page.get_by_role("textbox", name="Name").fill("Loops")
    button(page, "Save changes").click()
    expect(page.get_by_role("heading", name="Loops")).to_be_visible()
    page.reload()
    settle(page)
    button(page, "Delete").click()
    button(page, "Delete comparison").click()
    page.get_by_role("link", name="the published lab study").click()
    expect(page.get_by_text("The speed-up is 0.52× steady and 0.23× overall.")).to_be_visible()
    expect(page.get_by_text("trains 1.76× faster")).to_be_visible()
    settle(page)
    assert [study.id for study in saved_studies.list_studies()] == ["published-lab"]
    assert len(history.list_runs()) == 6
