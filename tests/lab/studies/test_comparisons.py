import csv
import re
from types import SimpleNamespace

import pytest

from mlhw.analysis.language import say
from mlhw.errors import InputError
from mlhw.events import events_of, now
from mlhw.lab.runs import queueing
from mlhw.lab.studies import comparisons, predicted_gpus, reports, saved_studies, study_files
from mlhw.predictor.remedies import SAMPLES_THAT_FIT
from mlhw.report.document.discussion import conclusion
from mlhw.results import ComparisonOptions, DeletedRun, Reading, SavedStudy
from mlhw.spec import RunSpec, Study
from mlhw.store import studies
from tests.analysis.made_up import repeats, run
from tests.in_process import mlhw, mlhw_json
from tests.support import stop_worker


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
    (one,) = predicted_gpus.with_predictions(found, predicted_gpus.default_gpus(found), trace=False).experiments
    guess, textbook = one.predictions
    assert (guess.gpu, guess.measured.spec.preset, textbook.measured.spec.preset) == ("T4", "tuned", "reference")
    assert guess.epoch.low_s < guess.epoch.seconds < guess.epoch.high_s
    assert predicted_gpus.default_gpus(comparisons.analyse([run(), run(device="cuda")])) == []


def test_predicting_never_runs_the_model_file_that_a_stored_run_names(tmp_path):
    script = tmp_path / "net.py"
    script.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\ndef build():\n    pass\n")
    (one,) = predicted_gpus.with_predictions(comparisons.analyse([run(model=f"{script}:build")]), ["T4"]).experiments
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


def test_a_gpu_is_predicted_for_each_loop_that_the_cpu_really_ran():
    def beside(**used):
        tuned = run(
            [0.002] * 3, setup={"options": {"resident": True, "sync_once": True, "fused_optimizer": True, **used}}
        )
        found = comparisons.analyse([run([0.136] * 3, preset="reference"), tuned])
        return predicted_gpus.with_predictions(found, ["T4"], trace=False)

    found = beside(capture=True, skip_zeros=True)
    (graph, textbook), (eager, _) = found.experiments[0].beside, beside(capture=False).experiments[0].beside
    assert (graph.replayed, eager.replayed, textbook.replayed) == (True, False, False)
    assert graph.epoch.seconds < eager.epoch.seconds < textbook.epoch.seconds
    assert (str(graph.label), str(textbook.label)) == ("T4 (tuned, predicted)", "T4 (reference, predicted)")
    first, second, third = comparisons.verdicts(found)[0]["predicted"]
    assert all(
        words in first for words in ("CUDA graph", "CPU (tuned) used kernels or rewrites that the GPU side lacks")
    )
    assert all(words in second for words in ("reference loop on both", "faster than CPU (reference)"))
    assert all(words in third for words in ("a choice of its own", "68.0× faster than CPU (reference)"))
    (concluded,) = conclusion(found.experiments)
    assert "que la GPU no tiene (Saltar los gradientes nulos)" in say(concluded.text, "es")


def test_a_card_without_bfloat16_is_said_to_use_other_arithmetic():
    found = comparisons.analyse([run(precision="amp", setup={"precision": "amp_bf16"})])
    old, new = predicted_gpus.with_predictions(found, ["T4", "L4"], trace=False).experiments[0].predicted
    assert "the arithmetic differs (amp_bf16 against amp_fp16)" in str(old)
    assert "like for like" not in str(new)


def test_compare_tells_an_edited_model_from_repeats():
    ids = stored([run([s] * 3, model="/m.py:net", setup={"n_parameters": s}) for s in (16, 8192)])
    with pytest.raises(InputError, match="mixes: model"):
        comparisons.compare(ids, ids)
    found = comparisons.compare(*ids.split(","))
    assert "same settings" not in found.verdict
    assert "m.py:net v1, 16 parameters against m.py:net v2, 8,192 parameters" in found.warnings[0]


def test_the_command_in_a_report_finds_a_study_that_was_renamed(tmp_path, monkeypatch):
    monkeypatch.setattr("mlhw.report.document.render.draw", lambda *_, **__: b"")
    plan = Study(name="First name", experiments=[RunSpec()])
    saved = saved_studies.saved_as(plan).but(runs=stored([run(on="a"), run(on="b")]).split(","))
    studies.save(saved)
    saved_studies.annotate_study(saved.id, name="Second name")
    text = reports.write_report("Second name", tmp_path / "r.md", gpus=[])[0].read_text()
    named = re.findall(r"^mlhw (?:report|export) (.+) -o", text, flags=re.MULTILINE)
    assert [saved_studies.get_study(name).name for name in named] == ["Second name"] * 2
    printed_plan = study_files.parse_study(re.search(r"```toml\n(.*?)```", text, flags=re.DOTALL)[1])
    assert saved_studies.saved_as(printed_plan).id == named[0]


def test_a_saved_comparison_keeps_its_options_and_names_what_it_lost(tmp_path, monkeypatch):
    monkeypatch.setattr("mlhw.report.document.render.draw", lambda *_, **__: b"")
    ids = stored([run([2.0] * 3, preset="reference"), run()]).split(",")
    options = ComparisonOptions(baseline=ids[1], gpus=("L4",), target_accuracy=0.5)
    lost = [DeletedRun(id="a", title="Old CPU", baseline=True), DeletedRun(id="b", title="Spare")]
    studies.save(SavedStudy(id="mine-1", name="Mine", created_at=now(), runs=ids, options=options, deleted=lost))
    (one,) = mlhw_json("report", "Mine", "-o", tmp_path / "r.md")["verdicts"]
    assert one["verdict"].startswith("CPU (reference) trains 2.00× slower")
    assert one["predicted"][0].startswith("The L4")
    assert "“Old CPU”, was deleted" in one["warnings"][0]
    assert "1 run that was deleted" in one["warnings"][1]
    assert all(words in (tmp_path / "r.md").read_text() for words in ("“Old CPU”, was deleted", "50.0%"))
