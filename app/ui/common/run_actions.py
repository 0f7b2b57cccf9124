"""The buttons that rename and delete stored runs and download their weights, on the Run page and in History."""

from collections.abc import Sequence
from functools import partial

import streamlit as st

from mlhw import units
from mlhw.lab import runs, studies
from mlhw.results import Run
from mlhw.safe_text import for_markdown
from mlhw.spec import MAX_NAME_CHARS, MAX_NOTE_CHARS
from ui.common import errors, links
from ui.common.plain_text import bullets

MOST_NAMED = 8


def rename(run_id: str | None) -> None:
    """A button that opens the run's name and note. Not a dialog, which a live page's redraw would close."""
    key = f"rename-{run_id}"
    with st.popover("Rename", icon=":material/edit:", disabled=run_id is None, key=key, on_change="rerun"):
        if run_id is None or not st.session_state.get(key):
            return
        run = runs.get_run(run_id)
        with st.form(f"{key}-form", border=False, width=340):
            default = run.model_copy(update={"name": ""}).title
            st.text_input("Name", run.name, MAX_NAME_CHARS, placeholder=default, key=f"{key}-name")
            st.text_area("Note", run.note, max_chars=MAX_NOTE_CHARS, key=f"{key}-note")
            st.form_submit_button("Save", type="primary", on_click=_save_label, args=(run_id, key))


def _save_label(run_id: str, key: str) -> None:
    with errors.shown():
        runs.annotate(run_id, name=st.session_state[f"{key}-name"], note=st.session_state[f"{key}-note"])
        st.session_state[key] = False


def download_weights(run: Run) -> None:
    """A button for the trained model, which is read only on a click. Without weights, its tooltip says why."""
    label = "Download weights"
    if (reason := runs.why_no_weights(run)) is None:
        about = "A zip of model.safetensors, the classes, the preprocessing and the code that loads it without mlhw."
        links.download(label, partial(runs.weights_zip, run), f"weights-{run.id}.zip", help=about)
    elif run.status == "succeeded" and run.spec.task == "train" and not (run.source or run.spec.script):
        st.button(label, icon=":material/download:", disabled=True, help=for_markdown(reason))


def delete(titles_by_id: dict[str, str]) -> None:
    """A button that asks, then deletes the runs with these ids."""
    run_ids = tuple(titles_by_id)
    key = f"delete-{hash(run_ids)}"
    with st.popover("Delete", icon=":material/delete:", disabled=not run_ids, key=key, on_change="rerun"):
        what = (
            f"**{for_markdown(titles_by_id[run_ids[0]])}**" if len(run_ids) == 1 else units.counted(len(run_ids), "run")
        )
        st.markdown(f"Delete {what}? This cannot be undone.")
        if run_ids and st.session_state.get(key):
            if len(run_ids) > 1:
                _name_runs(list(titles_by_id.values()))
            _name_comparisons(run_ids)
        # The ids are bound as the button is drawn, so a list that has changed since cannot shift them.
        st.button("Delete for good", type="primary", on_click=_delete, args=(run_ids, key))


def _name_runs(titles: Sequence[str]) -> None:
    more = [f"And {len(titles) - MOST_NAMED:,} more."] if len(titles) > MOST_NAMED else []
    bullets([*titles[:MOST_NAMED], *more])


def _name_comparisons(run_ids: Sequence[str]) -> None:
    """Warn of the saved comparisons and studies whose verdicts would change."""
    losses = studies.losses(run_ids)
    lines = [f"- **{for_markdown(loss.study.name)}** loses {_lost(loss)}." for loss in losses[:MOST_NAMED]]
    if len(losses) > MOST_NAMED:
        lines.append(f"- And {len(losses) - MOST_NAMED:,} more.")
    if lines:
        title = "A saved verdict will change" if len(losses) == 1 else "Saved verdicts will change"
        st.warning("\n".join(lines), title=title, icon=":material/warning:")


def _lost(loss: "studies.Loss") -> str:
    n_lost, n_held = len(loss.deleted), len(loss.study.runs)
    if n_lost == n_held:
        return "every run"
    some = f"{n_lost:,} of its {n_held:,} runs"
    return f"**its baseline** ({some})" if loss.of_baseline else some


def _delete(run_ids: Sequence[str], key: str) -> None:
    st.session_state[key] = False
    with errors.shown():
        studies.delete_runs(run_ids)
        st.toast(f"Deleted {units.counted(len(run_ids), 'run')}.", icon=":material/delete:")
        if st.query_params.get("id") in run_ids:
            links.go("history")
