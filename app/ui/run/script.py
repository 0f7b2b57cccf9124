"""The parts of the Run page that are a script's own: its figures, what was found in it, and its commands."""

import shlex

import streamlit as st

from mlhw import units
from mlhw.lab import runs
from mlhw.results import Run
from mlhw.spec import Script
from ui.common import names
from ui.run import details


def offer_repeat(run: Run) -> None:
    """In place of a button that would run the script, give the command."""
    with st.popover("Run again", icon=":material/replay:"):
        st.caption("The dashboard never runs a script. Start it from a terminal, and its run appears here:")
        st.code(runs.command_for(run.spec), "bash", wrap_lines=True)


def show_figures(run: Run) -> None:
    if (steps := run.script_steps) is None:
        return
    with st.grid(5, min_column_width=140):
        about = f"One update of the weights: the mean of {units.counted(steps.steps, 'step')} after warm-up."
        details.metric("Step", units.duration(steps.step_s), about)
        if run.steady_epoch_s:
            about = "The median training time of the epochs after the first."
            details.metric("Steady epoch", units.duration(run.steady_epoch_s), about)
        elif run.first_epoch_s:
            details.metric("First epoch", units.duration(run.first_epoch_s), "It alone pays for warming up.")
        elif steps.epoch_s:
            about = f"Not measured: scaled to an epoch's {steps.steps_per_epoch:,} steps, without evaluation."
            details.metric("Epoch, scaled", f"≈ {units.duration(steps.epoch_s)}", about)
        else:
            details.metric("Epoch", "Unknown", "Its length was not found. Measure with --steps-per-epoch to state it.")
        details.show_peak(run)
        if steps.samples_per_step:
            rate = units.figure(steps.samples_per_step / steps.step_s)
            details.metric("Samples a second", rate, f"At {steps.samples_per_step:,} a step.")
        if run.wall_s is not None and run.spec.script and run.spec.script.whole:
            details.metric("Wall time", units.duration(run.wall_s), "With start-up and all else that the script does.")


def settings_of(run: Run, script: Script) -> dict[str, str | None]:
    """What the script was given."""
    return {
        "Script": f"The module {script.path}" if script.module else script.path,
        "Arguments": shlex.join(script.args),
        "Folder": script.folder,
        "Python": script.python,
        "Timed": "The whole run" if script.whole else "A few steps, after warm-up",
        "Time limit": units.duration(run.spec.time_limit) if run.spec.time_limit else None,
    }


def found_in(run: Run) -> dict[str, str | None]:
    """What was found as it ran. Empty before its first timed step."""
    steps, setup = run.script_steps, run.setup
    if steps is None or setup is None:
        return {}
    batch = f"{steps.samples_per_step:,}" if steps.samples_per_step else "Not found"
    parts = f", accumulated over {steps.accumulation} batches" if steps.accumulation > 1 else ""
    workers = setup.loader_workers
    return {
        "Device": setup.device_name,
        "Models": "; ".join(f"{model.name}, {model.n_parameters:,} parameters" for model in steps.models),
        "Optimizers": ", ".join(steps.optimizers) or "None was seen",
        "Precision": names.FOUND_PRECISIONS.get(setup.precision or "", setup.precision),
        "Samples a step": batch + parts,
        "Steps an epoch": f"{steps.steps_per_epoch:,}" if steps.steps_per_epoch else "Not found",
        "DataLoader": "None was seen" if workers is None else units.counted(workers, "worker"),
        "torch.compile": "On" if steps.compiled else None,
        "Checkpointing": "On" if steps.checkpointing else None,
        "Parallel processes": str(steps.processes) if steps.processes > 1 else None,
        "CPU threads": str(setup.threads) if setup.threads else None,
    }
