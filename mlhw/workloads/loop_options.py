"""The options of the one training loop, the presets made of them, and the ladder that turns them on in turn."""

from collections.abc import Mapping
from typing import NamedTuple

from mlhw.errors import InputError, unknown
from mlhw.spec import OptionValue, RunSpec

AUTO = "auto"  # settled by a short measurement on the machine, which is cached
_SPELLINGS: dict[str, OptionValue] = {
    **dict.fromkeys(("true", "on", "yes", "1"), True),
    **dict.fromkeys(("false", "off", "no", "0"), False),
    AUTO: AUTO,
}


class LoopOption(NamedTuple):
    name: str
    title: str
    description: str
    tuned: OptionValue  # the reference preset has every option off
    code: str  # what users would change in their own script
    devices: tuple[str, ...] = ("cpu", "cuda", "mps")  # elsewhere it is stored as off
    needs: str | None = None

    @property
    def allowed(self) -> tuple[OptionValue, ...]:
        return (True, False, AUTO) if self.tuned == AUTO else (True, False)


OPTIONS = {
    option.name: option
    for option in (
        LoopOption(
            "resident",
            "Data as tensors",
            "Keep the data on the device and cut batches from it, with no DataLoader and no Python for each sample.",
            True,
            "x, y = x.to(device), y.to(device)  # once, already normalised\n"
            "for rows in torch.randperm(len(x), device=device).split(64):\n"
            "    loss = F.cross_entropy(model(x[rows]), y[rows])",
        ),
        LoopOption(
            "sync_once",
            "One sync an epoch",
            "Add up the loss on the device and read it once an epoch, so that no step waits for the one before.",
            True,
            "total += loss.detach()  # not loss.item()\nprint(total.item())  # after the epoch",
        ),
        LoopOption(
            "fused_optimizer",
            "Fused optimizer",
            "Update the weights in one pass over memory instead of one pass for each operation.",
            True,
            "optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)",
        ),
        LoopOption(
            "keep_memory",
            "Keep freed memory",
            "Stop glibc from handing freed tensors back to the system, only to fault them in again at the next step.",
            True,
            "# in the shell, before Python starts\nexport MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=2147483647",
            ("cpu",),
        ),
        LoopOption(
            "channels_last",
            "Channels last",
            "Store images with the channel as the innermost dimension, which convolution kernels prefer.",
            AUTO,
            "model = model.to(memory_format=torch.channels_last)\nx = x.to(memory_format=torch.channels_last)",
            ("cpu", "cuda"),
        ),
        LoopOption(
            "cudnn_autotune",
            "cuDNN autotuning",
            "Let cuDNN time its convolution algorithms for each shape, and keep the fastest.",
            True,
            "torch.backends.cudnn.benchmark = True",
            ("cuda",),
        ),
        LoopOption(
            "capture",
            "Replay the step",
            "Record one whole step and replay it without the model's Python or autograd: a CUDA graph on a GPU.",
            AUTO,
            "# on a GPU, after a few warm-up steps, with Adam(..., capturable=True)\n"
            "with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):\n"
            "    F.cross_entropy(model(static_x), static_y).backward()\n"
            "    optimizer.step()\n"
            "static_x.copy_(x); static_y.copy_(y); graph.replay()  # each step\n"
            "# on a CPU, the nearest ready-made tool is torch.fx.experimental.proxy_tensor.make_fx",
            ("cpu", "cuda"),
            "fused_optimizer",
        ),
        LoopOption(
            "pool_first",
            "Pool before ReLU",
            "Apply max-pooling before a ReLU, not after it: the same result from a fraction of the values.",
            True,
            "x = F.relu(F.max_pool2d(conv(x), 2))  # was max_pool2d(relu(conv(x)), 2)",
            ("cpu",),
            "capture",
        ),
        LoopOption(
            "skip_zeros",
            "Skip zero gradients",
            "After max-pooling, most of a convolution's gradient is zero: visit only the rest, in a kernel that gcc "
            "compiles for this CPU.",
            True,
            "# PyTorch has no switch for this. The kernel is mlhw/engine/capture/pooled_gradients.c,\n"
            "# and a torch.autograd.Function over the convolution and the pooling can call it.",
            ("cpu",),
            "capture",
        ),
        LoopOption(
            "fuse_pooling",
            "Convolve and pool at once",
            "Compute a convolution and its 2×2 max-pooling in one compiled kernel that stores only the pooled result.",
            True,
            "# PyTorch has no switch for this either. The kernel is mlhw/engine/capture/pooled_convolution.c.",
            ("cpu",),
            "skip_zeros",
        ),
        LoopOption(
            "pick_kernels",
            "Fastest kernels",
            "Time equivalent kernels for each heavy operation, such as oneDNN's matrix product, and keep the fastest.",
            True,
            "y = F.linear(x.to_mkldnn(), weight, bias).to_dense()  # time it: the winner depends on the CPU",
            ("cpu",),
            "capture",
        ),
        LoopOption(
            "fit_threads",
            "Fewer threads for small steps",
            "Run a very small step on fewer threads, where waking the others costs more than they save. "
            "A run that names its threads keeps them.",
            True,
            "torch.set_num_threads(1)  # time it: only small steps gain",
            ("cpu",),
        ),
        LoopOption(
            "prefetch",
            "Prefetch",
            "Read data that is not on the device ahead of the step, into pinned memory on CUDA.",
            True,
            "loader = DataLoader(data, 64, shuffle=True, num_workers=2, pin_memory=True)\n"
            "x = x.to(device, non_blocking=True)",
        ),
        LoopOption(
            "compile",
            "torch.compile",
            "Compile the model, in place of replaying the step. It can take minutes, so no preset turns it on.",
            False,
            "model = torch.compile(model)",
        ),
    )
}
PRESETS: dict[str, dict[str, OptionValue]] = {
    "reference": dict.fromkeys(OPTIONS, False),
    "tuned": {name: option.tuned for name, option in OPTIONS.items()},
}


