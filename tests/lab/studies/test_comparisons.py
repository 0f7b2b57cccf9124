import csv
import re
from types import SimpleNamespace

import pytest

from mlhw.errors import InputError
from mlhw.events import events_of
from mlhw.lab.runs import queueing
from mlhw.lab.studies import comparisons, reports, saved_studies
from mlhw.predictor.remedies import SAMPLES_THAT_FIT
from mlhw.results import Reading
from mlhw.spec import RunSpec, Study
from tests.analysis.made_up import repeats, run
from tests.support import mlhw, mlhw_json, stop_worker


def stored(runs):
    return ",".join(queueing.record(events_of(one)).id for one in runs)


def test_compare_takes_repeats_and_prints_the_documented_keys():
    found = mlhw_json("compare", stored(repeats(2)), stored(repeats(0.5, first_s=2.5, device="cuda", batch_size=128)))
    assert (found["speedup_steady"], found["speedup_overall"]) == pytest.approx((4, 2))
    assert found["interval"][0] < 4 < found["interval"][1]
    assert (found["winner"], found["break_even_epoch"]) == ("candidate", 2)
    assert found["verdict"].startswith("Tesla T4 (batch 128) trains 4.00× faster")
    assert [warning.partition(":")[0] for warning in found["warnings"]] == ["Different batch size"]
    assert found["candidate"]["energy_provenance"] == "estimated"


def test_a_side_that_is_not_repeats_is_refused_with_the_difference():
    with pytest.raises(InputError, match="mixes: learning rate"):
        comparisons.compare(stored([run(), run(lr=0.1)]), stored([run()]))
    with pytest.raises(InputError, match="needs a run"):
        comparisons.compare(",", stored([run()]))


def test_a_comparison_saved_by_hand_keeps_its_baseline():
    saved = saved_studies.save_comparison("Mine", stored([run(device="cuda"), run([2.0] * 3)]).split(","))
    (found,) = comparisons.analyse(saved_studies.study_runs(saved.id), saved).experiments
    assert str(found.headline).startswith("CPU trains 2.00× slower than Tesla T4")


def test_a_t4_is_predicted_only_where_no_gpu_was_measured():
    found = comparisons.analyse([*repeats(2, preset="reference"), *repeats(1)])
    (one,) = comparisons.with_predictions(found, comparisons.default_gpus(found), trace=False).experiments
    (guess,) = one.predictions
    assert (guess.gpu, guess.measured.spec.preset) == ("T4", "tuned")
    assert guess.epoch.low_s < guess.epoch.seconds < guess.epoch.high_s
    assert comparisons.default_gpus(comparisons.analyse([run(), run(device="cuda")])) == []


def test_predicting_never_runs_the_model_file_that_a_stored_run_names(tmp_path):
    script = tmp_path / "net.py"
    script.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\ndef build():\n    pass\n")
    (one,) = comparisons.with_predictions(comparisons.analyse([run(model=f"{script}:build")]), ["T4"]).experiments
    assert (one.predictions, len(one.unpredicted)) == ((), 1)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("lang", ["en", "es"])
def test_a_report_ignores_the_reading_of_a_probe_that_ran_out_of_memory(lang):
    failed = run([], task="probe", more={"status": "failed", "error_kind": "out_of_memory"})
    noted = failed.but(readings=[Reading(name=SAMPLES_THAT_FIT, value=8, unit="samples")])
    without, with_it = (reports.markdown(comparisons.analyse([one]), None, lang) for one in (failed, noted))
    assert with_it == without


def test_a_studys_expected_time_adds_start_up_and_leaves_out_what_cannot_be_predicted(monkeypatch):
    def forecast(spec, *, trace):
        if spec.model == "forest":
            raise InputError("It cannot be predicted.")
        return SimpleNamespace(job_s=10, job_low_s=5, job_high_s=20)

    monkeypatch.setattr("mlhw.lab.estimates.forecasts.forecast", forecast)
    expected = saved_studies.expected_time(Study(name="S", experiments=[RunSpec(), RunSpec(model="forest")], repeats=2))
    assert expected == saved_studies.ExpectedTime(seconds=30, low_s=15, high_s=60, n_runs=4, n_unknown=2)


