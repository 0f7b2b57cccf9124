"""Answer a question: gather the model's profile, this machine, the prices and earlier runs, and ask the advisor."""

import math
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import psutil

from mlhw import paths, workloads
from mlhw.advisor import script_work
from mlhw.advisor.advice import Advice, Situation, advice_for, classical_advice, lower_bound_advice
from mlhw.advisor.language.fine_tuning import fine_tune_advice
from mlhw.advisor.language.running import running_advice
from mlhw.advisor.language.settings import asks_to_run, checked
from mlhw.advisor.offers import doubt_about
from mlhw.advisor.prices import load_prices
from mlhw.advisor.question import Question, Workload
from mlhw.advisor.tutorial.rating import Rating, rate_machine
from mlhw.errors import InputError
from mlhw.lab.estimates import profiles, script_profiles, script_runs, this_cpu
from mlhw.lab.estimates.cpu_rates import host_here
from mlhw.lab.estimates.earlier_runs import observations
from mlhw.lab.estimates.questions import (
    assumed_of_macs,
    check_script_question,
    language_model_of,
    own_gpus,
    workload_for,
)
from mlhw.lab.runs import history
from mlhw.machine.snapshot import snapshot
from mlhw.predictor.profiles import ModelProfile
from mlhw.results import Machine, Run
from mlhw.spec import Script
from mlhw.workloads.registry import smaller_relatives


def advise(
    model: str | None = None,
    *,
    script: str | PathLike[str] | Script | None = None,
    args: Sequence[str] = (),
    python: str | None = None,
    time_limit: float = script_profiles.TIME_LIMIT_S,
    **settings: Any,
) -> Advice:
    """Whether a job fits each GPU, how long it takes, and whether to keep, rent or buy.

    The settings are those of `mlhw advise`, such as `seq_len=512, budget=2000, hours_per_week=10`, or `run=ID`.
    A language model is fine-tuned, with settings such as `method="qlora"`, or with `inference=True` it is run.
    Any other model's first use traces it, and a machine's first use times its CPU: a few seconds each.

    `script` is your own training script, which is run with `args`, by the interpreter `python`, for a few steps that
    compute nothing. It is stopped if it takes no step in `time_limit` seconds. For a module, pass a `Script`.
    """
    question = Question.parse({"model": model, **settings})
    if not 0 < time_limit < math.inf:
        raise InputError(f"time_limit cannot be {time_limit}. Give a number of seconds.")
    run = history.get_run(question.run) if question.run else None
    if script is None and (args or python):
        raise InputError("Arguments and --python are for a script. Name it with --script, or leave them out.")
    if script is None and not (run and run.spec.script):
        return answer(question)
    if run and not run.spec.script:
        raise InputError(f"Run {run.id} did not measure a script. Leave out --run or --script.")
    check_script_question(question)
    own_gpus(question, snapshot())  # a mistyped GPU is refused before the wait for a trace
    if script is not None:
        named = _script_of(script, args, python)
        profile = script_profiles.trace(named, run, time_limit)
        return answer_for_script(question, profile, run, measure=True, args=named.args)
    assert run is not None
    profile = script_profiles.profile_of_run(run, may_trace=True, time_limit_s=time_limit)
    return answer_for_script(question, profile, run, measure=True)


def _script_of(script: str | PathLike[str] | Script, args: Sequence[str], python: str | None) -> Script:
    if isinstance(args, str):
        raise InputError(f"args must be a list of words, such as {args.split()!r}.")
    named = script if isinstance(script, Script) else Script.parse({"path": os.fspath(script)})
    return named.but(args=[*named.args, *map(str, args)], python=os.fspath(python) if python else named.python)


