"""From a question and a script's trace to the job to predict. The script decides most of it, and flags the rest."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from mlhw.advisor.assumptions import BATCH_SIZE, EPOCHS, SAMPLES, assumed_terms
from mlhw.advisor.question import Question, Workload
from mlhw.errors import InputError
from mlhw.predictor.job import Job
from mlhw.predictor.profiles import ModelProfile, ScriptFacts
from mlhw.results import Run
from mlhw.spec import MAX_EPOCHS
from mlhw.units import counted

_DECIDED_BY_SCRIPT = ("model", "dataset", "target", "image_size", "seq_len", "classes", "pretraining", "inference")
_OPEN_TO_FLAGS = ("batch_size", "precision", "optimizer", "accumulation", "checkpointing", "compile", "cuda_graphs")
# As argparse, transformers, Lightning and Hydra spell it. --warmup-epochs and the like do not match.
_EPOCHS_ARGUMENT = re.compile(r"(?:^|\s)(?:--)?(?:\w+\.)*(?:(?:n|num|max|num[-_]train)[-_]?)?epochs[ =](\d{1,6})(?!\S)")
_IN_THE_SCRIPT = "Change it in the script or its own arguments instead."


def check_question(question: Question) -> None:
    """Refuse the flags that can apply to no script. It needs no trace, so it can come before one."""
    for field in _DECIDED_BY_SCRIPT:
        if getattr(question, field):
            raise InputError(
                f"--{field.replace('_', '-')} does not apply to a script, which is traced as it trains. Leave it out. "
                "The script's own arguments go after `--`."
            )


def facts_of(profile: ModelProfile) -> ScriptFacts:
    assert profile.script is not None
    return profile.script


def script_workload(question: Question, profile: ModelProfile, run: Run | None, args: Sequence[str] = ()) -> Workload:
    """The work that a question comes to. `run` is a measurement of the same script, which adds its input's time.

    `args` are the script's own, where no run has them.
    """
    facts, own = facts_of(profile), own_job(profile, run)
    stated: dict[str, Any] = {field: getattr(question, field) for field in _OPEN_TO_FLAGS}
    stated = {field: value for field, value in stated.items() if value is not None}
    if stated.get("precision") == "fp32" and facts.tf32 == "on":
        stated["tf32"] = "default"
    job = own.but(**stated)
    if job.optimizer != own.optimizer:
        job = job.but(fused_optimizer=False)
    _check_change(facts, own, job)
    counts = Counter(facts.optimizer_names).items()
    names = " and ".join(name if count == 1 else f"{count} {name} optimizers" for name, count in counts)
    return Workload(
        job=job,
        title=profile.model,
        samples=question.samples or _epoch_samples(facts, run, own.batch_size) or SAMPLES,
        epochs=question.epochs or _epochs_of_script(run, args) or EPOCHS,
        dataset_gb=question.dataset_gb,
        optimizer_title=(names or "its own update of the weights") if job.optimizer == own.optimizer else None,
    )


def own_job(profile: ModelProfile, run: Run | None) -> Job:
    """The step as the script takes it."""
    facts, steps = facts_of(profile), run.script_steps if run else None
    batch_size = facts.batch_size or (steps and steps.samples_per_step) or BATCH_SIZE
    values: dict[str, Any] = {
        "model": profile.model,
        "batch_size": batch_size,
        **{name: getattr(facts, name) for name in ("precision", "tf32", "optimizer", "accumulation", "checkpointing")},
        "fused_optimizer": facts.fused_optimizer,
        "compile": facts.compiled,
        "cuda_graphs": facts.cuda_graphs,
    }
    if run and steps and steps.loader_s is not None:
        values["input_sample_s"] = steps.loader_s / ((facts.has_loader and steps.samples_per_step) or batch_size)
        values["loader_workers"] = min(256, (run.setup and run.setup.loader_workers) or 0)
        cores = run.machine.allotted_cores if run.machine else None
        values["input_cores"] = max(1, min(values["loader_workers"], cores or values["loader_workers"]))
        values["input_copy"] = facts.copies_input and steps.device == "cpu"  # a GPU's input time has the copy in it
    return Job.parse(values)


def assumed_for_script(
    question: Question, work: Workload, profile: ModelProfile, run: Run | None, args: Sequence[str] = ()
) -> list[str]:
    """What neither the question nor the script settled, as phrases."""
    facts, phrases = facts_of(profile), []
    if question.batch_size is None and not facts.has_loader:
        basis = "read from the shape of its model's input" if facts.batch_size else "which the script does not show"
        phrases.append(f"batch {work.job.batch_size:,}, {basis} (--batch-size)")
    if question.samples is None and not _epoch_samples(facts, run, work.job.batch_size):
        phrases.append(f"{work.samples:,} samples, since the length of its epoch is unknown (--samples)")
    if question.epochs is None and not (run and run.epochs):
        source = ", from the script's arguments" if _epochs_of_script(run, args) else ""
        phrases.append(f"{counted(work.epochs, 'epoch')}{source} (--epochs)")
    if work.job.input_sample_s is None:
        phrases.append("that its data arrives in time")
    return [*phrases, *assumed_terms(question)]


def why_unchangeable(facts: ScriptFacts, kind: str) -> str | None:
    """Why a kind of remedy cannot be predicted from this trace, or None if it can."""
    if kind in ("batch", "accumulation") and not facts.scales:
        return "Not predicted: the script's step runs only at its own batch size"
    if kind == "precision" and not facts.other_precision and facts.precision in ("fp32", "tf32"):
        return "Not predicted: the script's step could not be traced with autocast"
    if kind == "checkpointing" and not facts.one_backward and not facts.checkpointing:
        return "Not predicted for a step with several backward passes"
    return "Change the script's model, and ask again" if kind == "model" else None


def _epochs_of_script(run: Run | None, args: Sequence[str]) -> int | None:
    """The epochs that a whole run took, or else those that the script's arguments ask for."""
    if run and run.epochs and run.status == "succeeded":
        return len(run.epochs)
    if not args and run and run.spec.script:
        args = run.spec.script.args
    asked = _EPOCHS_ARGUMENT.findall(" ".join(args))
    return int(asked[-1]) if asked and 1 <= int(asked[-1]) <= MAX_EPOCHS else None


