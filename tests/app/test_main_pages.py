import pytest
import streamlit as st

from mlhw.events import Ended, Header
from mlhw.lab import exchange
from mlhw.lab.estimates.forecasts import Forecast
from mlhw.lab.runs import history, published, queueing
from mlhw.machine.devices import Device
from mlhw.results import Epoch, Fit, Progress
from mlhw.spec import RunSpec
from tests import made_runs
from tests.app.pages import CPU, drawn, named, text_of, with_devices


@pytest.fixture
def model_file(tmp_path):
    """A model whose file leaves a mark if it is ever run."""
    file = tmp_path / "net.py"
    file.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\ndef build(): ...")
    yield f"{file}:build"
    assert not (tmp_path / "ran").exists()


def queued_specs():
    return [run.spec for run in history.get_runs([row.id for row in queueing.queue()])]


def test_without_a_gpu_the_default_is_reference_against_tuned(open_page):
    app = open_page("train")
    assert "NVIDIA GPU: its driver is too old." in text_of(app)
    drawn(named(app.button, "Launch").click())
    assert queued_specs() == [RunSpec(preset="reference"), RunSpec()]


def test_with_a_gpu_the_default_is_cpu_against_gpu(open_page, monkeypatch):
    with_devices(monkeypatch, CPU, Device(id="cuda:0", name="Tesla T4"))
    drawn(named(open_page("train").button, "Launch").click())
    assert queued_specs() == [RunSpec(), RunSpec(device="cuda:0")]


def test_only_models_that_suit_the_data_are_offered(open_page):
    offered = named(open_page("train", dataset="iris").selectbox, "Model").options
    assert "Random forest" in offered and "SmallCNN" not in offered


def test_a_classical_model_is_one_run_on_the_cpu(open_page, monkeypatch):
    with_devices(monkeypatch, CPU, Device(id="cuda:0", name="Tesla T4"))
    app = drawn(named(open_page("train", dataset="iris").selectbox, "Model").select("forest"))
    drawn(named(app.button, "Launch").click())
    assert [(spec.model, spec.device) for spec in queued_specs()] == [("forest", "cpu")]


@pytest.mark.parametrize(
    ("label", "value", "message"), [("Learning rate", "0", "learning rate"), ("Accumulation", "100", "cannot be split")]
)
def test_a_bad_setting_is_named_and_cannot_be_launched(open_page, label, value, message):
    app = drawn(named(open_page("train").text_input, label).set_value(value))
    assert message in app.error[0].value.lower()
    assert named(app.button, "Launch").disabled


@pytest.mark.parametrize(("job_s", "offered"), [(599, False), (601, True)])
def test_the_probe_is_offered_past_ten_minutes(open_page, monkeypatch, job_s, offered):
    times = {f"{span}_{part}s": job_s for span in ("epoch", "job") for part in ("", "low_", "high_")}
    forecast = Forecast(device_name="this CPU", provenance="predicted", **times)
    monkeypatch.setattr("mlhw.lab.estimates.forecast", lambda spec, trace: forecast)
    app = open_page("train")
    assert ("Probe first" in [each.label for each in app.button]) is offered
    if offered:
        drawn(named(app.button, "Probe first").click())
        assert {spec.task for spec in queued_specs()} == {"probe"}


def test_a_study_file_cannot_name_a_python_file(open_page, model_file):
    app = open_page("studies", plan="From a file")
    app = drawn(app.file_uploader[0].upload("plan.toml", f'models = ["{model_file}"]'.encode()))
    assert "the dashboard never runs one" in text_of(app)
    assert "Launch" not in [each.label for each in app.button]


def test_a_stored_run_of_a_python_file_cannot_be_run_again(open_page, model_file):
    app = open_page("run", id=queueing.record(made_runs.finished_events(model=model_file)).id)
    assert "the dashboard never runs one" in text_of(drawn(named(app.button, "Run again").click()))
    assert queueing.queue() == []


def test_run_again_queues_the_same_spec(open_page):
    first = queueing.record(made_runs.finished_events(lr=0.02, seed=7))
    drawn(named(open_page("run", id=first.id).button, "Run again").click())
    assert queued_specs() == [first.spec]


def test_an_uploaded_study_shows_its_size_and_launches(open_page):
    app = open_page("studies", plan="From a file")
    app = drawn(app.file_uploader[0].upload("plan.toml", b'models = ["mlp"]\nbatch_sizes = [8, 16]\nrepeats = 2'))
    assert "**4 runs**" in text_of(app)
    drawn(named(app.button, "Launch").click())
    assert [spec.batch_size for spec in queued_specs()] == [8, 16, 16, 8]


