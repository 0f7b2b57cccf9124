"""The Train page's form. It gives a study: one job, on each chosen device and loop."""

from collections.abc import Sequence
from typing import Any

import streamlit as st

from mlhw import units, workloads
from mlhw.errors import InputError
from mlhw.lab import machines
from mlhw.safe_text import for_markdown
from mlhw.spec import MAX_BATCH_SIZE, MAX_EPOCHS, MAX_NAME_CHARS, RunSpec, Study, help_for
from mlhw.workloads import titles
from mlhw.workloads.dataset_info import DatasetInfo
from mlhw.workloads.loop_options import OPTIONS, PRESETS
from mlhw.workloads.registry import REGISTRY, needs_quantity
from ui.auth import access
from ui.common import fields, names
from ui.common.dataset_picker import choose_dataset, ignored
from ui.common.plain_text import caption

MOST_REPEATS = 100
MOST_NAME_CHARS = MAX_NAME_CHARS - 30  # leaves room for a run's device and loop
CHOSEN_MODEL = "train-chosen-model"
USUAL = RunSpec()


def _kept(*name: object) -> fields.Kept:
    """`name` includes whatever sets the widget's default."""
    return fields.kept("train", *name)


def ask() -> Study | None:
    """Draw the form, and return its study once it has a dataset. Raises `InputError` for an unusable choice."""
    with st.container():  # so that the fields below keep their places, and what is being typed in them
        chosen = choose_dataset("train", with_ignore=True)
    if chosen is None:
        return None
    dataset, found = chosen
    data, target = found.info, found.target
    with fields.numbers() as numbers:
        with st.container(horizontal=True):
            model = _model(data)
            classical = workloads.is_classical(model)
            epochs = 1 if classical else _epochs(numbers)
        _explain_replaced_model(model)
        if needs_quantity(model) and not data.is_regression:
            caption(f"{titles.model_title(model)} takes the target's numbers for a quantity, and is scored by R².")
        machine, offered = _machine()
        devices = _devices(offered, classical=classical)
        presets = [] if classical else _presets(n_usable=sum(device.available for device in offered))
        default_name = titles.job_title(model, dataset)[:MAX_NAME_CHARS]
        with st.expander("Advanced", icon=":material/tune:", key="train-advanced"):
            with st.container(horizontal=True):
                name = st.text_input("Name", placeholder=default_name, **_kept("name")).strip()
                about = "Three or more give the speed-up a 95% interval."
                repeats = numbers.whole("Repeats", 1, MOST_REPEATS, 1, key="train-repeats", help=about, width=150)
            settings = _classical_settings(numbers) if classical else _network_settings(numbers, data, devices)
        if changed := sum(value != getattr(USUAL, field) for field, value in settings.items()):
            st.caption(f"{units.counted(changed, 'setting')} changed under Advanced.")
    if len(name) > MOST_NAME_CHARS:
        raise InputError(f"The name has {len(name):,} characters. Shorten it to {MOST_NAME_CHARS}.")
    if not devices:
        raise InputError("Choose at least one device.")
    if not presets and not classical:
        raise InputError("Choose at least one training loop.")
    job = {"model": model, "dataset": dataset, "target": target, "epochs": epochs, "machine": machine, **settings}
    job["ignore"] = ignored("train", dataset)
    experiment = access.allowed_spec(RunSpec.parse(job))
    grid = {"devices": devices, "presets": presets, "repeats": repeats}
    return Study.parse({"name": name or default_name, "experiments": [experiment], **grid})


def run_names(specs: Sequence[RunSpec]) -> list[str]:
    """A name for each run: the typed one, with the device and the loop where those differ. Empty if none was typed."""
    name = st.session_state.get(_kept("name")["key"], "").strip()
    if not name:
        return []
    details = ([titles.device_title(spec.device) for spec in specs], [spec.preset for spec in specs])
    differing = [column for column in details if len(set(column)) > 1]
    if not differing:
        return [name] * len(specs)
    return [f"{name} ({', '.join(row)})" for row in zip(*differing, strict=True)]


def _model(data: DatasetInfo) -> str:
    """The model. One that was chosen stays when the dataset changes, unless it cannot learn from the new one."""
    offered = [model.name for model in workloads.models_for(data)]
    pictures = data.kind == "image" and min(data.input_shape[1:]) > 8
    usual = "smallcnn" if pictures and "smallcnn" in offered else offered[0]
    chosen = st.session_state.get(CHOSEN_MODEL)
    if chosen and chosen not in offered and _may_suit(chosen, data):
        offered.append(chosen)
    key = f"train-model-{data.kind}-{pictures}-{data.streamed}-{data.is_regression}-{'linear' in offered}"

    def remember() -> None:
        st.session_state[CHOSEN_MODEL] = (st.session_state[key] or "").strip()

    typed = st.selectbox(
        "Model",
        offered,
        offered.index(chosen if chosen in offered else usual),
        format_func=lambda name: titles.model_title(name) if name in REGISTRY else name,
        accept_new_options=True,
        help="The models that can learn from this dataset. You can also type one and press Enter: `mlp:*-256-256-*`, "
        "`torchvision:resnet34` or `timm:convnext_tiny`.",
        key=key,
        on_change=remember,
    )
    return (typed or usual).strip()


