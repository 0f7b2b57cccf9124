"""Series, verdicts and remedies for runs of a user's own script."""

import pytest

from mlhw.analysis import verdict
from mlhw.analysis.bottleneck import diagnose
from mlhw.analysis.findings import analyse
from mlhw.analysis.grouping import series_of
from mlhw.analysis.language import say, spaced
from mlhw.analysis.scripts.arguments import arguments
from mlhw.results import Machine, Notice
from mlhw.spec import Script
from tests.analysis.made_up import imported, on_cluster_and_colab, only, run, script

ON_COLAB = {"device": "cuda:0", "on": "colab"}
NO_STEP = {"script_steps": None, "setup": None}


def labels(runs):
    return [str(one.label) for one in series_of(runs)]


def warnings(experiment):
    return " ".join(str(caution.text) for caution in experiment.unfair)


def test_one_script_on_a_cluster_and_on_colab_is_like_for_like_despite_its_folders_paths_and_torch():
    found = only(on_cluster_and_colab())
    assert str(found.title) == "train.py"
    assert str(found.headline) == (
        "Tesla T4 (colab) trains 10.0× faster than CPU (cluster), with a 95% interval of 9.78× to 10.2×."
    )
    assert not found.unfair
    assert {caution.code for caution in found.cautions} == {"places", "versions"}
    assert "does not see a script's accuracy" in str(found.advice)


def test_an_epoch_that_is_scaled_from_steps_is_never_given_as_a_measured_one():
    found = only(on_cluster_and_colab(wobble=(1,)))
    figures = found.figures_of(found.series[0])
    assert (figures["step_s"], figures["scaled_epoch_s"]) == pytest.approx((0.1, 10))
    assert [figures[name] for name in ("first_epoch_s", "steady_epoch_s", "mean_epoch_s", "training_s")] == [None] * 4
    assert (found.main.overall, found.main.whole_run, found.main.break_even_epoch) == (None, None, None)
    assert "Scaled from the steps, an epoch would take about 1.00 s against 10.0 s." in map(str, found.support)


@pytest.mark.parametrize(
    ("found", "said"),
    [
        ({"precision": "amp_fp16"}, "is not like for like: the arithmetic differs (fp32 against amp_fp16)"),
        ({"compiled": True}, "is not like for like: only one uses torch.compile"),
        ({"samples_per_step": 128, "steps_per_epoch": 50}, "the batches differ (batch 64 against batch 128)"),
        ({"n_parameters": 9000}, "the models differ (5,000 parameters against 9,000 parameters)"),
        ({"processes": 2}, "the processes differ (1 process against 2 processes)"),
        ({"model_fingerprint": "edited"}, "the scripts differ (train.py [ana] against train.py [content])"),
        ({"steps_per_epoch": 10}, "is not like for like: the data differs"),
    ],
)
def test_what_undermines_a_verdict_on_hardware_is_in_its_first_sentence(found, said):
    experiment = only(on_cluster_and_colab(wobble=(1,), **found))
    assert said in str(experiment.headline)
    assert experiment.unfair
    assert "igualdad de condiciones" in say(experiment.headline, "es")


def test_other_arguments_on_other_hardware_cast_doubt_on_the_verdict():
    headline = str(only([script(0.1, "--aug", "flip"), script(0.01, "--aug", "none", **ON_COLAB)]).headline)
    assert "may not be like for like: the arguments differ (--aug flip against --aug none)" in headline


@pytest.mark.parametrize(
    ("first", "second", "unit", "speedup"),
    [
        ({}, {}, "step", 2),
        ({}, {"samples_per_step": 256, "steps_per_epoch": 25}, "sample", 8),
        ({"samples_per_step": None}, {"samples_per_step": None, "steps_per_epoch": 50}, "scaled_epoch", 4),
        ({"samples_per_step": None, "steps_per_epoch": None}, {"steps_per_epoch": None}, "step", 2),
    ],
)
def test_scripts_are_compared_by_the_step_unless_their_steps_differ(first, second, unit, speedup):
    pair = only([script(0.1, **first), script(0.05, **second, **ON_COLAB)]).main
    assert (pair.pace.unit, pair.speedup) == (unit, pytest.approx(speedup))
    assert (", by " in str(verdict.headline(pair))) == (unit != "step")