def answer_for_script(
    question: Question, profile: ModelProfile, run: Run | None, *, measure: bool, args: Sequence[str] = ()
) -> Advice:
    machine = snapshot()
    work = script_work.script_workload(question, profile, run, args)
    notes = script_runs.notes_on(run, profile) if run else []
    cpu = this_cpu.answer_from_script(profile, work, run, machine) if run else None
    try:
        cpu = cpu or this_cpu.answer(profile, work, [], machine, measure=measure)
    except InputError as error:
        notes.append(f"This CPU is left out. {error}")
    here = Situation(
        prices=load_prices(),
        cpu=cpu,
        own_gpus=own_gpus(question, machine),
        host=host_here() if machine.gpus else None,
        observations=[*(script_runs.observations_of(run, profile, work) if run else ()), *observations()],
        ratings=_ratings(machine),
        notes=notes,
    )
    found = advice_for(question, work, profile, here, {})
    assumed = script_work.assumed_for_script(question, work, profile, run, args)
    return _with_doubts(found.but(assumptions=assumed), question, machine)


def answer(question: Question, *, measure: bool = True) -> Advice:
    """The advice for a question. Without `measure`, an untimed CPU is left out, and only its own model is traced.

    It never runs a script: a script's run needs a trace that was kept.
    """
    if question.run and (run := history.get_run(question.run)).spec.script:
        check_script_question(question)
        return answer_for_script(question, script_profiles.profile_of_run(run, may_trace=False), run, measure=measure)
    machine = snapshot()
    return _with_doubts(_answer_for_model(question, machine, measure=measure), question, machine)


def _with_doubts(found: Advice, question: Question, machine: Machine) -> Advice:
    """The advice, with what was assumed of a Mac, and a warning where the GPU to keep is of a kind little measured."""
    if found.focus is None:
        return found
    is_measured = found.running or found.focus.correction
    notes = found.notes if is_measured else (*doubt_about(found.decision.choice), *found.notes)
    assumptions = tuple(dict.fromkeys((*assumed_of_macs(question, machine), *found.assumptions)))
    return found.model_copy(update={"assumptions": assumptions, "notes": notes})


def _answer_for_model(question: Question, machine: Machine, *, measure: bool) -> Advice:
    in_hand = own_gpus(question, machine)
    here = Situation(prices=load_prices(), ratings=_ratings(machine))
    if model := language_model_of(question):
        here = replace(here, own_gpus=in_hand, notes=checked(question, model))
        return (running_advice if asks_to_run(question) else fine_tune_advice)(question, model, here)
    work = workload_for(question)
    if work.parameters:
        return lower_bound_advice(question, work, work.parameters, here)
    if workloads.is_classical(work.job.model):
        return classical_advice(question, work.title, work, here)
    profile = profiles.profile_for(work.job)
    runs = this_cpu.runs_of(work)
    try:
        cpu = this_cpu.answer(profile, work, runs, machine, measure=measure)
        here = replace(here, cpu=cpu, tuned_cpu=this_cpu.answer_if_tuned(profile, work, machine))
    except InputError as error:
        here = replace(here, notes=[f"This CPU is left out. {error}"])
    if runs and runs[0].setup and runs[0].setup.options.get("capture") is False:
        work = work.with_job(replay="off")  # the CPU's time is for an eager step, so the GPUs' must be too
    host = host_here() if machine.gpus else None
    here = replace(here, own_gpus=in_hand, host=host, observations=observations(trace=measure))
    return advice_for(question, work, profile, here, _smaller_models(work))


def _ratings(machine: Machine) -> tuple[Rating, ...]:
    cores = min((n for n in (psutil.cpu_count(logical=False), machine.allotted_cores) if n), default=1)
    folder = next(folder for folder in (paths.home(), *paths.home().parents) if folder.exists())
    return rate_machine(machine, cores, shutil.disk_usage(folder).total / 1e9)


def _smaller_models(work: Workload) -> dict[str, ModelProfile]:
    """The profiles of the model's smaller relatives, where they need no trace: a remedy is not worth a wait."""
    jobs = [work.job.but(model=name) for name in smaller_relatives(work.job.model)]
    return {job.model: profiles.profile_for(job) for job in jobs if profiles.is_instant(job)}
