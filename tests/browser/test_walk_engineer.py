"""An engineer with a 12 GB card and $2,000, who wants to fine-tune an 8B model and run it, and then to train BERT."""

import re
import shlex

from playwright.sync_api import expect

from mlhw import units
from mlhw.advisor import prices
from tests.browser.driving import button, choose, fill, go_to, settle
from tests.promises.commands import printed_json


def test_an_engineer_learns_what_fits_what_it_costs_and_whether_to_buy(dashboard, page):
    fine_tune_and_run_an_8b_model(dashboard, page)
    page.goto(dashboard.url)
    ask_about_bert_in_five_clicks_and_keep_the_link(page)


def in_a_terminal(page):
    """The answer of the command that the page gives, which must be the page's own."""
    settle(page)
    command = page.get_by_test_id("stCode").filter(has_text="mlhw advise")
    if not command.is_visible():
        page.get_by_text("The same question in a terminal").click()
    advice = printed_json(shlex.join(shlex.split(command.inner_text())[1:]))
    expect(page.get_by_role("heading", name=advice["decision"]["headline"])).to_be_visible()
    return advice


def fine_tune_and_run_an_8b_model(dashboard, page):
    main = page.get_by_test_id("stMain")
    page.goto(f"{dashboard.url}/advisor?net=forest&gpu=RTX+3060+12+GB&owned=true")
    button(page, "Fine-tune").click()
    expect(main.get_by_role("heading", name=re.compile(r"^QLoRA .* your RTX 3060"))).to_be_visible()
    expect(main).to_contain_text("Llama 3.1 8B at 1,024 tokens")
    expect(main.get_by_role("row").filter(has_text=re.compile(r"Your\sRTX")).first).to_contain_text("Does not fit")
    fill(page, "Budget (USD)", "$2,000")
    expect(main).to_contain_text("You need not spend your $2,000")
    advice = in_a_terminal(page)
    mine = advice["decision"]["choice"]
    assert (mine["kind"], advice["fine_tune"]["method"]) == ("own", "qlora")
    # Rank 16 on the seven matrices of each of 32 layers, counted by hand from Llama's sizes.
    assert advice["fine_tune"]["trainable_parameters"] == 32 * 16 * (2 * 8192 + 2 * 5120 + 3 * 18432)
    expect(main).to_contain_text(f"Training takes about {units.duration(mine['time']['job_s'], 2)} on it")
    expect(page.get_by_test_id("stCode").first).to_contain_text("load_in_4bit=True")

    main.get_by_role("button", name="Then run it").click()
    expect(main.get_by_role("heading", name="Llama 3.1 8B runs on your RTX 3060")).to_be_visible()
    expect(main).to_contain_text("You need not spend your $2,000")
    serving = in_a_terminal(page)["running"]["focus"]
    # Each token reads the weights once, and the card's memory gives 360 GB a second.
    assert 0.5 < serving["generated"]["per_s"] * serving["weights_mib"] * 2**20 / 360e9 < 1
    choose(page, "Model", "Qwen3 8B")
    runs = main.get_by_role("heading", name="Qwen3 8B runs on your RTX 3060")
    expect(runs).to_be_visible()
    settle(page)
    page.reload()
    expect(runs).to_be_visible()
    settle(page)


def ask_about_bert_in_five_clicks_and_keep_the_link(page):
    main = page.get_by_test_id("stMain")
    go_to(page, "Advisor")  # 1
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