def test_steps_of_an_unknown_batch_are_doubted_once_the_arguments_differ():
    unknown = {"samples_per_step": None, "steps_per_epoch": None}
    found = only([script(0.1, "-b", "8", **unknown), script(0.4, "-b", "64", **unknown)])
    assert "the batch is not known, so a step may not be the same work" in str(found.headline)


def test_whole_runs_add_their_measured_epochs():
    pair = only([script(0.1, epochs=(12, 9, 9)), script(0.01, epochs=(4, 1, 1), **ON_COLAB)]).main
    assert (pair.steady.value, pair.overall.value) == pytest.approx((10, 5))
    assert "Scaled" not in str(spaced(verdict.evidence(pair)))
    assert pair.repaid  # `spec.epochs` means nothing here


def test_a_series_is_one_content_with_one_set_of_arguments():
    moved = script(0.1, "--seed", "2", "--lr=0.1", path="/elsewhere/copy.py")
    assert labels([script(0.1, "--lr", "0.1", "--seed", "1"), moved]) == ["CPU"]
    assert labels([script(), script(model_fingerprint="edited")]) == ["CPU (train.py v1)", "CPU (train.py v2)"]
    assert labels([script(), script(torch="2.4.0")]) == ["CPU (PyTorch 2.9.1)", "CPU (PyTorch 2.4.0)"]
    assert labels([script(), script(epochs=(9, 9))]) == ["CPU", "CPU (the whole run)"]


def test_labels_show_only_the_arguments_that_differ():
    wide = script(0.2, "--lr", "1", "--width", "512", n_parameters=9000)
    assert labels([script(0.1, "--lr", "1"), wide]) == ["CPU (without --width)", "CPU (--width 512)"]
    assert labels([script(0.1, "--data", "/ssd"), script(0.2, "--data", "/nfs")]) == [
        "CPU (--data /ssd)",
        "CPU (--data /nfs)",
    ]
    assert not only([script(0.1, "--lr", "1"), wide]).unfair  # on one device, the argument is the subject


@pytest.mark.parametrize(
    ("words", "work", "places"),
    [
        ("--lr=0.1 --shift -1 --amp --seed 3", ("--amp", "--lr 0.1", "--shift -1"), ()),
        (
            "/data/imagenet -b 8 --use_cpu --output_dir out",
            ("-b 8",),
            ("--output_dir out", "--use_cpu", "/data/imagenet"),
        ),
        ("model.depth=4 trainer.accelerator=gpu", ("model.depth=4",), ("trainer.accelerator=gpu",)),
        ("--per_device_train_batch_size 8 --device cuda", ("--per_device_train_batch_size 8",), ("--device cuda",)),
    ],
)
def test_arguments_are_sorted_into_work_and_places(words, work, places):
    assert arguments(Script(path="train.py", args=words.split())) == (work, places)


def test_a_launched_scripts_own_path_is_no_argument():
    launched = Script(path="torch.distributed.run", module=True, args=["--standalone", "/a/train.py", "5"])
    assert arguments(launched) == (("--standalone", "5"), ())


def test_three_devices_are_ranked_by_the_step():
    found = only([script(0.1), script(0.02, **ON_COLAB), script(0.01, device="cuda:0", device_name="NVIDIA A100")])
    assert "is 2.00× faster than Tesla T4 (colab) (10.0 ms a step against 20.0 ms;" in str(found.at_best[0])


def test_disturbed_repeats_still_bound_the_interval_though_all_have_one_seed():
    disturbed = {"notices": [Notice(code="disturbed", text="Other programs ran.")]}
    on_cpu = [script(0.1), script(0.12, more=disturbed), script(0.13, more=disturbed)]
    pair = only([*on_cpu, script(0.01, **ON_COLAB), script(0.01, **ON_COLAB)]).main
    assert pair.speedup == pytest.approx(10) and pair.winner is pair.candidate


