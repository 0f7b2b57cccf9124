"""The fields that name a user's own script. Train and Studies share them, and keep what was typed in either."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

import streamlit as st

from mlhw.errors import InputError
from mlhw.safe_text import for_terminal
from ui.common import fields

OPTION = "My own script"
USUAL_SCRIPT = "train.py"


class TypedScript(NamedTuple):
    path: str
    args: list[str]
    interpreter: list[str]  # as flags
    whole: bool

    @property
    def last_words(self) -> list[str]:
        """Its arguments, for a command that takes them after `--`."""
        return ["--", *self.args] if self.args else []


def ask(*, with_whole: bool) -> TypedScript:
    st.markdown("Any PyTorch training script, unmodified. The dashboard never runs one, so copy a command below.")
    with st.container(horizontal=True):
        script = st.text_input("Script", placeholder=USUAL_SCRIPT, width=220, **fields.kept("script", "path"))
        about = "As you would type them after the script. Variables such as $HOME are not expanded."
        typed = st.text_input("Its arguments", placeholder="None", help=about, **fields.kept("script", "args"))
    with st.expander("Advanced", icon=":material/tune:", key="script-advanced"):
        about = "The interpreter of the script's own environment, which need not have mlhw."
        python = st.text_input("Python", placeholder="mlhw's own", help=about, **fields.kept("script", "python"))
        label = "Let it run to its end, and write its files as usual"
        whole = with_whole and st.checkbox(label, **fields.kept("script", "whole"))
    interpreter = ["--python", python.strip()] if python and python.strip() else []
    return TypedScript(_path(script or ""), _words(typed or ""), interpreter, whole)


def _path(typed: str) -> str:
    path = typed.strip().strip('"') or USUAL_SCRIPT
    if path.startswith(("-", "python ", "python3 ")) or ".py " in path:
        raise InputError(f"Under Script, type only its file, such as {USUAL_SCRIPT}. The rest goes in Its arguments.")
    return path


def _words(typed: str) -> list[str]:
    try:
        return shlex.split(typed)
    except ValueError:
        raise InputError("The arguments end inside a quotation, or in a backslash. Close or remove it.") from None


def show_command(words: Sequence[str]) -> None:
    """Show the words quoted for a shell, which may still expand the ~/ at the start of one."""
    quoted = (f"~/{shlex.quote(word[2:])}" if word.startswith("~/") else shlex.quote(word) for word in words)
    st.code(for_terminal(" ".join(quoted)), "bash", wrap_lines=True)
