"""The Compare page's Options: those that were saved with the comparison, under those in the page's address."""

from collections.abc import Sequence
from typing import Any

import streamlit as st

from mlhw.lab import estimates, studies
from mlhw.lab.studies import Findings
from mlhw.results import ComparisonOptions
from ui.common import fields, links

MOST_GPUS = 6
LEAST_TARGET = 0.1
# In the address, this undoes a saved choice, which a parameter that is left out would keep.
_NONE = "none"


def in_address() -> dict[str, str]:
    """The address's Options, for a link that must keep them."""
    return {name: st.query_params[name] for name in ("gpu", "baseline", "accuracy") if name in st.query_params}


def chosen(saved: ComparisonOptions) -> ComparisonOptions:
    asked = in_address()
    changes: dict[str, Any] = {}
    gpus = links.listed_in_address("gpu") if "gpu" in asked else saved.gpus
    if gpus is not None:
        known = {gpu.name for gpu in estimates.gpus()}
        changes["gpus"] = [name for name in gpus if name in known][:MOST_GPUS]
    if "baseline" in asked:
        changes["baseline"] = None if asked["baseline"] in ("", _NONE) else asked["baseline"]
    if "accuracy" in asked:
        changes["target_accuracy"] = _share(asked["accuracy"])
    return saved.but(**changes)


def problem() -> str | None:
    """Why the Options cannot be taken as they were typed, if they cannot."""
    typed = st.query_params.get("accuracy", "")
    if typed in ("", _NONE) or _share(typed):
        return None
    return f"Target accuracy cannot be {typed[:30]!r}. Under Options, type a number from {LEAST_TARGET} to 100."


def _share(percent: str) -> float | None:
    number = fields.read_number(percent, "%")
    return number / 100 if number is not None and LEAST_TARGET <= number <= 100 else None


def menu(found: Findings, shown: ComparisonOptions, gpus: Sequence[str], saved: ComparisonOptions) -> None:
    """Draw the Options menu. Each choice goes into the address, so that a link shows the same thing."""
    several = len(found.experiments) > 1
    series, baseline = {}, None
    for experiment in found.experiments:
        for one in experiment.series:
            series[one.lead.id] = f"{experiment.title}: {one.label}" if several else str(one.label)
            if any(run.id == shown.baseline for run in one.runs):
                baseline = one.lead.id
    target = f"{100 * shown.target_accuracy:.10g}" if shown.target_accuracy else ""
    has_r2 = any("r2" in studies.metrics_of(experiment.series) for experiment in found.experiments)
    with st.popover("Options", icon=":material/tune:"):
        st.multiselect(
            "Add GPUs as predictions",
            [gpu.name for gpu in estimates.gpus()],
            max_selections=MOST_GPUS,
            select_all=False,
            wrap=True,
            **_bound_to("gpu", list(gpus), overrides=True),
        )
        st.selectbox(
            "Baseline",
            list(series),
            index=None,
            format_func=lambda run_id: series.get(run_id, run_id),
            placeholder="Like against like, CPU first",
            **_bound_to("baseline", baseline, overrides=saved.baseline is not None),
        )
        typed = st.query_params["accuracy"] if problem() else target
        st.text_input(
            "Target accuracy (%)",
            placeholder="The best that every run reached",
            help="For classifiers. A regression is timed to the best R² that every run reached." if has_r2 else None,
            icon=":material/error:" if problem() else None,
            **_bound_to("accuracy", typed, overrides=saved.target_accuracy is not None),
        )


def _bound_to(parameter: str, value: object, *, overrides: bool) -> dict[str, Any]:
    """A widget's arguments to show `value`, and to write a change to this parameter of the address.

    `overrides` says that without the parameter there would be a value, so that an empty choice must be spelt out.
    """
    key = f"compare-{parameter}"
    if st.session_state.get(key) != value:  # or each redraw of a live page would wipe what is being typed
        st.session_state[key] = value

    def keep() -> None:
        picked = st.session_state[key]
        text = ",".join(picked) if isinstance(picked, list) else (picked or "").strip()
        links.keep_in_address(parameter, text or (_NONE if overrides else None))

    return {"key": key, "on_change": keep}