class Rung(NamedTuple):
    """One rung of the ladder. `options` go on the reference preset, and include those of the rungs below."""

    title: str
    description: str
    code: str
    options: dict[str, OptionValue]


def ladder(device_kinds: tuple[str, ...] = ("cpu", "cuda", "mps")) -> tuple[Rung, ...]:
    """From the textbook script to the tuned preset, through each option that acts on one of these devices."""
    rungs = [Rung("Textbook script", "A DataLoader, the default optimizer, and the loss read at every step.", "", {})]
    for option in OPTIONS.values():
        # Prefetching does nothing once the data is resident, which is the first rung.
        if option.tuned and option.name != "prefetch" and set(option.devices) & set(device_kinds):
            rungs.append(Rung(option.title, option.description, option.code, {**rungs[-1].options, option.name: True}))
    return tuple(rungs)


def rung_of(options: Mapping[str, OptionValue]) -> Rung | None:
    """The rung that a spec's options stand for, on whichever ladder has it."""
    ladders = (ladder(), ladder(("cpu",)), ladder(("cuda",)), ladder(("mps",)))
    return next((rung for rungs in ladders for rung in rungs if rung.options == options), None)


def check_options(spec: RunSpec) -> None:
    """Raise `InputError` unless a training run's options exist and its settings can go together."""
    if spec.task != "train":
        return
    for name in spec.options:
        if name not in OPTIONS:
            raise unknown("loop option", name, OPTIONS)
    asked = _overrides(spec)
    chosen = {**PRESETS[spec.preset], **asked}
    for name, value in asked.items():
        if value and (needed := OPTIONS[name].needs) and not chosen[needed]:
            raise InputError(f"The loop option {name} needs {needed}. Turn that on as well.")
    if asked.get("capture") is True and chosen["compile"]:
        raise InputError("The loop options capture and compile replace each other. Turn on only one.")
    if spec.accumulation * spec.nproc > spec.batch_size:
        raise InputError(
            f"A batch of {spec.batch_size} cannot be split into {spec.accumulation * spec.nproc} parts. "
            "Raise the batch size, or lower the accumulation or the number of processes."
        )
    if spec.precision == "tf32" and spec.device_kind != "cuda":
        raise InputError(f"tf32 exists only on NVIDIA GPUs. On {spec.device}, use fp32 or amp.")
    if spec.nproc > 1 and spec.device_kind == "mps":
        raise InputError("Apple's GPU cannot be shared between data-parallel processes. Use one process.")


def options_for(spec: RunSpec) -> dict[str, OptionValue]:
    """Every loop option for this run: the preset's, then the spec's own, and off where the device lacks it."""
    chosen = {**PRESETS[spec.preset], **_overrides(spec)}
    if chosen["compile"]:
        chosen["capture"] = False
    for name, option in OPTIONS.items():
        if spec.device_kind not in option.devices or (option.needs and not chosen[option.needs]):
            chosen[name] = False
    return chosen


def _overrides(spec: RunSpec) -> dict[str, OptionValue]:
    asked = {}
    for name, given in spec.options.items():
        if name in OPTIONS:
            value = _SPELLINGS.get(str(given).strip().lower())
            if value is None or value not in OPTIONS[name].allowed:
                allowed = ", ".join(str(choice).lower() for choice in OPTIONS[name].allowed)
                raise InputError(f"The loop option {name} cannot be {given!r}. Choose from: {allowed}.")
            asked[name] = value
    return asked