@pytest.mark.services
def test_a_study_goes_to_slurm_with_the_forms_options(open_page, slurm):
    app = open_page("studies", plan="From a file")
    app.file_uploader[0].upload("plan.toml", b'models = ["mlp"]\nepochs = 10000\nrepeats = 1')
    app.session_state["elsewhere"] = "Slurm"
    drawn(app)
    named(app.text_input, "CPUs").set_value("1")
    named(app.text_input, "Time limit").set_value("17")
    app.session_state["elsewhere"] = "Slurm"
    drawn(named(app.button, "Submit to Slurm").click())
    assert len(queueing.queue()) == 1, text_of(app)
    assert "TimeLimit=00:17:00" in slurm.run("scontrol", "show", "job", *slurm.jobs())


def test_a_grid_leaves_out_the_pairs_that_cannot_train(open_page):
    app = open_page("studies", plan="Your own grid")
    named(app.multiselect, "Datasets").select("iris")
    app = drawn(named(app.multiselect, "Models").select("smallcnn"))
    assert "Left out: SmallCNN on Iris" in text_of(app) and "**18 runs**" in text_of(app)


def test_a_queued_run_says_what_it_waits_for_and_can_be_cancelled(open_page):
    _, second = queueing.submit_many([RunSpec(), RunSpec(seed=1)])
    assert "2 runs waiting" in text_of(open_page("machines"))
    app = open_page("run", id=second.id)
    assert "behind 1 other run" in app.get("progress")[0].text
    drawn(named(app.button, "Cancel").click())
    assert history.get_run(second.id).status == "cancelled"


def test_a_classical_run_shows_its_fit(open_page):
    fit = Fit(fit_s=0.125, predict_s=0.01, accuracy=0.95)
    run = queueing.record([Header(spec=RunSpec(model="forest")), fit, Ended(status="succeeded")])
    figures = {metric.label: metric.value for metric in open_page("run", id=run.id).metric}
    assert figures == {"Best accuracy": "95.0%", "Fit": "125 ms", "Prediction": "10.0 ms"}


def test_a_published_run_shows_only_what_its_source_states(open_page):
    app = open_page("run", id=published.runs()[0].id)
    assert "Published" in text_of(app)
    assert "Batch size" not in app.table[0].value.index
    assert not app.button and not app.code


def test_history_imports_a_table_of_epochs_and_refuses_a_damaged_bundle(open_page):
    app = open_page("history")
    assert "No runs yet" in text_of(app)
    app = drawn(app.file_uploader[0].upload("cut.zip", b"PK\x03\x04"))
    assert "cut.zip" in text_of(app) and app.error
    app = drawn(app.file_uploader[0].upload("epochs.csv", b"epoch,train_s,device\n1,2.5,cpu\n2,2.0,cpu\n"))
    assert "epochs.csv: imported" in text_of(app)
    assert list(app.dataframe[0].value["Steady epoch"]) == [2.0]


def test_an_import_is_made_although_a_redraw_cuts_it_short(open_page, monkeypatch):
    real = exchange.import_file

    def interrupted(content, name):
        monkeypatch.setattr(exchange, "import_file", real)
        st.rerun()  # as when a run ends just then

    monkeypatch.setattr(exchange, "import_file", interrupted)
    app = drawn(open_page("history").file_uploader[0].upload("epochs.csv", b"epoch,train_s,device\n1,2.5,cpu\n"))
    assert "epochs.csv: imported 1 run." in text_of(app)


def test_history_filters_follow_the_address(open_page):
    for model in ("mlp", "smallcnn"):
        queueing.record(made_runs.finished_events(model, model=model))
    assert list(open_page("history", by_model="SmallCNN").dataframe[0].value["Run"]) == ["smallcnn"]
    assert "None of the 2 runs matches" in text_of(open_page("history", q="nothing like it"))


def test_a_link_to_a_deleted_run_is_a_message(open_page):
    assert "There is no run" in text_of(open_page("run", id="gonegonego"))


def test_time_left_leaves_out_the_warm_up(open_page):
    from ui.common import progress

    epochs = [Epoch(epoch=number, train_s=seconds, eval_s=1) for number, seconds in ((1, 60), (2, 9), (3, 9))]
    halfway = Progress(epoch=4, step=50, steps=100, elapsed_s=4)
    run = made_runs.queued(epochs=5).but(status="running", epochs=epochs, progress=halfway)
    assert progress.describe(run) == "Epoch 4 of 5, step 50 of 100. About 15 s left."
    assert progress.fraction_done(run) == 0.7
    assert progress.seconds_left(run.but(epochs=(), progress=halfway.but(epoch=1))) == 36
