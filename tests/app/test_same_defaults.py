"""A page that is left as it opens asks for what its command does with no flags."""

import shlex

import pytest

from mlhw import lab
from mlhw.advisor.question import Question
from mlhw.lab import estimates, studies
from mlhw.lab.runs import history, queueing
from tests.app.pages import drawn, named
from tests.promises.commands import printed, printed_json


def queued_specs():
    return [run.spec for run in history.get_runs([row.id for row in queueing.queue()])]


@pytest.mark.parametrize("dataset", ["digits", "iris", "tokens"])
def test_train_launches_the_job_of_mlhw_run(open_page, dataset):
    drawn(named(open_page("train", dataset=dataset).button, "Launch").click())
    (on_the_page,) = (spec for spec in queued_specs() if spec.preset == "tuned")
    job = f"--model {on_the_page.model} --dataset {dataset}"
    assert lab.get_run(printed_json(f"run {job} --detach")["id"]).spec == on_the_page
    assert printed_json(f"probe {job} --detach")["spec"]["epochs"] == on_the_page.epochs
    assert estimates.workload_for(Question(model=on_the_page.model, dataset=dataset)).epochs == on_the_page.epochs


def test_a_grid_trains_as_long_as_train_and_repeats_as_often_as_a_study_file(open_page):
    drawn(named(open_page("studies", plan="Your own grid").button, "Launch").click())
    plan = lab.get_study("My study").plan
    assert {job.epochs for job in plan.experiments} == {printed_json("run --detach")["spec"]["epochs"]}
    assert plan.repeats == studies.parse_study(b'models = ["mlp"]', name="x").repeats


@pytest.mark.parametrize(
    ("query", "flags"),
    [
        ({}, "--model ResNet-50"),
        ({"task": "Fine-tune"}, "--model 'Llama 3.1 8B'"),
        ({"task": "Run"}, "--model 'Llama 3.1 8B' --inference"),
        ({"task": "Fine-tune", "budget": "$2,000", "free": "false"}, "--model 'Llama 3.1 8B' --budget 2000 --no-free"),
    ],
)
def test_the_advisor_asks_what_mlhw_advise_does_and_can_say_so(open_page, monkeypatch, query, flags):
    asked = []

    def record(question, **_):
        asked.append(question)
        raise estimates.NotTracedError("Recorded.", "mlhw advise")

    monkeypatch.setattr("mlhw.lab.estimates.answer", record)
    monkeypatch.setattr("mlhw.lab.estimates.advice.answer", record)
    open_page("advisor", **query)
    with pytest.raises(lab.InputError, match="Recorded"):
        printed(f"advise {flags}")
    on_the_page, in_the_terminal = asked
    assert on_the_page == in_the_terminal
    assert shlex.split(estimates.advise_command(on_the_page)) == shlex.split(f"mlhw advise {flags}")
