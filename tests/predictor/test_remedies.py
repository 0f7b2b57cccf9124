import pytest

from mlhw.predictor.job import Job
from mlhw.predictor.memory.footprint import Footprint, largest_power_of_two
from mlhw.predictor.remedies import changes_to, changes_to_run, halve_until
from mlhw.spec import RunSpec


def test_a_run_keeps_its_batch_in_parts_or_takes_a_smaller_one_whole():
    assert changes_to_run(RunSpec(batch_size=100, accumulation=2, nproc=2), at_once=8) == {
        "accumulation": {"accumulation": 7},
        "batch": {"batch_size": 16, "accumulation": 1},
        "precision": {"precision": "amp"},
        "checkpointing": {"checkpointing": True},
    }


def test_a_change_that_is_made_already_or_cannot_be_made_is_left_out():
    assert changes_to_run(RunSpec(precision="amp", checkpointing=True), at_once=0) == {}
    assert "accumulation" not in changes_to_run(RunSpec(batch_size=10_000), at_once=1)
    assert changes_to(Job(model="mlp", training=False)) == {"precision": {"precision": "fp16"}}


@pytest.mark.parametrize(("most", "found"), [(100, 64), (20, 16), (1, 1), (0, 0)])
def test_halving_stops_at_the_first_size_that_fits(most, found):
    assert halve_until(lambda size: size <= most, 64) == found == min(64, largest_power_of_two(most))


def test_a_footprint_leaves_room_for_the_backward_pass():
    # 1,200 spare bytes hold 120 forward passes of 10 bytes, but only 80 with their backward ones.
    assert Footprint(300, 10).samples_within(1500, limit=1000) == 64
    assert Footprint(300, 10).samples_within(1500, limit=40) == 32
    assert Footprint(300, 10).samples_within(299, limit=40) == 0
