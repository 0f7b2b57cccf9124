"""The work on this machine's CPU, for the advisor: in the loop that the GPUs are predicted for, and in a better one."""

import math
from collections.abc import Sequence
from typing import Any

from mlhw.advisor.answers import CpuAnswer, Timing, timing_from_epoch, timing_of
from mlhw.advisor.question import Workload
from mlhw.lab.estimates import script_runs
from mlhw.lab.estimates.cpu_rates import rates_here
from mlhw.lab.estimates.earlier_runs import runs_of_job
from mlhw.predictor.capacity import MemoryFit
from mlhw.predictor.job import job_of
from mlhw.predictor.prediction import predict, tensors_mib
from mlhw.predictor.profiles import ModelProfile
from mlhw.results import Machine, Run
from mlhw.time_range import TimeRange

TIGHT_RAM_SHARE = 0.8
_TUNED_LOOP = {
    "textbook_loader": False,
    "loader_workers": 0,
    "memory_format": "auto",
    "fused_optimizer": True,
    "replay": "auto",
}
_OWN_KERNELS = "with compiled kernels that the GPUs lack"
_CPU_ONLY_KERNELS = ("skip_zeros", "fuse_pooling", "join_calls")


def runs_of(work: Workload) -> list[Run]:
    """This CPU's earlier runs of the work's job and dataset, in the engine's usual set-up."""
    if work.dataset is None:
        return []
    found = []
    for run in runs_of_job(work.job.model, work.dataset, work.data_fingerprint):
        spec, data = run.spec, run.setup.data if run.setup else None
        is_usual = not spec.options and spec.threads is None and spec.nproc == 1
        # The model is known to be the same by its content, and a CPU copies no batch to a device.
        same = {"model": work.job.model, "input_copy": work.job.input_copy}
        if is_usual and run.steady_epoch_s and data and job_of(spec, data).but(**same) == work.job:
            found.append(run)
    return found


def answer(
    profile: ModelProfile, work: Workload, runs: Sequence[Run], machine: Machine, *, measure: bool
) -> CpuAnswer | None:
    """The work as `runs` measured it, or else as predicted. None if this CPU has not been timed and may not be now."""
    if runs:
        threads, time, unlike = _measured(runs, work)
        notes: Sequence[str] = ("The CPU's time is from this machine's stored runs of the same job.",)
    elif rates := rates_here(measure=measure):
        prediction = predict(profile, work.job, rates)
        threads, time, notes = rates.threads, timing_of(prediction, work), prediction.step.notes
        unlike = _OWN_KERNELS if prediction.step.own_kernels else ""
        if work.job.precision != "fp32":
            unlike = "in float32, unlike the GPUs"
    else:
        return None
    return _with_fit(profile, work, machine, threads=threads, time=time, unlike=unlike, notes=notes)


def answer_from_script(profile: ModelProfile, work: Workload, run: Run, machine: Machine) -> CpuAnswer | None:
    """The work as a script's run measured it, or None if that was another step or another CPU."""
    time = script_runs.time_on_this_cpu(run, profile, work, machine)
    if time is None or run.setup is None:
        return None
    is_float32 = run.setup.precision in ("fp32", "tf32")
    unlike = "in float32, unlike the GPUs" if is_float32 and work.job.precision not in ("fp32", "tf32") else ""
    notes = (f"The CPU's time is scaled from the steps that run {run.id} measured.",)
    return _with_fit(profile, work, machine, threads=run.setup.threads or 1, time=time, unlike=unlike, notes=notes)


def _with_fit(profile: ModelProfile, work: Workload, machine: Machine, **fields: Any) -> CpuAnswer:
    peak_mib = tensors_mib(profile, work.job.but(precision="fp32"))
    share = peak_mib / (machine.ram_mib or math.inf)
    fit: MemoryFit = "yes"
    if share > TIGHT_RAM_SHARE:
        fit = "tight" if share <= 1 else "no"
    return CpuAnswer(name=machine.cpu_model or "This CPU", fit=fit, peak_mib=peak_mib, **fields)


def answer_if_tuned(profile: ModelProfile, work: Workload, machine: Machine) -> CpuAnswer | None:
    """The work in mlhw's tuned loop, if it trains in another. Nothing is timed for it."""
    if work.job.replay != "off" or not work.job.training:
        return None
    tuned = work.with_job(**_TUNED_LOOP)
    return answer(profile, tuned, runs_of(tuned), machine, measure=False)


def _measured(runs: Sequence[Run], work: Workload) -> tuple[int, Timing, str]:
    """The runs' threads, their time scaled to the work, and what they had that no GPU has."""
    setup = runs[0].setup
    assert setup is not None and setup.data is not None
    steps = math.ceil(work.samples / work.job.batch_size)
    scale = steps / math.ceil(setup.data.n_train / work.job.batch_size)
    epoch = TimeRange.of_measurements([run.steady_epoch_s or 0 for run in runs]) * scale
    fields = {"step_ms": 1000 * epoch.seconds / steps, "accumulation": work.job.parts, "bound": None}
    time = timing_from_epoch(epoch, work, provenance="measured", **fields)
    own_kernels = any(run.setup.options.get(name) is True for run in runs if run.setup for name in _CPU_ONLY_KERNELS)
    return setup.threads or 1, time, _OWN_KERNELS if own_kernels else ""
