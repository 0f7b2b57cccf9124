"""Advice on a script and on its measured run. The runs and the trace are made up; tests/engine/trace has real ones."""

import json

import pytest
from typer.testing import CliRunner

from mlhw import lab
from mlhw.advisor.question import Question
from mlhw.cli import app
from mlhw.errors import InputError
from mlhw.lab.estimates import advice, earlier_runs, forecasts, remedies
from mlhw.lab.estimates.script_profiles import NotTracedError
from mlhw.report import tables
from mlhw.results import Gpu, Machine
from tests.made_traces import measured, stand_in_tracer


@pytest.fixture
def file(tmp_path):
    (tmp_path / "train.py").write_text("import torch\n")
    return tmp_path / "train.py"


@pytest.fixture
def traced(monkeypatch):
    return stand_in_tracer(monkeypatch)


def on_the_page(run):
    return advice.answer(Question(run=run.id), measure=False)


def test_what_follows_two_dashes_is_the_scripts_and_the_rest_is_the_question(file, traced):
    words = ["advise", "--script", str(file), "--epochs", "7", "--json", "--", "--epochs", "2", "--json", "a b"]
    work = json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)["work"]
    assert traced[0].args == ("--epochs", "2", "--json", "a b")
    assert (work["epochs"], work["samples"], work["job"]["batch_size"]) == (7, 6400, 64)


@pytest.mark.parametrize(
    ("args", "epochs"),
    [
        ("--lr 1 --epochs 20", 20),
        ("--num_train_epochs=4", 4),
        ("trainer.max_epochs=9", 9),
        ("--warmup-epochs 7", 3),
        ("--epochs 0.5", 3),
        ("--epochs 0", 3),
    ],
)
def test_the_epochs_in_a_scripts_own_arguments_count(file, traced, args, epochs):
    found = lab.advise(script=file, args=args.split())
    assert found.work.epochs == lab.advise(run=measured(file, *args.split()).id).work.epochs == epochs
    assert any("from the script's arguments" in phrase for phrase in found.assumptions) == (epochs != 3)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"model": "mlp"}, "--model does not apply to a script"),
        ({"seq_len": 128}, "--seq-len does not apply"),
        ({"inference": True}, "--inference does not apply"),
        ({"gpu": "rtx 9999"}, "9999"),
        ({"args": "--lr 1"}, "list of words"),
        ({"time_limit": 0}, "number of seconds"),
        ({"script": "torchrun", "args": ["train.py"]}, "only for `mlhw measure`"),
        ({"script": "missing.py"}, "does not exist"),
        ({"script": None, "model": "mlp", "args": ["--lr"]}, "are for a script"),
    ],
)
def test_what_cannot_apply_is_refused_before_the_script_is_run(file, traced, settings, said):
    with pytest.raises(InputError, match=said):
        lab.advise(**{"script": file, **settings})
    assert traced == []


@pytest.mark.parametrize(
    ("facts", "settings", "said"),
    [
        ({"scales": False}, {"batch_size": 32}, "only at its own batch size, 64"),
        ({"scales": False}, {"accumulation": 2}, "only at its own batch size"),
        ({"precision": "bf16"}, {"precision": "fp32"}, "weights in 16 bits"),
        ({"other_precision": False}, {"precision": "amp"}, "autocast switched"),
        ({"checkpointing": True}, {"checkpointing": False}, "cannot undo"),
        ({"one_backward": False}, {"checkpointing": True}, "several backward passes"),
    ],
)
def test_a_change_that_the_trace_does_not_cover_is_refused(file, monkeypatch, facts, settings, said):
    stand_in_tracer(monkeypatch, **facts)
    with pytest.raises(InputError, match=said):
        lab.advise(script=file, **settings)


def test_a_step_that_does_not_scale_gets_no_largest_batch_and_no_smaller_one(file, monkeypatch):
    stand_in_tracer(monkeypatch, scales=False)
    found = lab.advise(script=file, gpu="GTX 1650")
    assert found.focus.largest_batch is None and not any(offer.split for offer in found.offers)
    assert [remedy.peak_mib is None for remedy in found.remedies[:5]] == [True, True, False, False, True]
    assert "batch" not in tables.fit_sentence(found.focus)


def test_an_unknown_batch_and_epoch_are_named_and_taken_as_flags(file, monkeypatch):
    stand_in_tracer(monkeypatch, has_loader=False, samples=None, batch_size=None, scales=False)
    said = " ".join(lab.advise(script=file).assumptions)
    assert "which the script does not show (--batch-size)" in said and "epoch is unknown (--samples)" in said
    told = lab.advise(script=file, batch_size=10, samples=1000, epochs=2, gpu="T4")
    assert told.focus.time.job_s == pytest.approx(200 * told.focus.step_ms / 1000)
    assert "--" not in " ".join(told.assumptions)


