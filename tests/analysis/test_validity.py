import pytest

from mlhw.analysis.language import say
from mlhw.results import Machine, Notice
from tests.analysis.made_up import only, repeats, run


def noticed(code):
    return {"more": {"notices": [Notice(code=code, text="Replay failed.")]}}


def test_a_fair_comparison_has_no_warning():
    assert only([*repeats(2), *repeats(1, device="cuda", cores=8, on="colab")]).cautions == ()


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        ({"dataset": "mnist"}, "data", "Different data: Digits against MNIST"),
        ({"data": "other"}, "data", "their content is not the same"),
        ({"model": "smallcnn"}, "model", "Different model: MLP against SmallCNN"),
        ({"batch_size": 512}, "batch_size", "Different batch size: batch 64 against batch 512"),
        ({"precision": "amp", "setup": {"precision": "amp_fp16"}}, "precision", "fp32 against amp_fp16"),
        ({"preset": "reference"}, "preset", "Different preset: tuned against reference"),
        ({"times": [1.0] * 9}, "epochs", "3 epochs against 9 epochs"),
        ({"accuracy": 0.5}, "accuracy", "Different accuracy"),
        (noticed("disturbed"), "disturbed", "Disturbed"),
        (noticed("throttled"), "throttled", "Throttled"),
        (noticed("fallback"), "fallback", "Replay failed."),
        ({"more": {"status": "diverged"}}, "diverged", "Diverged"),
        ({"more": {"status": "interrupted"}}, "unfinished", "interrupted"),
        ({"more": {"status": "running"}}, "active", "Unfinished"),
    ],
)
def test_each_unfairness_is_named_alone(change, code, words):
    (caution,) = only([run(), run(device="cuda", **change)]).unfair
    assert caution.code == code
    assert words in say(caution.text)
    assert say(caution.text, "es") != say(caution.text)


@pytest.mark.parametrize(("threads", "words"), [(2, "Fewer threads than cores"), (16, "More threads than cores")])
def test_threads_are_held_against_the_allotted_cores(threads, words):
    (caution,) = only([run(threads=threads, cores=8), run(device="cuda", threads=1, cores=8)]).unfair
    assert str(caution.text).startswith(f"{words}: CPU ran on {threads} threads with 8 cores")


def test_the_one_setting_under_test_is_named_but_not_unfair():
    (caution,) = only([*repeats(2, preset="reference"), *repeats(1)]).cautions
    assert (caution.code, caution.unfair) == ("preset", False)


def test_a_cancelled_repeat_is_left_out_of_the_times():
    found = only([*repeats(2), run([99.0], epochs=4, seed=9, more={"status": "cancelled"}), *repeats(1, device="cuda")])
    assert found.main.steady.value == pytest.approx(2)
    assert "1 of 4 runs of CPU (cancelled)" in str(found.unfair[0].text)


def test_unstated_settings_are_neither_shown_nor_compared():
    script = run(device="cuda", more={"unstated": ("batch_size", "preset"), "source": "mine.csv"})
    found = only([run(batch_size=512, preset="reference"), script])
    assert [caution.code for caution in found.cautions] == ["unstated"]
    assert [str(one.label) for one in found.series] == ["CPU", "Tesla T4"]


def test_one_table_under_two_file_names_is_the_same_data():
    first = run(dataset="/a/flowers.csv")
    second = run(dataset="/b/flowers.xlsx", device="cuda", setup={"data": first.setup.data})
    assert only([first, second]).cautions == ()


@pytest.mark.parametrize(("device", "unfair"), [("cpu", ["active"]), ("cuda", ["active", "preset"])])
def test_a_queued_run_is_on_other_hardware_only_if_it_asks_for_it(device, unfair):
    queued = run([], device=device, more={"status": "queued", "setup": None, "machine": None})
    assert [caution.code for caution in only([run(preset="reference"), queued]).unfair] == unfair


def test_a_disturbed_run_that_was_measured_again_gives_way_and_is_no_repeat():
    slowed = run([4.0] * 3, preset="reference", **noticed("disturbed"))
    found = only([slowed, run([1.0] * 3), run([1.1] * 3, seed=1), run([2.0] * 3, preset="reference")])
    assert (found.main.baseline.steady_s, found.main.interval, found.unfair) == (2, None, [])
    assert "1 disturbed run is left out" in str(found.cautions[-1].text)


def test_a_disturbed_repeat_gives_its_accuracy_but_not_its_time():
    slowed = run([9.0] * 4, seed=3, accuracy=0.94, **noticed("disturbed"))
    quiet = [*repeats(2), *repeats(1, device="cuda")]
    found = only([slowed, *quiet])
    assert (found.main.steady, found.unfair) == (only(quiet).main.steady, [])
    assert found.main.baseline.accuracy == pytest.approx(0.91)


def test_repeats_keep_an_interval_when_only_one_of_them_is_undisturbed():
    slowed = repeats(3, wobble=[1] * 12, **noticed("disturbed"))[1:]
    steady = only([run([2.0] * 4), *slowed, *repeats(1, device="cuda")]).main.steady
    assert steady.value == pytest.approx(2, rel=1e-3)
    assert steady.interval[0] <= steady.value < 3 < steady.interval[1]


@pytest.mark.parametrize(("threads", "nproc", "warned"), [(8, 1, False), (16, 1, False), (2, 3, False), (4, 1, True)])
def test_the_default_threads_of_a_cpu_with_smt_are_no_fault(threads, nproc, warned):
    machine = Machine(name="here", allotted_cores=16, default_threads=8)
    found = only([run(threads=threads, nproc=nproc, more={"machine": machine})])
    assert ["4 threads with 8 cores" in str(caution.text) for caution in found.cautions] == ([True] if warned else [])


@pytest.mark.parametrize("code", ["compiler", "remeasured", "paused"])
def test_what_spoils_no_time_is_said_but_is_not_unfair(code):
    assert [caution.unfair for caution in only([run(**noticed(code)), run(device="cuda")]).cautions] == [False]


@pytest.mark.parametrize(("replayed", "codes"), [(True, ["releases"]), (False, [])])
def test_repeats_from_two_releases_are_unfair_if_their_steps_were_replayed(replayed, codes):
    machines = [Machine(name="here", allotted_cores=2, versions={"mlhw": version}) for version in ("0.1.0", "0.2.0")]
    runs = [run(setup={"options": {"capture": replayed}}, more={"machine": machine}) for machine in machines]
    assert [caution.code for caution in only(runs).unfair] == codes
