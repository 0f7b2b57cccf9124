"""An owner of a small card: can I fine-tune an 8B model on it, and can I run it?"""

import re

from playwright.sync_api import expect

from tests.browser.driving import button, choose, settle


def test_the_card_and_the_model_follow_the_task_and_the_link_keeps_them(dashboard, page):
    main = page.get_by_test_id("stMain")
    page.goto(f"{dashboard.url}/advisor?net=forest&gpu=RTX+3060+12+GB&owned=true")
    button(page, "Fine-tune").click()
    expect(main.get_by_role("heading", name=re.compile(r"^QLoRA .* your RTX 3060"))).to_be_visible()
    expect(main).to_contain_text("Llama 3.1 8B at 1,024 tokens")
    expect(main.get_by_role("row").filter(has_text=re.compile(r"Your\sRTX")).first).to_contain_text("Does not fit")

    button(page, "Run").click()
    expect(main.get_by_role("heading", name="Llama 3.1 8B runs on your RTX 3060")).to_be_visible()
    choose(page, "Model", "Qwen3 8B")
    runs = main.get_by_role("heading", name="Qwen3 8B runs on your RTX 3060")
    expect(runs).to_be_visible()
    settle(page)
    page.reload()
    expect(runs).to_be_visible()
    settle(page)
