from playwright.sync_api import expect
from sklearn.datasets import load_wine

from mlhw.lab.runs import history
from mlhw.machine.devices import usable_devices
from tests.browser.driving import button, settle


def spanish_excel_csv(path):
    """The wine data as Excel saves it in Spain: semicolons, decimal commas, Windows-1252."""
    wine = load_wine()
    lines = ["graduación;ácido málico;cenizas;variedad"]
    for row, label in zip(wine.data, wine.target, strict=True):
        lines.append(";".join([*(f"{value:g}".replace(".", ",") for value in row[:3]), f"viña {'ABC'[label]}"]))
    path.write_bytes("\r\n".join(lines).encode("cp1252"))
    return path


def test_a_csv_from_a_spanish_excel_gets_its_answer_in_one_click_and_a_measurement_in_two(dashboard, page, tmp_path):
    page.goto(dashboard.url)
    with page.expect_file_chooser() as chooser:
        button(page, "Upload").click()
    chooser.value.set_files(spanish_excel_csv(tmp_path / "añada.csv"))

    expect(page.get_by_text("178 rows")).to_contain_text("3 classes")
    if len(usable_devices()) == 1:  # with a GPU at hand, the launch itself answers the question
        expect(page.get_by_text("Would a GPU help?")).to_be_visible()
        expect(page.get_by_text("Your CPU is enough.")).to_be_visible()
    settle(page)

    button(page, "Launch").click()
    expect(page.get_by_text("Steady speed-up").first).to_be_visible()
    expect(page.get_by_text("Where the time goes")).to_be_visible()
    settle(page)
    runs = history.get_runs([row.id for row in history.list_runs()])
    assert len(runs) >= 2
    for run in runs:
        assert (run.status, run.spec.target, run.setup.data.input_shape) == ("succeeded", "variedad", (3,))
