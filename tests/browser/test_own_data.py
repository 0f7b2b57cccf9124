"""The user's own data, from the file chooser to a finished run."""

from playwright.sync_api import expect

from mlhw.lab.runs import history, queueing
from tests.browser.driving import choose, settle
from tests.support import until


def upload(page, file):
    settle(page)
    page.locator("input[type=file]").set_input_files(file)


def test_an_uploaded_zip_of_photos_trains_smallcnn_past_half(dashboard, page, shared):
    page.goto(dashboard.url)
    upload(page, shared / "datasets" / "cifar10-jpeg-subset.zip")
    expect(page.get_by_text("12,000 images (32×32 colour) in 10 classes")).to_be_visible()
    expect(page.get_by_text("airplane (1,200)")).to_be_visible()
    expect(page.get_by_role("img", name="Sample of airplane")).to_be_visible()
    settle(page)
    page.get_by_role("button", name="Reference").click()  # leaves the tuned loop alone, and halves the wait
    expect(page.get_by_text("One run.")).to_be_visible()
    page.get_by_role("button", name="Launch").click()
    (row,) = until(history.list_runs)
    page.close()  # its live charts would only slow the run
    run = queueing.wait(row.id)
    assert (run.status, run.spec.model, len(run.epochs)) == ("succeeded", "smallcnn", 5), run.error
    assert (run.setup.data.n_train, run.setup.data.n_test) == (10_000, 2_000)
    assert run.best_accuracy > 0.5


def test_a_spanish_csv_goes_from_the_data_page_to_train_with_its_target(dashboard, page):
    rows = "".join(f"{n + 1};{['*niño*', 'adulto'][n % 2]};{2000 + n % 7};{n},5\r\n" for n in range(40))
    content = f"Pacientes\r\n\r\nid;grupo;año;peso\r\n{rows}".encode("cp1252")
    page.goto(f"{dashboard.url}/data")
    upload(page, {"name": "datos [1].csv", "mimeType": "text/csv", "buffer": content})
    expect(page.get_by_text("40 rows (3 inputs) with a quantity to predict")).to_be_visible()
    choose(page, "Column to predict", "grupo")
    expect(page.get_by_text("40 rows (2 inputs) in 2 classes")).to_be_visible()
    expect(page.get_by_text('Left out "id": identifiers')).to_be_visible()
    page.get_by_role("button", name="Train on this").click()
    expect(page.get_by_role("button", name="Launch")).to_be_visible()
    page.reload()
    expect(page.get_by_text("*niño* (20), adulto (20)")).to_be_visible()
    settle(page)