def _may_suit(model: str, data: DatasetInfo) -> bool:
    """False only for a listed model that cannot learn from the data. A typed name stays, to be corrected."""
    try:
        if model in REGISTRY:
            workloads.check_pair(RunSpec(model=model), data)
    except InputError:
        return False
    return True


def _explain_replaced_model(model: str) -> None:
    chosen = st.session_state.get(CHOSEN_MODEL)
    if chosen and chosen != model:
        caption(f"{titles.model_title(chosen)} does not suit this dataset, so {titles.model_title(model)} is chosen.")


def _epochs(numbers: fields.Numbers) -> int:
    usual = RunSpec().epochs
    return numbers.whole("Epochs", 1, MAX_EPOCHS, usual, key="train-epochs", help=help_for("epochs"), width=150)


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


def _classical_settings(numbers: fields.Numbers) -> dict[str, Any]:
    with st.grid(3, min_column_width=140):
        return _common_settings(numbers)


def _network_settings(numbers: fields.Numbers, data: DatasetInfo, devices: list[str]) -> dict[str, Any]:
    all_nvidia = bool(devices) and all(device.startswith("cuda") for device in devices)
    # Taken off the list while it is chosen, it would silently become float32.
    with_tf32 = all_nvidia or st.session_state.get(_kept("precision")["key"]) == "tf32"
    precisions = {name: title for name, title in names.PRECISIONS.items() if name != "tf32" or with_tf32}
    with st.grid(3, min_column_width=140):
        settings = {
            **_whole(numbers, "Batch size", "batch_size", 1, MAX_BATCH_SIZE),
            "lr": numbers.decimal("Learning rate", 0, None, USUAL.lr, key="train-lr", above=True),
            **_one_of("Optimizer", "optimizer", names.OPTIMIZERS),
            **_one_of("Precision", "precision", precisions),
            **_common_settings(numbers),
            **_whole(numbers, "Accumulation", "accumulation", 1, 4096),
            **_whole(numbers, "Loader processes", "loader_workers", 0, 256),
            **_whole(numbers, "Parallel processes", "nproc", 1, 64),
        }
        if data.kind == "image":
            settings |= _whole(
                numbers, "Image size, px", "image_size", 8, 2048, "×".join(map(str, data.input_shape[1:]))
            )
        if data.kind == "tokens" and data.synthetic:
            settings |= _whole(numbers, "Sequence length", "seq_len", 2, 131_072, str(data.input_shape[0]))
    with st.grid(2, min_column_width=200):
        on = _loop_options("on", list(OPTIONS))
        off = _loop_options("off", [name for name in OPTIONS if PRESETS["tuned"][name]])
    recompute = st.checkbox("Gradient checkpointing", help=help_for("checkpointing"), **_kept("checkpointing"))
    if settings["precision"] == "tf32" and devices and not all_nvidia:
        raise InputError("TF32 needs an NVIDIA GPU. Under Advanced, choose another precision, or choose only GPUs.")
    if both := set(on) & set(off):
        raise InputError(f"{OPTIONS[both.pop()].title} cannot be both on and off.")
    return {**settings, "checkpointing": recompute, "options": dict.fromkeys(on, True) | dict.fromkeys(off, False)}


def _common_settings(numbers: fields.Numbers) -> dict[str, Any]:
    seed = _whole(numbers, "Seed", "seed", 0, 2**31 - MOST_REPEATS)  # each repeat takes the next
    threads = _whole(numbers, "CPU threads", "threads", 1, 1024, f"{machines.default_threads()}, one a core")
    about = help_for("time_limit")
    limit_s = numbers.decimal(
        "Time limit, s", 0, None, None, key="train-limit", above=True, unit="s", placeholder="None", help=about
    )
    return seed | threads | {"time_limit": limit_s}


def _whole(
    numbers: fields.Numbers, label: str, field: str, least: int, most: int, unset: str | None = None
) -> dict[str, Any]:
    usual: int | None = getattr(USUAL, field)
    number = numbers.whole(label, least, most, usual, key=f"train-{field}", placeholder=unset, help=help_for(field))
    return {field: number}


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
