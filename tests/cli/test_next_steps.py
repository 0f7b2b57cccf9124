"""Each answer names the command that follows it, and that command works."""

import json
import shlex

import pytest
from typer.testing import CliRunner

from mlhw import lab
from mlhw.cli import app
from mlhw.errors import InputError
from mlhw.events import events_of
from mlhw.jobs import logs
from mlhw.lab.runs import queueing
from mlhw.lab.runs.commands import study_command
from mlhw.lab.studies import saved_studies
from mlhw.lab.studies.script_plans import study_of
from mlhw.spec import Script
from tests import own_script
from tests.analysis import made_up
from tests.promises.commands import printed, printed_json
from tests.support import mlhw


def stored(run):
    return queueing.record(events_of(run)).id


def last_command(output):
    return output.rpartition(": mlhw ")[2].strip()


def test_a_fine_tune_leads_to_running_the_model_on_the_same_card():
    said = printed("advise --model 'SmolLM2 135M' --gpu t4 --owned --budget 500 --method lora --seq-len 64")
    assert last_command(said) == "advise --model 'SmolLM2 135M' --inference --budget 500 --gpu t4 --owned"


def test_a_run_leads_to_advice_and_a_scripts_also_to_a_report():
    own, script = stored(made_up.run()), stored(made_up.script(0.1, "--lr", "0.1"))
    assert last_command(printed(f"show {own}")) == f"advise --run {own}"
    said = printed(f"show {script}")
    assert last_command(said) == f"advise --run {script}" and "mlhw study /home/ana/train.py -- --lr 0.1\n" in said


@pytest.mark.parametrize("typed_in", ["mine", "."])
@pytest.mark.parametrize("runs_in", ["mine", "mine/data", "."])
def test_a_scripts_study_runs_it_where_it_was_measured(tmp_path, monkeypatch, typed_in, runs_in):
    script = Script(path=str(own_script.write(tmp_path / "mine")), args=["-x"], steps=7, folder=str(tmp_path / runs_in))
    monkeypatch.chdir(tmp_path / typed_in)
    _, verb, *words = shlex.split(study_command(script))
    planned = json.loads(printed(shlex.join([verb, "--dry-run", "--json", *words])))["planned"]
    assert Script(**planned[0]["script"]) == script


@pytest.mark.slow
def test_a_comparison_leads_to_a_report_of_runs_that_were_never_saved_together(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ids = [stored(made_up.run()), stored(made_up.imported((0.5, 0.5, 0.5)))]
    written = printed_json(last_command(printed(f"compare {ids[0]} {ids[1]}")))
    assert (written["runs"], written["id"]) == (ids, None)
    assert "2.00×" in written["verdicts"][0]["verdict"] and "Tesla T4" in (tmp_path / "report.html").read_text()
    for typed, said in (("nothing", "Unknown study"), (f"{ids[0]},nothing", "nothing")):
        with pytest.raises(InputError, match=said):
            lab.write_report(typed, "other.html")


@pytest.mark.slow
def test_a_report_by_name_says_that_another_study_has_that_name(tmp_path):
    script = str(own_script.write(tmp_path / "mine"))
    saved = [saved_studies.saved_as(study_of(Script(path=script, args=[lr]))) for lr in "12"]
    for study in saved:
        run = made_up.script()
        logs.add_finished([run], [study.but(runs=[run.id])])
    assert f"The runs of {saved[0].id}" in mlhw("report", "train", "-o", tmp_path / "report.html").stderr


@pytest.mark.parametrize("left_by_the_shell", ["000", ",000", "$2,000"])
def test_a_budget_that_the_shell_ate_is_refused_and_not_taken_for_nothing(left_by_the_shell):
    done = CliRunner().invoke(app, ["advise", "--model", "8B", "--budget", left_by_the_shell])
    assert done.exit_code == 2 and "as in --budget 2000" in done.output


@pytest.mark.parametrize("typed", ["12GB", "a 12 GB card"])
def test_a_size_in_place_of_a_gpu_lists_the_cards_of_that_size(typed):
    with pytest.raises(InputError, match=r"name yours.*RTX 3060 12 GB") as refused:
        lab.advise("8B", gpu=typed)
    assert "RTX 4070" in str(refused.value) and "V100" not in str(refused.value)
