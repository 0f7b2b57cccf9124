"""One launch for a double click. No guard in Streamlit can ensure that, so the store refuses a repeated key."""

import hashlib
import secrets
import time

import streamlit as st

SAME_CLICK_S = 5


def key(*what: object) -> str:
    """The `key=` for `submit` and `start_study`. Call it on the click, with what is being launched.

    Clicks on the same thing in quick succession share a key; a later one is a new launch.
    """
    digest = hashlib.sha256(repr(what).encode()).hexdigest()
    now = time.monotonic()
    last_digest, last_click, launch = st.session_state.get("_last_launch", ("", now, ""))
    if digest != last_digest or now - last_click > SAME_CLICK_S:
        launch = secrets.token_hex(16)
    st.session_state["_last_launch"] = (digest, now, launch)
    return str(launch)
