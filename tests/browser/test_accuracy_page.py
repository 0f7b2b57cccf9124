from playwright.sync_api import expect

from mlhw.predictor.coefficients import accuracy
from mlhw.units import percent


def test_the_page_leads_with_the_errors_and_plots_each_validation(dashboard, page):
    page.goto(f"{dashboard.url}/accuracy")
    median = accuracy()["time"]["gpus"]["sources"]["all"]["median_error"]
    expect(page.get_by_text(f"by {percent(median, 0)} for a new GPU")).to_be_visible()
    for axis in ("Predicted time a step", "Predicted peak memory"):
        expect(page.get_by_text(axis).first).to_be_visible()
    expect(page.get_by_role("heading", name="What no reading covers")).to_be_visible()
