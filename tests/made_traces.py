"""A script's trace for tests that start no process: a shipped profile, with the facts of a plain loop."""

from dataclasses import replace

from mlhw import paths
from mlhw.jobs.tracing import Tracer
from mlhw.lab.estimates.profiles import profile_for
from mlhw.machine.snapshot import snapshot
from mlhw.predictor.job import Job
from mlhw.predictor.profiles import ScriptFacts, dump_profile
from mlhw.spec import RunSpec, Script
from mlhw.store import runs
from mlhw.workloads.fingerprints import script_fingerprint
from mlhw.workloads.scripts import located
from tests.analysis import made_up

PARAMETERS = 25_557_032  # ResNet-50's


def stand_in_tracer(monkeypatch, **changes):
    """Returns the list of the scripts that are then traced."""
    facts = ScriptFacts(
        batch_size=64,
        accumulation=1,
        has_loader=True,
        samples=6400,
        precision="fp32",
        tf32="default",
        optimizer="adam",
        optimizer_names=("Adam",),
        fused_optimizer=False,
        optimizer_states=2,
        trainable_bytes=4 * PARAMETERS,
        frozen_bytes=0,
        checkpointing=False,
        copies_input=False,
        scales=True,
        other_precision=True,
        one_backward=True,
    )
    profile = replace(
        profile_for(Job(model="torchvision:resnet50")), model="train.py", script=replace(facts, **changes)
    )
    content, traced = dump_profile(profile), []

    def trace_script(_tracer, script, _time_limit_s):
        traced.append(script)
        return content

    monkeypatch.setattr(Tracer, "trace_script", trace_script)
    monkeypatch.setattr("mlhw.lab.estimates.this_cpu.rates_here", lambda measure: None)
    return traced


def measured(file, *args, here=True, step_s=4.0, more=None, **found):
    """A stored run of that script, which this home measured unless it is not `here`."""
    script = located(Script(path=str(file), args=args))
    run = made_up.script(step_s, n_parameters=PARAMETERS, model_fingerprint=script_fingerprint(script), **found)
    run = run.but(**{"spec": RunSpec(script=script, device=run.spec.device), "machine": snapshot(), **(more or {})})
    runs.add([run])
    if here:
        paths.write_atomically(paths.output_path(run.id), "")
    return run
