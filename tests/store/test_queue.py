from concurrent.futures import ThreadPoolExecutor

import pytest

from mlhw.errors import InputError
from mlhw.events import Ended, advance
from mlhw.results import Machine
from mlhw.store import queue, runs, workers
from tests.made_runs import queued

pytestmark = pytest.mark.usefixtures("each_database")


def offer(name="a", devices=("cpu",), allows_code=False):
    return workers.Offer(id=f"{name}/1", machine=Machine(name=name), devices=devices, allows_code=allows_code)


def drain(by):
    return [entry.id for entry in iter(lambda: queue.claim(by), None)]


def status(run_id):
    return runs.get([run_id])[run_id].status


@pytest.mark.slow
def test_racing_workers_claim_each_run_once():
    ids = queue.enqueue([queued() for _ in range(120)])
    with ThreadPoolExecutor(6) as pool:
        claims = list(pool.map(drain, map(offer, "abcdef")))
    assert sorted(run_id for claimed in claims for run_id in claimed) == sorted(ids)


def test_racing_clicks_with_one_key_queue_one_launch():
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: queue.enqueue([queued(), queued()], key="click"), range(6)))
    assert answers == [[entry.id for entry in queue.active()]] * 6
    assert len(answers[0]) == 2


def test_a_run_goes_only_to_a_worker_that_suits_it():
    gpu, pinned, code, plain = queue.enqueue(
        [queued(device="cuda"), queued(machine="b"), queued(model="m.py:f"), queued()]
    )
    queue.enqueue([queued()], runner="slurm")
    for by, expected in [
        (offer(), [plain]),
        (offer("b", ("cpu", "cuda:0")), [gpu, pinned]),
        (offer(allows_code=True), [code]),
    ]:
        assert [entry.id for entry in queue.active() if entry.status == "queued" and entry.suits(by)] == expected
        assert drain(by) == expected


def test_cancel_ends_a_waiting_run_and_flags_a_claimed_one():
    claimed, waiting = queue.enqueue([queued(), queued()])
    queue.claim(offer())
    assert not queue.cancel_requested(claimed)
    assert (queue.request_cancel(claimed), queue.request_cancel(waiting)) == (False, True)
    assert (status(claimed), status(waiting), queue.cancel_requested(claimed)) == ("running", "cancelled", True)
    assert queue.claim(offer()) is None


def test_a_run_that_was_given_up_on_is_not_put_back():
    (run_id,) = queue.enqueue([queued()])
    queue.claim(offer())
    queue.give_up_on(offer())
    queue.release(run_id)
    assert status(run_id) == "interrupted"


def test_a_full_queue_refuses_the_whole_launch(monkeypatch):
    monkeypatch.setattr(queue, "MAX_QUEUED_RUNS", 3)
    queue.enqueue([queued(), queued()])
    with pytest.raises(InputError, match="limit of 3"):
        queue.enqueue([queued(), queued()])
    assert len(queue.active()) == 2


def test_a_silent_machines_run_is_interrupted_until_its_log_says_otherwise(monkeypatch):
    run = queued()
    queue.enqueue([run])
    workers.heartbeat(offer())
    queue.claim(offer())
    assert [seen.online for seen in workers.sightings()] == [True]
    monkeypatch.setenv("MLHW_LEASE_S", "0")
    assert [seen.online for seen in workers.sightings()] == [False]
    queue.give_up_on(offer())
    assert (status(run.id), queue.claim(offer("b"))) == ("interrupted", None)
    runs.save(advance(run, [Ended(status="succeeded")]))
    assert (status(run.id), runs.get([run.id])[run.id].error) == ("succeeded", None)
