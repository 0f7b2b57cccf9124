"""The machines that serve this store, and a check of this one."""

import streamlit as st

from mlhw import units
from mlhw.lab import machines, runs
from mlhw.results import RunRow
from mlhw.safe_text import for_markdown, message_for_markdown
from mlhw.spec import RunSpec
from ui.common import errors, launch, links, live

STATES = {"busy": ":blue-badge[Busy]", "idle": ":green-badge[Ready]", "offline": ":gray-badge[Offline]"}
LEVELS = {
    "ok": ":green[:material/check_circle:]",
    "info": ":gray[:material/info:]",
    "warning": ":orange[:material/warning:]",
    "error": ":red[:material/error:]",
}
QUEUE_SHOWN = 5


def show_machine(state: machines.MachineState, rows: dict[str, RunRow]) -> None:
    machine = state.machine
    with st.card(for_markdown(machine.name), icon=":material/dns:"):
        presence = "This machine" if state.is_this else "Online"
        if state.state == "offline":
            presence = f"Last heard from {units.duration(state.silent_s, 2)} ago"
        st.markdown(f"{STATES[state.state]} &nbsp; :gray[{presence}]")
        cores = units.counted(machine.allotted_cores or 1, "core")
        lines = [f"**CPU** {for_markdown(machine.cpu_model or '')}, {cores}, {units.memory(machine.ram_mib)} of RAM"]
        for gpu in machine.gpus:
            usable = "" if f"cuda:{gpu.index}" in state.devices else " :orange-badge[Not usable]"
            lines.append(f"**GPU {gpu.index}** {for_markdown(gpu.name)}, {units.memory(gpu.memory_mib)}{usable}")
        if "mps" in state.devices:
            lines.append("**GPU** Apple silicon")
        st.markdown("  \n".join(lines))
        listed = [run_id for run_id in (state.running, *state.queued[:QUEUE_SHOWN]) if run_id and run_id in rows]
        with st.container(gap=None):
            for run_id in listed:
                icon = ":material/play_arrow:" if run_id == state.running else ":material/schedule:"
                links.link("run", for_markdown(rows[run_id].title), icon, id=run_id)
        waiting = f"{units.counted(len(state.queued), 'run')} waiting."
        st.caption(waiting if state.queued else "Nothing is waiting.")


def activity(states: list[machines.MachineState]) -> object:
    return [(state.machine.name, state.state, state.running, state.queued) for state in states]


st.title("Machines")

# The check below must still be drawn when the store is what is wrong.
with errors.shown():
    states = machines.list_machines()
    rows = {row.id: row for row in runs.queue()}
    with st.grid(2, min_column_width=320):
        for state in states:
            show_machine(state, rows)
    for row in rows.values():
        if row.status == "queued" and not any(row.id in state.queued for state in states if state.state != "offline"):
            reason = message_for_markdown(machines.why_waiting(row.id) or "")
            links.link("run", f"{for_markdown(row.title)} :gray[{reason}]", ":material/schedule:", id=row.id)
    if len(states) == 1:
        st.caption(
            "To add a machine, give both the same PostgreSQL store in `MLHW_DB_URL`, and start `mlhw worker` there."
        )
    if rows or len(states) > 1:
        live.redraw_on_change(lambda: activity(machines.list_machines()), activity(states), every_s=3)

st.header("Check of this machine")
# It reads the whole database, so not at every redraw.
findings = st.cache_data(ttl=30, show_spinner=False)(machines.check_machine)()
st.table(
    {
        f"{LEVELS[each.level]} {for_markdown(each.title)}": for_markdown(each.text).replace("\\`", "")
        for each in findings
    },
    border="horizontal",
    alt="What works on this machine, what does not, and why",
)
with st.container(horizontal=True, vertical_alignment="center"):
    tested = st.button("Run the self-test", icon=":material/fact_check:")
    st.caption("It trains on every path of each device, and checks the results against the CPU's.")
if tested:
    launch.start_runs([RunSpec(task="self-test", device=device.id) for device in machines.usable_devices()])