def _epoch_samples(facts: ScriptFacts, run: Run | None, batch_size: int) -> int | None:
    steps = run.script_steps if run else None
    if steps is None or steps.steps_per_epoch is None:
        return facts.samples
    each = (facts.has_loader and steps.samples_per_step) or batch_size
    agrees = facts.samples is not None and math.ceil(facts.samples / each) == steps.steps_per_epoch
    return facts.samples if agrees else steps.steps_per_epoch * each


def _check_change(facts: ScriptFacts, own: Job, job: Job) -> None:
    # Where no loader shows the batch and the step cannot be scaled, --batch-size says what the step holds.
    resized = job.batch_size != own.batch_size and facts.has_loader
    if not facts.scales and (resized or job.accumulation != own.accumulation):
        raise InputError(
            f"The step of {own.model} could be traced only at its own batch size, {own.batch_size:,}, so another batch "
            f"size or accumulation cannot be predicted. {_IN_THE_SCRIPT}"
        )
    if facts.half_weights and not job.half_weights:
        raise InputError(f"{own.model} keeps its weights in 16 bits, so --precision cannot apply. {_IN_THE_SCRIPT}")
    if job.autocast != own.autocast and not facts.other_precision:
        raise InputError(f"{own.model} could not be traced with autocast switched. {_IN_THE_SCRIPT}")
    if facts.checkpointing and not job.checkpointing:
        raise InputError(f"{own.model} uses checkpointing, which a flag cannot undo. {_IN_THE_SCRIPT}")
    if job.checkpointing and why_unchangeable(facts, "checkpointing"):
        raise InputError(f"{own.model} has several backward passes, so --checkpointing cannot apply. {_IN_THE_SCRIPT}")
