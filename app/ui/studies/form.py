"""The ways to a study plan: a built-in one, a grid filled in here, a TOML file, or the commands for a script."""

import shlex
from collections.abc import Callable
from pathlib import Path

import streamlit as st

from mlhw import workloads
from mlhw.errors import InputError
from mlhw.lab import data, machines, studies
from mlhw.safe_text import for_markdown
from mlhw.spec import MAX_EPOCHS, MAX_NAME_CHARS, RunSpec, Study
from mlhw.workloads import titles
from ui.auth import access
from ui.common import fields, names, typed_script

_TITLES = {"lab": "Lab study", "batch-size": "Batch size", "model-size": "Model size", "ladder": "Tuning ladder"}
_EXAMPLE = """\
name = "Does the batch size matter?"
models = ["mlp", "smallcnn"]
datasets = ["digits"]
epochs = 10
devices = ["all"]
batch_sizes = [32, 256]
repeats = 3"""


def ask() -> Study | None:
    """Draw the form, and return its plan once there is one. Raises `InputError` for a malformed or forbidden one."""
    sources: dict[str, Callable[[], Study | None]] = {
        "Built in": _built_in,
        "Your own grid": _grid,
        "From a file": _from_file,
        typed_script.OPTION: _script,
    }
    source = st.segmented_control(
        "Plan",
        list(sources),
        default="Built in",
        required=True,
        label_visibility="collapsed",
        key="plan",
        bind="query-params",
    )
    plan = sources[source]()
    if plan:
        for job in plan.experiments:
            access.allowed_spec(job)
    return plan


def _built_in() -> Study:
    name = st.radio(
        "Study",
        list(studies.BUILT_IN),
        format_func=lambda name: _TITLES.get(name, name.capitalize()),
        captions=[aim for aim, _ in studies.BUILT_IN.values()],
        label_visibility="collapsed",
        key="built_in",
        bind="query-params",
    )
    return studies.load_study(name)


def _from_file() -> Study | None:
    upload = st.file_uploader("A study plan in TOML", "toml", max_upload_size=1)
    if upload is None:
        st.caption("Download any plan from this page to start from, or write one like this:")
        st.code(_EXAMPLE, "toml")
        return None
    name = Path(upload.name).stem[:MAX_NAME_CHARS] or "Study"
    plan = studies.parse_study(upload.getvalue(), name=name, shown_as=upload.name)
    if any(job.script for job in plan.experiments):
        st.info("This plan has a script, which the dashboard never runs. Start it from a terminal; its runs show here.")
        st.code(shlex.join(["mlhw", "study", upload.name]), "bash", wrap_lines=True)
        return None
    return plan


def _script() -> None:
    script = typed_script.ask(with_whole=False)
    for place, flags in (
        ("**Here.** It is measured three times on every device.", []),
        ("**On Slurm**, from the login node. For a GPU, add `--gpus 1` after `--slurm`.", ["--slurm"]),
        ("**On Colab.** This writes a notebook, whose bundle you import below.", ["--colab", "to-colab"]),
    ):
        st.markdown(place)
        typed_script.show_command(["mlhw", "study", script.path, *script.interpreter, *flags, *script.last_words])
    st.caption("With the same arguments, the runs from all three form one study. It is listed below, with its report.")


def _grid() -> Study:
    name = st.text_input("Name", "My study", MAX_NAME_CHARS, **fields.kept("grid", "name"))
    offered = {entry.name: entry.title for entry in data.list_datasets()}
    devices = {"all": "Every device present"}
    devices |= {device.id: names.device(device.id, device.name) for device in machines.usable_devices()}
    cores = machines.allotted_cores()
    with st.grid(2, min_column_width=200), fields.numbers() as numbers:
        datasets = _several("Datasets", offered, ["digits"])
        models = st.multiselect(
            "Models",
            workloads.MODELS,
            ["mlp"],
            format_func=titles.model_title,
            accept_new_options=True,
            **fields.kept("grid", "models"),
        )
        axes = {
            "devices": _several("Devices", devices, ["all"], "CPU"),
            "presets": _several("Training loops", names.PRESETS, list(names.PRESETS), "Tuned"),
            "precisions": _several("Precisions", names.PRECISIONS, [], "float32"),
        }
        sweeps = {
            "batch_sizes": _numbers("Batch sizes", [16, 32, 64, 128, 256, 512, 1024], "64"),
            "threads": _numbers("CPU threads", list(range(1, cores + 1)), f"All {cores}"),
            "widths": _numbers("MLP widths", [32, 128, 512, 2048], "One layer of 128"),
        }
        epochs = numbers.whole("Epochs", 1, MAX_EPOCHS, RunSpec().epochs, key="grid-epochs")
        about = "Three or more give each speed-up a 95% interval."
        repeats = numbers.whole("Repeats", 1, 100, 3, key="grid-repeats", help=about)
    if not (name.strip() and models and datasets):
        raise InputError("A study needs a name, a dataset and a model.")
    experiments = _valid_pairs([access.allowed_model(model.strip()) for model in models], datasets, epochs)
    swept = {axis: _whole_numbers(typed) for axis, typed in sweeps.items()}
    return Study.parse({"name": name.strip(), "experiments": experiments, "repeats": repeats, **axes, **swept})


def _several(label: str, offered: dict[str, str], default: list[str], unset: str | None = None) -> list[str]:
    kept = fields.kept("grid", label)
    return st.multiselect(label, offered, default, format_func=offered.__getitem__, placeholder=unset, **kept)


def _numbers(label: str, usual: list[int], unset: str) -> list[str]:
    kept = fields.kept("grid", label)
    return st.multiselect(label, list(map(str, usual)), placeholder=unset, accept_new_options=True, **kept)


def _whole_numbers(typed: list[str]) -> list[int]:
    for text in typed:
        if not (text.strip().isdecimal() and len(text) < 10 and int(text) > 0):
            raise InputError(f"{text!r} is not a whole number above 0.")
    return sorted({int(text) for text in typed})


def _valid_pairs(models: list[str], datasets: list[str], epochs: int) -> list[RunSpec]:
    jobs = []
    for dataset in datasets:
        info = data.inspect_dataset(dataset).info
        suited = workloads.models_for(info)
        for name in models:
            model, title = workloads.model_info(name), for_markdown(titles.job_title(name, dataset))
            if info.kind not in model.takes:
                st.caption(f"Left out: {title}, which is {info.kind} data.")
            elif model.learns != "both" and model not in suited and not info.streamed:
                st.caption(f"Left out: {title}, whose target is {'a quantity' if info.is_regression else 'a class'}.")
            else:
                jobs.append(RunSpec.parse({"model": name, "dataset": dataset, "epochs": epochs}))
    if not jobs:
        raise InputError("None of these models can learn from these datasets.")
    return jobs
