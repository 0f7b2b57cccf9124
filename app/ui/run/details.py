"""A run's figures, settings and machine, in words."""

import streamlit as st

from mlhw import units, workloads
from mlhw.results import Machine, Run
from mlhw.safe_text import for_markdown
from mlhw.workloads import titles
from mlhw.workloads.loop_options import OPTIONS
from ui.common import names


def show_figures(run: Run) -> None:
    figures = [
        ("Best accuracy", units.percent(run.best_accuracy), "On the test data, which training never sees."),
        ("Steady epoch", units.duration(run.steady_epoch_s), "The median training time of the epochs after the first."),
        ("First epoch", units.duration(run.first_epoch_s), "It alone pays for warming up."),
    ]
    if run.fit:
        figures[1:] = [
            ("Fitting", units.duration(run.fit.fit_s), "On all of the training data."),
            ("Predicting", units.duration(run.fit.predict_s), "All of the test data."),
        ]
    elif run.summary:
        figures[2] = ("Mean epoch", units.duration(run.mean_epoch_s), "With the first, which pays for warming up.")
    if run.wall_s is not None:
        figures.append(("Whole run", units.duration(run.wall_s), "With start-up, data preparation and evaluation."))
    if run.peak_gpu_mib:
        figures.append(
            ("Peak GPU memory", units.memory(run.peak_gpu_mib), "Held by PyTorch, without the CUDA context.")
        )
    elif run.peak_ram_mib:
        figures.append(
            ("Peak memory", units.memory(run.peak_ram_mib), "The process's RAM, with Python and its libraries.")
        )
    with st.grid(5, min_column_width=140):
        for label, value, meaning in figures:
            st.metric(label, value, help=meaning, border=True)


def show_facts(facts: dict[str, str | None], alt: str) -> None:
    """A list of whichever facts are known."""
    st.table({label: for_markdown(fact) for label, fact in facts.items() if fact}, border="horizontal", alt=alt)


def settings_of(run: Run) -> dict[str, str | None]:
    spec, setup = run.spec, run.setup
    data = setup and setup.data

    def stated(field: str, text: str | None) -> str | None:
        return None if field in run.unstated else text

    facts: dict[str, str | None] = {"Device": setup.device_name if setup else names.device(spec.device)}
    if spec.task in ("train", "probe"):
        size = f", {setup.n_parameters:,} parameters" if setup and setup.n_parameters else ""
        split = f": {data.n_train:,} to train, {data.n_test:,} to test, {len(data.classes):,} classes" if data else ""
        facts |= {"Model": titles.model_title(spec.model) + size, "Dataset": titles.dataset_title(spec.dataset) + split}
        facts |= {"Column to predict": spec.target, "Seed": stated("seed", str(spec.seed))}
    if spec.task in ("train", "probe") and not workloads.is_classical(spec.model):
        precision = (setup and setup.precision) or spec.precision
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
    return {**facts, "CPU threads": str(setup.threads) if setup and setup.threads else None}


def facts_of(machine: Machine) -> dict[str, str | None]:
    cores = machine.allotted_cores and f"{machine.allotted_cores}"
    if machine.allotted_cores and machine.logical_cores and machine.allotted_cores < machine.logical_cores:
        cores = f"{machine.allotted_cores} of {machine.logical_cores}, limited by {machine.allotted_by}"
    return {
        "Name": machine.name,
        "CPU": machine.cpu_model,
        "Cores": cores or None,
        "RAM": units.memory(machine.ram_mib) if machine.ram_mib else None,
        **{f"GPU {gpu.index}": f"{gpu.name}, {units.memory(gpu.memory_mib)}" for gpu in machine.gpus},
        "NVIDIA driver": machine.driver,
        "System": machine.os,
        "Libraries": ", ".join(f"{library} {version}" for library, version in machine.versions.items()),
    }
