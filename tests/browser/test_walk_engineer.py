"""An engineer with $2,000: does a BERT-base fine-tune at 512 tokens fit, how long does it take, and buy or rent?"""

import re

from playwright.sync_api import expect

from mlhw.advisor import prices
from tests.browser.driving import choose, settle


def fill(page, label, value):
    field = page.get_by_role("textbox", name=label)
    field.fill(value)
    field.press("Enter")


def test_the_answer_takes_five_clicks_and_keeps_its_link(dashboard, page):
    main = page.get_by_test_id("stMain")
    page.goto(dashboard.url)
    page.get_by_test_id("stSidebarNav").get_by_role("link", name="Advisor").click()  # 1
    expect(main).to_contain_text("ResNet-50, batch 32")
    choose(page, "Model", "BERT-base")  # 2 and 3
    expect(main).to_contain_text("BERT-base at 512 tokens (2 classes), batch 32")
    fill(page, "Budget (USD)", "2000")  # 4
    expect(main).not_to_contain_text("no limit on the budget")
    expect(main.get_by_role("heading", name="Use Kaggle's free T4.")).to_be_visible()
    expect(main).to_contain_text(re.compile(r"If you would rather pay: Rent an? "))
    expect(main).to_contain_text(re.compile(r"Training takes about [\d.]+ (min|h) and costs about \$\d"))
    expect(main).to_contain_text(re.compile(r"It fits an? .*: [\d.]+ GiB of [\d.]+ GiB usable"))
    expect(main).to_contain_text(re.compile(r"pays off only above \d+ hours a week"))
    with page.expect_download() as download:
        main.get_by_role("button", name="Notebook").click()
    assert "transformers:bert-base" in download.value.path().read_text()

    fill(page, "Hours a week", "120")  # 5
    bought = main.get_by_role("heading", name=re.compile(r"^Buy an? "))
    expect(bought).to_be_visible()
    expect(main).to_contain_text("launch price")
    settle(page)
    headline = bought.inner_text()
    page.reload()
    expect(bought).to_have_text(headline)

    # A lease at a cent an hour, typed on the Prices page, is kept, and turns the same question's answer round.
    main.get_by_role("link", name="Use your own prices").click()
    page.get_by_role("tab", name="Rentals").click()
    page.get_by_role("textbox", name="Provider").fill("*Our* cluster")
    choose(page, "GPU", "L40S")
    page.get_by_role("textbox", name="USD an hour").fill("0.01")
    page.get_by_role("button", name="Add").click()
    expect(page.get_by_text("Saved.")).to_be_visible()
    assert list(prices.load_prices().edits.rentals) == ["*Our* cluster/L40S/"]
    main.get_by_role("link", name="Back to the advisor").click()
    expect(main.get_by_role("heading", name="Rent an L40S.")).to_be_visible()
    expect(main).to_contain_text("$0.01 an hour at *Our* cluster")
    expect(main).to_contain_text("BERT-base at 512 tokens (2 classes)")
    settle(page)
