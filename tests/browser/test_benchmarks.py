import csv

from playwright.sync_api import expect

from mlhw import datasets
from mlhw.events import Ended, Header
from mlhw.lab.benchmarks import launching
from mlhw.lab.runs import history, queueing
from mlhw.machine.snapshot import snapshot
from mlhw.predictor.remedies import SAMPLES_THAT_FIT
from mlhw.results import Machine, Reading, Setup
from mlhw.spec import RunSpec
from tests.browser.driving import settle


def stored_matmul(machine, seconds):
    reading = Reading(name="time", value=seconds, unit="s", labels={"size": 5000, "dtype": "float32"})
    header = Header(spec=launching.plan("matmul", ["cpu"])[0])
    return queueing.record([header, Machine(name=machine), reading, Ended(status="succeeded")])


def test_results_are_compared_downloaded_and_launched(dashboard, page, tmp_path):
    slow, fast = stored_matmul("*old* laptop", 6), stored_matmul("cluster", 2)
    page.goto(f"{dashboard.url}/benchmarks?bench=matmul&runs={slow.id},{fast.id},gone")
    expect(page.get_by_text("CPU, cluster runs at 3.00× the speed of CPU, *old* laptop.")).to_be_visible()
    expect(page.get_by_text("2.45 s, published")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    with download.value.path().open(encoding="utf-8") as file:
        assert [row["value"] for row in csv.DictReader(file)] == ["6.0", "2.0", "2.45", "0.05"]

    page.get_by_role("textbox", name="Sizes").fill("many")
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_text("sizes cannot be 'many'")).to_be_visible()

    page.get_by_text("GPU memory", exact=True).click()
    page.get_by_test_id("stMain").get_by_role("button", name="Predict").dblclick()
    expect(page.get_by_text("VGG-16 needs the most")).to_be_visible()
    settle(page)
    assert [row.provenance for row in history.list_runs()] == ["predicted", "measured", "measured"]


def test_a_launched_benchmark_stays_on_the_page_until_its_result_appears(dashboard, page):
    page.goto(f"{dashboard.url}/benchmarks?bench=iris-forest")
    settle(page)
    page.get_by_test_id("stMain").get_by_role("button", name="Run").click()
    expect(page.get_by_text("Fitting took")).to_be_visible()
    assert page.url.endswith(f"runs={history.list_runs()[0].id}")


def test_a_run_that_ran_out_of_memory_is_retried_in_one_click(dashboard, page):
    setup = Setup(device_name="CPU", data=datasets.describe("digits"))
    ended = Ended(status="failed", error="A batch size of 64 should fit.", error_kind="out_of_memory")
    fitting = Reading(name=SAMPLES_THAT_FIT, value=64, unit="samples")
    failed = queueing.record([Header(spec=RunSpec(batch_size=256, threads=1)), snapshot(), setup, fitting, ended])
    page.goto(f"{dashboard.url}/run?id={failed.id}")
    expect(page.get_by_text("The same batch in 4 parts")).to_be_visible()
    page.get_by_role("button", name="Retry with this").first.click()
    page.wait_for_url(lambda url: "id=" in url and failed.id not in url)
    retry = history.get_run(page.url.rpartition("id=")[2])
    assert retry.spec == failed.spec.but(accumulation=4)
