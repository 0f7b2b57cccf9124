"""What a job should run on."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import Any

import psutil

from mlhw import datasets, paths, workloads
from mlhw.advisor import models
from mlhw.advisor.advice import Advice, Situation, advice_for, classical_advice, lower_bound_advice
from mlhw.advisor.answers import CpuAnswer, Timing, timing_of
from mlhw.advisor.assumptions import workload_of
from mlhw.advisor.prices import load_prices
from mlhw.advisor.question import Question, Workload
from mlhw.advisor.remedies import SmallerModel
from mlhw.advisor.tutorial.rating import Rating, rate_machine
from mlhw.errors import InputError
from mlhw.lab.estimates import earlier_runs, predictions
from mlhw.lab.estimates.forecasts import Forecast, forecast, rates_here
from mlhw.lab.runs import history
from mlhw.machine.snapshot import snapshot
from mlhw.predictor.catalog import GpuSpec, find_gpu, match_gpu
from mlhw.predictor.memory.timeline import tensor_bytes
from mlhw.predictor.profiles import ModelProfile
from mlhw.predictor.timing.cpu_step import best_cpu_step
from mlhw.results import Machine, Run
from mlhw.spec import RunSpec
from mlhw.workloads.dataset_info import DatasetInfo

__all__ = ["Advice", "Forecast", "advise", "answer", "forecast", "rate_this_machine", "workload_for"]

TIGHT_RAM_SHARE = 0.8


def advise(model: str | None = None, **settings: Any) -> Advice:
    """Whether a job fits each GPU, how long it takes, and whether to keep, rent or buy.

    The settings are those of `mlhw advise`, such as `seq_len=512, budget=2000, hours_per_week=10`, or `run=ID`.
    A model's first use traces it, and a machine's first use times its CPU: a few seconds each.
    """
    return answer(Question.parse({"model": model, **settings}))


def answer(question: Question, *, probe: bool = True) -> Advice:
    """With `probe=False`, a CPU that has not been timed is left out and only the job's own model is traced."""
    machine = snapshot()
    own_gpus = _own_gpus(question, machine)
    work = workload_for(question)
    here = Situation(prices=load_prices(), ratings=rate_this_machine(machine))
    if work.parameters:
        return lower_bound_advice(question, work, work.parameters, here)
    if workloads.is_classical(work.job.model):
        return classical_advice(question, work.title, work, here)
    profile = predictions.profile_for(work.job)
    notes = []
    try:
        cpu = _on_this_cpu(profile, work, machine, probe=probe)
    except InputError as error:
        cpu, notes = None, [f"This CPU is left out. {error}"]
    here = replace(here, cpu=cpu, own_gpus=own_gpus, observations=earlier_runs.observations(trace=probe), notes=notes)
    return advice_for(question, work, profile, here, _smaller_models(work))


def workload_for(question: Question) -> Workload:
    """The job that a question means. Nothing is traced."""
    run = history.get_run(question.run) if question.run else None
    if run and run.spec.task not in ("train", "probe"):
        raise InputError(f"Run {run.id} is a benchmark, not a training job. Name a model instead.")
    typed = question.model or (run and run.spec.model)
    if not typed:
        raise InputError("Name a model, such as --model torchvision:resnet50, or a stored run with --run.")
    if run and not question.model and workloads.is_users_code(typed):
        raise InputError(f"Run {run.id} used a Python file, which a stored run may not start. Add --model {typed}.")
    model = workloads.with_absolute_path(models.full_name(typed))
    title = models.title_of(model)
    if models.parameter_count(model):
        return workload_of(question, model, None, None)
    takes = workloads.model_info(model).takes
    if question.seq_len and "tokens" not in takes:
        raise InputError(f"{title} does not read tokens, so a sequence length does not apply. Leave it out.")
    if question.image_size and "image" not in takes:
        raise InputError(f"{title} does not read images, so an image size does not apply. Leave it out.")
    return workload_of(question, model, _data_for(question, model, run), run)