def test_a_failed_repeat_joins_its_series_and_one_of_an_earlier_version_does_not():
    failed = {"status": "failed", "script_steps": None}
    assert [len(one.runs) for one in series_of([script(), script(more=failed)])] == [2]
    assert [len(one.runs) for one in series_of([script(more=failed, model_fingerprint="old"), script()])] == [1, 1]


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ({"status": "failed", **NO_STEP}, "No verdict: GPU (colab) stopped before a step was timed."),
        ({"status": "queued", **NO_STEP}, "No verdict yet: no step of GPU (colab) has been timed."),
        ({"status": "running"}, "this is provisional, since a run is still under way."),
        ({"status": "cancelled"}, "this is provisional, since a run is unfinished."),
    ],
)
def test_an_unfinished_script_gives_no_final_verdict(more, said):
    found = only([script(), script(0.01, more=more, **ON_COLAB)])
    assert str(found.headline).endswith(said)
    assert "Unfinished" in warnings(found)


def test_a_script_beside_other_runs_is_never_like_for_like():
    beside = only([script(0.064), run(times=(2, 2, 2))])
    assert str(beside.title) == "train.py against MLP on Digits"
    assert (beside.main.pace.unit, beside.main.speedup) == ("sample", pytest.approx(0.5))
    assert "not like for like" in str(beside.headline)
    assert "by an epoch scaled from the timed steps" in str(only([script(), imported((3, 2, 2))]).headline)
    unmatched = only([script(samples_per_step=None, steps_per_epoch=None), run()])
    assert "have no measure in common" in str(unmatched.headline)
    several = analyse([script(), run(), run(preset="reference")]).experiments
    assert [str(one.title) for one in several] == ["train.py", "MLP on Digits"]


def limited_by(part, **found):
    shares = dict.fromkeys(("input", "forward", "backward", "optimizer", "other"), 0.05) | {part: 0.8}
    why = diagnose(script(shares=shares, **found))
    assert "preset" not in say(spaced(why.sentences), "es") + str(spaced(why.sentences))
    return str(why.remedy)


@pytest.mark.parametrize(
    ("part", "found", "offered", "withheld"),
    [
        ("input", {}, "num_workers, which is 0 now", "pin_memory"),
        ("input", {"loader_workers": 1, "device": "cuda:0"}, "num_workers from 1", "0 now"),
        ("input", {"loader_workers": 2}, "more cores", "num_workers"),
        ("input", {"loader_workers": None, "device": "cuda:0"}, "through a DataLoader", "pin_memory"),
        ("input", {"device": "cuda:0", "options": {"pin_memory": True}}, "num_workers", "pin_memory"),
        ("input", {"more": {"machine": Machine(name="one", allotted_cores=1)}}, "more cores", "num_workers"),
        ("forward", {}, "on a GPU", "autocast"),
        ("forward", {"device": "cuda:0"}, "torch.autocast", "checkpointing"),
        ("backward", {"device": "cuda:0", "precision": "amp_bf16"}, "torch.compile", "autocast"),
        ("backward", {"device": "cuda:0", "compiled": True}, "faster GPU", "torch.compile"),
        ("backward", {"checkpointing": True}, "turn off gradient checkpointing", "larger batch"),
        ("forward", {"step_s": 0.001}, "larger batch", "GPU"),
        ("optimizer", {}, "fused=True, unless it is set already", "torch.optim"),
        ("optimizer", {"options": {"fused_optimizer": True}}, "larger batch", "fused"),
        ("optimizer", {"optimizers": ["Lion"]}, "larger batch", "fused"),
        ("optimizer", {"optimizers": []}, "torch.optim", "fused"),
        ("other", {"device": "cuda:0"}, ".item()", "num_workers"),
    ],
)
def test_a_remedy_is_a_change_that_the_script_has_not_made(part, found, offered, withheld):
    remedy = limited_by(part, **found)
    assert offered in remedy
    assert withheld not in remedy


def test_a_step_that_was_not_split_has_no_diagnosis():
    assert diagnose(script(shares=None)) is None
    assert diagnose(script(more=NO_STEP)) is None
