"""A link to the dashboard keeps working: its page stays at that address, and each parameter keeps its effect.

Each case in links.json is a link into the stored home. With its last parameter, the page has a widget that `holds` a
value or a text that it `shows`. Without that parameter, it has not.
"""

import json
import re
from functools import cache
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest
import streamlit as st
from streamlit.testing.v1 import AppTest

from mlhw import paths

APP = paths.bundled("app")
LINKS = json.loads((Path(__file__).parents[1] / "frozen" / "links.json").read_text())
WIDGETS = ("button_group", "checkbox", "multiselect", "number_input", "radio", "selectbox", "text_input", "toggle")
PINNED = {
    (link.path, name)
    for link in (urlsplit(case["link"]) for case in (*LINKS["without a process"], *LINKS["with a process"]))
    for name, _ in parse_qsl(link.query)
}
# How a page names a parameter that no widget is bound to.
READ_BY_HAND = re.compile(
    r'(?:query_params(?:\[|\.\w+\()|_in_address\(|linked_study\()"(\w+)"|"(\w+)" in st.query_params'
)
TEXTS = ("title", "header", "subheader", "markdown", "caption")


@pytest.fixture(autouse=True)
def _dashboard(stored_home, monkeypatch):
    monkeypatch.syspath_prepend(APP)
    monkeypatch.setenv("MLHW_NO_LOGIN", "1")  # AppTest has no server to listen on loopback


def opened(path, query):
    app = AppTest.from_file(str(APP / "main.py"), default_timeout=120)
    for name, value in query:
        app.query_params.setdefault(name, []).append(value)
    app.switch_page(f"app_pages/{LINKS['pages'][path]}.py").run()
    assert not app.exception
    bound = {widget.proto.query_param_key for kind in WIDGETS for widget in app.get(kind)} - {""}
    assert {(path, name) for name in bound} - PINNED == set(), "if these are meant, add a case of each to links.json"
    return app


@cache
def contents(path, query):
    """A page's widget values, each as its `repr`, and its text. Many cases share the page without their parameter."""
    app = opened(path, query)
    values = [repr(widget.value) for kind in WIDGETS for widget in app.get(kind)]
    return values, "\n".join(text.value for kind in TEXTS for text in app.get(kind))


def times_found(case, path, query):
    values, text = contents(path, query)
    if "holds" in case:
        held = case["holds"]
        as_typed = [f"{held:g}"] if type(held) in (int, float) else []  # a number's field may hold it as text
        return sum(values.count(repr(spelling)) for spelling in (held, *as_typed))
    return text.count(case["shows"])


def assert_last_parameter_has_its_effect(case):
    link = urlsplit(case["link"])
    query = tuple(parse_qsl(link.query))
    assert times_found(case, link.path, query) > times_found(case, link.path, query[:-1])


def test_each_page_keeps_its_address(monkeypatch):
    registered = {}
    make_page = st.Page

    def record_page(script, **settings):
        page = make_page(script, **settings)
        registered[Path(script).stem] = page
        return page

    monkeypatch.setattr(st, "Page", record_page)
    opened("/history", [])
    addresses = {f"/{page.url_path}": name for name, page in registered.items()}
    assert LINKS["pages"].items() <= addresses.items()


def test_no_parameter_is_read_unnoticed():
    """`opened` checks those of widgets."""
    read = {"".join(found) for file in APP.rglob("*.py") for found in READ_BY_HAND.findall(file.read_text())}
    assert {"id", "runs", "study"} <= read
    assert read - {name for _, name in PINNED} == set(), "if these are meant, add a case of each to links.json"


@pytest.mark.slow
@pytest.mark.usefixtures("long_run")
@pytest.mark.parametrize("path", LINKS["pages"])
def test_every_page_opens_on_the_first_releases_home(path):
    assert [error.value for error in opened(path, []).error] == []


@pytest.mark.parametrize("case", LINKS["without a process"], ids=lambda case: case["link"])
def test_a_parameter_has_its_effect(case):
    assert_last_parameter_has_its_effect(case)


@pytest.mark.slow
@pytest.mark.usefixtures("long_run")
@pytest.mark.parametrize("case", LINKS["with a process"], ids=lambda case: case["link"])
def test_a_parameter_has_its_effect_on_a_page_that_predicts(case):
    assert_last_parameter_has_its_effect(case)