def rate_this_machine(machine: Machine | None = None) -> tuple[Rating, ...]:
    machine = machine or snapshot()
    cores = min(filter(None, (psutil.cpu_count(logical=False), machine.allotted_cores)), default=1)
    folder = next(folder for folder in (paths.home(), *paths.home().parents) if folder.exists())
    return rate_machine(machine, cores, shutil.disk_usage(folder).total / 1e9)


def _data_for(question: Question, model: str, run: Run | None) -> DatasetInfo | None:
    if run and not question.dataset and run.setup and (data := run.setup.data):
        # The run may come from another machine, so its dataset need not be here.
        if question.image_size and data.kind == "image":
            data = data.but(input_shape=(data.input_shape[0], question.image_size, question.image_size))
        elif question.seq_len and data.kind == "tokens":
            data = data.but(input_shape=(question.seq_len,))
    elif run and not question.dataset:
        sizes = (question.image_size or run.spec.image_size, question.seq_len or run.spec.seq_len)
        data = datasets.describe(run.spec.dataset, run.spec.target, *sizes)
    elif name := question.dataset or models.USUAL_DATASET.get(model):
        name = "mnist" if question.image_size and not question.dataset and name == "tokens" else name
        data = datasets.describe(name, question.target, question.image_size, question.seq_len)
    else:
        return None
    workloads.check_pair(RunSpec(model=model), data)
    return data


def _own_gpus(question: Question, machine: Machine) -> list[GpuSpec]:
    named = find_gpu(question.gpu) if question.gpu else None
    if named and not named.vram_gb:
        raise InputError(f"The {named.name} is an integrated GPU with no memory of its own, so it cannot be judged.")
    if question.owned and named is None:
        raise InputError("--owned needs the GPU's name, as in --gpu 'rtx 3060' --owned.")
    found = [match_gpu(card.name, card.memory_mib) for card in machine.gpus] + [named if question.owned else None]
    return list(dict.fromkeys(gpu for gpu in found if gpu))


def _on_this_cpu(profile: ModelProfile, work: Workload, machine: Machine, *, probe: bool) -> CpuAnswer | None:
    runs = earlier_runs.earlier_cpu_runs(work.job, work.dataset) if work.dataset else []
    if runs:
        threads, time, notes = _measured(runs, work)
    elif rates := rates_here(probe=probe):
        step = best_cpu_step(profile, work.job, rates)
        threads, time, notes = rates.threads, timing_of(step, work), step.notes
    else:
        return None
    # The tensors are the same on any device, give or take a kernel's workspace.
    peak_mib = sum(tensor_bytes(profile, work.job.but(precision="fp32"))) / 2**20
    share = peak_mib / (machine.ram_mib or math.inf)
    return CpuAnswer(
        name=machine.cpu_model or "This CPU",
        threads=threads,
        fit="yes" if share <= TIGHT_RAM_SHARE else "tight" if share <= 1 else "no",
        peak_mib=peak_mib,
        time=time,
        notes=notes,
    )


def _measured(runs: Sequence[Run], work: Workload) -> tuple[int, Timing, tuple[str, ...]]:
    setup = runs[0].setup
    assert setup is not None and setup.data is not None
    steps = math.ceil(work.samples / work.job.batch_size)
    scale = steps / math.ceil(setup.data.n_train / work.job.batch_size)
    epochs = [scale * (run.steady_epoch_s or 0) for run in runs]
    time = Timing(
        accumulation=work.job.parts,
        step_ms=1000 * median(epochs) / steps,
        epoch_s=median(epochs),
        job_s=median(epochs) * work.epochs,
        job_low_s=min(epochs) * work.epochs,
        job_high_s=max(epochs) * work.epochs,
        bound=None,
        provenance="measured",
    )
    return setup.threads or 1, time, ("The CPU's time is from this machine's stored runs of the same job.",)


def _smaller_models(work: Workload) -> list[SmallerModel]:
    """Only those that need no trace: a remedy is not worth a wait."""
    jobs = [work.job.but(model=name) for name in models.smaller_relatives(work.job.model)]
    return [
        SmallerModel(models.title_of(job.model), predictions.profile_for(job))
        for job in jobs
        if predictions.is_instant(job)
    ]
