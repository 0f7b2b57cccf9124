"""The Train page's form. It gives a study: one job, on each chosen device and loop."""

from typing import Any, Literal, TypedDict

import streamlit as st

from mlhw import units, workloads
from mlhw.errors import InputError
from mlhw.lab import machines
from mlhw.safe_text import for_markdown
from mlhw.spec import MAX_BATCH_SIZE, MAX_EPOCHS, MAX_NAME_CHARS, RunSpec, Study, help_for
from mlhw.workloads import titles
from mlhw.workloads.dataset_info import DatasetInfo
from mlhw.workloads.loop_options import OPTIONS, PRESETS
from ui.auth import access
from ui.common import names
from ui.common.dataset_picker import choose_dataset

# Below this many samples an epoch is over in moments, and the lab study's 15 are needed to learn anything.
SMALL_DATASET = 10_000
MOST_REPEATS = 100
USUAL = RunSpec()


class _Kept(TypedDict):
    key: str
    persist_state: Literal["session"]


def _kept(*name: object) -> _Kept:
    """A widget's arguments to keep its value while other pages are open. `name` includes whatever sets its default."""
    return {"key": "-".join(map(str, ("train", *name))), "persist_state": "session"}


def ask() -> Study | None:
    """Draw the form, and return its study once it has a dataset. Raises `InputError` for an unusable choice."""
    chosen = choose_dataset("train")
    if chosen is None:
        return None
    dataset, found = chosen
    data, target = found.info, found.target
    with st.container(horizontal=True):
        model = _model(data)
        classical = workloads.is_classical(model)
        epochs = 1 if classical else _epochs(data)
    machine, offered = _machine()
    devices = _devices(offered, classical=classical)
    presets = [] if classical else _presets(n_usable=sum(device.available for device in offered))
    default_name = titles.job_title(model, dataset)[:MAX_NAME_CHARS]
    with st.expander("Advanced", icon=":material/tune:"):
        with st.container(horizontal=True):
            name = st.text_input("Name", max_chars=MAX_NAME_CHARS, placeholder=default_name)
            about = "Three or more give the speed-up a 95% interval."
            repeats = st.number_input("Repeats", 1, MOST_REPEATS, 1, help=about, width=150, **_kept("repeats"))
        settings = _classical_settings() if classical else _network_settings(data, devices)
    if changed := sum(value != getattr(USUAL, field) for field, value in settings.items()):
        st.caption(f"{units.counted(changed, 'setting')} changed under Advanced.")
    if not devices:
        raise InputError("Choose at least one device.")
    if not presets and not classical:
        raise InputError("Choose at least one training loop.")
    job = {"model": model, "dataset": dataset, "target": target, "epochs": epochs, "machine": machine, **settings}
    experiment = access.allowed_spec(RunSpec.parse(job))
    grid = {"devices": devices, "presets": presets, "repeats": repeats}
    return Study.parse({"name": name.strip() or default_name, "experiments": [experiment], **grid})


def _model(data: DatasetInfo) -> str:
    offered = [model.name for model in workloads.models_for(data)]
    pictures = data.kind == "image" and min(data.input_shape[1:]) > 8
    typed = st.selectbox(
        "Model",
        offered,
        offered.index("smallcnn") if pictures and "smallcnn" in offered else 0,
        format_func=titles.model_title,
        accept_new_options=True,
        help="The models that can learn from this dataset. You can also type one, such as `mlp:*-256-256-*`, "
        "`torchvision:resnet34` or `timm:convnext_tiny`.",
        **_kept("model", data.kind, pictures, data.streamed),
    )
    return (typed or offered[0]).strip()


def _epochs(data: DatasetInfo) -> int:
    usual = 15 if data.n_train < SMALL_DATASET else 5
    return st.number_input("Epochs", 1, MAX_EPOCHS, usual, help=help_for("epochs"), width=150, **_kept("epochs", usual))


def _machine() -> tuple[str | None, list[machines.Device]]:
    """The chosen machine and its devices. There is a choice only if several machines are online."""
    online = {state.machine.name: state for state in machines.list_machines() if state.state != "offline"}
    if len(online) < 2:
        return None, machines.list_devices()
    state = online[st.selectbox("Machine", list(online), **_kept("machine"))]
    if state.is_this:
        return state.machine.name, machines.list_devices()
    cards = {f"cuda:{gpu.index}": gpu.name for gpu in state.machine.gpus}
    return state.machine.name, [machines.Device(id=device, name=cards.get(device, "")) for device in state.devices]


