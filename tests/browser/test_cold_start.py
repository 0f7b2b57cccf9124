"""Each tab has its own thread in the server, and after a restart they all load their libraries at once."""

from playwright.sync_api import expect

from mlhw.lab.runs import queueing
from tests import made_runs
from tests.browser.driving import STREAMLIT_ARGUMENTS, settle
from tests.support import until

# Streamlit, halting in the middle of loading pandas as it would on a slow disk.
HALTING = """
import runpy, sys, time

def halt(event, arguments):
    if event == "import" and arguments[0] == "pandas.core.api":
        print("halted in pandas", flush=True)
        time.sleep(8)

sys.addaudithook(halt)
runpy.run_module("streamlit", run_name="__main__")
"""
SERVE = ("-c", HALTING, *STREAMLIT_ARGUMENTS)


def test_a_chart_draws_while_another_tab_is_still_loading_pandas(unstarted_dashboard, page):
    run = queueing.record(made_runs.finished_events())
    server = unstarted_dashboard.start(command=SERVE)
    other = page.context.new_page()
    other.goto(f"{server.url}/history")
    until(lambda: "halted in pandas" in server.log.read_text())

    page.goto(f"{server.url}/run?id={run.id}")

    settle(page)
    expect(page.locator(".js-plotly-plot .scatterlayer .point").first).to_be_visible()
    settle(other)
    expect(other.get_by_text("1 run. Tick some")).to_be_visible()
