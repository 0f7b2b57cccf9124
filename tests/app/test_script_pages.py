"""A user's own script on the pages, none of which may run it."""

import shlex

import pytest

from mlhw import lab
from mlhw.events import Started, advance, events_of
from mlhw.jobs import launcher
from mlhw.lab.runs import queueing
from mlhw.results import Notice, Progress
from mlhw.spec import RunSpec, Script
from mlhw.store import queue, runs
from tests.analysis.made_up import on_cluster_and_colab, script
from tests.app.pages import drawn, named, text_of
from tests.made_runs import queued

OWN = {"job": "My own script"}


def stored(run):
    return queueing.record(events_of(run)).id


def code_of(app):
    return [block.value for block in app.code]


def test_train_gives_the_commands_for_a_typed_script_and_has_nothing_to_launch(open_page):
    app = open_page("train", **OWN)
    assert code_of(app) == ["mlhw measure train.py", "mlhw advise --script train.py"]
    assert not app.button
    named(app.text_input, "Script").set_value("my runs/gan.py")
    named(app.text_input, "Its arguments").set_value("--data ~/faces --tag 'a b; $(c)'")
    named(app.text_input, "Python").set_value("/env/bin/python")
    drawn(app.checkbox[0].check())
    own = "--data ~/faces --tag 'a b; $(c)'"
    assert code_of(app) == [
        f"mlhw measure --python /env/bin/python --whole 'my runs/gan.py' {own}",
        f"mlhw advise --script 'my runs/gan.py' --python /env/bin/python -- {own}",
    ]


@pytest.mark.parametrize(
    ("label", "typed", "said"),
    [("Its arguments", "--tag 'open", "inside a quotation"), ("Script", "python train.py --lr 1", "only its file")],
)
def test_train_refuses_what_is_no_command(open_page, label, typed, said):
    app = drawn(named(open_page("train", **OWN).text_input, label).set_value(typed))
    assert said in text_of(app) and not app.code


def test_a_scripts_page_leads_with_its_step_and_gives_a_command_in_place_of_run_again(open_page):
    notice = Notice(code="scratch", text="Its files went to a scratch folder.")
    run = script(0.1, "--lr", "0.1", more={"notices": [notice]})
    app = open_page("run", id=stored(run))
    figures = [(metric.label, metric.value) for metric in app.metric]
    assert figures[:3] == [("Step", "100 ms"), ("Epoch, scaled", "≈ 10.0 s"), ("Peak RAM", "400 MiB")]
    text = text_of(app)
    assert "take 75% of a step" in text and "Net, 5,000 parameters" in text and notice.text in text
    assert "Where one step's time goes" in text and "Tuned" not in text
    assert "Run again" not in [button.label for button in app.button]
    assert shlex.split(code_of(app)[0])[-3:] == ["/home/ana/train.py", "--lr", "0.1"]
    assert any(f"run={run.id}" in link.proto.query_string for link in app.get("page_link"))


@pytest.mark.parametrize("page", ["run", "compare"])
def test_a_failed_scripts_last_lines_stay_plain_and_nothing_retries_it(open_page, page):
    lines = "Traceback:\n    **x** = ![a](http://example.org)\nCUDA out of memory"
    failed = {"status": "failed", "error": f"train.py failed. Its last lines:\n{lines}", "error_kind": "out_of_memory"}
    run_id = stored(script(more={**failed, "script_steps": None}))
    app = open_page(page, id=run_id, runs=run_id)
    assert lines in code_of(app) and "Traceback" not in text_of(app)
    assert not {"Run again", "Retry with this"} & {button.label for button in app.button}


def test_a_study_file_with_a_script_gives_its_command(open_page, tmp_path):
    file = tmp_path / "train.py"
    file.touch()
    plan = f'[[experiments]]\nscript = "{file}"'
    app = drawn(open_page("studies", plan="From a file").file_uploader[0].upload("my plan.toml", plan.encode()))
    assert code_of(app) == ["mlhw study 'my plan.toml'"]
    assert not app.button and lab.list_runs() == []


def test_no_launch_takes_a_script(open_page):
    from ui.common import launch

    with pytest.raises(lab.InputError, match=r"never runs a script.*mlhw measure .*train\.py"):
        launch.prepare([RunSpec(), RunSpec(script=Script(path="train.py"))])


def test_a_running_script_shows_its_activity_and_no_count_of_epochs(open_page, monkeypatch):
    monkeypatch.setattr(launcher, "tend", lambda: None)
    run = queued(script=Script(path="/home/ana/train.py"))
    queue.enqueue([run])
    queue.claim(launcher.automatic_offer())
    runs.save(advance(run, [Started(), Progress(step=5, steps=20, activity="Timing step 6"), script().script_steps]))
    (bar,) = open_page("run", id=run.id).get("progress")
    assert bar.proto.text.replace("\\", "") == "Timing step 6. 100 ms a step so far."
    assert bar.proto.value == 25
    assert any("100 ms a step" in link.proto.label for link in open_page("train", **OWN).get("page_link"))


def test_compare_leads_with_the_speed_up_of_a_step(open_page):
    app = open_page("compare", runs=",".join(map(stored, on_cluster_and_colab())))
    assert [(metric.label, metric.value) for metric in app.metric] == [("Speed-up of a step", "10.0×")]
    assert text_of(app).count("A step takes 10.0 ms against 100 ms.") == 1
    assert not app.warning


def test_history_lists_a_scripts_step_and_arguments(open_page):
    stored(script(0.25, "--lr", "0.1"))
    (row,) = open_page("history").dataframe[0].value.to_dict("records")
    assert (row["Job"], row["Step"]) == ("train.py --lr 0.1", 250)
    assert "Best accuracy" not in row


def test_studies_gives_a_scripts_commands_for_each_place(open_page):
    app = drawn(named(open_page("studies", plan="My own script").text_input, "Its arguments").set_value("--lr 1"))
    assert code_of(app) == [f"mlhw study train.py {flags}-- --lr 1" for flags in ("", "--slurm ", "--colab to-colab ")]
    assert not app.button
