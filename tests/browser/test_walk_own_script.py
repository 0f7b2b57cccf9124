import shlex

from playwright.sync_api import expect

from tests import own_script
from tests.browser.driving import button, settle
from tests.support import mlhw


def test_the_copied_command_starts_a_run_that_appears_live_and_shows_its_split(dashboard, page, tmp_path):
    script = own_script.write(tmp_path / "my project")
    page.goto(dashboard.url)
    button(page, "My own script").click()
    expect(page.get_by_text("A run appears here")).to_be_visible()
    for label, typed in (("Script", str(script)), ("Its arguments", "--tag '**a** b'")):
        settle(page)
        page.get_by_role("textbox", name=label, exact=True).fill(typed)
        page.keyboard.press("Enter")
    page.get_by_text("Advanced").click()
    page.get_by_text("Let it run to its end").click()
    command = page.get_by_test_id("stCode").first
    expect(command).to_contain_text("--whole")
    expect(command).to_contain_text("--tag")
    program, verb, *words = shlex.split(command.inner_text())
    assert (program, words[-2:]) == ("mlhw", ["--tag", "**a** b"])
    mlhw(verb, "--detach", "--threads", "1", "--folder", str(script.parent), *words)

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
