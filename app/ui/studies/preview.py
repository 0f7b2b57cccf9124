"""What a plan comes to before it is launched: its size, its expected time and its runs."""

from collections.abc import Sequence
from contextlib import suppress

import streamlit as st

from mlhw import units
from mlhw.errors import InputError
from mlhw.lab import data, studies
from mlhw.safe_text import for_markdown
from mlhw.spec import RunSpec, Study
from mlhw.workloads import titles
from mlhw.workloads.loop_options import OPTIONS, rung_of
from ui.common import badges, live, names


def show_size(plan: Study, cells: Sequence[RunSpec]) -> None:
    size = f"**{units.counted(len(cells) * plan.repeats, 'run')}**: {units.counted(len(cells), 'set-up')}"
    st.markdown(f"{size}, each run {plan.repeats} times in turn." if plan.repeats > 1 else f"{size}, each run once.")
    if notice := studies.relaunch_notice(plan):
        st.caption(for_markdown(notice))
    for dataset in dict.fromkeys(cell.dataset for cell in cells):
        if not data.is_ready(dataset):
            size_mb = data.BUILT_IN[dataset].download_mb
            st.caption(f"{for_markdown(titles.dataset_title(dataset))} is downloaded first ({size_mb} MB).")
    with suppress(InputError):  # Launch gives the reason; the data may be on the machine that is to run the plan
        if notes := data.notes_for(cells):
            st.info("\n\n".join(map(for_markdown, notes)), icon=":material/info:")


def show_time(plan: Study, cells: Sequence[RunSpec]) -> None:
    expected = studies.expected_time(plan, trace=False)
    none_known = expected.n_unknown == expected.n_runs
    if not none_known:
        spread = f"{units.duration(expected.low_s, 2)} to {units.duration(expected.high_s, 2)}"
        but = f", without {units.counted(expected.n_unknown, 'run')} not predicted" if expected.n_unknown else ""
        st.markdown(
            f"About **{units.duration(expected.seconds, 2)}** here ({spread}){but}. {badges.provenance('predicted')}"
        )
    # One at a time: the page is redrawn as each becomes ready.
    if expected.n_unknown and all(live.await_forecast(cell) for cell in cells) and none_known:
        st.caption("Its time cannot be predicted here.")


def show_cells(cells: Sequence[RunSpec]) -> None:
    """Draw a line for each set-up, with the settings in which they differ."""
    always = {
        "Job": [titles.job_title(cell.model, cell.dataset) for cell in cells],
        "Device": [names.device(cell.device) for cell in cells],
    }
    settings = {
        "Epochs": [str(cell.epochs) for cell in cells],
        "Loop": [names.PRESETS[cell.preset] for cell in cells],
        "Precision": [names.PRECISIONS[cell.precision] for cell in cells],
        "Batch size": [f"{cell.batch_size:,}" for cell in cells],
        "Threads": [str(cell.threads or "All") for cell in cells],
        "Processes": [str(cell.nproc) for cell in cells],
        "Left out": [", ".join(cell.ignore) or "None" for cell in cells],
        "Options": [_options(cell) for cell in cells],
    }
    differing = {title: values for title, values in settings.items() if len(set(values)) > 1}
    st.dataframe(always | differing, hide_index=True, alt="The set-ups of this study")


def _options(cell: RunSpec) -> str:
    if cell.options and (rung := rung_of(cell.options)):
        return f"+ {rung.title}"
    settings = (f"{OPTIONS[name].title if name in OPTIONS else name}: {value}" for name, value in cell.options.items())
    return ", ".join(settings) or "None"