@pytest.mark.parametrize(
    ("study", "name", "options", "words"),
    [
        ("published-lab", "r.pdf", {}, "open the HTML report and print it"),
        ("published-lab", "r.html", {"lang": "fr"}, "Unknown language"),
        ("published-lab", "r.html", {"gpus": ["Voodoo 2"]}, "Unknown GPU"),
        ("lab", "r.html", {}, "has not been run here"),
    ],
)
def test_a_bad_report_request_names_its_cause_and_writes_nothing(tmp_path, study, name, options, words):
    with pytest.raises(InputError, match=words):
        reports.write_report(study, tmp_path / name, **options)
    assert not (tmp_path / name).exists()


def test_a_run_that_really_diverges_gets_no_verdict_and_strict_json(tmp_path):
    import time

    from mlhw.engine.execute import execute
    from mlhw.events import EventReader, EventWriter, Header

    spec = RunSpec(optimizer="sgd", lr=1e30, epochs=2, threads=1, preset="reference")
    with EventWriter(tmp_path / "wild.jsonl") as log:
        log.write(Header(spec=spec))
        execute(spec, log, time.monotonic())
    wild = queueing.record(EventReader(tmp_path / "wild.jsonl").read_new())
    found = mlhw_json("compare", stored([run()]), wild.id)
    assert (wild.status, found["winner"], found["speedup_steady"], found["speedup_overall"]) == (
        "diverged",
        None,
        None,
        None,
    )
    assert "diverged" in found["verdict"]
    assert found["warnings"][0].startswith("Diverged")


@pytest.mark.slow
def test_one_study_from_two_machines_gets_one_verdict_and_a_report_in_both_languages(tmp_path, home):
    plan = tmp_path / "study.toml"
    plan.write_text(
        'name = "Two homes"\nmodels = ["mlp"]\nepochs = 3\nthreads = [1]\npresets = ["reference"]\nrepeats = 2\n'
    )
    cluster = {"MLHW_MACHINE": "cluster"}
    colab = {"MLHW_MACHINE": "colab", "MLHW_HOME": str(tmp_path / "other-home")}
    try:
        there = mlhw_json("study", plan, "--detach", env=colab)
        here = mlhw_json("study", plan, env=cluster)
        with pytest.MonkeyPatch.context() as patch:
            for name, value in colab.items():
                patch.setenv(name, value)
            assert [queueing.wait(one["id"]).status for one in there["runs"]] == ["succeeded"] * 2
        mlhw("export", "Two homes", "-o", tmp_path / "colab.zip", env=colab)
    finally:
        stop_worker(tmp_path / "other-home")
    assert mlhw_json("import", tmp_path / "colab.zip", env=cluster)["imported"] == 2

    english = mlhw_json("report", "Two homes", "-o", tmp_path / "report.html", env=cluster)
    assert (english["id"], len(english["runs"])) == (here["id"], 4)
    (one,) = english["verdicts"]
    assert all(words in one["verdict"] for words in ("CPU (cluster)", "CPU (colab)", "95% interval"))
    assert any(text.startswith("Accuracy agrees") for text in one["evidence"])
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert one["verdict"] in page
    assert page.count("<svg") >= 6
    assert not re.search(r"<script|<link|https?:|src=", page)

    report, *beside = reports.write_report("Two homes", tmp_path / "mi informe.md", lang="es")
    text = report.read_text(encoding="utf-8")
    assert all(words in text for words in ("Resultados en CPU (cluster)", "Resultados en CPU (colab)", "Conclusión"))
    assert re.findall(r"\]\(mi%20informe_files/(.+?)\)", text) == [file.name for file in beside]
    assert beside[0].read_bytes().startswith(b"\x89PNG")
    epochs = list(csv.DictReader(beside[-1].read_text(encoding="utf-8-sig").splitlines()))
    assert (len(epochs), {row["machine"] for row in epochs}) == (12, {"cluster", "colab"})
