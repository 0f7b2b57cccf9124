"""After a run has run out of memory: retry it, in one click, with a change that fits."""

import streamlit as st

from mlhw import units, workloads
from mlhw.lab import estimates, runs
from mlhw.results import Run
from mlhw.safe_text import for_markdown
from ui.auth import access
from ui.common import badges, errors, launch, links
from ui.run import details


def offer(run: Run) -> None:
    """List the changes that would fit, each with a way to retry, for a run that ran out of memory."""
    if run.spec.script:
        st.markdown("To fit, give the script a smaller batch with accumulation, mixed precision or checkpointing.")
        details.offer_advice(run, "Find hardware that holds it")
        return
    if not estimates.ran_out_of_memory(run):
        return
    from_terminal = workloads.is_users_code(run.spec.model)
    with errors.shown():
        if not from_terminal:
            access.allowed_spec(run.spec)
        with st.spinner("Working out what would fit"):
            found = estimates.remedies_for(run)
        st.subheader("What would fit")
        if not found:
            st.markdown("No single change would fit on this device. Use a smaller model or input, or larger hardware.")
            details.offer_advice(run, "Find hardware that holds it")
            return
        if from_terminal:
            st.caption("The model is a Python file, which the dashboard never runs. Retry it from a terminal.")
        for rank, remedy in enumerate(found):
            with st.container(border=True, horizontal=not from_terminal, vertical_alignment="center"):
                peak = f" {badges.provenance('predicted')} About {units.memory(remedy.peak_mib)}."
                st.markdown(f"**{remedy.title}.** {for_markdown(remedy.catch)}{peak if remedy.peak_mib else ''}")
                if from_terminal:
                    st.code(runs.command_for(remedy.spec), language="bash", wrap_lines=True)
                elif st.button("Retry with this", key=f"remedy-{remedy.name}", type="secondary" if rank else "primary"):
                    key = launch.click_key(run.id, remedy.name)
                    links.go("run", id=runs.submit(access.allowed_spec(remedy.spec), name=run.name, key=key).id)
