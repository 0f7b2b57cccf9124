"""The parts of the Run page: a run's notices, figures, bottleneck, settings and machine, and the queue."""

import shlex
from contextlib import suppress

import streamlit as st

from mlhw import units, workloads
from mlhw.errors import InputError
from mlhw.lab import estimates, runs, studies
from mlhw.results import Machine, Run
from mlhw.safe_text import for_markdown
from mlhw.workloads import titles
from mlhw.workloads.loop_options import OPTIONS
from ui.auth import access
from ui.common import badges, links, names
from ui.common.plain_text import plain
from ui.run import outcome

# The notices that put a run's figures in doubt. The others only explain them.
WARNINGS = ("disturbed", "throttled", "fallback", "precision", "shared_memory", "unconverged", "paused", "stalled")
QUEUE_SHOWN = 8


def offer_comparison(run: Run) -> None:
    """Link to the run's own comparison. If it has none, or that was deleted or not imported, link to a new one."""
    icon = ":material/compare_arrows:"
    if run.study_id:
        with suppress(InputError):
            links.link("compare", "Its comparison", icon, study=studies.get_study(run.study_id).id)
            return
    links.link("compare", "Compare", icon, runs=run.id)


def offer_advice(run: Run, label: str = "What should it run on?") -> None:
    """Link to the advisor if it can answer for this run. For a model in a file, give the command that can."""
    icon = ":material/lightbulb:"
    if run.spec.script:
        if not run.active:
            links.link("advisor", label, icon, run=run.id)
    elif workloads.is_users_code(run.spec.model):
        with st.popover(label, icon=icon, type="tertiary"):
            st.caption("The model is a Python file, which the dashboard never runs. Ask from a terminal:")
            st.code(shlex.join(["mlhw", "advise", "--run", run.id, "--model", run.spec.model]), "bash", wrap_lines=True)
    elif _advisor_knows(run):
        links.link("advisor", label, icon, run=run.id)


def _advisor_knows(run: Run) -> bool:
    if "model" in run.unstated:
        return False
    try:
        access.allowed_spec(run.spec)
        # A run that is under way here passed its checks, and loading the advisor would take processor time from it.
        if run.source or not run.active:
            estimates.workload_for(estimates.Question(run=run.id))
    except InputError:
        return False
    return True


def show_notices(run: Run) -> None:
    for notice in sorted(run.notices, key=lambda notice: notice.code not in WARNINGS):
        if notice.code in WARNINGS:
            st.warning(for_markdown(notice.text), icon=":material/warning:")
        else:
            st.caption(f":material/info: {for_markdown(notice.text)}")


def show_figures(run: Run) -> None:
    with st.grid(5, min_column_width=140):
        outcome.show_score(run)
        if run.fit:
            metric("Fit", units.duration(run.fit.fit_s), "On all of the training data.")
            metric("Prediction", units.duration(run.fit.predict_s), "All of the test data.")
        else:
            about = "The median training time of the epochs after the first."
            metric("Steady epoch", units.duration(run.steady_epoch_s), about)
            if run.summary:
                metric("Mean epoch", units.duration(run.mean_epoch_s), "With the first, which pays for warming up.")
            else:
                metric("First epoch", units.duration(run.first_epoch_s), "It alone pays for warming up.")
        if run.wall_s is not None:
            metric("Wall time", units.duration(run.wall_s), "With start-up, data preparation and evaluation.")
        show_peak(run)


def show_peak(run: Run) -> None:
    if run.peak_gpu_mib:
        metric("Peak GPU memory", units.memory(run.peak_gpu_mib), "Held by PyTorch, without the CUDA context.")
    elif run.peak_ram_mib:
        metric("Peak RAM", units.memory(run.peak_ram_mib), "The process's RAM, with Python and its libraries.")


def metric(label: str, value: str, about: str) -> None:
    st.metric(label, value, help=about, border=True, height="stretch")


def show_bottleneck(run: Run) -> None:
    """Say what limited the run and what would help, if that is known."""
    if why := studies.diagnose(run):
        first, *rest = why.sentences
        st.markdown(f"**{plain(first)}** {plain(*rest)}")


