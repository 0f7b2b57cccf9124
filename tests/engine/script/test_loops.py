"""What is found of each kind of loop, from a real process's reports."""

import os
from pathlib import Path

import pytest

from mlhw.engine.script.following import Following
from mlhw.engine.script.process import ScriptProcess
from mlhw.spec import Script
from tests.support import until

pytestmark = pytest.mark.slow
LOOPS = Path(__file__).with_name("scripts") / "loops.py"
PARTS = ("input", "forward", "backward", "optimizer", "other")
# Steps taken, samples a step, steps an epoch, parameters, optimizers.
EXPECTED = {
    "slow_input": (13, 8, 13, 103, ("Adam",)),
    "slow_optimizer": (13, 8, 13, 103, ("Thorough",)),
    "no_loader": (12, 20, None, 103, ("Adam",)),
    "accumulation": (12, 24, 12, 103, ("SGD",)),
    "accumulation_without_loader": (10, 15, None, 103, ("SGD",)),
    "scaler": (12, 8, 12, 103, ("AdamW",)),
    "gan": (10, 16, None, 25, ("RMSprop", "Adam")),
    "checkpointing": (13, 8, 13, 103, ("Adam",)),
    "by_hand": (12, 16, 12, 18, ()),
    "time_first": (8, 5, None, 93, ("Adam",)),
    "padded": (10, 4, 10, 103, ("Adam",)),
    "second_loader": (13, 8, 13, 103, ("Adam",)),
    "step_that_raises": (13, 8, 13, 103, ("Adam",)),
    "own_gradients": (13, 8, 13, 103, ()),
    "closure": (8, 100, None, 103, ("LBFGS",)),
    "teacher": (13, 8, 13, 124, ("SGD",)),
    "evaluation_before_backward": (20, 100, None, 124, ("SGD",)),
    "full_collection": (13, 8, 13, 103, ("Adam",)),  # which itself checks that only the first step has one
    "compiled_model": (12, 8, 12, 103, ("Adam",)),
    "compiled_in_place": (12, 8, 12, 103, ("Adam",)),
    "compiled_step": (12, 8, 12, 103, ()),  # compiled code calls no hook of the optimizer's
    "accelerate": (12, 16, 12, 103, ("AdamW",)),
    "trainer": (12, 8, 12, 103, ("AdamW",)),
    "lightning": (26, 8, 13, 103, ("Adam",)),
}
OTHERS = ("slow_forward", "slow_backward", "slow_other", "hidden_loader", "epochs", "saved_whole")


def run_loops(folder):
    """Each loop's reports, with those of its loader's workers."""
    script = Script(path=str(LOOPS), args=(*EXPECTED, *OTHERS), folder=str(folder))
    plugin = "mlhw.engine.script.inside.watching.hooks"
    settings = {"cpu_only": True, "whole": True, "steps_per_epoch": None}
    with ScriptProcess(script, plugin=plugin, settings=settings, environment=os.environ) as process:
        until(lambda: process.status() is not None, timeout_s=500)
        assert process.status() == 0, process.last_lines()
        by_loop, current = {}, []
        for report in process.reports.read_new():
            if report["kind"] == "loop":
                current = by_loop[report["name"]] = []
            current.append(report)
    return by_loop


def followed(reports, **settings):
    assert [report["text"] for report in reports if report["kind"] == "error"] == []
    following = Following(Script(path="loops.py", **settings))
    following.take(reports)
    following.close()
    return following


def updates_in(reports):
    return [update for report in reports if report["kind"] == "updates" for update in report["updates"]]


def check_counts(loops):
    found = {}
    for name in EXPECTED:
        following = followed(loops[name])
        steps = following.findings().record("cpu")
        counts = (following.n_steps, steps.samples_per_step, steps.steps_per_epoch, following.facts["n_parameters"])
        found[name] = (*counts, steps.optimizers)
    assert found == EXPECTED


def check_shares(loops):
    slowest = {f"slow_{part}": part for part in PARTS} | {"no_loader": "input", "lightning": "forward"}
    for name, part in slowest.items():
        shares = dict(followed(loops[name]).findings().shares)
        assert max(shares, key=shares.get) == part, (name, shares)
        assert sum(shares.values()) == pytest.approx(1)


def check_facts(loops):
    facts = {name: followed(reports).facts for name, reports in loops.items()}
    precisions = {name: found["precision"] for name, found in facts.items() if found["precision"] != "fp32"}
    assert precisions == {"scaler": "amp_fp16", "accelerate": "amp_bf16"}
    assert [name for name in facts if facts[name]["checkpointing"]] == ["checkpointing"]
    assert {name for name in facts if facts[name]["compiled"]} == {name for name in facts if "compiled" in name}
    assert [model["n_parameters"] for model in facts["gan"]["models"]] == [7, 18]
    assert [model["name"] for model in facts["compiled_model"]["models"]] == ["Sequential"]
    assert sum(update.get("skips", 0) for update in updates_in(loops["scaler"])) == 3
    evaluates = ["evaluations" in update for update in updates_in(loops["evaluation_before_backward"])]
    assert evaluates == [step == 15 for step in range(20)]


def check_loader_behind_workers(loops):
    """Its rows sleep 30 ms a batch, which two workers hide behind a step of 60 ms."""
    steps = followed(loops["hidden_loader"]).findings().record("cpu")
    assert steps.loader_s >= 0.03 / 2 * 0.9
    assert steps.shares.input < steps.shares.other


def check_epochs(loops):
    """Each has 13 sleeps of 30 ms, and then an evaluation of a second."""
    following = followed(loops["epochs"], whole=True)
    found = following.findings()
    epochs = following.new_epochs(found, at_end=True)
    assert [epoch.epoch for epoch in epochs] == [1, 2, 3]
    assert all(epoch.train_s >= 12 * 0.03 and epoch.eval_s >= 1 for epoch in epochs)
    assert not any(step.extras["evaluations"] for step in found.timed)
    lightning = followed(loops["lightning"], whole=True)
    assert len(lightning.new_epochs(lightning.findings(), at_end=True)) == 2


def test_every_kind_of_loop(tmp_path, subtests):
    """One test, since parallel workers would each run the loops again for a shared fixture."""
    folder = tmp_path / "project"
    folder.mkdir()
    loops = run_loops(folder)
    for check in (check_counts, check_shares, check_facts, check_loader_behind_workers, check_epochs):
        with subtests.test(check.__name__):
            check(loops)
    assert list(folder.iterdir()) == []  # though Trainer and Lightning saved checkpoints
