"""What is typed into a form is launched, or refused by name: it is never dropped or replaced."""

import re

import pytest

from mlhw.lab.runs import history, queueing
from mlhw.machine.devices import Device
from tests.app.pages import CPU, drawn, named, text_of, with_devices


def typed(app, label, text):
    return drawn(named(app.text_input, label).input(text))


def chosen(app, label, option):
    return drawn(named(app.selectbox, label).select(option))


def launched(app, button="Launch"):
    drawn(named(app.button, button).click())
    return history.get_runs([row.id for row in queueing.queue()])


@pytest.mark.usefixtures("open_page")
def test_numbers_are_read_as_people_write_them():
    from ui.common.fields import read_number

    meant = {"2,499.50": 2499.5, "1 000": 1000, "0,001": 0.001, "2,5": 2.5, "1e-3": 0.001, " $350": 350, "１５": 15}
    assert {text: read_number(text, "$") for text in meant} == meant
    assert {read_number(text) for text in ("", "1e", "-", "1.2.3", "ten", "nan", "1e999", "5 6", "$5")} == {None}


@pytest.mark.usefixtures("open_page")
def test_a_point_that_may_mark_thousands_is_asked_about():
    from ui.common.fields import Rule

    budget, rate = Rule(0, 10**6, unit="$"), Rule(0, 999, unit="$")
    assert (budget.read("$2.499"), budget.read("2.4990"), rate.read("$2.499")) == (None, 2.499, 2.499)
    assert budget.fault("Budget", "$2.499").endswith("Type 2499 or 2.4990.")


def test_nothing_is_launched_while_a_number_is_at_fault(open_page):
    app = open_page("train")
    faults = {
        "Epochs": ("0", "10001", "2.5", "1.000", "1e", ""),
        "Learning rate": ("0", "1e-"),
        "Repeats": ("-1",),
        "Time limit, s": ("0",),
        "CPU threads": ("two",),
    }
    for label, texts in faults.items():
        for text in texts:
            named(app.text_input, label).input(text)
            assert not launched(app), (label, text)  # the click comes with the value, before the button is disabled
            assert named(app.button, "Launch").disabled and re.search(f"{label} (cannot be|is empty)", text_of(app))
            typed(app, label, "1")
    typed(typed(app, "Epochs", "1,200"), "Learning rate", "0,02")
    specs = [run.spec for run in launched(app)]
    assert {(spec.epochs, spec.lr, spec.threads, spec.time_limit) for spec in specs} == {(1200, 0.02, 1, 1)}


def test_a_benchmark_does_not_run_while_a_number_is_at_fault(open_page):
    app = open_page("benchmarks", bench="probe")
    named(app.text_input, "Batch size").input("0")
    assert not launched(app, "Run")
    assert "Batch size cannot be '0'. Type a whole number from 1 to 1,048,576." in text_of(app)
    assert [run.spec.batch_size for run in launched(typed(app, "Batch size", "48"), "Run")] == [48]


def test_a_benchmarks_settings_outlast_a_look_at_another(open_page):
    app = open_page("benchmarks", bench="matmul")
    label = app.text_input[0].label
    typed(app, label, "96")
    for name in ("probe", "matmul"):
        drawn(app.pills[0].set_value(name))
    assert named(app.text_input, label).value == "96"


def test_a_name_outlasts_other_choices_and_the_runs_carry_it(open_page):
    app = typed(open_page("train"), "Name", "Ñandú trial")
    chosen(chosen(app, "Model", "smallcnn"), "Dataset", "iris")
    runs = launched(app)
    assert [run.title for run in runs] == ["Ñandú trial (reference)", "Ñandú trial (tuned)"]
    assert {row.id for row in history.list_runs(search="Ñandú trial")} == {run.id for run in runs}


def test_typed_epochs_outlast_a_change_of_dataset_or_model(open_page):
    app = chosen(open_page("train"), "Dataset", "mnist")
    assert named(app.text_input, "Epochs").value == "5"
    chosen(typed(app, "Epochs", "7"), "Dataset", "digits")
    chosen(chosen(app, "Model", "forest"), "Model", "mlp")
    assert named(app.text_input, "Epochs").value == "7"
    assert named(typed(app, "Epochs", "5").text_input, "Epochs").value == "5"


def test_a_chosen_model_outlasts_the_dataset_or_its_replacement_is_said(open_page):
    app = chosen(chosen(open_page("train"), "Model", "forest"), "Dataset", "iris")
    assert named(app.selectbox, "Model").value == "forest"
    chosen(chosen(chosen(app, "Dataset", "digits"), "Model", "smallcnn"), "Dataset", "iris")
    assert "SmallCNN does not suit this dataset, so MLP is chosen." in text_of(app)


def test_a_probes_model_outlasts_the_dataset_or_its_replacement_is_said(open_page):
    app = chosen(chosen(open_page("benchmarks", bench="probe"), "Model", "smallcnn"), "Dataset", "mnist")
    assert named(app.selectbox, "Model").value == "smallcnn"
    assert "SmallCNN does not suit this dataset." in text_of(chosen(app, "Dataset", "iris"))


def test_tf32_is_not_silently_dropped_when_the_cpu_is_added(open_page, monkeypatch):
    with_devices(monkeypatch, CPU, Device(id="cuda:0", name="Some GPU"))
    app = drawn(named(open_page("train").pills, "Devices").set_value(["cuda:0"]))
    drawn(named(chosen(app, "Precision", "tf32").pills, "Devices").set_value(["cpu", "cuda:0"]))
    assert "TF32 needs an NVIDIA GPU" in text_of(app) and named(app.button, "Launch").disabled
