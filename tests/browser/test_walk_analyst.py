"""An analyst with a table of prices, and the training log of a colleague's GPU."""

import html

import numpy as np
import pytest
from playwright.sync_api import expect
from sklearn.datasets import load_wine

from mlhw import lab, units
from mlhw.lab.runs import history
from mlhw.machine.devices import usable_devices
from tests.browser.driving import button, choose, downloaded_report, fill, go_to, settle
from tests.promises.commands import printed

GPU_EPOCH_S = 0.25
LOG = "epoch,train_loss,val_r2,epoch_time\n0,0.5,0.6,1.5\n" + "".join(
    f"{epoch},{0.5 / epoch:.3f},0.95,{GPU_EPOCH_S}\n" for epoch in range(1, 15)
)


def as_excel_saves_it_in_spain(path, rows):
    """Semicolons and Windows-1252."""
    path.write_bytes("\r\n".join(";".join(row) for row in rows).encode("cp1252"))
    return path


def wines():
    wine = load_wine()
    yield "graduación", "ácido málico", "cenizas", "variedad"
    for row, label in zip(wine.data, wine.target, strict=True):
        yield *(f"{value:g}".replace(".", ",") for value in row[:3]), f"viña {'ABC'[label]}"


def houses():
    """Prices that follow from the area and the district, to within 5%. They are written as 123.400,00 €."""
    random = np.random.default_rng(0)
    yield "referencia", "barrio", "superficie", "fecha", "precio"
    for number in range(2000):
        area, (district, rate) = random.uniform(40, 240), [("Chamberí", 5000), ("Vallecas", 2500)][number % 2]
        price = f"{area * rate * random.normal(1, 0.05):_.2f} €".replace(".", ",").replace("_", ".")
        yield f"P-{number:05}", district, f"{area:.1f}".replace(".", ","), f"{number % 28 + 1}/03/2026", price


def upload(page, file):
    settle(page)
    with page.expect_file_chooser() as chooser:
        button(page, "Upload").click()
    chooser.value.set_files(file)


def test_a_table_of_prices_is_learnt_and_set_against_a_colleagues_log(dashboard, page, tmp_path):
    main = page.get_by_test_id("stMain")
    page.goto(dashboard.url)
    for name, rows, size, kind in (
        ("añada.csv", wines(), "178 rows", "3 classes"),
        ("pisos 2026.csv", houses(), "2,000 rows", "a quantity to predict"),
    ):
        upload(page, as_excel_saves_it_in_spain(tmp_path / name, rows))
        expect(page.get_by_text(size)).to_contain_text(kind)
    if len(usable_devices()) == 1:  # with a GPU at hand, the launch itself answers the question
        expect(page.get_by_text("Would a GPU help?")).to_be_visible()
        expect(page.get_by_text("Your CPU is enough.")).to_be_visible()
    expect(main).to_contain_text('Left out "referencia"')
    fill(page, "Epochs", "15")
    settle(page)

    button(page, "Launch").click()
    expect(page.get_by_text("Steady speed-up").first).to_be_visible()
    expect(page.get_by_text("Where the time goes")).to_be_visible()
    settle(page)
    runs = history.get_runs([row.id for row in history.list_runs()])
    assert len(runs) >= 2
    for run in runs:
        assert (run.status, run.spec.target, run.setup.data.input_shape) == ("succeeded", "precio", (3,))
        assert run.metric == "r2" and run.best_score > 0.9
    mine = next(run for run in runs if (run.spec.preset, run.spec.device) == ("tuned", "cpu"))
    assert f"mlhw weights {mine.id}" in printed(f"show {mine.id}")

    go_to(page, "Studies")
    (tmp_path / "maría.csv").write_text(LOG)
    upload(page, tmp_path / "maría.csv")
    expect(main).to_contain_text("15 epochs, steady epoch 250 ms, best R² 0.950")
    fill(page, "Device", "RTX 3080")
    expect(main).not_to_contain_text("No device is stated")
    settle(page)
    button(page, "Import as shown").click()
    main.get_by_role("link", name="Open in Compare").click()
    expect(main.get_by_role("heading", name="Compare", level=1)).to_be_visible()
    settle(page)
    choose(page, "Runs", "tuned")
    page.wait_for_url(f"**/compare?runs=*%2C{mine.id}")
    page.keyboard.press("Escape")

    theirs = history.list_runs()[0]
    compared = lab.compare(mine.id, theirs.id)
    assert compared.speedup_steady == pytest.approx(mine.steady_epoch_s / GPU_EPOCH_S)
    expect(main).to_contain_text("may not be like for like")
    report = html.unescape(downloaded_report(page))
    assert all(words in report for words in ("RTX 3080", "250 ms", "may not be like for like"))
    assert units.duration(mine.steady_epoch_s) in report
