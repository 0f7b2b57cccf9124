"""A student who must hand in a report: of a built-in study, or of their own script on a cluster and on Colab."""

import html
import json
import shlex
import shutil

from playwright.sync_api import expect

from mlhw import lab, units
from mlhw.lab.runs import history
from tests import own_script
from tests.browser.driving import button, downloaded_report, fill, settle
from tests.promises.commands import printed
from tests.support import stop_worker

ARGUMENTS = "--tag '**a** b' --rows data/rows.txt --epochs 9000"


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
    report = downloaded_report(page)
    rows = history.list_runs()
    assert [run.error for run in history.get_runs([row.id for row in rows]) if run.status != "succeeded"] == []
    assert {row.preset for row in rows} == {"reference", "tuned"}
    assert all(words in report for words in ("Conclusion", "95%", rows[0].machine))


def paste(page, containing, *flags):
    """Copy a command from the page to a terminal, with flags that keep it short. Returns its words and its output."""
    command = page.get_by_test_id("stCode").filter(has_text=containing)
    expect(command).to_be_visible()
    program, verb, *words = shlex.split(command.inner_text())
    assert program == "mlhw"
    return words, printed(shlex.join([verb, *flags, *words]))


def run_on_colab(folder, monkeypatch):
    """Run the notebook's cells on a machine of another name. test_colab.py covers the installation, left out here."""
    cells = {cell["id"]: "".join(cell["source"]) for cell in json.loads((folder / "train.ipynb").read_text())["cells"]}
    cells["install"], found, _ = cells["install"].partition('if not SOURCE.startswith("git+")')
    assert found
    with monkeypatch.context() as colab:
        colab.chdir(folder)
        colab.setenv("MLHW_HOME", str(folder / "home"))
        colab.setenv("MLHW_MACHINE", f"colab-{folder.parent.name[-8:]}")
        try:
            exec("\n".join(source for name, source in cells.items() if name != "about"), {})
        finally:
            stop_worker(folder / "home")
    return folder / "train-colab.zip"


def test_a_script_is_measured_advised_on_and_reported_from_slurm_and_colab(
    slurm, dashboard, page, tmp_path, monkeypatch
):
    main, project = page.get_by_test_id("stMain"), own_script.write(tmp_path / "my project").parent
    monkeypatch.chdir(project)
    page.goto(dashboard.url)
    button(page, "My own script").click()
    expect(page.get_by_text("A run appears here")).to_be_visible()
    for label, typed in (("Script", project / "train.py"), ("Its arguments", ARGUMENTS)):
        settle(page)
        fill(page, label, typed)
    page.get_by_text("Advanced").click()
    page.get_by_text("Let it run to its end").click()
    expect(page.get_by_test_id("stCode").first).to_contain_text("--tag")
    words, _ = paste(page, "--whole", "--detach", "--threads", "1")
    assert words[-6:] == shlex.split(ARGUMENTS)

    page.get_by_role("link", name="train.py --tag '**a** b'").click()
    expect(page.get_by_text("a step so far")).to_contain_text("Epoch")
    expect(page.get_by_text("Time of each epoch")).to_be_visible()
    button(page, "Cancel").click()
    expect(page.get_by_text("What to try")).to_be_visible()
    settle(page)
    expect(page.get_by_test_id("stMetric").first).to_contain_text("Step")
    expect(page.locator(".js-plotly-plot").filter(has_text="Backward")).to_be_visible()
    button(page, "Run again").click()
    expect(page.get_by_text("The dashboard never runs a script")).to_be_visible()
    page.keyboard.press("Escape")
    (project / "best.txt").write_text("the student's own")

    # The advisor needs a trace, which only a terminal may make. Then both give one answer.
    main.get_by_role("link", name="What should it run on?").click()
    _, advice = paste(page, "mlhw advise --run")
    page.reload()
    assert advice.startswith("Your CPU is enough.")
    expect(main.get_by_role("heading", name="Your CPU is enough.")).to_be_visible()
    expect(main).to_contain_text("train.py, batch 4, float32")

    page.goto(f"{dashboard.url}/?job=My+own+script")
    main.get_by_role("link", name="Writing a report?").click()
    expect(main).to_contain_text("On Colab")
    settle(page)
    fill(page, "Its arguments", ARGUMENTS)
    short = ("--repeats", "1", "--steps", "5")
    paste(page, "--slurm -- --tag", *short, "--cpus", "1")
    _, written = paste(page, "--colab to-colab -- --tag", *short)
    assert "mlhw import train-colab.zip" in written
    bundle = run_on_colab(shutil.move(project / "to-colab", tmp_path / "content"), monkeypatch)
    page.locator("input[type=file]").set_input_files(bundle)
    expect(main).to_contain_text("train-colab.zip: imported 1 run")
    main.get_by_role("link", name="Open train").click()
    expect(main.get_by_role("heading", name="train", level=1)).to_be_visible()
    report = html.unescape(downloaded_report(page))

    on_slurm, on_colab = history.get_runs(lab.get_study("train").runs)
    assert on_slurm.machine.name.endswith("-main") and on_colab.machine.name.startswith("colab-")
    for run in (on_slurm, on_colab):
        assert (run.status, run.script_steps.steps, run.script_steps.samples_per_step) == ("succeeded", 5, 4)
        assert run.step_s >= 0.005  # the script sleeps that long
        assert run.machine.name in report and units.duration(run.step_s) in report
    assert "Conclusion" in report and (project / "best.txt").read_text() == "the student's own"