def show_queue(*, besides: str) -> None:
    """List the queue, if it holds any run besides this one."""
    rows = runs.queue()
    if all(row.id == besides for row in rows):
        return
    with st.card("Queue", icon=":material/list:", height="content"), st.container(gap=None):
        for row in rows[:QUEUE_SHOWN]:
            this = " (this run)" if row.id == besides else ""
            links.link("run", f"{badges.status(row.status)} {for_markdown(row.title)}{this}", id=row.id)
        if len(rows) > QUEUE_SHOWN:
            links.link("history", f"and {len(rows) - QUEUE_SHOWN:,} more, in History")


def show_facts(facts: dict[str, str | None], alt: str) -> None:
    """Draw a table of the facts that are known."""
    st.table({label: for_markdown(fact) for label, fact in facts.items() if fact}, border="horizontal", alt=alt)


def settings_of(run: Run) -> dict[str, str | None]:
    spec, setup = run.spec, run.setup
    data = setup.data if setup else None

    def stated(field: str, text: str | None) -> str | None:
        return None if field in run.unstated else text

    facts: dict[str, str | None] = {"Device": setup.device_name if setup else names.device(spec.device)}
    if spec.task in ("train", "probe"):
        size = f", {setup.n_parameters:,} parameters" if setup and setup.n_parameters else ""
        split = ""
        if data:
            target = "a quantity to predict" if data.is_regression else f"{len(data.classes):,} classes"
            split = f": {data.n_train:,} to train, {data.n_test:,} to test, {target}"
        facts |= {"Model": titles.model_title(spec.model) + size, "Dataset": titles.dataset_title(spec.dataset) + split}
        facts |= {"Column to predict": spec.target, "Ignored columns": ", ".join(spec.ignore)}
        facts["Seed"] = stated("seed", str(spec.seed))
    if spec.task in ("train", "probe") and not workloads.is_classical(spec.model):
        precision = setup.precision if setup and setup.precision else spec.precision
        used = [OPTIONS[name].title for name, on in (setup.options if setup else {}).items() if on and name in OPTIONS]
        parts = f", in {spec.accumulation} parts" if spec.accumulation > 1 else ""
        facts |= {
            "Epochs": stated("epochs", f"{spec.epochs:,}"),
            "Batch size": stated("batch_size", f"{spec.batch_size:,}{parts}"),
            "Optimizer": stated("optimizer", names.OPTIMIZERS[spec.optimizer]),
            "Learning rate": stated("lr", f"{spec.lr:g}"),
            "Precision": stated("precision", names.PRECISIONS.get(precision, precision)),
            "Loop": stated("preset", names.PRESETS[spec.preset] + (f": {', '.join(used)}" if used else "")),
            "Checkpointing": "On" if spec.checkpointing else None,
            "Parallel processes": str(spec.nproc) if spec.nproc > 1 else None,
            "Loader processes": str(setup.loader_workers) if setup and setup.loader_workers else None,
        }
    facts["Time limit"] = units.duration(spec.time_limit) if spec.time_limit else None
    return {**facts, "CPU threads": str(setup.threads) if setup and setup.threads else None}


def facts_of(machine: Machine) -> dict[str, str | None]:
    cores = str(machine.allotted_cores) if machine.allotted_cores else None
    if machine.allotted_cores and machine.logical_cores and machine.allotted_cores < machine.logical_cores:
        cores = f"{machine.allotted_cores} of {machine.logical_cores}, limited by {machine.allotted_by}"
    return {
        "Name": machine.name,
        "CPU": machine.cpu_model,
        "Cores": cores,
        "RAM": units.memory(machine.ram_mib) if machine.ram_mib else None,
        **{f"GPU {gpu.index}": f"{gpu.name}, {units.memory(gpu.memory_mib)}" for gpu in machine.gpus},
        "NVIDIA driver": machine.driver,
        "System": machine.os,
        "Libraries": ", ".join(f"{library} {version}" for library, version in machine.versions.items()),
    }
