"""Steps, warm-up and epochs from reports that are made up here."""

import pytest

from mlhw.engine.script.following import SPLIT_STEPS, Following
from mlhw.spec import Script

FACTS = {
    "device": "cpu",
    "processes": 1,
    "models": [],
    "optimizers": ["SGD"],
    "compiled": False,
    "checkpointing": False,
}
LOADER = {
    "kind": "loader",
    "key": "rows",
    "dataset": "d",
    "batches": 100,
    "batch_size": 8,
    "workers": 0,
    "prefetched": 0,
}


def update(seconds=1.0, optimizer="a", samples=8, **more):
    report = {"optimizer": optimizer, "seconds": seconds, "parts_us": {"forward": seconds * 1e6}}
    fetched = {"fetched": {"rows": [1, samples]}} if samples else {}
    return {**report, "passes": 1, "synchronized": False, **fetched, **more}


def follow(updates, *, facts=(), loader=(), later=(), **settings):
    following = Following(Script(path="train.py", **settings))
    following.take([{**LOADER, **dict(loader)}, {"kind": "facts", "pid": 1, **FACTS, **dict(facts)}])
    following.take([{"kind": "updates", "pid": 1, "updates": updates}, *later])
    following.close()
    return following


@pytest.mark.parametrize(
    "odd",
    [{"evaluations": 20}, {"saves": 1}, {"compiles": 1}, {"skips": 1}, {"starts": {"rows": [0, 0.1]}}, {"samples": 3}],
)
def test_a_step_that_is_unlike_the_rest_is_not_timed(odd):
    found = follow([update(9), *[update()] * 4, update(50, **odd), *[update()] * 3]).findings()
    assert (len(found.timed), found.step_s) == (6, 1)


def test_what_every_step_does_is_part_of_it():
    found = follow([update(2, evaluations=1, starts={"rows": [0, 0]})] * 8).findings()
    assert (len(found.timed), found.step_s) == (6, 2)


def test_the_step_is_a_mean_since_workers_deliver_in_bursts():
    assert follow([update(), update(), *[update(4), update(0.1), update(0.1)] * 4]).findings().step_s == pytest.approx(
        1.4
    )


def test_warm_up_outlasts_the_batches_that_workers_had_ready():
    found = follow([update(0.6)] * 8 + [update(2)] * 8, loader={"workers": 4, "prefetched": 8}).findings()
    assert found.step_s == 2


def test_slow_steps_end_the_measurement_early_and_quick_ones_take_five_seconds():
    assert [follow([update(60)] * count).has_enough for count in (2, 3)] == [False, True]
    assert [follow([update(0.125)] * count).has_enough for count in (44, 45)] == [False, True]


def test_the_number_of_steps_that_was_asked_for_is_timed():
    assert not follow([update()] * 8, steps=7).has_enough
    assert len(follow([update()] * 12, steps=7).findings().timed) == 7


def test_a_script_that_ends_during_warm_up_is_timed_without_its_first_step():
    following = follow([update(5), update(0.01), update(0.01)])
    assert (following.is_warm, following.findings().step_s) == (False, 0.01)


@pytest.mark.parametrize("count", range(1, 9))
def test_a_script_has_a_step_wherever_it_ends_around_warm_up(count):
    assert follow([update(0.125)] * count).findings().step_s == 0.125


def test_a_generator_that_steps_every_fifth_round_is_spread_over_the_steps():
    five_rounds = [update(), update(5, "generator", samples=0, evaluations=1), *[update()] * 4]
    found = follow(five_rounds * 5, steps=20).findings()
    assert (found.step_s, found.samples_per_step, found.steps_per_epoch) == (2, 8, 100)


def test_a_batch_that_serves_five_updates_makes_the_epoch_five_times_as_long():
    found = follow([update(), *[update(samples=0)] * 4] * 9, steps=40).findings()
    assert (found.samples_per_step, found.steps_per_epoch) == (8, 500)


def test_other_ranks_are_counted_but_not_timed():
    other_rank = {"kind": "updates", "pid": 2, "updates": [update(7)] * 6}
    found = follow([update()] * 6, facts={"processes": 2}, later=[other_rank]).findings()
    assert (found.step_s, found.samples_per_step) == (1, 16)


def test_what_is_unknown_is_said_and_can_be_stated():
    updates = [update(samples=0)] * 6
    unstated = follow(updates).findings()
    assert (unstated.samples_per_step, unstated.steps_per_epoch) == (None, None)
    assert [notice.code for notice in unstated.notices()] == ["no_loader", "batch_unknown"]
    stated = follow(updates, samples_per_step=32, steps_per_epoch=10).findings()
    assert (stated.record("cpu").epoch_s, stated.samples_per_step) == (10, 32)
    assert [notice.code for notice in stated.notices()] == ["no_loader"]


