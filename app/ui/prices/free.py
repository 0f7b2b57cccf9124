"""The Prices page's free GPUs. Each edit is saved as it is made."""

from functools import partial
from typing import Any

import streamlit as st

from mlhw.lab import estimates
from mlhw.lab.estimates import FreeGpu, Prices
from ui.common.fields import Rule
from ui.common.plain_text import caption, heading
from ui.prices import saving

_HOURS = Rule(0, estimates.HOURS_IN_A_WEEK, above=True, unit="h")
_LIMITS = {"session_h": ("Hours a session", "Not offered"), "weekly_h": ("Hours a week", "Not published")}


def free_gpus(prices: Prices) -> None:
    caption(
        "A job that fits one session is sent here before anything paid. Empty the session's hours to withdraw an "
        "offer. One with no weekly limit promises nothing, so it is not counted on for weekly use."
    )
    titles = {gpu.name: gpu.title for gpu in estimates.gpus()}
    supported = sorted(gpu.title for gpu in estimates.gpus() if gpu.supported)
    for host in prices.free:
        heading(host.provider)
        saved: dict[str, Any] = {"on_change": saving.attempt, "args": ("free", partial(_save, host))}
        with st.grid(min_column_width=160):
            options = sorted({*supported, titles[host.gpu]})
            st.selectbox("Its GPU", options, options.index(titles[host.gpu]), key=_key(host, "gpu"), **saved)
            for field, (label, if_empty) in _LIMITS.items():
                hours = getattr(host, field)
                st.text_input(
                    label, f"{hours:g}" if hours else "", placeholder=if_empty, key=_key(host, field), **saved
                )
        caption(f"As of {host.as_of}, {estimates.age_text(host.as_of)}. Source: {host.source}.")
    saving.show_outcome("free")


def _key(host: FreeGpu, field: str) -> str:
    return saving.key_for(f"free-{host.provider}-{field}")


def _save(host: FreeGpu) -> None:
    limits = {}
    for field, (label, _) in _LIMITS.items():
        typed = st.session_state[_key(host, field)].strip()
        limits[field] = saving.read(label, typed, _HOURS) if typed else None
    estimates.set_free(host.but(gpu=st.session_state[_key(host, "gpu")], **limits))