@pytest.mark.parametrize("workers", [0, 4])
def test_a_measured_loader_is_in_every_time_and_cost(file, traced, workers):
    run = measured(file, loader_s=0.5, loader_workers=workers)
    fed, starved = lab.advise(script=file, gpu="4090", epochs=50), lab.advise(run=run.id, gpu="4090", epochs=50)
    step_ms = 500 if workers else 500 + fed.focus.step_ms
    wait = 1 - fed.focus.step_ms / step_ms
    assert (starved.focus.step_ms, starved.focus.time.input_wait) == pytest.approx((step_ms, wait))
    assert starved.notes[0].startswith(f"An RTX 4090 would wait for your loader {wait:.0%} of the time")
    assert min(offer.time.job_s for offer in starved.offers if offer.time.n_gpus == 1) >= 0.5 * 100 * 50
    assert starved.decision.rent.run_usd > fed.decision.rent.run_usd


def test_workers_that_keep_up_cost_nothing(file, traced):
    found = lab.advise(run=measured(file, loader_s=0.001, loader_workers=8).id, gpu="4090")
    assert found.focus.step_ms == lab.advise(script=file, gpu="4090").focus.step_ms
    assert "would keep up" in found.notes[0]


def test_the_cpus_time_is_the_measured_one_only_for_that_step_on_this_cpu(file, traced):
    run = measured(file)
    time = lab.advise(run=run.id, epochs=2).cpu.time
    assert (time.provenance, time.step_ms, time.job_s) == ("measured", 4000, 800)
    assert lab.advise(run=run.id, batch_size=32).cpu is None
    assert lab.advise(run=measured(file, more={"machine": Machine(name="colab")}).id).cpu is None
    other_batch = lab.advise(run=measured(file, samples_per_step=16).id)
    assert other_batch.cpu is None and "had another batch" in " ".join(other_batch.notes)


def test_a_run_on_a_gpu_sets_that_gpus_time_and_corrects_no_other_job(file, traced):
    machine = Machine(name="colab", gpus=(Gpu(index=0, name="Tesla T4", memory_mib=15360),))
    run = measured(file, step_s=1.0, device="cuda:0", loader_s=0.1, epochs=(100, 100, 100), more={"machine": machine})
    assert lab.advise(run=run.id, script=file, gpu="T4").focus.step_ms == pytest.approx(1000)
    assert earlier_runs.observations() == []
    with pytest.raises(InputError, match="advise --script"):
        forecasts.forecast_beside(run, "T4")


def test_the_page_never_traces_and_answers_once_the_command_has(file, traced):
    run = measured(file)
    with pytest.raises(NotTracedError) as raised:
        on_the_page(run)
    assert (raised.value.command, traced) == (f"mlhw advise --run {run.id}", [])
    assert lab.advise(run=run.id).recommendation == on_the_page(run).recommendation
    assert on_the_page(measured(file)).gpus and len(traced) == 1  # a repeat shares the trace
    with pytest.raises(NotTracedError):
        on_the_page(measured(file, "--wide"))


def test_an_imported_run_starts_nothing_until_the_script_is_named(file, traced):
    run = measured(file, "--tag", "a; b", here=False)
    with pytest.raises(NotTracedError) as raised:
        lab.advise(run=run.id)
    assert (raised.value.command, traced) == (f"mlhw advise --run {run.id} --script train.py -- --tag 'a; b'", [])
    lab.advise(run=run.id, script=file, args=["--tag", "other"])
    assert on_the_page(run).gpus


def test_an_edited_script_is_another_job(file, traced):
    run = measured(file)
    file.write_text("import torch\nedited = True\n")
    with pytest.raises(NotTracedError, match="has changed since"):
        lab.advise(run=run.id)
    with pytest.raises(InputError, match="is not as it was"):
        lab.advise(run=run.id, script=file)
    assert traced == []


def test_a_script_that_ran_out_of_memory_is_sent_to_the_advisor(file, traced):
    run = measured(file, more={"status": "failed", "error_kind": "out_of_memory", "script_steps": None})
    assert remedies.remedies_for(run) == []
    assert f"mlhw advise --run {run.id}" in remedies.explain_failure(run)
    assert lab.advise(run=run.id, gpu="GTX 1650").remedies[0].fit == "yes"
