"""The fields that the advisor's tasks share. Each is in the page's address, and an empty one shows what is assumed."""

from collections.abc import Mapping
from typing import Any

import streamlit as st

from mlhw import money
from mlhw.lab import estimates
from mlhw.lab.estimates import Question, Workload
from mlhw.safe_text import for_markdown
from mlhw.spec import MAX_BATCH_SIZE, MAX_EPOCHS, help_for
from ui.common.fields import Numbers

Values = dict[str, Any]  # by the name of a question's setting

MAX_TOKENS = 131_072
OPTIMIZERS = {title: name for name, title in estimates.OPTIMIZER_TEXT.items() if name != "none"}


def assumed_by(usual: Workload | None) -> Values:
    return {**dict(usual.job), "samples": usual.samples, "epochs": usual.epochs} if usual else {}


def looks(field: str, assumed: object, key: str) -> dict[str, Any]:
    """The arguments of a field that shows what is assumed, and is kept in the address."""
    shown = f"{assumed:,}" if isinstance(assumed, int) else str(assumed or "")
    kept = {"key": key, "bind": "query-params", "persist_state": "page"}  # also while a mistyped model hides it
    return {"placeholder": shown, "help": help_for(field, Question), **kept}


def one_of(label: str, field: str, options: Mapping[str, object], assumed: str, key: str) -> Values:
    """A list that may be left empty. `options` has the setting's values by their titles."""
    chosen = st.selectbox(label, list(options), index=None, **looks(field, assumed, key))
    return {field: options.get(chosen or "")}


def amounts(numbers: Numbers, assumed: Values) -> Values:
    """The batch, and how much work there is."""
    return {
        field: numbers.whole(label, 1, most, None, **looks(field, assumed.get(field), key))
        for label, field, most, key in (
            ("Batch size", "batch_size", MAX_BATCH_SIZE, "batch"),
            ("Samples", "samples", estimates.MAX_SAMPLES, "samples"),
            ("Epochs", "epochs", MAX_EPOCHS, "passes"),
        )
    }


def budget(numbers: Numbers) -> Values:
    options = looks("budget", "No limit", "budget")
    own = money.currency()
    label = f"Budget ({own.code})"
    return {"budget": numbers.decimal(label, 0, estimates.MAX_BUDGET, None, unit=own.symbol, **options)}


def hours(numbers: Numbers) -> Values:
    options = looks("hours_per_week", "One run", "hours")
    return {"hours_per_week": numbers.decimal("Hours a week", 0, estimates.HOURS_IN_A_WEEK, None, **options)}


def optimizer(assumed: Values) -> Values:
    usual = estimates.OPTIMIZER_TEXT[assumed.get("optimizer", "adam")]
    chosen = st.selectbox("Optimizer", list(OPTIMIZERS), index=None, placeholder=usual, key="opt", bind="query-params")
    return {"optimizer": OPTIMIZERS.get(chosen or "")}


def accumulation(numbers: Numbers, assumed: object) -> Values:
    return {"accumulation": numbers.whole("Accumulation", 1, 4096, None, **looks("accumulation", assumed, "parts"))}


def gpu() -> Values:
    chosen = st.selectbox(
        "A GPU to check",
        sorted(listed.title for listed in estimates.gpus_and_macs()),
        index=None,
        placeholder="The recommended one",
        accept_new_options=True,
        help="Choose one, or type a name such as “MacBook Air M2 16 GB” or “RTX 4060 laptop 45 W”.",
        key="gpu",
        bind="query-params",
    )
    if not chosen:
        return {}
    return {"gpu": chosen} | tick(f"I already have the {for_markdown(chosen)}", "owned", "owned", explained=False)


def tick(label: str, field: str, key: str, *, default: bool = False, explained: bool = True) -> Values:
    hint = help_for(field, Question) if explained else None
    return {field: st.checkbox(label, default, help=hint, key=key, bind="query-params")}


def whole_computer() -> Values:
    return tick("I would need a whole computer", "whole_computer", "computer")


def offers_counted() -> Values:
    spot = tick("Count spot and marketplace prices", "spot", "spot")
    return spot | tick("Count Colab's and Kaggle's free GPUs", "free", "free", default=True)