def test_a_gpus_step_is_timed_without_waiting_and_split_in_steps_of_their_own():
    timed = [update(3)] * 8
    waiting = [update(3, synchronized=True, parts_us={"load": 750_000, "backward": 2_250_000})] * (SPLIT_STEPS + 1)
    before = follow(timed, facts={"device": "cuda:0"})
    assert (before.has_enough, before.lacks_split, before.findings().shares) == (True, True, None)
    after = follow(timed + waiting, facts={"device": "cuda:0"})
    found = after.findings()
    assert (after.lacks_split, found.step_s, round(found.shares.input, 6), round(found.shares.backward, 6)) == (
        False,
        3,
        0.25,
        0.75,
    )
    overlapping = follow([update(2.25)] * 8 + waiting, facts={"device": "cuda:0"}).findings()
    assert (overlapping.shares.input, overlapping.record("cuda:0").loader_s) == (pytest.approx(0), 0.75)


def epochs_of(updates, **settings):
    following = follow(updates, later=[{"kind": "finished", "pid": 1, "seconds": 7}], whole=True, **settings)
    return [(epoch.train_s, epoch.eval_s) for epoch in following.new_epochs(following.findings(), at_end=True)]


def test_an_epoch_is_a_pass_over_the_loader_and_what_follows_is_evaluation():
    first = [update(3, starts={"rows": [0, 1]}), *[update()] * 4]
    second = [
        update(11, starts={"rows": [0, 10]}, evaluations=9),
        update(),
        update(5, evaluations=2),
        update(),
        update(),
    ]
    assert epochs_of(first + second, loader={"batches": 5}) == [(6, 10), (5, 4 + 7)]


def test_an_epoch_that_was_left_early_is_not_passed_off_as_a_fast_one():
    begun = [update(starts={"rows": [0, 0]}), update()]
    assert epochs_of([*begun, *[update()] * 3, *begun], loader={"batches": 5}) == [(5, 0)]


@pytest.mark.parametrize(("last_steps", "epochs", "unevaluated"), [(4, 1, None), (5, 2, 2)])
def test_a_killed_scripts_last_epoch_counts_only_with_all_its_steps(last_steps, epochs, unevaluated):
    epoch = [update(starts={"rows": [0, 0]}), *[update()] * 4]
    following = follow(epoch + epoch[:last_steps], loader={"batches": 5}, whole=True)
    assert [one.train_s for one in following.new_epochs(following.findings(), at_end=True)] == [5] * epochs
    assert following.unevaluated_epoch == unevaluated


def test_a_script_that_succeeds_without_a_last_report_was_not_stopped():
    following = follow([update(starts={"rows": [0, 0]}), *[update()] * 3], loader={"batches": 5}, whole=True)
    following.close(succeeded=True)
    assert (len(following.new_epochs(following.findings(), at_end=True)), following.unevaluated_epoch) == (1, None)


def test_without_a_loader_epochs_are_cut_only_at_a_stated_length():
    assert epochs_of([update(samples=0)] * 8) == []
    assert epochs_of([update(samples=0)] * 8, steps_per_epoch=4) == [(4, 0), (4, 7)]


def test_the_first_updates_by_hand_count_each_though_they_are_reported_as_one():
    updates = [update(3, samples=0, count=3), *[update(samples=0)] * 5]
    assert epochs_of(updates, steps_per_epoch=4) == [(4, 0), (4, 7)]


BEGINS = {"starts": {"rows": [0, 0]}}


def batches(count, seconds, **more):
    return {**update(seconds, **more), "fetched": {"rows": [count, 8 * count]}}


@pytest.mark.parametrize(
    ("epoch", "length", "expected"),
    [
        ([update(8, **BEGINS), update(1, samples=1)], 2, (8, 2, 9)),  # a short second batch
        ([batches(8, 8, **BEGINS), batches(2, 2)], 10, (64, 2, 10)),  # an accumulation's remainder
        ([batches(6, 6, starts={"rows": [2, 2]}), batches(4, 4)], 10, (32, 2, 10)),  # one that goes on into the next
        ([update(**BEGINS), update(), update()], 100, (8, 3, 3)),  # a loop that breaks off
        ([update(**BEGINS), update(), update(5, "generator", 0, evaluations=1), update(), update()], 4, (8, 4, 9)),
        ([update(**BEGINS)], 100, (8, 100, 100)),  # next(iter(loader))
    ],
)
def test_the_batch_the_steps_and_the_time_of_short_epochs(epoch, length, expected):
    found = follow(epoch * 8, loader={"batches": length}).findings().record("cpu")
    assert (found.samples_per_step, found.steps_per_epoch, found.epoch_s) == pytest.approx(expected)


def test_an_epoch_that_was_not_seen_whole_is_scaled_by_its_batches():
    found = follow([batches(8, 8)] * 6).findings().record("cpu")
    assert (found.steps_per_epoch, found.epoch_s) == (13, 100)


def test_two_loaders_add_up_their_samples_and_end_with_the_shorter():
    other = {**LOADER, "key": "more", "batches": 50}
    found = follow([{**update(), "fetched": {"rows": [1, 8], "more": [1, 56]}}] * 6, later=[other]).findings()
    assert (found.samples_per_step, found.steps_per_epoch, found.notices()[0].code) == (64, 50, "loaders")