def _devices(offered: list[machines.Device], *, classical: bool) -> list[str]:
    usable = {
        device.id: for_markdown(names.device(device.id, device.name))
        for device in offered
        if device.available and (device.id == "cpu" or not classical)
    }
    absent = [
        f":material/block: {for_markdown(f'{device.name}: {device.reason}.')} {device.remedy or ''}"
        for device in offered
        if device.reason
    ]
    with st.container(gap="xsmall"):
        chosen = st.pills(
            "Devices",
            list(usable),
            selection_mode="multi",
            default=list(usable),
            format_func=usable.__getitem__,
            **_kept("devices", *usable),
        )
        if classical:
            st.caption("scikit-learn models run on the CPU only.")
        elif absent:
            st.caption("  \n".join(absent))
    return [device for device in usable if device in chosen]


def _presets(n_usable: int) -> list[str]:
    # With a single device, the two loops are the comparison that can be had.
    default = ["tuned"] if n_usable > 1 else list(names.PRESETS)
    with st.container(gap="xsmall"):
        chosen = st.pills(
            "Training loops",
            list(names.PRESETS),
            selection_mode="multi",
            default=default,
            format_func=names.PRESETS.__getitem__,
            **_kept("loops", *default),
        )
        st.caption("Reference is the textbook PyTorch script. Tuned does the same mathematics faster.")
    return [preset for preset in names.PRESETS if preset in chosen]


def _classical_settings() -> dict[str, Any]:
    with st.grid(3, min_column_width=140):
        return _seed_and_threads()


def _network_settings(data: DatasetInfo, devices: list[str]) -> dict[str, Any]:
    all_nvidia = bool(devices) and all(device.startswith("cuda") for device in devices)
    precisions = {name: title for name, title in names.PRECISIONS.items() if name != "tf32" or all_nvidia}
    with st.grid(3, min_column_width=140):
        settings = {
            **_whole("Batch size", "batch_size", 1, MAX_BATCH_SIZE),
            "lr": st.number_input("Learning rate", 0.0, None, USUAL.lr, step=1e-4, format="%g", **_kept("lr")),
            **_one_of("Optimizer", "optimizer", names.OPTIMIZERS),
            **_one_of("Precision", "precision", precisions),
            **_seed_and_threads(),
            **_whole("Accumulation", "accumulation", 1, 4096),
            **_whole("Loader processes", "loader_workers", 0, 256),
            **_whole("Parallel processes", "nproc", 1, 64),
        }
        if data.kind == "image":
            settings |= _whole("Image size, px", "image_size", 8, 2048, "×".join(map(str, data.input_shape[1:])))
        if data.kind == "tokens" and data.synthetic:
            settings |= _whole("Sequence length", "seq_len", 2, 131_072, str(data.input_shape[0]))
    with st.grid(2, min_column_width=200):
        on = _loop_options("on", list(OPTIONS))
        off = _loop_options("off", [name for name in OPTIONS if PRESETS["tuned"][name]])
    recompute = st.checkbox("Gradient checkpointing", help=help_for("checkpointing"), **_kept("checkpointing"))
    if not settings["lr"] > 0:
        raise InputError("The learning rate must be above 0.")
    if both := set(on) & set(off):
        raise InputError(f"{OPTIONS[both.pop()].title} cannot be both on and off.")
    return {**settings, "checkpointing": recompute, "options": dict.fromkeys(on, True) | dict.fromkeys(off, False)}


def _seed_and_threads() -> dict[str, Any]:
    seed = _whole("Seed", "seed", 0, 2**31 - MOST_REPEATS)  # each repeat takes the next
    return seed | _whole("CPU threads", "threads", 1, 1024, f"All {machines.allotted_cores()}")


def _whole(label: str, field: str, least: int, most: int, unset: str | None = None) -> dict[str, Any]:
    usual: int | None = getattr(USUAL, field)
    return {field: st.number_input(label, least, most, usual, placeholder=unset, help=help_for(field), **_kept(field))}


def _one_of(label: str, field: str, offered: dict[str, str]) -> dict[str, Any]:
    return {field: st.selectbox(label, list(offered), format_func=offered.__getitem__, **_kept(field))}


def _loop_options(state: str, offered: list[str]) -> list[str]:
    return st.multiselect(
        f"Loop options to turn {state}",
        offered,
        format_func=lambda name: OPTIONS[name].title,
        placeholder="None",
        select_all=False,
        **_kept("options", state),
    )
